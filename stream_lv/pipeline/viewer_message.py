"""What a running graph sends to its viewers."""

import time
from collections import deque
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Ellipses, Evidence, Result
from stream_lv.measures.beat import MEASURES, Beat
from stream_lv.measures.segments import Orientation
from stream_lv.measures.summary import Summary

CURVE_FRAMES = 400
RATE_FRAMES = 32


@dataclass(frozen=True)
class StreamRates:
    """Throughput and median latency over the last few frames, and all drops so far."""

    volumes_per_s: float
    latency_ms: float
    dropped: int


@dataclass(frozen=True, eq=False)
class Overlays:
    """The intermediate outputs of the stages. A field is None where the graph lacks its stage.

    Attributes
    ----------
    hurst
        The Hurst exponent, NaN outside the band in which it was computed.
    labels
        1 for myocardium, 2 for cavity and 0 elsewhere.
    """

    hurst: Frame | None = None
    labels: Frame | None = None
    ellipses: Ellipses | None = None

    @classmethod
    def from_evidence(cls, evidence: Evidence) -> Overlays:
        hurst = labels = None
        if texture := evidence.texture:
            grid = evidence.region.geometry.subgrid(np.zeros(3), np.full(3, texture.stride))
            hurst = Frame(np.where(texture.band, texture.hurst, np.float32("nan")), None, grid)
        if evidence.classes:
            labels = Frame(evidence.classes.labels, None, evidence.classes.geometry)
        return cls(hurst, labels, evidence.ellipses)


@dataclass(frozen=True, eq=False)
class StreamOutcome:
    """What a viewer shows of a finished stream's `Summary`."""

    status: Literal["ok", "review", "no-lv"]
    reasons: tuple[str, ...]
    values: dict[str, float | None]
    unavailable: dict[str, str]
    regional: dict[str, np.ndarray]
    orientation: Orientation
    marks: dict[str, int | None]
    typical_beat: Beat | None = None

    @classmethod
    def from_summary(cls, summary: Summary) -> StreamOutcome:
        stored = summary.to_json()
        return cls(
            summary.status,
            summary.reasons,
            {name: stored[name] for name in MEASURES},
            summary.unavailable,
            summary.regional,
            summary.orientation,
            {"ED": stored["ed_frame"], "ES": stored["es_frame"]},
            summary.typical,
        )


@dataclass(frozen=True, eq=False)
class ViewerMessage:
    """One self-contained frame, so that a viewer may subscribe at any time and skip frames.

    Attributes
    ----------
    stream
        A name for the stream, with no patient identity.
    source
        The name of the device or sender, with no patient identity. Empty if unknown.
    image
        The region around the ventricle.
    curve
        (n, 3) frame number, time in s and cavity volume in ml of the latest frames; NaN if unknown.
    outcome
        Set when the last frame is sent again, once the stream has ended.
    """

    stream: str
    image: Frame
    result: Result
    overlays: Overlays
    curve: np.ndarray
    beat: Beat | None
    rates: StreamRates
    outcome: StreamOutcome | None = None
    source: str = ""


def make_curve_row(result: Result) -> tuple[float, float, float]:
    time_s, endo_ml = result.time_s, result.endo_ml
    return result.index, np.nan if time_s is None else time_s, np.nan if endo_ml is None else endo_ml


class ViewerMessageBuilder:
    """Keeps one stream's curve and rates. Its two methods may run on different threads."""

    def __init__(self, stream: str = "", source: str = "") -> None:
        self._stream, self._source = stream, source
        self._curve: deque[tuple[float, float, float]] = deque(maxlen=CURVE_FRAMES)
        self._timings: deque[tuple[float, float]] = deque(maxlen=RATE_FRAMES)
        self._dropped = 0

    def record_result(self, result: Result) -> None:
        """Count a frame. Call this for every frame, with or without subscribers."""
        if result.status == "dropped":
            self._dropped += 1
            return
        self._curve.append(make_curve_row(result))
        self._timings.append((result.received_s, time.time()))

    def build_message(
        self, evidence: Evidence, result: Result, beat: Beat | None, outcome: StreamOutcome | None = None
    ) -> ViewerMessage:
        """The message for a frame that was passed to `record_result`."""
        received_s, finished_s = np.array(self._timings.copy()).T
        elapsed_s = finished_s[-1] - finished_s[0]
        rates = StreamRates(
            volumes_per_s=float((len(finished_s) - 1) / elapsed_s) if elapsed_s > 0 else 0.0,
            latency_ms=1000 * float(np.median(finished_s - received_s)),
            dropped=self._dropped,
        )
        curve = np.array(self._curve.copy(), float)
        curve = curve[curve[:, 0] <= result.index]
        return ViewerMessage(
            self._stream,
            evidence.region,
            result,
            Overlays.from_evidence(evidence),
            curve,
            beat,
            rates,
            outcome,
            self._source,
        )
