"""The feed of a running graph."""

import math
from collections import deque
from dataclasses import replace
from pathlib import Path

import numpy as np

from stream_lv.core.surface import Ventricle
from stream_lv.measures.beat import MEASURES
from stream_lv.measures.segments import Orientation, estimate_orientation
from stream_lv.pipeline.scene import Scene, SceneFeed, build_strain_charts, compute_axis_shift_mm
from stream_lv.pipeline.viewer_message import ViewerMessage
from stream_lv.runtime.topics import TopicSubscriber
from stream_lv.runtime.wire import WireError

BUFFERED_FRAMES = 96
CURVE_S = 4.0
STREAM_TIMEOUT_S = 1.0
REALIGN_MM = 6.0
REALIGN_RAD = math.radians(12)


class LiveSceneFeed(SceneFeed):
    """Follows one stream until it ends or times out, and keeps its latest frames for stepping back."""

    def __init__(self, address: str, keys: Path | None = None) -> None:
        super().__init__()
        self._address = address
        self._subscriber = TopicSubscriber(address, "view", ViewerMessage, keys)
        self._buffer: deque[ViewerMessage] = deque(maxlen=BUFFERED_FRAMES)
        self._latest: ViewerMessage | None = None
        self._deferred: ViewerMessage | None = None
        self._received_s = -math.inf
        self._streaming = False
        self._connection_error = ""
        self._reference: Ventricle | None = None
        self._orientation = Orientation()

    @property
    def connected(self) -> bool:
        return self._subscriber.connected

    def advance(self, now_s: float) -> bool:
        before = self._connection_error
        try:
            message = self._subscriber.receive()
        except WireError as error:
            message, self.notices = None, [f"Cannot read what {self._address} sends: {error}"]
        idle_s = now_s - self._received_s
        message, buffered = self._select_message(message, idle_s), False
        if message:
            # A graph resends its last frame to each new subscriber, so only a second frame proves it is live.
            self._streaming = self._latest is not None and message.result.index != self._latest.result.index
            self._latest, self._received_s, idle_s = message, now_s, 0.0
            buffered = self.playing and self._buffer_message(message)

        if not self.connected:
            self._connection_error = f"no connection to {self._address}"
        elif self._latest and self._latest.outcome:
            self._connection_error = ""
        elif not self._streaming:
            self._connection_error = f"connected to {self._address}, waiting for frames"
        else:
            self._connection_error = f"no frame for {idle_s:.0f} s" if idle_s >= STREAM_TIMEOUT_S else ""
        return buffered or self._connection_error != before

    def build_scene(self, *, with_overlays: bool = False) -> Scene:
        if not self._buffer:
            return Scene(self._address, "waiting", (self._connection_error,), stale=True)
        scene, outcome = self._build_frame_scene(self._buffer[self.position]), self._buffer[-1].outcome
        if outcome is None:
            return scene
        return replace(
            scene,
            state=scene.state if self._connection_error or not self.playing else "finished",
            final_status=outcome.status,
            reasons=(*filter(None, [self._connection_error]), *outcome.reasons),
            stale=True,
            caption="Finished result · not live",
            values=outcome.values,
            unavailable=outcome.unavailable,
            regional=outcome.regional,
            orientation=outcome.orientation,
            marks=outcome.marks,
            strain_charts=build_strain_charts(outcome.typical_beat),
            rates=None,
        )

    def close(self) -> None:
        self._subscriber.close()

    def _select_message(self, message: ViewerMessage | None, idle_s: float) -> ViewerMessage | None:
        """Another stream's message is deferred while this stream is live, since it may be its last."""
        latest, message, self._deferred = self._latest, message or self._deferred, None
        if (
            message
            and latest
            and message.stream != latest.stream
            and not latest.outcome
            and idle_s < STREAM_TIMEOUT_S
        ):
            message, self._deferred = None, message
        return message

    def _build_frame_scene(self, message: ViewerMessage) -> Scene:
        result, beat = message.result, message.beat
        state: str = result.status
        reasons = result.reasons
        if self._connection_error:
            state = "waiting" if self.connected and not self._streaming else "disconnected"
            reasons = (self._connection_error,)
        state = state if self.playing else "paused"
        stale = state not in ("tracking", "doubtful")
        if beat and beat.set_apart:
            reasons += (f"this beat is excluded: {beat.set_apart}",)
        caption = "Last beat seen · not live" if stale else "Latest beat"
        return Scene(
            title=message.stream or self._address,
            source=message.source,
            state=state,
            reasons=reasons,
            stale=stale,
            image=message.image,
            result=result,
            overlays=message.overlays,
            patches=result.patches,
            reference=self._reference,
            orientation=self._orientation,
            curve=self._get_curve(),
            caption=caption if beat else "No whole beat yet",
            values={name: getattr(beat, name) for name in MEASURES} if beat else {},
            unavailable=dict(beat.unavailable) if beat else {},
            regional=beat.regional if beat else {},
            strain_charts=build_strain_charts(beat),
            marks={"ED": beat.ed_frame, "ES": beat.es_frame} if beat else {},
            rates=None if self._connection_error or not self._latest else self._latest.rates,
        )

    def _get_curve(self) -> np.ndarray:
        """The last few seconds, or when paused all the frames that can be stepped to."""
        curve = self._buffer[-1].curve
        if self.playing and np.isfinite(curve[:, 1]).all():
            return curve[curve[:, 1] >= curve[-1:, 1] - CURVE_S]
        return curve[curve[:, 0] >= self.frames[0]]

    def _buffer_message(self, message: ViewerMessage) -> bool:
        """False if it only repeats the outcome that is shown."""
        last = self._buffer[-1] if self._buffer else None
        if last and message.outcome and _get_message_key(last) == _get_message_key(message):
            if last.outcome:
                return False
            self._buffer.pop()
        elif last and (last.stream != message.stream or last.result.index >= message.result.index):
            self._buffer.clear()
        self._buffer.append(message)
        self.frames = np.array([each.result.index for each in self._buffer])
        self.times_s = np.array([each.result.time_s for each in self._buffer], float)
        self.position = len(self._buffer) - 1
        self._realign_views(message)
        return True

    def _realign_views(self, message: ViewerMessage) -> None:
        """Align to the largest recent ventricle, once it has moved by more than the thresholds."""
        if message.result.endo is None:
            self._reference = None
            return
        recent = []
        for each in reversed(self._buffer):
            if each.result.endo is None or (each.result.time_s or 0) < (message.result.time_s or 0) - 1.5:
                break
            recent.append(each.result)
        largest = max(recent, key=lambda result: result.endo_ml or 0).ventricle
        orientation = message.beat.orientation if message.beat else estimate_orientation(recent)
        if self._reference and largest:
            rotation_rad = math.remainder(orientation.septum_rad - self._orientation.septum_rad, math.tau)
            same_handedness = (orientation.mirrored, orientation.certain) == (
                self._orientation.mirrored,
                self._orientation.certain,
            )
            if (
                same_handedness
                and compute_axis_shift_mm(self._reference, largest) < REALIGN_MM
                and abs(rotation_rad) < REALIGN_RAD
            ):
                return
        self._reference, self._orientation = largest, orientation


def _get_message_key(message: ViewerMessage) -> tuple[str, int, float]:
    """A restarted listener repeats its streams' names, but not their times of arrival."""
    return message.stream, message.result.index, message.result.received_s
