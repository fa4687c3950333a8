"""Bad input is refused with its cause and a remedy."""

import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from stream_lv.core.frame import Geometry
from stream_lv.errors import InputError
from stream_lv.files import qlab, read, write


def write_modified_qlab(path, loop, **changes):
    write(path, loop)
    dataset = pydicom.dcmread(path)
    for keyword, value in changes.items():
        setattr(dataset, keyword, value)
    dataset.save_as(path)
    return path


def write_raw_nrrd(path, fields, data=bytes(64)):
    path.write_bytes(f"NRRD0005\ntype: uint8\ndimension: 3\nencoding: raw\n{fields}\n\n".encode() + data)
    return path


@pytest.mark.parametrize("delta_cm", [None, 0.0, float("nan"), 0.9, 0.00009])
def test_qlab_spacing_missing_or_impossible(tmp_path, loop, delta_cm):
    path = write_modified_qlab(tmp_path / "a.dcm", loop, PhysicalDeltaX=delta_cm)
    with pytest.raises(InputError, match="--spacing"):
        read(path)
    assert read(path, spacing_mm=(0.5, 0.7, 0.9)).geometry == loop[0].geometry


def test_no_format_defaults_to_one_millimeter(tmp_path):
    write_raw_nrrd(tmp_path / "a.nrrd", "sizes: 4 4 4")
    (tmp_path / "b.mha").write_bytes(
        b"NDims = 3\nDimSize = 4 4 4\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n" + bytes(64)
    )
    nibabel.save(nibabel.Nifti1Image(np.zeros((4, 4, 4), "u1"), np.eye(4)), tmp_path / "c.nii")
    nibabel.save(nibabel.Nifti1Image(np.zeros((4, 4, 4), "u1"), None), tmp_path / "d.nii")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"spacing is missing.*--spacing"):
            read(path)


def test_fetal_spacing_is_accepted_and_meters_only_on_request(tmp_path, loop):
    write(tmp_path / "fetal.nii", [replace(loop[0], geometry=Geometry((0.1, 0.15, 0.25)))])
    assert read(tmp_path / "fetal.nii").geometry.spacing_mm == pytest.approx((0.1, 0.15, 0.25))
    write(tmp_path / "cetus.nii", [replace(loop[0], geometry=Geometry((0.000576,) * 3))])
    with pytest.raises(InputError, match="--spacing"):
        read(tmp_path / "cetus.nii")
    recording = read(tmp_path / "cetus.nii", tiny_spacing_is_meters=True)
    assert recording.geometry.spacing_mm == pytest.approx((0.576,) * 3)
    assert "meters" in recording.notes[0]


@pytest.mark.parametrize("name", ["a.dcm", "a.nii"])
@pytest.mark.parametrize("change", [-100, 100])
def test_wrong_pixel_length(tmp_path, loop, name, change):
    write(tmp_path / name, loop)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes((content + bytes(100))[: len(content) + change])
    with pytest.raises(InputError, match=f"1920 bytes.* {1920 + change} bytes"):
        read(tmp_path / name)


@pytest.mark.parametrize("count", [3, 5])
def test_header_with_the_wrong_count(tmp_path, loop, count):
    write(tmp_path / "a.nrrd", loop)
    (tmp_path / "a.nrrd").write_bytes((tmp_path / "a.nrrd").read_bytes().replace(b"6 4\n", b"6 %d\n" % count))
    for path in (tmp_path / "a.nrrd", write_modified_qlab(tmp_path / "a.dcm", loop, NumberOfFrames=count)):
        with pytest.raises(InputError, match=f"{count * 480} bytes.* 1920 bytes"):
            read(path)


def test_truncated_or_corrupt_gzip(tmp_path, loop):
    write(tmp_path / "a.nrrd", loop)
    content = (tmp_path / "a.nrrd").read_bytes()
    (tmp_path / "a.nrrd").write_bytes(content[:-300])
    with pytest.raises(InputError, match=r"1920 bytes.* \d+ bytes"):
        read(tmp_path / "a.nrrd")
    (tmp_path / "a.nrrd").write_bytes(content[:-300] + bytes(4) + content[-296:])
    with pytest.raises(InputError, match="damaged"):
        list(read(tmp_path / "a.nrrd"))


def test_the_dummy_export(echo_directory):
    with pytest.raises(InputError, match=r"4892160 bytes.* 489212 bytes"):
        read(echo_directory / "real/original/echo_cartesian_dummy.dcm")


def test_a_growing_file_is_read_incrementally(tmp_path, loop, assert_same_frames):
    write(tmp_path / "content.dcm", loop)
    content = (tmp_path / "content.dcm").read_bytes()
    with (tmp_path / "a.dcm").open("wb", buffering=0) as file:
        file.write(content[:-1900])
        recording = read(tmp_path / "a.dcm", wait=lambda: bool(file.write(content[file.tell() :][:200])))
        assert recording[0].voxels.any()
        assert file.tell() < len(content) - 1000
        assert_same_frames(recording, loop)


