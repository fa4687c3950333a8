"""`stream-lv evaluate`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from stream_lv.cli import options

Labels = Annotated[
    Path | None, typer.Option(metavar="FILE", help="One recording's label volume or truth file.")
]
Cavity = Annotated[int | None, typer.Option(metavar="N", help="The label value of the LV cavity.")]
Myocardium = Annotated[int | None, typer.Option(metavar="N", help="The label value of its wall.")]


def evaluate(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="Labelled recordings, or directories of them, such as CETUS or MITEA."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Keep the scores, overlays, plots and results here."),
    ] = None,
    labels: Labels = None,
    cavity: Cavity = None,
    myocardium: Myocardium = None,
    config: options.Config = "default",
    overrides: options.Set = None,
    spacing: options.Spacing = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Score the tracker against labels: Dice, distances, and agreement of volumes, EF, mass and strain."""
    from rich.console import Console

    from stream_lv.cli.console import iterate_with_progress
    from stream_lv.evaluate import scoreboard
    from stream_lv.evaluate.cases import find_cases
    from stream_lv.evaluate.ground_truth import LabelValues
    from stream_lv.evaluate.tables import build_tables
    from stream_lv.pipeline.config import load_config
    from stream_lv.pipeline.warmup import warm_up

    graph = load_config(config, overrides)
    cases = find_cases(
        paths, labels, LabelValues(cavity, myocardium), spacing_mm=options.parse_spacing_mm(spacing)
    )
    warm_up(graph)
    board = scoreboard.evaluate_cases(iterate_with_progress("Scoring", cases), graph, out, force)
    if as_json:
        typer.echo(json.dumps(board))
    else:
        Console(highlight=False).print(*build_tables(board), sep="\n")
