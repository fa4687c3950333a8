"""One loop, as other programs store it, reads back the same."""

import gzip
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from stream_lv.files import decoding, find_inputs, read, write

RAS = np.array([-1, -1, 1])


def save_nrrd(path, frames, *, time_first=False, ras=False, unit="s", dtype="u1", encoding="gzip"):
    sign, geometry = RAS if ras else 1, frames[0].geometry
    data = np.stack([frame.voxels for frame in frames], -1 if time_first else 0).astype(dtype)

    def order_axes(space, time):
        return [time, *space] if time_first else [*space, time]

    axis, scale = 0 if time_first else 3, 1000 if unit == "ms" else 1
    fields = {
        "space": "right-anterior-superior" if ras else "left-posterior-superior",
        "space directions": np.array(order_axes(geometry.steps[::-1] * sign, [np.nan] * 3)),
        "space origin": np.array(geometry.origin_mm) * sign,
        "kinds": order_axes(["domain"] * 3, "list"),
        "units": order_axes([""] * 3, unit),
        "encoding": encoding,
        f"axis {axis} index type": "numeric",
        f"axis {axis} index values": " ".join(str(frame.time_s * scale) for frame in frames),
    }
    nrrd.write(str(path), data, fields, index_order="C")
    return path


def save_nifti(
    path, frames, *, space="mm", time="sec", step=0.04, dtype="u1", image_class=nibabel.Nifti1Image
):
    geometry, affine = frames[0].geometry, np.eye(4)
    affine[:3] = np.column_stack([*geometry.steps[::-1], geometry.origin_mm]) * RAS[:, None]
    affine[:3] *= {"mm": 1, "meter": 1e-3, "micron": 1e3}[space]
    image = image_class(np.stack([frame.voxels for frame in frames]).astype(dtype).T, affine)
    image.header.set_xyzt_units(space, time)
    image.header["pixdim"][4] = step
    nibabel.save(image, path)
    return path


def build_itk_volume(frame):
    image = sitk.GetImageFromArray(frame.voxels)
    image.SetSpacing(frame.spacing_mm[::-1])
    image.SetOrigin(frame.geometry.origin_mm)
    image.SetDirection(np.array(frame.geometry.direction[::-1]).T.ravel())
    return image


def run_dcmtk(*command):
    if not shutil.which(command[0]):
        pytest.skip("DCMTK is not installed")
    subprocess.run(command, check=True)


@pytest.mark.parametrize("name", ["a.seq.nrrd", "a.nii", "a.nii.gz", "écho 1.NRRD"])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4"])
def test_round_trip(tmp_path, tilted_loop, assert_same_frames, name, dtype):
    write(tmp_path / name, (replace(frame, voxels=frame.voxels.astype(dtype)) for frame in tilted_loop))
    assert_same_frames(read(tmp_path / name), tilted_loop)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["a.seq.nrrd", "a.nii.gz"])
def test_itk_reads_written_voxels_at_the_same_position(tmp_path, tilted_loop, name):
    write(tmp_path / name, tilted_loop[:1])
    image = sitk.ReadImage(tmp_path / name)
    expected = tilted_loop[0].geometry.to_mm(np.array([3, 2, 1]))
    np.testing.assert_allclose(image.TransformIndexToPhysicalPoint((1, 2, 3)), expected, atol=1e-4)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image).squeeze(), tilted_loop[0].voxels)


@pytest.mark.parametrize("syntax", ["+te", "+ti", "+tb", "+td"])
def test_qlab_in_any_syntax_with_empty_uids(tmp_path, loop, assert_same_frames, syntax):
    write(tmp_path / "a.dcm", loop)
    dataset = pydicom.dcmread(tmp_path / "a.dcm")
    dataset.SOPInstanceUID = dataset.StudyInstanceUID = dataset.SeriesInstanceUID = ""
    dataset.save_as(tmp_path / "a.dcm")
    run_dcmtk("dcmconv", syntax, tmp_path / "a.dcm", tmp_path / "IM_0001")
    assert_same_frames(read(tmp_path / "IM_0001"), loop)


def test_qlab_without_preamble_or_class(tmp_path, loop, assert_same_frames):
    write(tmp_path / "a.dcm", loop)
    dataset = pydicom.dcmread(tmp_path / "a.dcm")
    del dataset.SOPClassUID
    pydicom.Dataset(dataset).save_as(tmp_path / "b", implicit_vr=True)
    assert_same_frames(read(tmp_path / "b"), loop)


def test_qlab_keeps_uneven_times_and_attributes(tmp_path, loop, assert_same_frames):
    loop[3] = replace(loop[3], time_s=0.2)
    write(tmp_path / "a.dcm", loop, attributes={"PatientName": "Müller^Zoë", "StudyInstanceUID": "1.2.3"})
    recording = read(tmp_path / "a.dcm")
    assert_same_frames(recording, loop)
    assert recording.attributes["PatientName"] == "Müller^Zoë"
    assert recording.attributes["StudyInstanceUID"] == "1.2.3"


