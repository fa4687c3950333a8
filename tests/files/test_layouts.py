"""Every valid layout of NRRD, NIfTI and MetaImage gives the same loop."""

import bz2
import gzip
import zlib

import nibabel
import numpy as np
import pytest

from stream_lv.errors import InputError
from stream_lv.files import decoding, find_inputs, read, write

SPACINGS = ["0.9", "0.7", "0.5"]
DIRECTIONS = ["(0.9,0,0)", "(0,0.7,0)", "(0,0,0.5)"]


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 101)


def join_axes(spatial, temporal, time_axis):
    return " ".join([*spatial[:time_axis], temporal, *spatial[time_axis:]])


def get_stored_bytes(voxels, time_axis):
    return np.moveaxis(voxels, 0, 3 - time_axis).tobytes()


def format_nrrd_header(time_axis=3, storage="encoding: raw"):
    return (
        "NRRD0005\n# a comment\ntype: uchar\ndimension: 4\nspace: LPS\n"
        f"sizes: {join_axes(['10', '8', '6'], '4', time_axis)}\n"
        f"space directions: {join_axes(DIRECTIONS, 'none', time_axis)}\n"
        f"""units: {join_axes(['""'] * 3, '"µs"', time_axis)}\n"""
        f"axis {time_axis} index values:=0 40000 80000 120000\nspace:=RAS\nsizes:=none: at all\n{storage}\n"
    ).encode()


def format_metaimage_header(time_axis=3, storage="ElementDataFile = LOCAL"):
    return (
        f"NDims = 4\nDimSize = {join_axes(['10', '8', '6'], '4', time_axis)}\nElementType = MET_UCHAR\n"
        f"ElementSpacing = {join_axes(SPACINGS, '1', time_axis)}\n"
        f"Kinds = {join_axes(['domain'] * 3, 'list', time_axis)}\n{storage}\n"
    ).encode()


def encode_text(data):
    return " ".join(map(str, data)).replace("0 ", "0\n").encode()


@pytest.mark.parametrize("time_axis", range(4))
def test_time_along_any_axis(tmp_path, voxels, loop, assert_same_frames, time_axis):
    data = get_stored_bytes(voxels, time_axis)
    (tmp_path / "a.nrrd").write_bytes(format_nrrd_header(time_axis) + b"\n" + data)
    (tmp_path / "a.mha").write_bytes(format_metaimage_header(time_axis) + data)
    assert_same_frames(read(tmp_path / "a.nrrd"), loop)
    assert_same_frames(read(tmp_path / "a.mha", frame_rate=25), loop)


@pytest.mark.parametrize(
    ("storage", "encode"),
    [
        ("encoding: bzip2", bz2.compress),
        ("encoding: ASCII", encode_text),
        ("encoding: hex", lambda data: data.hex("\n", 35).encode()),
        ("encoding: raw\nline skip: 2\nbyte skip: 3", lambda data: b"a\nb\nxyz" + data),
        ("encoding: raw\nbyte skip: -1", lambda data: b"any prefix" + data),
        ("encoding: gz\nlineskip: 1\nbyteskip: 3", lambda data: b"a\n" + gzip.compress(b"xyz" + data)),
    ],
)
def test_nrrd_encodings(tmp_path, voxels, loop, assert_same_frames, storage, encode):
    (tmp_path / "a.nrrd").write_bytes(format_nrrd_header(storage=storage) + b"\n" + encode(voxels.tobytes()))
    assert_same_frames(read(tmp_path / "a.nrrd"), loop)


@pytest.mark.parametrize("file_count", [2, 4, 24])
@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("compress", [False, True])
def test_data_in_several_files(tmp_path, voxels, loop, assert_same_frames, file_count, is_listed, compress):
    names = [f"part{number:02d}.raw" for number in range(1, file_count + 1)]
    for name, part in zip(names, voxels.reshape(file_count, -1), strict=True):
        (tmp_path / name).write_bytes(zlib.compress(part) if compress else part.tobytes())
    specification = "\n".join(["LIST", *names]) if is_listed else f"part%02d.raw 1 {file_count} 1"
    storage = f"encoding: {'gzip' if compress else 'raw'}\ndata file: {specification}"
    (tmp_path / "a.nhdr").write_bytes(format_nrrd_header(storage=storage))
    storage = f"CompressedData = {compress}\nElementDataFile = {specification}"
    (tmp_path / "a.mhd").write_bytes(format_metaimage_header(storage=storage))
    assert_same_frames(read(tmp_path / "a.nhdr"), loop)
    assert_same_frames(read(tmp_path / "a.mhd", frame_rate=25), loop)


def test_nrrd_with_a_single_component_axis_and_axis_bounds(tmp_path, voxels, loop, assert_same_frames):
    header = (
        b"NRRD0004\ntype: uint8\ndimension: 5\nsizes: 1 10 8 6 4\nkinds: scalar space space space time\n"
        b"axis mins: nan 0 0 0 0\naxis maxs: nan 9 5.6 3 120\ncenters: ??? cell cell cell node\n"
        b'units: "" "mm" "mm" "mm" "ms"\nencoding: raw\n\n'
    )
    (tmp_path / "a.nrrd").write_bytes(header + voxels.tobytes())
    assert_same_frames(read(tmp_path / "a.nrrd"), loop)


def test_metaimage_as_text_and_as_channels(tmp_path, voxels, loop, assert_same_frames):
    path = tmp_path / "a.mha"
    path.write_bytes(
        format_metaimage_header(storage="BinaryData = False\nElementDataFile = LOCAL")
        + encode_text(voxels.tobytes())
    )
    assert_same_frames(read(path, frame_rate=25), loop)
    header = b"NDims = 3\nDimSize = 10 8 6\nElementSpacing = 2 2 2\nElementType = MET_UCHAR\n"
    header += b"ElementNumberOfChannels = %d\nElementDataFile = LOCAL\n"
    path.write_bytes(header % 8 + get_stored_bytes(np.vstack([voxels, ~voxels]), 0))
    np.testing.assert_array_equal(read(path)[5].voxels, ~voxels[1])
    path.write_bytes(header % 3 + get_stored_bytes(voxels[:3], 0))
    with pytest.raises(InputError, match="colors"):
        read(path)


@pytest.mark.parametrize("name", ["a.img", "a.img.gz"])
@pytest.mark.parametrize("pair_class", [nibabel.Nifti1Pair, nibabel.Nifti2Pair])
def test_nifti_pair(tmp_path, tilted_loop, assert_same_frames, name, pair_class):
    write(tmp_path / "source/a.nii", tilted_loop)
    (tmp_path / "pair").mkdir()
    nibabel.save(pair_class.from_image(nibabel.load(tmp_path / "source/a.nii")), tmp_path / "pair" / name)
    (header_path,) = find_inputs(tmp_path / "pair")
    assert_same_frames(read(header_path, frame_rate=25), tilted_loop)
    assert_same_frames(read(tmp_path / "pair" / name, frame_rate=25), tilted_loop)
