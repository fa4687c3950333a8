"""Keyboard and mouse handling, independent of VTK."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from stream_lv.corrections.edits import Landmarks, Lock, Outlines, Pin, get_locked_frames
from stream_lv.errors import InputError
from stream_lv.pipeline.scene import SceneFeed
from stream_lv.pipeline.viewer_message import CURVE_FRAMES
from stream_lv.viewer import theme
from stream_lv.viewer.buttons import Command, CommandRow
from stream_lv.viewer.canvas import Canvas
from stream_lv.viewer.curve_view import get_frame_at
from stream_lv.viewer.edit_tools import DragTool, EditTool, LandmarkTool, OutlineTool
from stream_lv.viewer.layout import BULLS_EYE, MESH, STRAIN
from stream_lv.viewer.screen import DisplayOptions, Screen
from stream_lv.viewer.slice_view import OVERLAYS
from stream_lv.viewer.slices import Navigation, Slice
from stream_lv.viewer.stored_feed import StoredSceneFeed

NOTICE_S = 8.0
_MOUSE_HINT = (
    "Right-drag: window and level   ·   Wheel: move the slice   ·   Ctrl+wheel: zoom   ·   "
    "Drag the curve to scrub, or the mesh to rotate it"
)
_NO_LV_HINT = "To initialize manually, find the ventricle (click or scroll to move the slices), then press A."
_TOOLS: dict[str, tuple[str, type[EditTool]]] = {
    "a": ("Apex and annulus", LandmarkTool),
    "o": ("Outline", OutlineTool),
    "d": ("Drag wall", DragTool),
}
_REQUESTS = {"s": "screenshot", "m": "movie", "q": "quit"}


def _make_toggle(key: str, label: str, owner: object, name: str, *, enabled: bool = True) -> Command:
    on = getattr(owner, name)
    return Command(key, label, partial(setattr, owner, name, not on), on, enabled)


class Controller:
    """Points are in layout units. `requests` holds the commands that the window executes."""

    def __init__(self, feed: SceneFeed) -> None:
        self.feed, self.options, self.screen = feed, DisplayOptions(), Screen()
        self.tool: EditTool | None = None
        self.whole_beat = False
        self.requests: list[str] = []
        self.notice, self._notice_until_s = "", 0.0
        self._pointer = np.zeros(2)
        self._on_drag: Callable[[np.ndarray], object] | None = None

    def switch_feed(self, feed: SceneFeed) -> None:
        self.feed.close()
        self.feed = feed
        self._reset_views()

    def notify(self, text: str) -> None:
        self.notice, self._notice_until_s = text[:1].upper() + text[1:], time.monotonic() + NOTICE_S

    def advance(self, now_s: float) -> bool:
        """Advance to `now_s`. True if a redraw is needed."""
        changed = self.feed.advance(now_s)
        if isinstance(self.feed, StoredSceneFeed) and self.feed.realigned:
            self.feed.realigned, self.options.navigation = False, Navigation()
        if self.feed.notices:
            self.notify(self.feed.notices.pop())
            self.feed.notices.clear()
            return True
        if self.notice and now_s > self._notice_until_s:
            self.notice, changed = "", True
        return changed

    def paint(self, canvas: Canvas) -> None:
        scene = self.feed.build_scene(with_overlays=not self.options.layers.isdisjoint(OVERLAYS))
        if self.tool and isinstance(self.feed, StoredSceneFeed):
            scene = self.tool.preview(scene, self.feed.version)
        self.screen.paint(canvas, scene, self.options, self.tool)
        self.screen.paint_footer(canvas, *self._get_hint(), self.build_commands())

    def _get_hint(self) -> tuple[str, str]:
        if message := self.notice or (
            self.feed.busy_message if isinstance(self.feed, StoredSceneFeed) else ""
        ):
            return message, theme.WARNING
        if self.tool:
            return self.tool.hint, theme.EDIT
        return (_NO_LV_HINT, theme.TEXT) if self.screen.scene.state == "no-lv" else (_MOUSE_HINT, theme.MUTED)

    def build_commands(self) -> list[CommandRow]:
        """The rows of commands for the current state."""
        feed, options = self.feed, self.options
        play = [
            Command("space", "Pause", partial(setattr, feed, "playing", not feed.playing), not feed.playing),
            Command("left", "Back", partial(feed.step, -1)),
            Command("right", "Step", partial(feed.step, 1)),
        ]
        if len(feed.frames) > CURVE_FRAMES:
            page_steps = {"up": -CURVE_FRAMES, "down": CURVE_FRAMES}
            play += [
                Command(key, f"{count:+}", partial(feed.step, count)) for key, count in page_steps.items()
            ]
        toggle_layers = options.layers.symmetric_difference_update
        show = [
            Command(str(n), layer, partial(toggle_layers, [layer]), layer in options.layers)
            for n, layer in enumerate([*OVERLAYS, "Contours"], 1)
        ]
        view = [
            Command("c", "Color by", self._cycle_color_scale),
            _make_toggle("v", "Whole volume", options.navigation, "whole_volume"),
            Command("f", "Enlarge", self._toggle_enlarged, options.enlarged is not None),
            Command("r", "Reset", self._reset_views),
        ]
        window = [
            Command(key, name.title(), partial(self.requests.append, name)) for key, name in _REQUESTS.items()
        ]
        correct: CommandRow = (
            {"correct": self._build_edit_commands(feed)} if isinstance(feed, StoredSceneFeed) else {}
        )
        return [{"play": play, "show": show, "view": view}, correct | {"window": window}]

    def _build_edit_commands(self, feed: StoredSceneFeed) -> list[Command]:
        tool, edited = self.tool, bool(feed.version.edits)
        frame = int(feed.frames[feed.position]) if len(feed.frames) else 0
        locked = frame in get_locked_frames(feed.version.edits)
        return [
            *(
                Command(key, label, partial(self._select_tool, feed, tool_type), isinstance(tool, tool_type))
                for key, (label, tool_type) in _TOOLS.items()
            ),
            Command(
                "return",
                "Track again",
                self._finish_edit,
                enabled=isinstance(tool, LandmarkTool | OutlineTool),
            ),
            Command("escape", "Leave tool", partial(setattr, self, "tool", None), enabled=bool(tool)),
            Command(
                "z", "Undo", partial(self._undo_edit, feed), enabled=edited or bool(tool or feed.busy_message)
            ),
            _make_toggle("w", "Whole beat", self, "whole_beat"),
            Command("l", "Lock", partial(feed.add_edit, Lock(frame=frame, locked=not locked)), locked),
            _make_toggle("x", "Show automatic", feed, "comparing", enabled=edited),
        ]

    def handle_key(self, name: str) -> None:
        name = name.lower().removeprefix("kp_").replace("enter", "return")
        for command in [
            command for row in self.build_commands() for group in row.values() for command in group
        ]:
            if command.key == name and command.enabled:
                self._run_action(command.action)

    def handle_press(self, point: np.ndarray, button: str) -> None:
        self._pointer, self._on_drag = point, None
        screen, panel_index = self.screen, self.screen.get_panel_index_at(point)
        if button == "right":
            self._on_drag = lambda to: self.options.contrast.adjust(*(to - self._pointer))
        elif key := next((key for box, key in screen.buttons.items() if box.contains(point)), None):
            self.handle_key(key)
        elif screen.layout.curve.contains(point):
            box, curve = screen.layout.curve, screen.scene.curve
            self._on_drag = lambda to: self.feed.seek(get_frame_at(box, curve, to[0]))
            self._on_drag(point)
        elif panel_index == MESH:
            self._on_drag = self._rotate_camera
        elif panel_index == STRAIN:
            self.options.chart_index += 1
        elif screen.layout.numbers.contains(point):
            self.options.measure_page += 1
        elif panel_index == BULLS_EYE:
            self._cycle_color_scale()
        elif panel_index in screen.slices:
            self._run_action(partial(self._press_in_slice, screen.slices[panel_index], point))

    def handle_move(self, point: np.ndarray) -> bool:
        """True if a redraw is needed."""
        if self._on_drag:
            self._on_drag(point)
        self._pointer = point
        return self._on_drag is not None

    def handle_release(self) -> None:
        self._on_drag = None
        if self.tool:
            self._submit_edit(self.tool.release())

    def handle_wheel(self, point: np.ndarray, notches: int, *, zoom: bool) -> None:
        panel_index, navigation = self.screen.get_panel_index_at(point), self.options.navigation
        if zoom:
            navigation.zoom = float(np.clip(navigation.zoom * 1.12**notches, 0.3, 6))
        elif panel_index in self.screen.slices:
            navigation.shifts_mm[self.screen.slices[panel_index].name] += 2.0 * notches
        elif self.screen.layout.curve.contains(point):
            self.feed.step(-notches)

    def _run_action(self, action: Callable[[], object]) -> None:
        self.notice = ""
        try:
            action()
        except InputError as error:
            self.notify(str(error))

    def _cycle_color_scale(self) -> None:
        fields = [scale.field for scale in self.screen.scene.available_scales]
        if (current := self.screen.color_scale.field) in fields:
            self.options.scale_field = fields[(fields.index(current) + 1) % len(fields)]

    def _toggle_enlarged(self) -> None:
        panel_index = self.screen.get_panel_index_at(self._pointer) or 0
        self.options.enlarged = panel_index if self.options.enlarged is None else None

    def _reset_views(self) -> None:
        self.options = DisplayOptions(self.options.layers, self.options.scale_field)

    def _rotate_camera(self, to: np.ndarray) -> None:
        around, up = self.options.camera_deg + 0.5 * (to - self._pointer) * (-1, 1)
        self.options.camera_deg = np.array([around, np.clip(up, -85, 85)])

    def _press_in_slice(self, view: Slice, point: np.ndarray) -> None:
        result = self.screen.scene.result
        if self.tool is None:
            self.options.navigation.intersect_at(view.to_mm(point), self.screen.slices)
        elif isinstance(self.feed, StoredSceneFeed) and self.feed.comparing:
            raise InputError(
                "the automatic result cannot be edited. Press X to go back to the corrected one."
            )
        elif result:
            self.feed.seek(result.index)
            self.tool.press(view, point, result)
            self._on_drag = partial(self.tool.drag, view)

    def _select_tool(self, feed: StoredSceneFeed, tool_type: type[EditTool]) -> None:
        self.tool = None if isinstance(self.tool, tool_type) else tool_type()
        feed.playing = feed.comparing = False
        if isinstance(self.tool, LandmarkTool | OutlineTool):
            feed.preload_tracker()

    def _finish_edit(self) -> None:
        if self.tool:
            self._submit_edit(self.tool.finish())
            self.tool = None

    def _submit_edit(self, edit: Landmarks | Outlines | Pin | None) -> None:
        if edit and isinstance(self.feed, StoredSceneFeed):
            self.feed.add_edit(edit.model_copy(update={"whole_beat": self.whole_beat}))

    def _undo_edit(self, feed: StoredSceneFeed) -> None:
        if not (self.tool and self.tool.undo_last_point()) and (feed.version.edits or feed.busy_message):
            feed.undo_edit()
