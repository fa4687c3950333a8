"""Native Philips, Kretz and EchoXFlow look-alikes give the scene that they were sampled from."""

import json
import shutil
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from numcodecs import BZ2, LZ4, Blosc, GZip, Zlib, Zstd
from pydicom import uid

from stream_lv.errors import InputError
from stream_lv.files import find_inputs, read
from stream_lv.files.fingerprint import compute_fingerprint

FORMATS = ["philips", "kretz", "echoxflow"]
TIMES_S = np.arange(6) * 0.2
SPHERE_CENTER_MM, SPHERE_RADIUS_MM = np.array([22.0, -17.0, 85.0]), 25.0


def draw_sphere(points_mm, index):
    """Off center along every axis, so that a swapped or mirrored axis moves it. It brightens with time."""
    distances_mm = np.linalg.norm(points_mm - SPHERE_CENTER_MM, axis=-1)
    return np.rint((200 + index) * np.clip(0.5 + (SPHERE_RADIUS_MM - distances_mm) / 4, 0, 1)).astype("u1")


def draw_ramp(points_mm, index):
    """Every part of the sector differs from every other, and each phase of 5 frames from the other phases."""
    return (100 + points_mm[..., 1] + points_mm[..., 0] / 4 + 6 * (index % 5)).clip(1, 255).astype("u1")


@pytest.fixture
def sector(beam_space_files):
    return beam_space_files.Sector((12, 14, 24))


@pytest.fixture
def philips(beam_space_files, sector):
    return beam_space_files.build_philips_native(draw_sphere, TIMES_S, (0.1, 0.9), sector)


def save_dicom(dataset, directory):
    dataset.save_as(directory / "a.dcm", enforce_file_format=True)
    return directory / "a.dcm"


def get_stream(dataset, index=1):
    return dataset[0x200D3CF5][index][0x200D3CF1][0]


def assert_same_voxels(first, second):
    np.testing.assert_array_equal([frame.voxels for frame in first], [frame.voxels for frame in second])


@pytest.mark.parametrize("format_name", FORMATS)
def test_sphere_has_its_volume_and_position(tmp_path, write_beam_space, format_name):
    recording = read(write_beam_space(tmp_path, format_name, draw_sphere, TIMES_S[:2]))
    voxels = recording[1].voxels
    volume_mm3 = voxels.sum() / 201 * np.prod(recording.geometry.spacing_mm)
    assert volume_mm3 == pytest.approx(4 / 3 * np.pi * SPHERE_RADIUS_MM**3, rel=0.01)
    points_mm = recording.geometry.to_mm(np.argwhere(voxels > 100))
    np.testing.assert_allclose(points_mm.mean(axis=0), SPHERE_CENTER_MM, atol=0.1)
    assert np.linalg.norm(points_mm - SPHERE_CENTER_MM, axis=1).max() < SPHERE_RADIUS_MM + 0.3
    assert voxels.max() == 201
    assert recording.context.probe_position_mm == (0, 0, 0)
    assert (
        recording.context.handedness_known
        == (not recording.context.review_reasons)
        == (format_name == "echoxflow")
    )


def test_sector_edges_are_not_darkened(tmp_path, write_beam_space, beam_space_files):
    sector = beam_space_files.Sector((12, 14, 24), ranges_mm=(0, 150))
    path = write_beam_space(
        tmp_path, "echoxflow", lambda points, _: np.full(points.shape[:-1], 255, "u1"), [0], sector
    )
    assert np.unique(read(path)[0].voxels).tolist() == [0, 255]


@pytest.mark.parametrize("format_name", ["philips", "echoxflow"])
def test_times_and_ecg(tmp_path, write_beam_space, sector, format_name):
    recording = read(write_beam_space(tmp_path, format_name, draw_sphere, TIMES_S, sector, (0.1, 0.9)))
    ecg = recording.context.ecg
    assert recording.times_s == pytest.approx(TIMES_S)
    assert recording.context.r_wave_times_s == pytest.approx((0.1, 0.9))
    assert ecg.times_s[ecg.values > 990] == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize("format_name", FORMATS)
