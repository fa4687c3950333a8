"""The VTK window: it shows the painted panels and the mesh, and forwards the user's input."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import vtkmodules.vtkRenderingOpenGL2
import vtkmodules.vtkRenderingUI  # noqa: F401 (registers the interactor)
from PIL import Image
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkCommand
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkRenderingCore import (
    vtkRenderer,
    vtkRenderWindow,
    vtkRenderWindowInteractor,
    vtkTexture,
    vtkWindowToImageFilter,
)

from stream_lv.errors import InputError
from stream_lv.pipeline.scene import SceneFeed
from stream_lv.viewer import capture
from stream_lv.viewer.canvas import DESIGN_SIZE, Canvas
from stream_lv.viewer.controller import Controller
from stream_lv.viewer.launch import NO_DISPLAY
from stream_lv.viewer.layout import MESH
from stream_lv.viewer.mesh_view import MeshView
from stream_lv.viewer.stored_feed import StoredSceneFeed

TITLE = "stream-lv"
IDLE_S = 0.008


class ViewerWindow:
    """Call `run`, or call `tick` repeatedly. Every method must run on the main thread."""

    def __init__(self, feed: SceneFeed, size: tuple[int, int] | None = None) -> None:
        self.controller = Controller(feed)
        self.is_open = True
        self._window = vtkRenderWindow(window_name=TITLE, multi_samples=0, number_of_layers=2)
        if self._window.IsA("vtkEGLRenderWindow") or self._window.IsA("vtkOSOpenGLRenderWindow"):
            raise InputError(NO_DISPLAY)  # VTK falls back to these, which are offscreen
        self._window.SetSize(*(size or self._compute_initial_size()))
        self._image = vtkImageData()
        background = vtkRenderer(textured_background=True)
        background.SetBackgroundTexture(vtkTexture(input_data=self._image))
        self._mesh = MeshView()
        self._window.AddRenderer(background)
        self._window.AddRenderer(self._mesh.renderer)
        self._canvas = Canvas(1, 1)
        self._inputs: deque[Callable[[], object]] = deque()
        self._export: Iterator[None] | None = None
        self._interactor = vtkRenderWindowInteractor(render_window=self._window, interactor_style=None)
        self._add_observers()
        self.controller.advance(time.monotonic())
        self.draw()
        self._interactor.Initialize()

    def run(self, on_tick: Callable[[], object] = lambda: None) -> None:
        """Run until the user closes the window. Pending edits are saved before this returns."""
        try:
            while self.is_open:
                on_tick()
                if not self.tick():
                    time.sleep(IDLE_S)
        finally:
            self.close()

    def tick(self) -> bool:
        """Process pending events, and redraw if the scene changed. True if it drew."""
        controller = self.controller
        self._interactor.ProcessEvents()
        if self._interactor.GetDone():
            self.is_open = False
        if not self.is_open:
            return False
        if self._export:
            if next(self._export, True):
                self._export = None
            return True
        changed = controller.advance(time.monotonic()) or self._get_size() != self._canvas.size
        while self._inputs:
            changed |= self._inputs.popleft()() is not False
        while controller.requests:
            self._handle_request(controller.requests.pop())
        if changed:
            self.draw()
        return changed

    def draw(self) -> None:
        controller, size = self.controller, self._get_size()
        if size != self._canvas.size:
            self._canvas = Canvas(*size)
            self._image.SetDimensions(*size, 1)
            self._texels = np.empty_like(self._canvas.pixels)
            self._image.GetPointData().SetScalars(numpy_to_vtk(self._texels.reshape(-1, 4)))
        controller.paint(self._canvas)
        self._texels[:] = self._canvas.pixels[::-1]
        self._image.Modified()
        if box := controller.screen.layout.panels.get(MESH):
            width, height = self._canvas.box[2:]
            box = box.inset(0, 24, 0, 22)
            self._mesh.renderer.SetViewport(
                box.x / width, 1 - box.bottom / height, box.right / width, 1 - box.y / height
            )
            self._mesh.update_scene(
                controller.screen.scene, controller.screen.color_scale, controller.options.camera_deg
            )
        else:
            self._mesh.renderer.DrawOff()
        self._window.Render()

    def read_pixels(self) -> np.ndarray:
        """What the window shows, as (rows, columns, RGB) with the top row first."""
        grabber = vtkWindowToImageFilter(input=self._window, read_front_buffer=False)
        grabber.Update()
        width, height, _ = grabber.GetOutput().GetDimensions()
        return (
            vtk_to_numpy(grabber.GetOutput().GetPointData().GetScalars())
            .reshape(height, width, 3)[::-1]
            .copy()
        )

    def close(self) -> None:
        self.is_open = False
        self._interactor.RemoveAllObservers()
        self._window.Finalize()
        self.controller.feed.close()

    def _get_size(self) -> tuple[int, int]:
        """The size to paint at. A smaller window shows the image scaled down."""
        width, height = self._window.GetSize()
        return max(width, DESIGN_SIZE[0] // 4), max(height, DESIGN_SIZE[1] // 4)

    def _compute_initial_size(self) -> tuple[int, int]:
        available = 0.92 * np.array(self._window.GetScreenSize()) / DESIGN_SIZE
        scale = min(available.min(), max(1, 0.85 * available.min())) if available.min() > 0 else 1
        return round(scale * DESIGN_SIZE[0]), round(scale * DESIGN_SIZE[1])

    def _add_observers(self) -> None:
        """VTK discards exceptions in its callbacks, so they only queue the input for `tick`."""
        controller, interactor = self.controller, self._interactor

        def get_pointer() -> np.ndarray:
            x, y = interactor.GetEventPosition()
            return np.array([x + 0.5, self._canvas.size[1] - y - 0.5]) / self._canvas.scale

        def make_wheel_handler(notches: int) -> Callable[[], object]:
            return partial(
                controller.handle_wheel, get_pointer(), notches, zoom=bool(interactor.GetControlKey())
            )

        inputs: dict[str, Callable[[], Callable[[], object]]] = {
            "KeyPressEvent": lambda: partial(controller.handle_key, interactor.GetKeySym() or ""),
            "LeftButtonPressEvent": lambda: partial(controller.handle_press, get_pointer(), "left"),
            "LeftButtonDoubleClickEvent": lambda: partial(controller.handle_press, get_pointer(), "left"),
            "RightButtonPressEvent": lambda: partial(controller.handle_press, get_pointer(), "right"),
            "LeftButtonReleaseEvent": lambda: controller.handle_release,
            "RightButtonReleaseEvent": lambda: controller.handle_release,
            "MouseMoveEvent": lambda: partial(controller.handle_move, get_pointer()),
            "MouseWheelForwardEvent": lambda: make_wheel_handler(1),
            "MouseWheelBackwardEvent": lambda: make_wheel_handler(-1),
        }
        for event, make_handler in inputs.items():
            interactor.AddObserver(
                getattr(vtkCommand, event),
                lambda *_, make_handler=make_handler: self._inputs.append(make_handler()),
            )
        interactor.AddObserver(vtkCommand.ExitEvent, lambda *_: setattr(self, "is_open", False))

    def _handle_request(self, request: str) -> None:
        if request == "quit":
            self.is_open = False
        else:
            self._export = self._save_capture(request)

    def _save_capture(self, request: str) -> Iterator[None]:
        """Save a screenshot or a movie, one frame for each step, so that the window stays responsive."""
        controller, feed = self.controller, self.controller.feed
        directory = feed.directory if isinstance(feed, StoredSceneFeed) else Path.cwd()
        path = capture.find_unused_path(directory, ".png" if request == "screenshot" else ".gif")
        try:
            if request == "screenshot" or not len(feed.frames):
                Image.fromarray(self.read_pixels()).save(path)
            else:
                yield from self._record_movie(path)
            controller.notify(f"Saved {path}")
        except OSError as error:
            controller.notify(f"Cannot save the {request}: {error}")
        self.draw()

    def _record_movie(self, path: Path) -> Iterator[None]:
        feed, movie, steps_s = self.controller.feed, capture.GifRecorder(), []
        resume_position, count = feed.position, len(feed.frames)
        first = max(0, min(resume_position, count - capture.MAX_GIF_FRAMES))
        for feed.position in range(first, min(count, first + capture.MAX_GIF_FRAMES)):
            self.draw()
            movie.add(self.read_pixels())
            steps_s.append(feed.get_frame_duration_s())
            yield
        feed.position = resume_position
        movie.save(path, steps_s)
