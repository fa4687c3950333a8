"""Build the DICOM objects that scanners write and stream-lv only reads, for the tests and the fuzzer."""

from collections.abc import Sequence

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from stream_lv.core.frame import Frame
from stream_lv.files import enhanced_us, qlab


def build_item(**elements: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset


def _build_code(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [build_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def build_enhanced_us(
    frames: Sequence[Frame], *, gated: bool = False, flow: bool = False, shuffle: bool = False
) -> Dataset:
    """An Enhanced US Volume of uint8 or uint16 frames, optionally with a second data type."""
    geometry, first = frames[0].geometry, frames[0].voxels
    data_types = ["TISSUE_INTENSITY", "FLOW_VELOCITY"][: 1 + flow]
    slices = [
        (t, z, k) for t in range(len(frames)) for z in range(len(first)) for k in range(len(data_types))
    ]
    if shuffle:
        slices = [slices[number] for number in np.random.default_rng(0).permutation(len(slices))]

    def build_frame_groups(t: int, z: int, k: int) -> Dataset:
        time_s = frames[t].time_s or 0.0
        position = geometry.to_mm(np.array([z, 0, 0])).tolist()
        content = build_item(
            DimensionIndexValues=[t + 1, z + 1, k + 1],
            FrameAcquisitionDateTime="20200101120000",
            FrameReferenceDateTime="20200101120000",
            FrameAcquisitionDuration=40.0,
        )
        frame_groups = build_item(
            FrameContentSequence=[content],
            PlanePositionVolumeSequence=[build_item(ImagePositionVolume=position)],
            ImageDataTypeSequence=[build_item(DataType=data_types[k], AliasedDataType="NO")],
        )
        if gated:
            frame_groups.CardiacSynchronizationSequence = [
                build_item(NominalCardiacTriggerDelayTime=time_s * 1000)
            ]
        else:
            frame_groups.TemporalPositionSequence = [build_item(TemporalPositionTimeOffset=time_s)]
        return frame_groups

    organization = generate_uid()
    pointers = [
        (0x00209153, 0x00189118) if gated else (0x0020930D, 0x00209310),
        (0x00209301, 0x0020930E),
        (0x00189808, 0x00189807),
    ]
    image_type = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
    shared = build_item(
        PixelMeasuresSequence=[build_item(PixelSpacing=list(geometry.spacing_mm[1:]))],
        PlaneOrientationVolumeSequence=[
            build_item(ImageOrientationVolume=[*geometry.direction[2], *geometry.direction[1]])
        ],
        FrameVOILUTSequence=[build_item(WindowCenter=128, WindowWidth=256)],
        USImageDescriptionSequence=[
            build_item(
                FrameType=image_type, VolumetricProperties="VOLUME", VolumeBasedCalculationTechnique="NONE"
            )
        ],
    )
    dataset = qlab.create_instance(enhanced_us.SOP_CLASS, {})
    dataset.update(
        build_item(
            ImageType=image_type,
            Manufacturer="stream-lv",
            NumberOfFrames=len(slices),
            Rows=first.shape[1],
            Columns=first.shape[2],
            BitsAllocated=8 * first.itemsize,
            BitsStored=8 * first.itemsize,
            HighBit=8 * first.itemsize - 1,
            UltrasoundAcquisitionGeometry="APEX",
            AnatomicRegionSequence=_build_code("80891009", "SCT", "Heart"),
            DimensionOrganizationType="3D_TEMPORAL",
            DimensionOrganizationSequence=[build_item(DimensionOrganizationUID=organization)],
            DimensionIndexSequence=[
                build_item(
                    DimensionOrganizationUID=organization,
                    DimensionIndexPointer=attribute,
                    FunctionalGroupPointer=group,
                )
                for attribute, group in pointers
            ],
            SharedFunctionalGroupsSequence=[shared],
            PerFrameFunctionalGroupsSequence=[build_frame_groups(*position) for position in slices],
        )
    )
    pixels = b"".join((~frames[t].voxels[z] if k else frames[t].voxels[z]).tobytes() for t, z, k in slices)
    dataset.add_new("PixelData", "OB" if first.itemsize == 1 else "OW", pixels)
    return dataset


def build_clip() -> Dataset:
    """A 2D ultrasound clip, which is also what a native 3D file shows as its preview."""
    dataset = qlab.create_instance("1.2.840.10008.5.1.4.1.1.3.1", {})
    dataset.update(build_item(Rows=16, Columns=16, NumberOfFrames=4, FrameTime=20))
    dataset.add_new("PixelData", "OB", bytes(range(256)) * 4)
    return dataset


def build_native_clip(vendor: str, size: int = 64) -> Dataset:
    """A clip with `size` bytes of a vendor's private volume data."""
    dataset, bulk = build_clip(), bytes(size)
    match vendor:
        case "Philips":
            item = Dataset()
            item.private_block(0x200D, "Philips US Imaging DD 033", create=True).add_new(0xF3, "OB", bulk)
            dataset.private_block(0x200D, "Philips US Imaging DD 033", create=True).add_new(
                0xF8, "SQ", [item]
            )
        case "Affiniti":
            dataset.private_block(0x200D, "Philips US Imaging DD 036", create=True).add_new(
                3, "DS", [1, 1, 1]
            )
        case "GE Vivid" | "GE 2D":
            item = Dataset()
            block = item.private_block(0x7FE1, "GEMS_Ultrasound_MovieGroup_001", create=True)
            block.add_new(0x02, "LO", "2D" if vendor == "GE 2D" else "Trace+3D")
            block.add_new(0x60, "OB", bulk)
            dataset.private_block(0x7FE1, "GEMS_Ultrasound_MovieGroup_001", create=True).add_new(
                1, "SQ", [item]
            )
        case "Kretz":
            dataset.private_block(0x7FE1, "KRETZ_US", create=True).add_new(0x01, "OB", bulk)
        case "Siemens":
            dataset.private_block(0x7FD1, "SIEMENS ULTRASOUND SC2000", create=True).add_new(0x10, "OB", bulk)
        case "Canon":
            dataset.private_block(0x7FE1, "TOSHIBA MDW NON-IMAGE", create=True).add_new(0x10, "OB", bulk)
    return dataset