def test_memory_does_not_grow_with_the_loop(tmp_path, write_beam_space, beam_space_files, format_name):
    peaks = []
    noise = np.random.default_rng(0).integers(1, 256, 24 * 24 * 64, np.uint8)
    for count in (3, 3, 60):  # the first run loads the kernels
        (directory := tmp_path / str(len(peaks))).mkdir()
        path = write_beam_space(
            directory,
            format_name,
            lambda points, _: noise.reshape(points.shape[:-1]),
            np.arange(count) / 100,
            beam_space_files.Sector((24, 24, 64)),
        )
        tracemalloc.start()
        assert all(frame.voxels.any() for frame in read(path))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 5 * noise.nbytes


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
)
@pytest.mark.parametrize("undefined_length", [False, True])
def test_philips_in_any_encoding(tmp_path, beam_space_files, syntax, undefined_length):
    sector = beam_space_files.Sector((32, 32, 64))  # the uncompressed stream is a bulk value
    expected = list(
        read(save_dicom(beam_space_files.build_philips_native(draw_ramp, TIMES_S, (), sector), tmp_path))
    )
    dataset = beam_space_files.build_philips_native(draw_ramp, TIMES_S, (), sector, compress=False)
    dataset.file_meta.TransferSyntaxUID = syntax
    for element in dataset.iterall():
        element.is_undefined_length = undefined_length and element.VR == "SQ"
    assert_same_voxels(read(save_dicom(dataset, tmp_path)), expected)


@pytest.mark.parametrize(
    ("element", "value", "cause"),
    [
        (0x3010, 5, "record counts differ"),
        (0x3011, 9000, "does not decompress to"),
        (0x3011, 2**30, "a record has"),
        (0x3CFA, "JPEG", "compression"),
        (0x3CFB, bytes(6 * 32), "differ from their copy"),
        (0x3CFB, bytes(6 * 16), "not 32 bytes"),
        (0x3315, ["40", "12", "14", "0"], "exceed their pitches"),
        (0x3316, ["30", "14", "14", "0"], "pitches imply"),
        (0x3103, "450", "range of 2 to 450 mm"),
        (0x3102, "160", "not below"),
        (0x3105, "35", "angles"),
        (0x3203, "", "does not hold 1 number"),
        (0x3207, "20", "5 volumes/s, and its header 20"),
    ],
)
def test_philips_self_checks(tmp_path, philips, element, value, cause):
    tag = 0x200D0000 | element
    (philips if tag in philips else get_stream(philips))[tag].value = value
    with pytest.raises(InputError, match=f"{cause}.*QLAB"):
        read(save_dicom(philips, tmp_path))


def test_philips_clock_checks(tmp_path, philips, beam_space_files, sector):
    philips.HeartRate = 140
    with pytest.raises(InputError, match=r"75 beats/min, and its Heart Rate is 140.*QLAB"):
        read(save_dicom(philips, tmp_path))
    philips[0x200D3CF5].value[0] = beam_space_files.build_philips_native(
        draw_sphere, TIMES_S + 9, (), sector
    )[0x200D3CF5][0]
    with pytest.raises(InputError, match="ECG does not overlap"):
        read(save_dicom(philips, tmp_path))
    with pytest.raises(InputError, match="timestamps do not increase"):
        read(
            save_dicom(
                beam_space_files.build_philips_native(draw_sphere, [0, 0.2, 0.1], (), sector), tmp_path
            )
        )


def test_philips_damaged_records(tmp_path, philips):
    element = get_stream(philips)[0x200D3CF3]
    intact = element.value
    last_offset = struct.unpack_from("<I", intact, 8 + 4 * 5)[0]
    for value, cause in [
        (intact[:8] + intact[12:16] + intact[8:12] + intact[16:], "offsets do not increase"),
        (intact[:-4] + bytes(4), "record 6 is damaged"),
        (
            intact[: last_offset + 32] + zlib.compress(bytes(2**22)).ljust(8000 + last_offset % 2, b"\0"),
            "does not decompress to",
        ),
    ]:
        element.value = value
        with pytest.raises(InputError, match=f"{cause}.*QLAB"):
            list(read(save_dicom(philips, tmp_path)))


