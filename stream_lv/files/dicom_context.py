"""The patient's body data, R-wave times and ECG in the standard attributes of a DICOM object."""

import re
from contextlib import suppress
from datetime import date
from typing import Literal

import numpy as np
from pydicom.dataset import Dataset

from stream_lv.core.acquisition import AcquisitionContext, EcgTrace, PatientData
from stream_lv.errors import InputError, LocalFaultError
from stream_lv.files.dicom import DicomFile, get_numbers, get_text, locate_value

_HEIGHT_RANGE_M = (0.2, 2.6)
_WEIGHT_RANGE_KG = (0.3, 500.0)
_MAX_AGE_YEARS = 125
_YEARS_PER_UNIT = {"D": 1 / 365.25, "W": 7 / 365.25, "M": 1 / 12, "Y": 1.0}
_SEXES: dict[str, Literal["M", "F"]] = {"M": "M", "F": "F"}
_WAVEFORM_SEQUENCE, _WAVEFORM_DATA = 0x54000100, 0x54001010
_SAMPLE_DTYPES = {"SB": "i1", "UB": "u1", "SS": "i2", "US": "u2", "SL": "i4", "UL": "u4"}
_MAX_WAVEFORM_BYTES = 2**25


def read_context(dicom: DicomFile, attributes: dict[str, str], start_s: float = 0.0) -> AcquisitionContext:
    """The context of an object whose first frame has the time `start_s`."""
    notes: list[str] = []
    patient = PatientData(
        _parse_height_m(attributes, notes),
        _parse_in_range(attributes, "PatientWeight", _WEIGHT_RANGE_KG, notes),
        _SEXES.get(attributes.get("PatientSex", "").upper()),
        _parse_age_years(attributes),
    )
    ecg, r_wave_times_ms = None, np.empty(0)
    try:
        r_wave_times_ms = np.array(dicom.header.get("RWaveTimeVector", ()), float).reshape(-1)
        ecg = _read_ecg(dicom, start_s)
    except LocalFaultError, OSError:
        raise
    except Exception:  # pydicom raises many types, and the images are usable without the ECG
        notes.append("The file's ECG is damaged, so it is not used.")
    r_wave_times_s = start_s + np.unique(r_wave_times_ms[np.isfinite(r_wave_times_ms)]) / 1000
    return AcquisitionContext(patient, tuple(r_wave_times_s.tolist()), ecg, tuple(notes))


def _parse_height_m(attributes: dict[str, str], notes: list[str]) -> float | None:
    height = float(attributes.get("PatientSize", 0))
    if _HEIGHT_RANGE_M[0] <= height / 100 <= _HEIGHT_RANGE_M[1]:
        notes.append("The file's PatientSize was read as centimeters.")
        return height / 100
    return _parse_in_range(attributes, "PatientSize", _HEIGHT_RANGE_M, notes)


def _parse_in_range(
    attributes: dict[str, str], keyword: str, limits: tuple[float, float], notes: list[str]
) -> float | None:
    value = float(attributes.get(keyword, 0))
    if limits[0] <= value <= limits[1]:
        return value
    if value:  # scanners write 0 if nothing was entered
        notes.append(f"The file's {keyword} of {value:g} is impossible, so it is not used.")
    return None


def _parse_age_years(attributes: dict[str, str]) -> float | None:
    age_years = 0.0
    with suppress(KeyError, ValueError):
        birth_date, study_date = (
            date.fromisoformat(attributes[key]) for key in ("PatientBirthDate", "StudyDate")
        )
        age_years = (study_date - birth_date).days / 365.25
    if (match := re.fullmatch(r"([0-9]{3})([DWMY])", attributes.get("PatientAge", ""))) and int(match[1]):
        age_years = int(match[1]) * _YEARS_PER_UNIT[match[2]]
    return round(age_years, 3) if 0 < age_years <= _MAX_AGE_YEARS else None


def _read_ecg(dicom: DicomFile, start_s: float) -> EcgTrace | None:
    """The first ECG channel of the Waveform Sequence."""
    for group in dicom.read_items(dicom.header, _WAVEFORM_SEQUENCE):
        channels = group.get("ChannelDefinitionSequence") or [Dataset()]
        index = next((index for index, channel in enumerate(channels) if _is_ecg_channel(channel)), None)
        if index is None:
            continue
        shape = (int(group.NumberOfWaveformSamples), int(group.NumberOfWaveformChannels))
        dtype = np.dtype(dicom.byte_order + _SAMPLE_DTYPES[get_text(group, "WaveformSampleInterpretation")])
        (offset, length), frequency_hz = locate_value(group, _WAVEFORM_DATA), float(group.SamplingFrequency)
        byte_count = shape[0] * shape[1] * dtype.itemsize
        if not (0 < byte_count <= min(length, _MAX_WAVEFORM_BYTES) and 0 < frequency_hz < 1e6):
            raise InputError("invalid waveform")
        samples = np.frombuffer(dicom.read_bytes(offset, byte_count), dtype).reshape(shape)[:, index]
        offset_s = get_numbers(group, "MultiplexGroupTimeOffset")[:1].sum() / 1000
        return EcgTrace(start_s + offset_s + np.arange(shape[0]) / frequency_hz, samples.astype(np.float32))
    return None


def _is_ecg_channel(channel: Dataset) -> bool:
    """True unless the channel's source is stated and is not an ECG lead."""
    source = (channel.get("ChannelSourceSequence") or [Dataset()])[0]
    meaning = get_text(source, "CodeMeaning").lower()
    is_lead_code = (
        get_text(source, "CodingSchemeDesignator") == "SCPECG" or get_text(source, "CodeValue")[:2] == "2:"
    )
    return not meaning or is_lead_code or bool(re.search("ecg|ekg|lead|electrocardio", meaning))
