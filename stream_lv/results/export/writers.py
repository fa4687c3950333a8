"""A stored result in the formats that other programs read."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stream_lv import files
from stream_lv.core.frame import Frame
from stream_lv.errors import InputError
from stream_lv.results import layout
from stream_lv.results.meshes import get_meshes
from stream_lv.results.stored import StoredResult
from stream_lv.results.tables import replace_atomically, wrap_write_errors

if TYPE_CHECKING:
    from stream_lv.results.report.view_strips import Cine

VIEW_PIXELS = 384
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_LABELS = {"epi": (1, "Myocardium", (67, 211, 232)), "endo": (2, "Cavity", (255, 210, 63))}
"""The value, name and color of the voxels inside each wall, in drawing order."""


def get_study_attributes(stored: StoredResult, study: Path | None = None) -> dict[str, str]:
    """The patient and study attributes of the DICOM file `study`, or else of the result's images."""
    from stream_lv.files.dicom import STUDY_ATTRIBUTES, DicomFile
    from stream_lv.files.recording import wrap_read_errors

    if study is None:
        return stored.images().attributes if stored.source else {}
    with wrap_read_errors(study):
        attributes = DicomFile(study).attributes()
    if "StudyInstanceUID" not in attributes:
        raise InputError(f"{study} has no Study Instance UID. Give --study another DICOM file of the study.")
    return {key: value for key, value in attributes.items() if key in STUDY_ATTRIBUTES}


def write_dicom_report(stored: StoredResult, path: Path, attributes: Mapping[str, str]) -> None:
    """The measures as DICOM SR, in the study of `attributes` from `get_study_attributes`."""
    from stream_lv.results.export.dicom_sr import build_structured_report

    with replace_atomically(path) as temporary_path:
        build_structured_report(stored, attributes).save_as(temporary_path, enforce_file_format=True)


def _open_cine(stored: StoredResult) -> Cine:
    from stream_lv.results.report.view_strips import Cine

    cine = Cine(stored, stored.images() if stored.source else None, VIEW_PIXELS)
    if not cine.frame_indices:
        raise InputError(f"{stored.directory} has no stored surfaces, so there are no contours to draw.")
    return cine


def write_contour_image(stored: StoredResult, path: Path, attributes: Mapping[str, str]) -> None:
    """The contours at ED and ES as a DICOM Secondary Capture."""
    from stream_lv.results.export.dicom_objects import build_contour_image

    cine = _open_cine(stored)
    pixels = np.vstack(
        [np.asarray(cine.draw_frame(index, title)) for title, index in cine.key_frames.items()]
    )
    with replace_atomically(path) as temporary_path:
        build_contour_image(stored, attributes, pixels).save_as(temporary_path, enforce_file_format=True)


def write_video(stored: StoredResult, path: Path) -> None:
    """Every frame that was not dropped, with its contours, as H.264 at the frames' own times."""
    import av

    cine, time_base = _open_cine(stored), Fraction(1, 10_000)
    rows = [row for row in stored.results.rows if row["status"] != "dropped"]
    has_times, interval_s = all(row["time_s"] for row in rows), cine.frame_interval_s
    with replace_atomically(path) as temporary_path, av.open(temporary_path, "w", "mp4") as container:
        rate = Fraction(1 / interval_s).limit_denominator(1000)
        stream = container.add_stream("h264", rate, options={"crf": "20", "preset": "veryfast", "bf": "0"})
        codec, timestamp = stream.cctx, -1
        codec.width, codec.height = len(cine.planes) * VIEW_PIXELS, VIEW_PIXELS
        codec.pix_fmt, codec.time_base = "yuv420p", time_base
        for n, row in enumerate(rows):
            time_s = float(row["time_s"]) - float(rows[0]["time_s"]) if has_times else n * interval_s
            frame = av.VideoFrame.from_image(cine.draw_frame(int(row["frame"])))
            timestamp = max(timestamp + 1, round(time_s / time_base))
            frame.pts, frame.time_base = timestamp, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_pdf(stored: StoredResult, path: Path) -> None:
    from stream_lv.results.report.pdf import write_pdf_report

    images = stored.images() if stored.source else None
    with replace_atomically(path) as temporary_path:
        write_pdf_report(stored, images, temporary_path)


def write_labels(stored: StoredResult, path: Path) -> None:
    """Label volumes, with the image on the same grid and a color table beside them.

    Other programs place a file without an orientation differently, so the labels need their own image.
    """
    from stream_lv.tracking.surface_sampling import voxelise_surface

    images = stored.images()

    def generate_label_frames() -> Iterator[Frame]:
        for index in range(len(images)):
            labels = np.zeros(images.shape, np.uint8)
            if stored.results.has_surfaces(index):
                result = stored.results.get_frame(index)
                for wall, (value, _, _) in _LABELS.items():
                    labels[voxelise_surface(getattr(result, wall), images.geometry, images.shape)] = value
            yield Frame(labels, images.times_s[index] if images.times_s else None, images.geometry)

    fields, color_table = {"DataNodeClassName": "vtkMRMLLabelMapVolumeNode"}, "0 Background 0 0 0 0\n"
    for n, (value, name, color) in enumerate(_LABELS.values()):
        color_text = " ".join(f"{channel / 255:.3f}" for channel in color)
        segment = {"ID": name, "Name": name, "LabelValue": str(value), "Layer": "0", "Color": color_text}
        fields |= {f"Segment{n}_{key}": text for key, text in segment.items()}
        color_table += f"{value} {name} {' '.join(map(str, color))} 255\n"
    files.write(path, generate_label_frames(), fields=fields)
    files.write(path.with_name(layout.IMAGE), images, fields={"DataNodeClassName": "vtkMRMLScalarVolumeNode"})
    with replace_atomically(path.with_name(layout.LABEL_NAMES)) as temporary_path:
        temporary_path.write_text(color_table, encoding="ascii")


def write_stl(stored: StoredResult, directory: Path) -> None:
    """Every surface of every frame. Earlier STL exports in `directory` are removed."""
    with wrap_write_errors(directory):
        for path in layout.list_mesh_files(directory, "stl"):
            path.unlink()
        for result in stored.results:
            for name, mesh in get_meshes(result).items():
                content = _encode_stl(mesh.vertices[mesh.faces])
                (directory / layout.format_mesh_name(name, result.index, "stl")).write_bytes(content)


def _encode_stl(corners: np.ndarray) -> bytes:
    """`corners` is (triangles, 3, 3) in LPS mm."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facets = np.zeros(len(corners), _FACET)
    facets["corners"] = corners
    facets["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)
    return b"stream-lv, mm, SPACE=LPS".ljust(80) + len(facets).to_bytes(4, "little") + facets.tobytes()
