"""The mouse tools, which hold an edit while it is being made."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from stream_lv.core.messages import Result
from stream_lv.corrections.edits import Landmarks, Outlines, Pin, Wall
from stream_lv.corrections.engine import CorrectedResult, preview_edit
from stream_lv.errors import InputError
from stream_lv.pipeline.scene import Scene
from stream_lv.viewer import theme
from stream_lv.viewer.canvas import Canvas
from stream_lv.viewer.slices import Slice

PICK_DISTANCE_UNITS = 18
ON_PLANE_MM = 3.0


class EditTool(ABC):
    """Handles the left button's events in one image view. Points are in the window's layout units."""

    @property
    @abstractmethod
    def hint(self) -> str:
        """What to do next."""

    @abstractmethod
    def press(self, view: Slice, point: np.ndarray, result: Result) -> None: ...

    def drag(self, view: Slice, point: np.ndarray) -> None:
        return None

    def release(self) -> Landmarks | Outlines | Pin | None:
        """The edit, if releasing the button completes one."""
        return None

    def finish(self) -> Landmarks | Outlines | Pin | None:
        """The edit that Enter completes."""
        return None

    def undo_last_point(self) -> bool:
        """Remove the last point or stroke. False if there is none."""
        return False

    def preview(self, scene: Scene, version: CorrectedResult) -> Scene:
        return scene

    @abstractmethod
    def paint(self, canvas: Canvas, view: Slice, frame: int) -> None: ...

    _frame: int | None = None

    def _require_same_frame(self, frame: int, *, begun: bool) -> None:
        if begun and frame != self._frame:
            raise InputError(f"this edit was begun in frame {self._frame}. Go back to it, or press Esc.")
        self._frame = frame


def paint_points(canvas: Canvas, view: Slice, points_mm: np.ndarray) -> None:
    """Mark the points that lie in this view."""
    for point in view.project(points_mm[np.abs(view.compute_depth_mm(points_mm)) < ON_PLANE_MM]):
        canvas.draw_dot(point, 5.5, theme.BLACK)
        canvas.draw_dot(point, 4, theme.EDIT)


class LandmarkTool(EditTool):
    def __init__(self) -> None:
        self._points: list[np.ndarray] = []

    @property
    def hint(self) -> str:
        if not self._points:
            return "Click the apex of the cavity."
        if len(self._points) < 3:
            return "Click the mitral hinge on each side of one view."
        return "Press Enter to track again, or first add the hinges in other views."

    def press(self, view: Slice, point: np.ndarray, result: Result) -> None:
        self._require_same_frame(result.index, begun=bool(self._points))
        self._points.append(view.to_mm(point))

    def drag(self, view: Slice, point: np.ndarray) -> None:
        if self._points:
            self._points[-1] = view.to_mm(point)

    def finish(self) -> Landmarks:
        if len(self._points) < 3 or self._frame is None:
            raise InputError("click the apex and at min_count two points of the mitral annulus first.")
        apex, *ring = np.round(self._points, 2).tolist()
        return Landmarks(frame=self._frame, apex=apex, ring=tuple(ring[-24:]))

    def undo_last_point(self) -> bool:
        return bool(self._points) and self._points.pop() is not None

    def paint(self, canvas: Canvas, view: Slice, frame: int) -> None:
        if self._points and frame == self._frame:
            paint_points(canvas, view, np.array(self._points))


class OutlineTool(EditTool):
    """One outline for each plane, drawn by dragging or click by click."""

    def __init__(self) -> None:
        self._strokes: list[tuple[Slice, list[np.ndarray]]] = []

    @property
    def hint(self) -> str:
        if len(self._group_outlines()) < 2:
            return "Draw around the cavity in at min_count two views, by dragging or click by click."
        return "Press Enter to track again, or first outline more views."

    def press(self, view: Slice, point: np.ndarray, result: Result) -> None:
        self._require_same_frame(result.index, begun=bool(self._strokes))
        self._strokes.append((view, [view.to_mm(point)]))

    def drag(self, view: Slice, point: np.ndarray) -> None:
        if self._strokes and np.linalg.norm(view.to_mm(point) - self._strokes[-1][1][-1]) >= 1.0:
            self._strokes[-1][1].append(view.to_mm(point))

    def finish(self) -> Outlines:
        if len(outlines := self._group_outlines()) < 2 or self._frame is None:
            raise InputError("outline the cavity in at min_count two views first.")
        decimated = tuple(line[:: len(line) // 500 + 1].round(2).tolist() for line in outlines[-24:])
        return Outlines(frame=self._frame, outlines=decimated)

    def undo_last_point(self) -> bool:
        return bool(self._strokes) and self._strokes.pop() is not None

    def paint(self, canvas: Canvas, view: Slice, frame: int) -> None:
        for line in self._group_outlines(min_count=1) if frame == self._frame else ():
            if np.abs(view.compute_depth_mm(line)).max() < ON_PLANE_MM:
                points = view.project(line)
                canvas.draw_line(points, theme.EDIT, 1.8)
                canvas.draw_line(points[[-1, 0]], theme.EDIT, 1, dashed=True)
                canvas.draw_dot(points[-1], 3.5, theme.EDIT)

    def _group_outlines(self, min_count: int = 3) -> list[np.ndarray]:
        planes: dict[tuple[str, int], list[np.ndarray]] = {}
        for view, points in self._strokes:
            planes.setdefault((view.name, round(float(view.compute_depth_mm(np.zeros(3))))), []).extend(
                points
            )
        return [np.array(points) for points in planes.values() if len(points) >= min_count]


class DragTool(EditTool):
    hint = "Drag either wall, or the mitral plane, to where it belongs."

    def __init__(self) -> None:
        self._wall: Wall | None = None
        self._point: np.ndarray | None = None

    def press(self, view: Slice, point: np.ndarray, result: Result) -> None:
        if result.endo is None or result.epi is None:
            raise InputError("this frame has no wall to drag. Press A to click the apex and the annulus.")
        walls: dict[Wall, list[np.ndarray]] = {
            "endo": view.compute_outlines(result.endo),
            "epi": view.compute_outlines(result.epi),
        }
        nearest = [
            (*_find_nearest_point(line, point), wall) for wall, lines in walls.items() for line in lines
        ]
        self._frame, self._wall, self._point = result.index, None, None
        if nearest and (best := min(nearest, key=lambda each: each[0]))[0] < PICK_DISTANCE_UNITS:
            self._wall = "base" if result.endo.to_local(view.to_mm(best[1]))[2] < 1e-4 else best[2]

    def drag(self, view: Slice, point: np.ndarray) -> None:
        self._point = view.to_mm(point)

    def release(self) -> Landmarks | Outlines | Pin | None:
        pin, self._wall = self._build_pin(), None
        return pin

    def preview(self, scene: Scene, version: CorrectedResult) -> Scene:
        if (pin := self._build_pin()) is None or not (scene.result and scene.result.ventricle):
            return scene
        try:
            walls = preview_edit(version, scene.result.ventricle, pin)
            return replace(scene, result=replace(scene.result, endo=walls.endo, epi=walls.epi))
        except InputError:  # the error is reported on release
            return scene

    def paint(self, canvas: Canvas, view: Slice, frame: int) -> None:
        if pin := self._build_pin():
            paint_points(canvas, view, np.array([pin.point]))

    def _build_pin(self) -> Pin | None:
        if self._wall is None or self._point is None or self._frame is None:
            return None
        return Pin(frame=self._frame, wall=self._wall, point=self._point.round(2).tolist())


def _find_nearest_point(line: np.ndarray, point: np.ndarray) -> tuple[float, np.ndarray]:
    """The distance from a point to a polyline, and the line's nearest point."""
    steps = np.diff(line, axis=0)
    along = ((point - line[:-1]) * steps).sum(axis=1) / np.maximum((steps**2).sum(axis=1), 1e-12)
    projections = line[:-1] + np.clip(along, 0, 1)[:, None] * steps
    distances = np.linalg.norm(projections - point, axis=1)
    return float(distances.min()), projections[distances.argmin()]
