"""Plays a recording at its own frame rate."""

import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.errors import InputError
from stream_lv.files import Recording


def compute_period_s(frames: Sequence[Frame]) -> float:
    """The time from the first frame to its next repetition."""
    times = frames.times_s if isinstance(frames, Recording) else [frame.time_s for frame in frames]
    if times is None or None in times:
        raise InputError("the recording has no times to play it by. Give --frame-rate.")
    times_s = np.array(times, float)
    return float(times_s[-1] - times_s[0] + np.median(np.diff(times_s) if len(times_s) > 1 else 0.05))


def paced(
    frames: Sequence[Frame], speed: float = 1.0, loop: bool = False, stop: threading.Event | None = None
) -> Iterator[Frame]:
    """Each frame when it is due. Times start at 0, continue through repeats, and do not depend on `speed`."""
    if not speed > 0:
        raise InputError(f"--speed must be above 0, not {speed:g}")
    return _generate_paced(frames, compute_period_s(frames), speed, loop, stop or threading.Event())


def _generate_paced(
    frames: Sequence[Frame], period_s: float, speed: float, loop: bool, stop: threading.Event
) -> Iterator[Frame]:
    first_s, start_s = frames[0].time_s or 0.0, time.monotonic()
    for repeat_index in itertools.count() if loop else [0]:
        for frame in frames:
            time_s = round(repeat_index * period_s + (frame.time_s or 0.0) - first_s, 6)
            if stop.wait(max(start_s + time_s / speed - time.monotonic(), 0)):
                return
            yield replace(frame, time_s=time_s)