def test_qlab_is_written_without_a_pad_byte_and_read_with_one(tmp_path, loop):
    odd = replace(loop[0], voxels=loop[0].voxels[:5, :7, :9])
    write(tmp_path / "a.dcm", [odd])
    assert read(tmp_path / "a.dcm").shape == (6, 7, 9)
    dataset = pydicom.dcmread(tmp_path / "a.dcm")
    dataset[0x30011001].value, dataset.PixelData = 5, odd.voxels.tobytes() + b"\0"
    dataset.save_as(tmp_path / "b.dcm")
    np.testing.assert_array_equal(read(tmp_path / "b.dcm")[0].voxels, odd.voxels)


def test_qlab_scales_wide_values(tmp_path, loop):
    write(tmp_path / "a.dcm", [replace(frame, voxels=frame.voxels * np.uint16(257)) for frame in loop])
    np.testing.assert_array_equal(read(tmp_path / "a.dcm")[2].voxels, loop[2].voxels)


@pytest.mark.parametrize("options", [{}, {"gated": True}, {"flow": True, "shuffle": True}])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_enhanced_us(tmp_path, tilted_loop, sample_builders, assert_same_frames, options, dtype):
    frames = [replace(frame, voxels=frame.voxels.astype(dtype)) for frame in tilted_loop]
    sample_builders.build_enhanced_us(frames, **options).save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert_same_frames(read(tmp_path / "a.dcm"), tilted_loop)


@pytest.mark.parametrize(
    "command",
    ["dcmconv +ti", "dcmconv +tb", "dcmconv +td", "dcmconv -e", "dcmconv -e +ti", "dcmcrle", "dcmcjpls"],
)
def test_enhanced_us_transcoded(tmp_path, tilted_loop, sample_builders, assert_same_frames, command):
    sample_builders.build_enhanced_us(tilted_loop, flow=True, shuffle=True).save_as(
        tmp_path / "a", enforce_file_format=True
    )
    run_dcmtk(*command.split(), tmp_path / "a", tmp_path / "b")
    assert_same_frames(read(tmp_path / "b"), tilted_loop)


def test_enhanced_us_with_several_fragments_a_frame(
    tmp_path, tilted_loop, sample_builders, assert_same_frames
):
    sample_builders.build_enhanced_us(tilted_loop).save_as(tmp_path / "plain", enforce_file_format=True)
    run_dcmtk("dcmcjpls", tmp_path / "plain", tmp_path / "compressed")
    dataset = pydicom.dcmread(tmp_path / "compressed")
    frames = list(pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=24))
    dataset.PixelData = pydicom.encaps.encapsulate(frames, fragments_per_frame=3, has_bot=False)
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert_same_frames(read(tmp_path / "a.dcm"), tilted_loop)


@pytest.mark.parametrize("time_first", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"ras": True, "unit": "ms"}, {"dtype": ">u2", "encoding": "raw"}, {"dtype": "f4"}]
)
def test_nrrd(tmp_path, tilted_loop, assert_same_frames, monkeypatch, time_first, options):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 101)
    assert_same_frames(
        read(save_nrrd(tmp_path / "a.seq.nrrd", tilted_loop, time_first=time_first, **options)), tilted_loop
    )


def test_nrrd_with_a_detached_header_saved_on_windows(tmp_path, tilted_loop, assert_same_frames):
    path = save_nrrd(tmp_path / "a.nhdr", tilted_loop, encoding="raw")
    (tmp_path / "a.raw").rename(tmp_path / "cœur.raw")
    path.write_bytes(path.read_bytes().replace(b"a.raw", "cœur.raw".encode()).replace(b"\n", b"\r\n"))
    assert_same_frames(read(path), tilted_loop)


@pytest.mark.parametrize(
    "options",
    [
        {"space": "meter", "time": "msec", "step": 40},
        {"space": "micron", "time": "usec", "step": 40_000, "dtype": "i2"},
        {"image_class": nibabel.Nifti2Image, "dtype": "f8"},
        {"step": 40},
    ],
)
def test_nifti(tmp_path, tilted_loop, assert_same_frames, options):
    recording = read(save_nifti(tmp_path / "a.nii.gz", tilted_loop, **options))
    assert_same_frames(recording, tilted_loop)
    assert bool(recording.notes) == (options == {"step": 40})


def test_nifti_scaling(tmp_path, loop):
    image = nibabel.load(save_nifti(tmp_path / "a.nii", loop))
    scaled = nibabel.Nifti1Image(image.get_fdata() / 255 - 2, image.affine, image.header)
    nibabel.save(scaled, tmp_path / "b.nii")
    np.testing.assert_allclose(read(tmp_path / "b.nii")[1].voxels, loop[1].voxels / 255 - 2, atol=0.003)


