"""Identify a DICOM object that has no readable volume, and advise how to export one."""

import struct
from contextlib import suppress

from pydicom.uid import UID

from stream_lv.errors import InputError
from stream_lv.files.dicom import DicomFile, find_private_tag, get_private_creators, get_text
from stream_lv.files.limits import NotVolumetricError

PHILIPS_EXPORT_ADVICE = "Open it in QLAB or Ultrasound Workspace, and export it as Cartesian DICOM."
_PHILIPS = (
    "this is Philips' native format, with no 3D stream that can be read. Its visible image is a 2D clip or "
    f"a 2D preview. If it is a 3D loop: {PHILIPS_EXPORT_ADVICE}"
)
_AFFINITI = (
    "this is a Philips Affiniti 3D export, whose frames are the slices of one still volume. "
    "Acquire a loop, and export it from QLAB or Ultrasound Workspace as Cartesian DICOM."
)
_GE = (
    "this is GE Vivid's native 3D format, whose visible image is only a 2D preview. Load it in 3D Slicer "
    "with SlicerHeart and GE's Image3dAPI loader, and save it as .seq.nrrd."
)
_SIEMENS = (
    "this is Siemens SC2000's native format, whose visible image is only a 2D preview. "
    "Ask Siemens for a Cartesian export or for its Image3dAPI loader, and save the loop as .seq.nrrd."
)
_CANON = (
    "this is Canon's (Toshiba's) native format, whose visible image is only a 2D preview. If it is a 3D "
    "loop, ask Canon for its Image3dAPI loader, and save the loop as .seq.nrrd."
)
_GE_CREATOR = "GEMS_Ultrasound_MovieGroup_001"
_CANON_CLASS = "1.2.392.200036.9116.7.8.1.1.1"
_PARSE_ERRORS = (InputError, OSError, EOFError, struct.error, NotImplementedError, ValueError)


def read_trailing_elements(dicom: DicomFile) -> None:
    """Parse the elements after the pixel data, where some vendors store their volumes."""
    with suppress(*_PARSE_ERRORS):  # the header alone may still identify the vendor
        dicom.extend_header()


def create_unsupported_error(dicom: DicomFile) -> InputError:
    if advice := _find_vendor_advice(dicom):
        return InputError(advice)
    if "Rows" in dicom.header and dicom.header.get("Modality", "US") == "US":
        return NotVolumetricError()
    class_name = UID(dicom.sop_class[:64]).name or "unknown"
    return InputError(
        f"this DICOM object ({class_name}) holds no ultrasound volume. "
        "Use a QLAB or Enhanced US Volume export."
    )


def _find_vendor_advice(dicom: DicomFile) -> str | None:
    header = dicom.header
    philips = get_private_creators(header, 0x200D).values()
    if _is_ge_volume(dicom):
        return _GE
    if any(
        "siemens ultrasound sc2000" in get_private_creators(header, group).values()
        for group in (0x0119, 0x7FD1)
    ):
        return _SIEMENS
    if (
        dicom.sop_class == _CANON_CLASS
        or "toshiba mdw non-image" in get_private_creators(header, 0x7FE1).values()
    ):
        return _CANON
    if find_private_tag(header, 0x200D, "Philips US Imaging DD 036", 0x03) is not None:
        return _AFFINITI
    if "philips us imaging dd 033" in philips or "philips us imaging dd 045" in philips:
        return _PHILIPS
    return None


def _is_ge_volume(dicom: DicomFile) -> bool:
    if (tag := find_private_tag(dicom.header, 0x7FE1, _GE_CREATOR, 0x01)) is None:
        return False
    with suppress(*_PARSE_ERRORS):
        for item in dicom.read_items(dicom.header, tag):
            if (type_tag := find_private_tag(item, 0x7FE1, _GE_CREATOR, 0x02)) and "3D" in get_text(
                item, type_tag
            ):
                return True
    return False
