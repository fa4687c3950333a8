import dataclasses

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from toy_nodes import Echo, Item

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.messages import Evidence, Result
from stream_lv.runtime.errors import WireError
from stream_lv.runtime.wire import Codec

quick = settings(derandomize=True, max_examples=150, deadline=None)
BODY = {"number": 0, "values": 0}


def convert_to_bytes(frames):
    return [bytes(frame) for frame in frames]


def assert_same(expected, actual):
    if dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_same(getattr(expected, field.name), getattr(actual, field.name))
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(expected, actual, strict=True)
    else:
        assert expected == actual


@pytest.fixture(scope="module")
def evidence(make_half_ellipsoids):
    voxels = np.zeros((40, 40, 40), np.uint8)
    voxels[10:20] = 7
    return Evidence(3, 1.5, Frame(voxels, None, Geometry((1.0, 2.0, 3.0))), make_half_ellipsoids(), 4.0, True)


@pytest.mark.parametrize("compress", [False, True])
def test_nested_messages_round_trip(evidence, compress):
    frames = convert_to_bytes(Codec(Evidence, compress=compress).encode(evidence))
    decoded = Codec(Evidence).decode(frames)
    assert_same(evidence, decoded)
    assert decoded.region.voxels.flags.writeable
    assert (len(frames[1]) < 64_000) == compress


def test_numpy_scalars_and_text_round_trip(evidence):
    result = Result(np.int64(2), 0.25, "doubtful", evidence.guide.endo, None, np.float32(0.5), ("apex é",))
    assert_same(result, Codec(Result).decode(Codec(Result).encode(result)))


@quick
@given(
    arrays.arrays(
        arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)
    )
)
def test_any_array_of_numbers_keeps_its_values(values):
    decoded = Codec(Item).decode(Codec(Item).encode(Item(0, values.T))).values
    assert decoded.shape == values.T.shape
    np.testing.assert_array_equal(decoded, values.T)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ([1, "Item", [["<i8", [1]]], [0, None, None, 0, 0]], "wire version 1"),
        ([2, "Echo", [["<i8", [1]]], BODY], "it is a 'Echo'"),
        ([2, "Item", [["|O", [1]]], BODY], "unknown type"),
        ([2, "Item", [["<i8", [-1]]], BODY], "Expected `int` >= 0"),
        ([2, "Item", [["<i8", [1 << 40]]], BODY], "exceed"),
        ([2, "Item", [["<i8", [2]]], BODY], "invalid Item"),
        ([2, "Item", [["<i8", [1]]], BODY | {"number": "0"}], "Expected `int`, got `str`"),
        ([2, "Item", [["<i8", [1]]], BODY | {"values": 1}], "invalid Item"),
        ([2, "Item", [["<i8", [1]]], {"number": 0}], "missing required field `values`"),
    ],
)
def test_an_invalid_header_is_refused(header, message):
    with pytest.raises(WireError, match=message):
        Codec(Item).decode([msgspec.msgpack.encode(header), bytes(8)])


@quick
@given(st.data())
def test_damage_gives_a_message_or_a_wire_error(evidence, data):
    header, *buffers = convert_to_bytes(Codec(Evidence, compress=True).encode(evidence))
    damaged = bytearray(header)
    damaged[data.draw(st.integers(0, len(header) - 1))] = data.draw(st.integers(0, 255))
    try:
        outcome = Codec(Evidence).decode([damaged, *buffers])
    except WireError as error:
        outcome = error
    assert isinstance(outcome, Evidence | WireError)


def test_an_unsupported_type_cannot_be_sent():
    loose = dataclasses.make_dataclass("Loose", [("echo", Echo), ("anything", object)])
    with pytest.raises(TypeError, match="cannot be sent"):
        Codec(loose).encode(loose(Echo(0), object()))