def test_gzip_of_several_members(tmp_path, loop, assert_same_frames):
    plain = save_nifti(tmp_path / "a.nii", loop).read_bytes()
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(plain[:900]) + gzip.compress(plain[900:]))
    assert_same_frames(read(tmp_path / "b.nii.gz"), loop)


@pytest.mark.parametrize("name", ["a.mha", "a.mhd", "a.nrrd", "a.nii"])
@pytest.mark.parametrize("compress", [False, True])
def test_itk_4d_has_no_times_until_a_rate_is_given(tmp_path, tilted_loop, assert_same_frames, name, compress):
    sitk.WriteImage(
        sitk.JoinSeries([build_itk_volume(frame) for frame in tilted_loop]), tmp_path / name, compress
    )
    assert_same_frames(read(tmp_path / name), tilted_loop, timed=False)
    assert_same_frames(read(tmp_path / name, frame_rate=25), tilted_loop)


def test_plus_time_stamps(tmp_path, loop, assert_same_frames):
    path = tmp_path / "a.mha"
    sitk.WriteImage(sitk.JoinSeries([build_itk_volume(frame) for frame in loop]), path)
    stamps = "".join(f"Seq_Frame{k:04d}_Timestamp = {100 + k * 0.04}\n" for k in range(4)).encode()
    path.write_bytes(path.read_bytes().replace(b"ElementDataFile", stamps + b"ElementDataFile"))
    assert_same_frames(read(path), loop)


@pytest.mark.parametrize("suffix", ["mhd", "nii.gz", "nrrd"])
def test_directory_in_numerical_order(tmp_path, tilted_loop, assert_same_frames, suffix):
    for number, frame in enumerate(tilted_loop, start=8):
        sitk.WriteImage(build_itk_volume(frame), tmp_path / f"Patient1_frame{number}.{suffix}")
    (tmp_path / "Patient1_ED_ES_time.txt").write_text("ED frame 1")
    (tmp_path / f"._Patient1_frame8.{suffix}").write_text("macOS")
    assert_same_frames(read(tmp_path, frame_rate=25), tilted_loop)
    assert_same_frames(read(tmp_path / f"Patient1_frame8.{suffix}"), tilted_loop[:1], timed=False)


@pytest.mark.parametrize(
    ("stamp", "interval"),
    [
        (".{:02d}", {}),
        (".{:02d}+0100", {"FrameTime": "99"}),
        ("", {"FrameTime": "40"}),
        (".5", {"FrameTime": "40"}),
    ],
)
def test_dicom_directory_in_instance_order(tmp_path, loop, assert_same_frames, stamp, interval):
    for k, name in enumerate("dbca"):
        timing = {"AcquisitionDateTime": "20200101120000" + stamp.format(4 * k), **interval}
        attributes = {"SeriesInstanceUID": "1.2", "InstanceNumber": str(k + 9), **timing}
        write(tmp_path / f"{name}.dcm", [loop[k]], attributes=attributes)
    assert_same_frames(read(tmp_path), loop)


def test_frames_are_read_in_any_order_from_any_thread(tmp_path, loop, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 64)
    write(tmp_path / "a.nrrd", loop)
    recording, order = read(tmp_path / "a.nrrd"), [1, 0, -1, 2] * 20
    with ThreadPoolExecutor(4) as pool:
        for index, frame in zip(order, pool.map(recording.__getitem__, order), strict=True):
            np.testing.assert_array_equal(frame.voxels, loop[index].voxels)
    assert [frame.time_s for frame in recording[1:3]] == [0.04, 0.08]


def test_find_inputs(tmp_path, loop):
    for name in ("b10.dcm", "b2.nii.gz", "deep/er/c.nrrd", ".hidden/d.dcm"):
        write(tmp_path / name, loop)
    for k, frame in enumerate(loop):
        write(tmp_path / "series" / f"{k}.nrrd", [frame])
    shutil.copy(tmp_path / "b10.dcm", tmp_path / "IM_0001")
    for name in ("empty.dcm", "notes.txt", "b2.truth.npz"):
        (tmp_path / name).touch()
    names = [path.relative_to(tmp_path).as_posix() for path in find_inputs(tmp_path)]
    assert names == ["IM_0001", "b2.nii.gz", "b10.dcm", "deep/er/c.nrrd", "empty.dcm", "series"]


def test_the_real_loop_is_the_same_in_both_of_its_formats(echo_directory):
    qlab, nifti = (
        read(echo_directory / "real/tee.dcm"),
        read(echo_directory / "real/original/img4d_11f.nii.gz"),
    )
    assert qlab.frame_rate == pytest.approx(12.5)
    assert nifti.times_s is None
    assert qlab.geometry.spacing_mm == pytest.approx(nifti.geometry.spacing_mm)
    np.testing.assert_allclose(qlab[5].voxels, nifti[5].voxels, atol=0.5)
