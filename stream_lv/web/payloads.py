"""A scene as the JSON values that the pages draw. The case page and the live page share them."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.messages import LEFT_ATRIUM, Result
from stream_lv.measures.beat import MEASURES
from stream_lv.pipeline.scene import Scene, build_volume_planes, compute_vertex_values
from stream_lv.results.bulls_eye import SegmentScale, render_bulls_eye_svg
from stream_lv.results.report.view_strips import compute_display_window, encode_jpeg_url, render_view_strip
from stream_lv.results.reslicing import Plane, build_standard_planes, compute_contours
from stream_lv.web.requests import View

type Json = dict[str, Any]

_CONTOUR_PIXELS = 1000


def encode_numbers(values: np.ndarray, decimals: int) -> list[Any]:
    """Nested lists, with None for NaN."""
    rounded = np.round(np.asarray(values, float), decimals)
    return np.where(np.isfinite(rounded), rounded, None).tolist()  # type: ignore[call-overload]


def _encode_buffer(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def build_views(planes: dict[str, Plane]) -> list[View]:
    return [View.from_plane(name, plane) for name, plane in planes.items()]


def build_default_views(scene: Scene) -> list[View]:
    """The standard views, or three planes of the volume where there is no ventricle."""
    if scene.reference:
        return build_views(build_standard_planes(scene.reference, scene.orientation))
    return build_views(build_volume_planes(scene.image)) if scene.image else []


def compute_gray_window(image: Frame) -> tuple[float, float]:
    """The voxel values that are displayed as black and as white."""
    return compute_display_window(image.voxels[::5].reshape(-1, image.voxels.shape[2]))


def encode_image(image: Frame, views: Sequence[View], pixels: int, window: tuple[float, float]) -> str:
    """The views side by side, as a JPEG data URL."""
    return encode_jpeg_url(render_view_strip(image, [view.to_plane(pixels) for view in views]), window)


def encode_contours(result: Result, views: Sequence[View]) -> list[Json]:
    """For each view, the closed contours of each surface and the two mitral hinges, from 0 to 1 across it."""
    meshes = {"endo": result.endo, "epi": result.epi, "atrium": result.chambers.get(LEFT_ATRIUM)}
    encoded = []
    for view in views:
        plane = view.to_plane(_CONTOUR_PIXELS)
        lines = {
            name: compute_contours(mesh.vertices, mesh.faces, plane) if mesh else []
            for name, mesh in meshes.items()
        }
        lines["hinges"] = []
        if result.endo and lines["endo"]:
            points = np.vstack(lines["endo"])
            base = points[result.endo.to_local(plane.to_mm(points))[:, 2] < 1e-5]
            if len(base) > 1:
                coordinates = base[:, np.ptp(base, axis=0).argmax()]
                lines["hinges"] = [base[coordinates.argmin()], base[coordinates.argmax()]]
        encoded.append(
            {
                name: [((line + 0.5) / _CONTOUR_PIXELS).round(4).tolist() for line in group]
                for name, group in lines.items()
            }
        )
    return encoded


def encode_geometry(scene: Scene, views: Sequence[View], scale: SegmentScale) -> Json:
    """The frame's contours, and its meshes as base64 buffers of float32 LPS mm and uint8 RGB."""
    assert scene.result is not None
    result, mesh = scene.result, None
    if result.endo and result.epi:
        mesh = {
            "endo": _encode_buffer(result.endo.vertices[:-1], "<f4"),
            "epi": _encode_buffer(result.epi.vertices[:-1], "<f4"),
            "colors": _encode_buffer(scale.compute_colors(compute_vertex_values(scene, scale.field)), "u1"),
        }
    return {
        "frame": result.index,
        "status": result.status,
        "contours": encode_contours(result, views),
        "points": scene.edited_points.tolist(),
        "mesh": mesh,
    }


def encode_measures(scene: Scene) -> Json:
    """The part of a scene that is the same in every frame of a beat."""
    bulls_eyes = [
        {
            "field": scale.field,
            "title": f"{scale.title}, {scale.unit}",
            "svg": render_bulls_eye_svg(
                scene.regional[scale.field] * (np.nan if scene.grayed_out else 1),
                scale,
                label_walls=scene.orientation.certain,
            ),
        }
        for scale in scene.available_scales
    ]
    return {
        "title": scene.title,
        "state": scene.state,
        "reasons": scene.reasons,
        "caption": scene.caption,
        "values": {key: scene.values.get(key) for key in MEASURES},
        "unavailable": scene.unavailable,
        "marks": scene.marks,
        "curve": encode_numbers(scene.curve, 4),
        "oriented": scene.orientation.certain,
        "bulls_eyes": bulls_eyes,
        "strain_charts": [
            {
                "title": chart.title,
                "frames": chart.frames.tolist(),
                "series": {name: encode_numbers(values, 2) for name, values in chart.series.items()},
            }
            for chart in scene.strain_charts
        ],
    }