def test_kretz_3d_4d_and_inside_dicom(tmp_path, beam_space_files, sector):
    content = beam_space_files.build_kretz(draw_ramp, 3, sector)
    (tmp_path / "4d.vol").write_bytes(content)
    (tmp_path / "3d.vol").write_bytes(beam_space_files.build_kretz(draw_ramp, 1, sector))
    recording = read(tmp_path / "4d.vol")
    assert (len(recording), recording.times_s) == (3, None)
    assert_same_voxels(read(tmp_path / "3d.vol"), recording[:1])
    embedded = read(save_dicom(beam_space_files.build_kretz_dicom(content), tmp_path), frame_rate=10)
    assert_same_voxels(embedded, recording)
    assert embedded.context.review_reasons == recording.context.review_reasons != ()


def test_kretz_compressed_truncated_or_cartesian(tmp_path, beam_space_files, sector):
    content, path = beam_space_files.build_kretz(draw_ramp, 1, sector), tmp_path / "a.vol"
    volume_start, angles_start = content.index(b"\0\xd0\1\0"), content.index(b"\0\xc3\1\0")
    for damaged, cause in [
        (
            content[:volume_start] + struct.pack("<HHI", 0xD000, 1, 500) + bytes(500),
            "may be compressed.*4D View",
        ),
        (content[:-10], "4022 of its 4032 bytes"),
        (content[:angles_start] + content[volume_start:], "spacing is missing"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=cause):
            read(path)
    assert read(path, spacing_mm=(2, 2, 2)).shape == sector.shape


@pytest.mark.parametrize(
    "options",
    [
        *({"compressors": codec} for codec in (None, Blosc(), Zstd(), Zlib(), GZip(), BZ2(), LZ4())),
        {"zipped": True},
        {"zarr_format": 3},
        {"chunks": (4, 5, 14, 7), "order": "F", "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    ],
    ids=str,
)
def test_echoxflow_storage(tmp_path, beam_space_files, sector, options):
    expected = read(beam_space_files.write_echoxflow(tmp_path / "a.zarr", draw_ramp, TIMES_S, (), sector))
    path = beam_space_files.write_echoxflow(tmp_path / "b.zarr", draw_ramp, TIMES_S, (), sector, **options)
    assert_same_voxels(read(path)[::-1], expected[::-1])
    assert read(path).times_s == expected.times_s


@pytest.mark.parametrize("codec", [Blosc(), Zstd(), Zlib(), BZ2(), LZ4()], ids=str)
def test_echoxflow_chunk_stops_at_its_promised_size(tmp_path, beam_space_files, sector, codec):
    path = beam_space_files.write_echoxflow(
        tmp_path / "a.zarr", draw_ramp, [0], (), sector, compressors=codec
    )
    (path / "data/3d_brightness_mode/0.0.0.0").write_bytes(codec.encode(bytes(2**20)))
    with pytest.raises(InputError, match="4032 bytes that its header promises"):
        read(path)[0]


def test_echoxflow_unsafe_codec_and_missing_chunk(tmp_path, beam_space_files, sector):
    path = beam_space_files.write_echoxflow(tmp_path / "a.zarr", draw_ramp, TIMES_S, (), sector)
    (path / "data/3d_brightness_mode/3.0.0.0").unlink()
    assert "1 image chunks are missing" in read(path).context.review_reasons[0]
    metadata = path / "data/3d_brightness_mode/.zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"compressor": {"id": "pickle"}}))
    with pytest.raises(InputError, match="pickle, is not supported"):
        read(path)[0]


@pytest.mark.parametrize(("beat_count", "first_slab"), [(2, 0), (2, 1), (3, 1), (4, 2)])
def test_echoxflow_stitching(tmp_path, beam_space_files, sector, beat_count, first_slab):
    write = beam_space_files.write_echoxflow
    expected = read(write(tmp_path / "whole.zarr", draw_ramp, np.arange(10) * 0.2, (0, 1, 2), sector))
    # The first beat is incomplete. Two composite beats follow.
    times_s, r_wave_times_s = np.arange(3, 5 + 10 * beat_count) * 0.2, np.arange(2 + 2 * beat_count)
    path = write(
        tmp_path / "slabs.zarr",
        lambda points, index: draw_ramp(points, index + 3),
        times_s,
        r_wave_times_s,
        sector,
        stitch_beat_count=beat_count,
        first_slab=first_slab,
    )
    recording = read(path)
    assert_same_voxels(recording, expected)
    assert recording.times_s == pytest.approx(1 + np.array(expected.times_s))
    assert recording.context.r_wave_times_s == (1, 2, 3)
    assert (np.diff(recording.context.ecg.times_s) > 0).all()
    assert f"stitched from {beat_count} beats" in recording.notes[0]
    assert recording.context.review_reasons == ()


def test_echoxflow_slab_order_with_dark_edges_or_no_structure(tmp_path, beam_space_files, sector):
    def draw_dark_edges(points_mm, index):
        is_edge = np.abs(points_mm[..., 1]) > 0.6 * points_mm[..., 2]
        return np.where(is_edge, 3, draw_ramp(points_mm, index)).astype("u1")

    def draw_noise(points_mm, index):
        return np.random.default_rng(index).integers(1, 256, points_mm.shape[:-1], np.uint8)

    def read_stitched(scene, beat_count):
        path, times_s = tmp_path / f"{scene.__name__}{beat_count}.zarr", np.arange(5 * beat_count) * 0.2
        return read(
            beam_space_files.write_echoxflow(
                path, scene, times_s, range(4), sector, stitch_beat_count=beat_count
            )
        )

    assert_same_voxels(read_stitched(draw_dark_edges, 3), read_stitched(draw_dark_edges, 1))
    assert "in which order" in read_stitched(draw_noise, 3).context.review_reasons[0]


def test_echoxflow_slabs_are_never_stretched_silently(tmp_path, beam_space_files, sector):
    arguments = draw_ramp, np.arange(15) * 0.2, (0, 1, 2, 3), sector
    with pytest.raises(InputError, match="no 4 consecutive complete beats"):
        read(beam_space_files.write_echoxflow(tmp_path / "short.zarr", *arguments, stitch_beat_count=4))
    path = beam_space_files.write_echoxflow(
        tmp_path / "exams/1/a.zarr", *arguments, stitch_beat_count=3, states_beat_count=False
    )
    assert "unstitched" in read(path).context.review_reasons[0]
    row = {"recordings/zarr_path": "exams/1/a.zarr", "recordings/stitch_beat_count": 3}
    (tmp_path / "croissant.json").write_text(
        json.dumps({"recordSet": [{"@id": "recordings", "data": [row]}]})
    )
    assert (len(read(path)), read(path).context.review_reasons) == (5, ())


def test_echoxflow_discovery_and_fingerprints(tmp_path, beam_space_files, sector):
    first = beam_space_files.write_echoxflow(tmp_path / "1/a.zarr", draw_ramp, TIMES_S, (), sector)
    second = beam_space_files.write_echoxflow(tmp_path / "1/b.zarr", draw_sphere, TIMES_S, (), sector)
    zipped = shutil.make_archive(tmp_path / "1/c.zarr", "zip", first.parent, first.name)
    for name, is_zipped in (("2d.zarr", False), ("2d-zipped.zarr", True)):
        clip = beam_space_files.write_zarr(
            tmp_path / name, {"data/2d_brightness_mode": np.ones((2, 4, 4), "u1")}, {}, zipped=is_zipped
        )
        with pytest.raises(InputError, match="2D clip"):
            read(clip)
    assert [path.name for path in find_inputs(tmp_path)] == ["a.zarr", "b.zarr", "c.zarr.zip"]
    assert_same_voxels(read(zipped), read(first))
    copy = shutil.copytree(first, tmp_path / "copy.zarr")
    assert compute_fingerprint(copy) == compute_fingerprint(first) != compute_fingerprint(second)