def test_empty_missing_and_foreign_files(tmp_path):
    (tmp_path / "a.dcm").touch()
    (tmp_path / "b.dcm").write_text("hello")
    (tmp_path / "c.vol").write_bytes(b"KRETZFILE 1.0   ")
    for name, cause in [("a.dcm", "is empty"), ("b.dcm", "is not a"), ("c.vol", "4D View"), ("d", "No such")]:
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("vendor", "remedy"),
    [
        ("Philips", "QLAB"),
        ("Affiniti", "QLAB"),
        ("GE Vivid", "Image3dAPI"),
        ("Kretz", "4D View"),
        ("Siemens", "Cartesian"),
        ("Canon", "Image3dAPI"),
    ],
)
@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("size", [64, 2**20])
def test_native_formats(tmp_path, sample_builders, vendor, remedy, implicit, size):
    dataset = sample_builders.build_native_clip(vendor, size)
    if implicit:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    dataset.save_as(tmp_path / "a", enforce_file_format=True)
    with pytest.raises(InputError, match=f": this is .*{vendor}.*{remedy}"):
        read(tmp_path / "a")


def test_2d_clips(tmp_path, sample_builders):
    sample_builders.build_clip().save_as(tmp_path / "a.dcm", enforce_file_format=True)
    sample_builders.build_native_clip("GE 2D", 2**20).save_as(tmp_path / "ge.dcm", enforce_file_format=True)
    write_raw_nrrd(tmp_path / "b.nrrd", "sizes: 4 4 4\nkinds: domain domain list\nspacings: 1 1 nan")
    nibabel.save(nibabel.Nifti1Image(np.zeros((4, 4, 1, 4), "u1"), np.eye(4)), tmp_path / "c.nii")
    sitk.WriteImage(sitk.Image(4, 4, sitk.sitkUInt8), tmp_path / "d.mha")
    sitk.WriteImage(sitk.Image(4, 4, sitk.sitkUInt8), tmp_path / "e.png")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="2D image or clip"):
            read(path)
    with pytest.raises(InputError, match="single 2D slices") as caught:
        read(tmp_path)
    assert "\n" not in str(caught.value)


def test_a_directory_of_separate_recordings(tmp_path, loop):
    write(tmp_path / "loops/a.dcm", loop)
    write(tmp_path / "loops/b.dcm", loop)
    write(tmp_path / "phases/patient01_ED.nii", loop[:1])
    write(tmp_path / "phases/patient01_ED_gt.nii", loop[:1])
    for name in ("loops", "phases"):
        with pytest.raises(InputError, match="stream-lv batch"):
            read(tmp_path / name)


@pytest.mark.parametrize("fault", ["missing", "duplicated"])
def test_enhanced_us_with_a_bad_slice(tmp_path, loop, sample_builders, fault):
    dataset = sample_builders.build_enhanced_us(loop)
    groups = dataset.PerFrameFunctionalGroupsSequence
    if fault == "missing":
        groups[8].ImageDataTypeSequence[0].DataType = "FLOW_VELOCITY"
    else:
        groups[8] = groups[9]
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    with pytest.raises(InputError, match="missing or duplicated"):
        read(tmp_path / "a.dcm")


def test_a_header_cannot_point_outside_its_directory(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "other").write_bytes(bytes(64))
    with pytest.raises(InputError, match="outside its directory"):
        read(
            write_raw_nrrd(tmp_path / "in/a.nhdr", "sizes: 4 4 4\nspacings: 1 1 1\ndata file: ../other", b"")
        )


def test_oversized_declared_sizes_are_rejected_before_allocation(tmp_path, loop):
    paths = [
        write_modified_qlab(tmp_path / "a.dcm", loop, Rows=60_000, Columns=60_000),
        write_modified_qlab(tmp_path / "b.dcm", loop, NumberOfFrames=2_000_000_000),
        write_raw_nrrd(tmp_path / "c.nrrd", "sizes: 2000 2000 2000"),
    ]
    for path in paths:
        tracemalloc.start()
        with pytest.raises(InputError, match="The limits are"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
        tracemalloc.stop()


def test_a_2_gb_loop_is_read_in_little_memory(tmp_path):
    count, shape = 250, (208, 176, 224)
    with (tmp_path / "a.dcm").open("wb") as file:
        file.write(qlab.build_header(qlab.build_dataset(count, shape, (0.7, 0.9, 0.6), None, {})))
        file.truncate(file.tell() + count * int(np.prod(shape)))  # sparse
    script = (
        "import sys, psutil, stream_lv;"
        "print(max(psutil.Process().memory_info().rss for frame in stream_lv.read(sys.argv[1])))"
    )
    completed = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "a.dcm"], capture_output=True, check=True
    )
    assert int(completed.stdout) < 200e6


def test_a_failed_write_leaves_the_old_file(tmp_path, loop, assert_same_frames):
    write(tmp_path / "a.nrrd", loop)
    with pytest.raises(InputError, match="must share"):
        write(tmp_path / "a.nrrd", [loop[0], replace(loop[1], geometry=Geometry((1, 1, 1)))])
    assert_same_frames(read(tmp_path / "a.nrrd"), loop)
    assert len(list(tmp_path.iterdir())) == 1


def test_info(tmp_path, loop, run_command):
    write(tmp_path / "a.dcm", loop, attributes={"PatientName": "Hidden^Name"})

    code, text = run_command("info", tmp_path / "a.dcm")
    assert code == 0
    assert "0.9 x 0.7 x 0.5 mm" in text
    assert "25 volumes/s" in text
    code, text = run_command("info", tmp_path / "a.dcm", "--json", "--spacing", "1,2,3")
    assert json.loads(text)["spacing_xyz_mm"] == [1, 2, 3]
    assert "Hidden" not in text
    assert run_command("info", tmp_path / "missing")[0] == 2
