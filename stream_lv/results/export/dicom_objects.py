"""The attributes and UIDs that every exported DICOM object has, and the contour image."""

import json
import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from stream_lv.files.dicom import STUDY_ATTRIBUTES
from stream_lv.results import layout
from stream_lv.results.stored import StoredResult, load

_FORMAT_2_ATTRIBUTES = ("IssuerOfPatientID", "PatientAge", "PatientSize", "PatientWeight")


def generate_uid(name: str) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'stream-lv {name}').int}"


def get_identity(stored: StoredResult, attributes: Mapping[str, str]) -> str:
    """The text that a result's UIDs are derived from, so that sending it twice creates no duplicate."""
    if stored.document.format == 1:  # its SR may be in a PACS already, under a UID derived without these
        attributes = {key: value for key, value in attributes.items() if key not in _FORMAT_2_ATTRIBUTES}
    return json.dumps([stored.summary, dict(attributes)], sort_keys=True)


def load_automatic_result(stored: StoredResult) -> StoredResult | None:
    """The result that `stored` corrects, if it is a correction."""
    directory = stored.directory.resolve()
    return load(directory.parent) if layout.is_corrected_directory(directory) else None


def build_dataset(**elements: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset


def build_instance(stored: StoredResult, attributes: Mapping[str, str], uid_prefix: str = "") -> Dataset:
    """An instance in the study that `attributes` name, or else in a study of the result's own."""
    identity = get_identity(stored, attributes)
    created = datetime.fromtimestamp((stored.directory / layout.SUMMARY).stat().st_mtime)
    dataset = build_dataset(
        SpecificCharacterSet="ISO_IR 192",
        **{key: attributes.get(key, "") for key in STUDY_ATTRIBUTES},
        SOPInstanceUID=generate_uid(f"{uid_prefix}instance {identity}"),
        SeriesInstanceUID=generate_uid(f"{uid_prefix}series {identity}"),
        InstanceNumber=1,
        Manufacturer="stream-lv",
        ManufacturerModelName="stream-lv",
        SoftwareVersions=stored.document.version,
        ContentDate=f"{created:%Y%m%d}",
        ContentTime=f"{created:%H%M%S}",
    )
    if not dataset.StudyInstanceUID:
        automatic = load_automatic_result(stored) or stored
        dataset.StudyInstanceUID = generate_uid(f"study {get_identity(automatic, attributes)}")
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def build_contour_image(stored: StoredResult, attributes: Mapping[str, str], pixels: np.ndarray) -> Dataset:
    """A Secondary Capture of (rows, columns, 3) uint8 `pixels`."""
    dataset = build_instance(stored, attributes, "contours ")
    dataset.update(
        build_dataset(
            SOPClassUID=uid.SecondaryCaptureImageStorage,
            Modality="OT",
            SeriesNumber=901,
            SeriesDescription="stream-lv contours (research use only)",
            BodyPartExamined="HEART",
            ConversionType="WSD",
            ImageType=["DERIVED", "SECONDARY"],
            PatientOrientation="",
            BurnedInAnnotation="NO",  # the text in the pixels does not identify the patient
        )
    )
    dataset.set_pixel_data(pixels, "RGB", 8, generate_instance_uid=False)
    return dataset
