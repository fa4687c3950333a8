"""The images of an open case, and the worklist's thumbnails."""

import dataclasses
import functools
from pathlib import Path

from stream_lv.core.frame import Frame
from stream_lv.errors import InputError
from stream_lv.pipeline.scene import build_result_scene
from stream_lv.results.audit_log import get_current_directory
from stream_lv.results.report.view_strips import SCALE, build_contour_path
from stream_lv.results.stored import StoredResult, load
from stream_lv.web import payloads

_CACHE_BYTES = 300e6
_THUMBNAIL_PIXELS = 96


class CaseImages:
    """A recording with a cache of its decoded frames.

    Attributes
    ----------
    error
        Why the images are unavailable. It names no path, since directories are often named after patients.
    window
        The voxel values that are displayed as black and as white.
    """

    def __init__(self, stored: StoredResult) -> None:
        self.error, self.patient_name, self.window = "", "", (0.0, 1.0)
        self._frame_count = 0
        try:
            recording = stored.images()
            first_frame = recording[0]
        except InputError:
            self.error = (
                "The images were not recorded."
                if stored.source is None
                else "The images are missing, changed or unreadable. Use `serve RESULT --images PATH`."
            )
            return
        self._frame_count, self.window = len(recording), payloads.compute_gray_window(first_frame)
        self.patient_name = recording.attributes.get("PatientName", "").replace("^", " ").strip()
        self._read_frame = functools.lru_cache(int(_CACHE_BYTES / first_frame.voxels.nbytes) + 1)(
            lambda index: recording[index] if index else first_frame
        )

    def get_frame(self, index: int) -> Frame | None:
        if not 0 <= index < self._frame_count:
            return None
        try:
            return self._read_frame(index)
        except InputError as error:
            raise InputError(f"the image of frame {index} cannot be read") from error


def render_thumbnail(result_directory: Path) -> str:
    """An SVG of the 4-chamber view at ED, with the endocardium."""
    stored = load(get_current_directory(result_directory))
    images, scene = (
        CaseImages(stored),
        build_result_scene("", stored.results, stored.document, corrected=False),
    )
    frame_index = stored.document.ed_frame or 0
    image = images.get_frame(frame_index)
    views = payloads.build_default_views(dataclasses.replace(scene, image=image))[:1]
    side, elements = SCALE * _THUMBNAIL_PIXELS, []
    if image and views:
        url = payloads.encode_image(image, views, _THUMBNAIL_PIXELS, images.window)
        elements.append(f'<image href="{url}" width="{side}" height="{side}"/>')
    if (
        views
        and frame_index in stored.results.positions
        and (endo := stored.results.get_frame(frame_index).endo)
    ):
        path = build_contour_path(endo.vertices, endo.faces, [views[0].to_plane(_THUMBNAIL_PIXELS)])
        elements.append(f'<path d="{path}" fill="none" stroke="#ffc83d" stroke-width="14"/>')
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {side} {side}">{"".join(elements)}</svg>'
