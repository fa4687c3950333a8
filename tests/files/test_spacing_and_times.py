"""A placeholder, conflicting or mislabeled value never becomes a measure silently."""

from dataclasses import replace

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from stream_lv.core.frame import Geometry
from stream_lv.errors import InputError
from stream_lv.files import read, write

TRANSFORM = "0.9 0 0 0 0 0.7 0 0 0 0 0.5 0 0 0 0 1"


def write_plus(path, voxels, spacing="1 1 1", get_fields=lambda index: {}, digit_count=4):
    """A PLUS recording as MetaImage or NRRD. With 3 axes it is a 2D sweep."""
    sizes, kinds = " ".join(map(str, voxels.shape[::-1])), "domain " * (voxels.ndim - 1) + "list"
    if path.suffix == ".mha":
        lines = [
            f"NDims = {voxels.ndim}",
            f"DimSize = {sizes}",
            f"ElementSpacing = {spacing} 1",
            "ElementType = MET_UCHAR",
        ]
        separator, end = " = ", "ElementDataFile = LOCAL"
    else:
        lines = [
            "NRRD0004",
            "type: uint8",
            f"sizes: {sizes}",
            f"kinds: {kinds}",
            f"spacings: {spacing} nan",
            "encoding: raw",
        ]
        separator, end = ":=", ""
    for index in range(len(voxels)):
        fields = {"Timestamp": 200 + index * 0.04} | get_fields(index)
        lines += [
            f"Seq_Frame{index:0{digit_count}d}_{key}{separator}{value}" for key, value in fields.items()
        ]
    path.write_bytes("\n".join([*lines, end, ""]).encode() + voxels.tobytes())
    return path


def save_dicom(dataset, directory):
    dataset.save_as(directory / "a.dcm", enforce_file_format=True)
    return directory / "a.dcm"


@pytest.mark.parametrize("name", ["a.mha", "a.nrrd"])
class TestPlus:
    @pytest.mark.parametrize(
        "fields", [{"ImageToProbeTransform": TRANSFORM}, {"ElementSpacing": "0.9 0.7 0.5"}]
    )
    def test_spacing_from_frame_fields(self, tmp_path, voxels, loop, assert_same_frames, name, fields):
        recording = read(write_plus(tmp_path / name, voxels, get_fields=lambda _: fields, digit_count=10))
        assert_same_frames(recording, loop)
        assert next(iter(fields)) in recording.notes[0]

    @pytest.mark.parametrize(
        ("spacing", "get_fields", "cause"),
        [
            ("1 1 1", lambda _: {}, "spacing is missing"),
            (
                "1 1 1",
                lambda _: {"ImageToProbeTransform": TRANSFORM, "ImageToProbeTransformStatus": "INVALID"},
                "missing",
            ),
            (
                "2 2 2",
                lambda _: {"ImageToProbeTransform": TRANSFORM},
                "2 × 2 × 2 mm in the header.*0.9 × 0.7 × 0.5",
            ),
            ("1 1 1", lambda index: {"ElementSpacing": f"{2 + index} 2 2"}, "changes between frames"),
        ],
    )
    def test_unusable_spacing(self, tmp_path, voxels, name, spacing, get_fields, cause):
        path = write_plus(tmp_path / name, voxels, spacing, get_fields)
        with pytest.raises(InputError, match=f"{cause}.*--spacing"):
            read(path)
        assert read(path, spacing_mm=(1, 2, 3)).geometry.spacing_mm == (1, 2, 3)

    def test_invalid_frame_is_a_gap(self, tmp_path, voxels, loop, assert_same_frames, name):
        path = write_plus(
            tmp_path / name,
            voxels,
            "0.9 0.7 0.5",
            lambda index: {"ImageStatus": "INVALID" if index == 2 else "OK"},
        )
        assert_same_frames(read(path), [loop[0], loop[1], loop[3]])
        assert_same_frames(read(path, frame_rate=25), [loop[0], loop[1], loop[3]])

    def test_2d_sweep(self, tmp_path, voxels, name):
        with pytest.raises(InputError, match="2D image or clip"):
            read(write_plus(tmp_path / name, voxels[0], digit_count=10))

    def test_whole_second_timestamps(self, tmp_path, name):
        voxels = np.zeros((66, 2, 2, 2), "u1")
        recording = read(
            write_plus(tmp_path / name, voxels, "2 2 2", lambda index: {"Timestamp": int(index * 0.08)})
        )
        assert recording.frame_rate == pytest.approx(12.5, rel=0.01)
        assert "coarser" in recording.notes[0]
        recording = read(
            write_plus(tmp_path / name, voxels[:20], "2 2 2", lambda index: {"Timestamp": int(index * 0.08)})
        )
        assert recording.times_s is None
        assert "--frame-rate" in recording.notes[0]


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_itk_default_spacing_is_refused(tmp_path, voxels, name):
    sitk.WriteImage(sitk.JoinSeries([sitk.GetImageFromArray(volume) for volume in voxels]), tmp_path / name)
    for options in ({}, {"frame_rate": 25}):
        with pytest.raises(InputError, match="--spacing"):
            read(tmp_path / name, **options)
    assert read(tmp_path / name, trust_header=True).geometry.spacing_mm == (1, 1, 1)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.dcm"])
