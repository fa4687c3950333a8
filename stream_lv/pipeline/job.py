"""One run of the graph: the request, what its nodes share, and the outcome."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Result
from stream_lv.core.summary import SummaryDocument
from stream_lv.measures.summary import Summary
from stream_lv.pipeline.broadcast import Broadcast
from stream_lv.pipeline.feeds import Feed
from stream_lv.results.source import SourceReference


@dataclass(frozen=True)
class Job:
    """The request for one run. What is known only at the end of a live stream is its `StreamTrailer`.

    Attributes
    ----------
    output_directory
        The result directory. With None, only the summary is computed.
    source, images
        Where the images are stored, and the frames for refinement and the report.
    on_result
        Called on the recorder's thread with every frame's result, in order, dropped frames included.
    reasons
        Reasons for review, in addition to those found in the frames.
    extra
        Additional keys for summary.json.
    source_name
        The device or sender that viewers show. It must not identify a patient.
    on_mesh
        Called with each tracked frame's result before the nodes after `mesh` run. It must not block.
    """

    feed: Feed
    output_directory: Path | None = None
    force: bool = False
    broadcast: Broadcast | None = None
    source: SourceReference | None = None
    images: Sequence[Frame] | None = None
    on_result: Callable[[Result], object] | None = None
    reasons: Sequence[str] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)
    source_name: str = ""
    on_mesh: Callable[[Result], object] | None = None


@dataclass(frozen=True)
class JobContext:
    """The `context` of the source, recorder and publisher nodes.

    Attributes
    ----------
    settings
        The graph's tables, with every default.
    stream_name
        Identifies the stream to subscribers.
    summary
        Resolved by the recorder.
    """

    job: Job
    settings: dict[str, Any]
    stream_name: str
    summary: Future[tuple[Summary, SummaryDocument]] = field(default_factory=Future)


@dataclass(frozen=True)
class JobOutcome:
    """`summary` is None for a graph without a recorder. `interrupted` means that Ctrl-C ended the stream."""

    job: Job
    summary: SummaryDocument | None
    interrupted: bool
