"""The standard views of a frame side by side, with the contours of its surfaces."""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from stream_lv.core.frame import Frame
from stream_lv.core.messages import LEFT_ATRIUM, ChamberMesh
from stream_lv.core.surface import Surface
from stream_lv.measures.segments import estimate_orientation
from stream_lv.results.meshes import get_meshes
from stream_lv.results.reslicing import (
    LONG_AXIS_DEG,
    Plane,
    build_standard_planes,
    compute_contours,
    reslice_frame,
)
from stream_lv.results.stored import StoredResult

CONTOUR_COLORS = {"epi": "#43d3e8", "endo": "#ffd23f", LEFT_ATRIUM: "#ff7ab8"}
MAX_CINE_FRAMES = 40
SCALE = 8
"""SVG units per pixel, so that paths need no decimals."""


def render_view_strip(frame: Frame, planes: Iterable[Plane]) -> np.ndarray:
    """(pixels, planes × pixels) float32, NaN outside the volume."""
    return np.hstack([reslice_frame(frame, plane) for plane in planes])


def compute_display_window(strip: np.ndarray) -> tuple[float, float]:
    """The gray values to display as black and as white."""
    values = np.sort(strip[::3, ::3], axis=None)
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 1.0
    low, high = float(values[len(values) // 100]), float(values[-1 - len(values) // 300])
    return low, high if high > low else low + 1


def convert_to_image(strip: np.ndarray, window: tuple[float, float]) -> Image.Image:
    """8-bit gray, with NaN as black."""
    scaled = (strip - window[0]) * (255 / (window[1] - window[0]))
    return Image.fromarray(np.fmin(np.fmax(scaled, 0), 255).astype(np.uint8))


def encode_jpeg_url(strip: np.ndarray, window: tuple[float, float]) -> str:
    convert_to_image(strip, window).save(content := io.BytesIO(), "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()


def compute_strip_contours(
    vertices: np.ndarray, faces: np.ndarray, planes: Iterable[Plane]
) -> list[np.ndarray]:
    """A mesh's closed (k, 2) contours, as (x, y) in pixels from the strip's top left corner."""
    return [
        np.clip(line + 0.5, 0, plane.pixels) + np.array([n * plane.pixels, 0])
        for n, plane in enumerate(planes)
        for line in compute_contours(vertices, faces, plane)
    ]


def build_contour_path(vertices: np.ndarray, faces: np.ndarray, planes: Iterable[Plane]) -> str:
    """The same contours as SVG path data, in `SCALE` units per pixel."""
    parts = []
    for line in compute_strip_contours(vertices, faces, planes):
        steps = np.diff(np.rint(line * SCALE), axis=0, prepend=0).astype(int)
        start, *moves = (f"{x} {y}" for n, (x, y) in enumerate(steps.tolist()) if x or y or not n)
        if moves:
            parts.append(f"M{start}l{' '.join(moves)}z")
    return "".join(parts)


@dataclass(frozen=True, eq=False)
class CineFrame:
    """`strip` is None if the frame's image is unavailable. `meshes` are by name, in drawing order."""

    index: int
    time_s: float | None
    endo_ml: float | None
    is_doubtful: bool
    strip: np.ndarray | None
    meshes: dict[str, Surface | ChamberMesh]

    @property
    def caption(self) -> str:
        return f"frame {self.index}, " + (f"{self.endo_ml:.1f} ml" if self.endo_ml else "not tracked")


class Cine:
    """Renders a result's frames on fixed planes, each `pixels` wide.

    Attributes
    ----------
    frame_indices
        The whole recording if it is short, or else about one beat. Empty without surfaces.
    key_frames
        Frame indices by title: ED and ES, or else the largest and the smallest cavity.
    """

    def __init__(self, stored: StoredResult, images: Sequence[Frame] | None, pixels: int) -> None:
        self._frames, self._images, self.pixels = stored.results, () if images is None else images, pixels
        self.frame_indices, self.key_frames = _select_frames(stored, len(self._images))
        self.planes: dict[str, Plane] = {}
        results = [self._frames.get_frame(index) for index in self.frame_indices]
        if results and (ventricle := max(results, key=lambda each: each.endo_ml or 0).ventricle):
            self.planes = build_standard_planes(ventricle, estimate_orientation(results), pixels)
        if any(each.chambers.get(LEFT_ATRIUM) for each in results):
            for name in LONG_AXIS_DEG:  # extend the views beyond the base
                plane = self.planes[name]
                center = plane.centre + 0.115 * pixels * plane.pixel_mm * plane.down
                self.planes[name] = replace(plane, centre=center, pixel_mm=1.1 * plane.pixel_mm)

    @property
    def frame_interval_s(self) -> float:
        """The median over `frame_indices`, or a playback default where the frames have no times."""
        rows = (self._frames.rows[self._frames.positions[index]] for index in self.frame_indices)
        intervals = np.diff([float(row["time_s"]) for row in rows if row["time_s"]])
        return (float(np.median(np.abs(intervals))) if len(intervals) else 0) or 0.08

    @cached_property
    def window(self) -> tuple[float, float]:
        """The display window of the first frame, which every frame shares."""
        first = self._images[min(self.frame_indices[0], len(self._images) - 1)]
        return compute_display_window(render_view_strip(first, self.planes.values()))

    def render_frame(self, index: int) -> CineFrame:
        result, strip = self._frames.get_frame(index), None
        if index < len(self._images):
            strip = render_view_strip(self._images[index], self.planes.values())
        meshes = dict(reversed(get_meshes(result).items()))
        return CineFrame(index, result.time_s, result.endo_ml, result.status == "doubtful", strip, meshes)

    def draw_frame(self, index: int, title: str = "") -> Image.Image:
        """An RGB image with the contours, the views' names and a caption drawn in."""
        frame, size = self.render_frame(index), (len(self.planes) * self.pixels, self.pixels)
        image = Image.new("RGB", size)
        if frame.strip is not None:
            image.paste(convert_to_image(frame.strip, self.window))
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(self.pixels // 22)
        for name, mesh in frame.meshes.items():
            for line in compute_strip_contours(mesh.vertices, mesh.faces, self.planes.values()):
                points = (np.vstack([line, line[:1]]) - 0.5).round().ravel().tolist()
                draw.line(points, CONTOUR_COLORS[name], width=2, joint="curve")
        caption = ", ".join(filter(None, [title, frame.caption, "doubtful" * frame.is_doubtful]))
        labels = [((n * self.pixels + 8, 6), name, "la") for n, name in enumerate(self.planes)]
        labels += [((8, size[1] - 6), caption, "ld"), ((size[0] - 8, size[1] - 6), "Research use only", "rd")]
        for position, text, anchor in labels:
            draw.text(position, text, "white", font, anchor, stroke_width=2, stroke_fill="black")
        return image


def _select_frames(stored: StoredResult, image_count: int) -> tuple[list[int], dict[str, int]]:
    """Prefer the typical beat. Where its images were not recorded, another beat is used."""
    frames, document = stored.results, stored.document
    tracked = [index for index in frames.positions if frames.has_surfaces(index)]
    available = [index for index in tracked if index < image_count] or tracked
    available_set = set(available)
    ed_frames = sorted(beat.ed_frame for beat in document.beats)
    cycle_ends = dict(pairwise(ed_frames))
    beats = [(document.ed_frame, document.es_frame, list(document.segment_frames))]
    beats += [
        (beat.ed_frame, beat.es_frame, list(range(beat.ed_frame, cycle_ends.get(beat.ed_frame, 0))))
        for beat in document.beats
    ]
    for ed_frame, es_frame, cycle in beats:
        if ed_frame is not None and es_frame is not None and {ed_frame, es_frame, *cycle} <= available_set:
            chosen = available if len(available) <= MAX_CINE_FRAMES else cycle
            chosen = chosen[:: 1 + (len(chosen) - 1) // MAX_CINE_FRAMES or 1]
            return sorted({*chosen, ed_frame, es_frame}), {"End diastole": ed_frame, "End systole": es_frame}
    chosen = available[:MAX_CINE_FRAMES]
    by_volume = sorted(chosen, key=lambda index: float(frames.rows[frames.positions[index]]["endo_ml"]))
    if len(chosen) < 2:
        return chosen, {"Cavity": chosen[0]} if chosen else {}
    return chosen, {"Largest cavity": by_volume[-1], "Smallest cavity": by_volume[0]}