def test_written_unit_spacing_is_trusted(tmp_path, loop, name):
    write(tmp_path / name, [replace(loop[0], geometry=Geometry((1, 1, 1)))])
    assert (read(tmp_path / name).geometry.spacing_mm, read(tmp_path / name).notes) == ((1, 1, 1), ())


def test_default_spacing_with_real_times_is_noted(tmp_path, loop):
    write(path := tmp_path / "a.nrrd", [replace(frame, geometry=Geometry((1, 1, 1))) for frame in loop])
    path.write_bytes(path.read_bytes().replace(b'space units: "mm" "mm" "mm"\n', b""))
    assert "--spacing" in read(path).notes[0]


def test_conflicting_spacings_are_both_named(tmp_path, voxels, loop, sample_builders):
    image = nibabel.Nifti1Image(voxels.T, np.diag([0.9, 0.7, 0.5, 1]))
    image.header.set_zooms((0.9, 1.4, 0.5, 1))
    nibabel.save(image, tmp_path / "a.nii")
    write(tmp_path / "a.nrrd", loop)
    content = (tmp_path / "a.nrrd").read_bytes()
    (tmp_path / "a.nrrd").write_bytes(content.replace(b"kinds:", b"spacings: 0.9 1.4 0.5 nan\nkinds:"))
    write(tmp_path / "qlab.dcm", loop, attributes={"PixelSpacing": "1.4\\0.9"})
    dataset = sample_builders.build_enhanced_us(loop)
    dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = 1.4
    save_dicom(dataset, tmp_path)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"disagree: 0.9 × 0.7 × 0.5 mm .*1.4.*--spacing"):
            read(path)


@pytest.mark.parametrize("name", ["a.nrrd", "a.nii", "a.dcm"])
@pytest.mark.parametrize(
    ("factor", "note"), [(1e-3, "0.04 ms between volumes was read as 0.04 s"), (1e3, "read as 40 ms")]
)
def test_times_in_the_wrong_unit(tmp_path, loop, name, factor, note):
    write(tmp_path / name, [replace(frame, time_s=frame.time_s * factor) for frame in loop])
    recording = read(tmp_path / name)
    assert recording.frame_rate == pytest.approx(25)
    assert note in recording.notes[0]


def test_enhanced_us_patient_planes_under_apex_geometry(tmp_path, loop, sample_builders):
    dataset, build_item = sample_builders.build_enhanced_us(loop), sample_builders.build_item
    shared = dataset.SharedFunctionalGroupsSequence[0]
    shared.PlaneOrientationSequence = [build_item(ImageOrientationPatient=[0, 1, 0, -1, 0, 0])]
    for frame in dataset.PerFrameFunctionalGroupsSequence:
        depth_mm = frame.PlanePositionVolumeSequence[0].ImagePositionVolume[2]
        frame.PlanePositionSequence = [build_item(ImagePositionPatient=[50, -20, 30 + depth_mm])]
    geometry = read(save_dicom(dataset, tmp_path)).geometry
    assert geometry == Geometry((0.5, 0.7, 0.9), (50, -20, 30), ((0, 0, 1), (-1, 0, 0), (0, 1, 0)))


@pytest.mark.parametrize("source", ["timestamp", "actual delay", "percentage"])
def test_enhanced_us_times_in_other_attributes(tmp_path, loop, sample_builders, assert_same_frames, source):
    dataset = sample_builders.build_enhanced_us(loop)
    for frame in dataset.PerFrameFunctionalGroupsSequence:
        time_s = frame.TemporalPositionSequence[0].TemporalPositionTimeOffset
        del frame.TemporalPositionSequence
        frame.CardiacSynchronizationSequence = [cardiac := pydicom.Dataset()]
        cardiac.RRIntervalTimeNominal = 800
        if source == "timestamp":
            frame.FrameContentSequence[0].FrameReferenceDateTime = f"2020010112000{time_s:.3f}"
        elif source == "actual delay":
            cardiac.ActualCardiacTriggerDelayTime = 1000 * time_s
        else:
            cardiac.NominalPercentageOfCardiacPhase = 100 * time_s / 0.8
    recording = read(save_dicom(dataset, tmp_path))
    assert_same_frames(recording, loop)
    assert recording.context.r_wave_times_s == (() if source == "timestamp" else (0, 0.8))
