"""`stream-lv batch`."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from stream_lv.cli import options
from stream_lv.errors import InputError

MAX_DEFAULT_WORKERS = 8
MAX_FAILURES_SHOWN = 10


def batch(
    study: Annotated[Path, typer.Argument(metavar="DIR", help="A directory tree of recordings.")],
    out: options.Out,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=1024, help="Local processes. Default: one a core, up to 8."),
    ] = None,
    scheduler: options.Scheduler = None,
    keys: options.Keys = None,
    spacing: options.Spacing = None,
    frame_rate: options.FrameRate = None,
    cases: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV", help="A table with input, and any of label, height_cm, weight_kg, sex, age_years."
        ),
    ] = None,
    config: options.Config = "default",
    overrides: options.Set = None,
    force: Annotated[
        bool, options.make_flag_option("--force", help="Track finished recordings again.")
    ] = False,
) -> None:
    """Analyze every recording in a directory, and list them all in batch.csv. Run it again to resume."""
    from stream_lv.cli.console import open_progress_bar, print_message
    from stream_lv.files.limits import check_overrides
    from stream_lv.pipeline.batch import Batch, ReadOverrides
    from stream_lv.pipeline.batch_table import TABLE
    from stream_lv.pipeline.config import load_config
    from stream_lv.runtime.distributed.worker_pools import open_worker_pool

    if workers and scheduler:
        raise InputError("give either --workers or --scheduler")
    read_overrides = ReadOverrides(options.parse_spacing_mm(spacing), frame_rate)
    check_overrides(read_overrides.spacing_mm, frame_rate)
    study_batch = Batch(study, out, load_config(config, overrides), read_overrides, force, cases)
    total, pending_count = len(study_batch.rows), len(study_batch.pending)
    if pending_count < total:
        print_message(f"{total - pending_count} of {total} recordings already have a result")
    worker_count = max(1, min(pending_count, workers or min(os.cpu_count() or 1, MAX_DEFAULT_WORKERS)))
    try:
        with (
            open_worker_pool(worker_count, scheduler, keys) as pool,
            open_progress_bar("Tracking", pending_count) as show_progress,
        ):
            if not pool.count_slots():
                print_message("Waiting for the scheduler's first worker")
            for completed_count, _ in enumerate(study_batch.run(pool), 1):
                show_progress(completed_count)
    finally:
        study_batch.write_tables()
    counts = Counter(row["status"] for row in study_batch.rows.values())
    print(f"{total} recordings: {', '.join(f'{n} {status}' for status, n in counts.most_common())}")
    failed = [row for row in study_batch.rows.values() if row["status"] == "failed"]
    for row in failed[:MAX_FAILURES_SHOWN]:
        print_message(f"Failed: {row['input']}: {' '.join(row['reasons'].split())}")
    if len(failed) > MAX_FAILURES_SHOWN:
        print_message(f"{len(failed) - MAX_FAILURES_SHOWN} more failures are in the table")
    print_message(f"Table: {out / TABLE}")
    if len(failed) == total:
        raise InputError("no recording could be tracked")
