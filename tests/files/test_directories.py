"""Volumes are joined only if they are one patient's loop, and missing ones stay visible."""

from dataclasses import replace

import pytest

from stream_lv.errors import InputError
from stream_lv.files import find_inputs, read, write
from stream_lv.simulate import SimulatedLoop

SHAPE = (40, 36, 40)


@pytest.fixture(scope="module")
def heart_frames():
    return list(SimulatedLoop(frames=8, shape=SHAPE)[:4])


def write_volumes(directory, pattern, frames, get_attributes=lambda number: None, numbers=(1, 2, 3, 4)):
    for number, frame in zip(numbers, frames, strict=True):
        write(
            directory / pattern.format(number),
            [replace(frame, time_s=None)],
            attributes=get_attributes(number),
        )
    return directory


def assert_not_joined(directory, cause):
    with pytest.raises(InputError, match=f"{cause}.*stream-lv batch"):
        read(directory)
    assert len(find_inputs(directory.parent)) == 4


@pytest.mark.parametrize("pattern", ["volume{}.nrrd", "{}.dcm"])
def test_images_must_be_continuous(tmp_path, heart_frames, pattern):
    def get_attributes(number):
        return {"SeriesInstanceUID": "", "InstanceNumber": str(number)}

    assert len(read(write_volumes(tmp_path / "a", pattern, heart_frames, get_attributes))) == 4
    other_hearts = [SimulatedLoop(seed=seed, shape=SHAPE)[0] for seed in (1, 2)]
    frames = heart_frames[:2] + [replace(frame, geometry=heart_frames[0].geometry) for frame in other_hearts]
    assert_not_joined(write_volumes(tmp_path / "a", pattern, frames, get_attributes), "discontinuous")


@pytest.mark.parametrize("pattern", ["patient{}.nrrd", "Case_{:03d}.nii", "sub-{}_echo.nrrd"])
def test_numbered_patients_are_not_joined(tmp_path, heart_frames, pattern):
    assert_not_joined(write_volumes(tmp_path / "a", pattern, heart_frames), "number patients")


@pytest.mark.parametrize("keyword", ["PatientID", "PatientName", "IssuerOfPatientID"])
@pytest.mark.parametrize("series_uid", ["", "1.2"])
def test_different_patients_are_not_joined(tmp_path, heart_frames, keyword, series_uid):
    def get_attributes(number):
        return {"SeriesInstanceUID": series_uid, keyword: f"P{number}"}

    assert_not_joined(write_volumes(tmp_path / "a", "{}.dcm", heart_frames, get_attributes), "patient")


@pytest.mark.parametrize("pattern", ["frame{}.nrrd", "{}.dcm"])
@pytest.mark.parametrize("numbers", [(1, 2, 3, 9), (10, 20, 30, 90)])
def test_a_missing_sequence_number_is_a_gap(tmp_path, loop, pattern, numbers):
    write_volumes(
        tmp_path,
        pattern,
        loop,
        lambda number: {"SeriesInstanceUID": "1.2", "InstanceNumber": str(number)},
        numbers,
    )
    assert "skips 5" in read(tmp_path).context.review_reasons[0]
    recording = read(tmp_path, frame_rate=10)
    assert (recording.times_s, recording.context.review_reasons) == ((0, 0.1, 0.2, 0.8), ())


@pytest.mark.parametrize(
    "get_timing",
    [
        lambda number: {"FrameTime": "100"},
        lambda number: {"TriggerTime": str(100 * (number - 1))},
        lambda number: {"AcquisitionDate": "20200101", "AcquisitionTime": f"120000.{number}"},
    ],
)
def test_instance_times_indicate_a_gap(tmp_path, loop, get_timing):
    def get_attributes(number):
        return {"SeriesInstanceUID": "1.2", "InstanceNumber": str(number), **get_timing(number)}

    assert read(write_volumes(tmp_path, "{}.dcm", loop, get_attributes, (1, 2, 3, 9))).times_s == (
        0,
        0.1,
        0.2,
        0.8,
    )
