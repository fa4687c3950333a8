import hashlib
from pathlib import Path

import pytest

from stream_lv.corrections.edits import (
    Landmarks,
    Lock,
    Outlines,
    Pin,
    get_active_shape_edits,
    hash_edits,
    read_edits,
    write_edits,
)
from stream_lv.errors import InputError

TRIANGLE = ((0, 0, 0), (1, 0, 0), (0, 0, 1))
LANDMARKS = Landmarks(frame=3, apex=(0, 0, 80), ring=((15, 0, 0), (-15, 0, 0)))
OUTLINES = Outlines(frame=3, outlines=(TRIANGLE, TRIANGLE))
PIN = Pin(frame=1, wall="epi", point=(1.5, 2, 3))


def test_edits_saved_by_a_windows_editor_are_parsed(tmp_path):
    path = tmp_path / "édits.json"
    write_edits(path, [LANDMARKS, OUTLINES, PIN])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_edits(path) == (LANDMARKS, OUTLINES, PIN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Invalid JSON"),
        ('{"format": 3, "edits": []}', "format"),
        ('{"format": 1, "edits": [{"kind": "nudge"}]}', "nudge"),
        ('{"format": 1, "edits": [{"kind": "pin", "frame": 0, "point": [1, 2]}]}', "edits.0.pin.point"),
        ('{"format": 1, "edits": [{"kind": "pin", "frame": 0, "point": [1, 2, NaN]}]}', "finite"),
        ('{"format": 1, "edits": [{"kind": "pin", "frame": 0, "point": [1, 2, 3], "wal": 1}]}', "wal"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "edits.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_edits(path)


def test_an_initialization_replaces_the_edits_of_its_frame_or_of_all_unlocked_frames():
    whole_beat = LANDMARKS.model_copy(update={"whole_beat": True})
    assert get_active_shape_edits([LANDMARKS, PIN, OUTLINES]) == [PIN, OUTLINES]
    assert get_active_shape_edits([OUTLINES, PIN, whole_beat]) == [whole_beat]
    assert get_active_shape_edits([PIN, Lock(frame=1), whole_beat]) == [PIN, whole_beat]


def test_the_hash_of_format_1_edits_is_unchanged():
    text = '{"kind":"pin","frame":1,"wall":"epi","point":[1.5,2.0,3.0]}'
    assert hash_edits([PIN]) == hashlib.sha256(text.encode()).hexdigest()


def test_the_manuals_example_is_valid(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "viewer.md").read_text(encoding="utf-8")
    (path := tmp_path / "edits.json").write_text(manual.split("```json")[1].split("```")[0])
    assert [edit.kind for edit in read_edits(path)] == ["outlines", "landmarks", "pin"]
