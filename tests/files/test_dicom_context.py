"""The patient's body data, the ECG and the polarity of DICOM objects, and faults in reading them."""

import errno
import io
import zlib
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from pydicom import uid

from stream_lv.core.acquisition import PatientData
from stream_lv.errors import InputError, LocalFaultError
from stream_lv.files import dicom_streams, read, voxel_blocks, write
from stream_lv.files.directories import is_single_input


@pytest.fixture(params=["qlab", "enhanced"])
def build_dataset(request, tmp_path, sample_builders):
    def build_qlab(frames):
        write(tmp_path / "source.dcm", frames)
        return pydicom.dcmread(tmp_path / "source.dcm")

    return build_qlab if request.param == "qlab" else sample_builders.build_enhanced_us


def save_dicom(dataset, directory, **elements):
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    dataset.save_as(directory / "a.dcm", enforce_file_format=True)
    return directory / "a.dcm"


@pytest.mark.parametrize(
    ("elements", "expected", "note_count"),
    [
        ({}, PatientData(), 0),
        (
            {"PatientSize": 1.75, "PatientWeight": 80, "PatientSex": "F", "PatientAge": "061Y"},
            PatientData(1.75, 80, "F", 61),
            0,
        ),
        (
            {"PatientSize": 175, "PatientWeight": 8000, "PatientSex": "O", "PatientAge": "018M"},
            PatientData(1.75, age_years=1.5),
            2,
        ),
        (
            {"PatientSize": 0, "PatientBirthDate": "19800101", "StudyDate": "20200101"},
            PatientData(age_years=40),
            0,
        ),
    ],
)
def test_patient_data(tmp_path, loop, build_dataset, elements, expected, note_count):
    context = read(save_dicom(build_dataset(loop), tmp_path, **elements)).context
    assert (context.patient, len(context.notes)) == (expected, note_count)


def test_decimal_comma_and_invalid_number(tmp_path, loop, build_dataset):
    path = save_dicom(build_dataset(loop), tmp_path, PatientSize="1.75", PatientWeight="81.5")
    path.write_bytes(path.read_bytes().replace(b"\0001.75", b"\0001,75").replace(b"\00081.5", b"\000n/a "))
    assert read(path).context.patient == PatientData(1.75)


@pytest.mark.parametrize("sample_count", [100, 100_000])
def test_r_waves_and_ecg(tmp_path, loop, build_dataset, sample_builders, sample_count):
    build_item, samples = sample_builders.build_item, np.arange(2 * sample_count).astype("<i2").reshape(-1, 2)
    waveform = build_item(
        MultiplexGroupTimeOffset=-100,
        NumberOfWaveformChannels=2,
        NumberOfWaveformSamples=sample_count,
        SamplingFrequency=500,
        ChannelDefinitionSequence=[
            build_item(ChannelSourceSequence=[build_item(CodeMeaning=name)])
            for name in ("Respiration", "Lead II")
        ],
        WaveformBitsAllocated=16,
        WaveformSampleInterpretation="SS",
        WaveformData=samples.tobytes(),
    )
    dataset = build_dataset(loop)
    context = read(
        save_dicom(dataset, tmp_path, RWaveTimeVector=[20, 820], WaveformSequence=[waveform])
    ).context
    assert context.r_wave_times_s == (0.02, 0.82)
    np.testing.assert_array_equal(context.ecg.values, samples[:, 1])
    assert context.ecg.times_s[[0, 50]] == pytest.approx([-0.1, 0])
    waveform.NumberOfWaveformSamples += 1
    context = read(save_dicom(dataset, tmp_path)).context
    assert (context.ecg, context.notes) == (None, ("The file's ECG is damaged, so it is not used.",))


def test_monochrome1_is_inverted(tmp_path, loop, build_dataset, assert_same_frames):
    dataset = build_dataset([replace(frame, voxels=255 - frame.voxels) for frame in loop])
    recording = read(save_dicom(dataset, tmp_path, PhotometricInterpretation="MONOCHROME1"))
    assert_same_frames(recording, loop)
    assert "MONOCHROME1" in recording.notes[0]


def test_monochrome1_of_12_bits(tmp_path, loop, sample_builders, assert_same_frames):
    dataset = sample_builders.build_enhanced_us(
        [replace(frame, voxels=4095 - frame.voxels.astype("u2")) for frame in loop]
    )
    assert_same_frames(
        read(save_dicom(dataset, tmp_path, PhotometricInterpretation="MONOCHROME1", BitsStored=12)), loop
    )


@pytest.mark.parametrize("is_declared", [False, True])
def test_deflated_data_stops_at_the_promised_size(tmp_path, loop, build_dataset, monkeypatch, is_declared):
    dataset, surplus_bytes = build_dataset(loop), 2**26
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    content = (path := save_dicom(dataset, tmp_path)).read_bytes()
    start = 144 + int.from_bytes(content[140:144], "little")
    body = bytearray(zlib.decompress(content[start:], -15))
    if is_declared:
        body[-1924:-1920] = (1920 + surplus_bytes).to_bytes(4, "little")
    path.write_bytes(content[:start] + zlib.compress(body + bytes(surplus_bytes), 1, -15))
    scratch = io.BytesIO()
    monkeypatch.setattr(dicom_streams, "open_scratch_file", lambda _: scratch)
    with pytest.raises(InputError, match="promises 1920 bytes"):
        read(path)
    assert len(scratch.getvalue()) < 2**23


def test_damaged_rle_is_not_a_missing_codec(tmp_path, loop, sample_builders):
    dataset = sample_builders.build_enhanced_us(loop)
    dataset.compress(uid.RLELossless)
    frames = list(pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=24))
    frames[7] = frames[7][:80]
    path = save_dicom(dataset, tmp_path, PixelData=pydicom.encaps.encapsulate(frames))
    with pytest.raises(InputError, match="RLE Lossless data of frame 8 is damaged") as caught:
        list(read(path))
    assert "codec" not in str(caught.value).rpartition(": ")[2]
    assert not isinstance(caught.value, LocalFaultError)


def test_missing_codec_is_a_local_fault(tmp_path, loop, sample_builders, monkeypatch):
    dataset = sample_builders.build_enhanced_us(loop)
    dataset.compress(uid.RLELossless)
    monkeypatch.setattr(type(pydicom.pixels.get_decoder(uid.RLELossless)), "available_plugins", ())
    for path in (save_dicom(dataset, tmp_path), tmp_path):
        with pytest.raises(LocalFaultError, match="needs a codec"):
            read(path)
    for name in ("b.dcm", "c.dcm"):
        write(tmp_path / name, loop)
    assert not is_single_input(tmp_path)


def test_full_scratch_directory_is_a_local_fault(tmp_path, loop, monkeypatch):
    class FullFile(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    write(tmp_path / "a.nrrd", loop)
    monkeypatch.setattr(voxel_blocks, "open_scratch_file", lambda _: FullFile())
    with pytest.raises(LocalFaultError, match=r"No space left.*TMPDIR"):
        read(tmp_path / "a.nrrd")[0]
