"""`stream-lv train`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_lv.cli import options
from stream_lv.cli.evaluate import Cavity, Labels, Myocardium
from stream_lv.errors import InputError

if TYPE_CHECKING:
    from stream_lv.evaluate.cases import EvaluationCase
    from stream_lv.runtime.graph import Graph


def train(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="Labelled recordings, or directories of them, as for `evaluate`."
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            "--out", "-o", metavar="MODEL", help="The segmenter to write, as ONNX. A .npz is a tissue model."
        ),
    ],
    minutes: Annotated[
        float, typer.Option(min=0.01, max=10_000, help="The segmenter's time for optimization.")
    ] = 6.0,
    holdout: Annotated[
        float, typer.Option(min=0, max=0.9, help="The fraction of cases kept out of training, to score on.")
    ] = 0.2,
    labels: Labels = None,
    cavity: Cavity = None,
    myocardium: Myocardium = None,
    config: options.Config = "default",
    overrides: options.Set = None,
    spacing: options.Spacing = None,
    force: options.Force = False,
) -> None:
    """Fine-tune the segmenter on your own labels, or fit a tissue model to them."""
    from stream_lv.evaluate.cases import find_cases
    from stream_lv.evaluate.ground_truth import LabelValues
    from stream_lv.pipeline.config import load_config

    if out.is_dir():
        raise InputError(f"{out} is a directory; name the model's file, such as {out / 'segmenter.onnx'}")
    if out.exists() and not force:
        raise InputError(f"{out} exists already; use --force to replace it")
    graph = load_config(config, overrides)
    cases = find_cases(
        paths, labels, LabelValues(cavity, myocardium), spacing_mm=options.parse_spacing_mm(spacing)
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.suffix.lower() == ".npz":
        _fit_tissue_model(cases, graph, out)
    else:
        _fine_tune_segmenter(cases, graph, out, 60 * minutes, holdout)
    typer.echo(f"Use the model with --set classify.model={out}")


def _fit_tissue_model(cases: list[EvaluationCase], graph: Graph, path: Path) -> None:
    from stream_lv.cli.console import iterate_with_progress
    from stream_lv.tracking.published.space_carving import fit_closed_meshes
    from stream_lv.training.tissue import train_tissue_model

    volumes = (
        (labelled.frames[index], fit_closed_meshes(*endo, epi.vertices if epi else None))
        for labelled in (case.open() for case in iterate_with_progress("Training", cases))
        for index, (endo, epi) in labelled.truth.walls.items()
    )
    model, accuracy = train_tissue_model(volumes, [node.settings for node in graph.nodes.values()])
    model.save(path)
    typer.echo(f"Balanced accuracy on the training data, {len(cases)} recording(s): {accuracy:.2f}")


def _fine_tune_segmenter(
    cases: list[EvaluationCase], graph: Graph, path: Path, duration_s: float, holdout: float
) -> None:
    from importlib.util import find_spec

    if not (find_spec("torch") and find_spec("onnx")):
        raise InputError('fine-tuning needs the train extra. In the clone, run: pip install ".[train]"')

    from rich.console import Console

    from stream_lv.cli.console import iterate_with_progress, open_progress_bar
    from stream_lv.evaluate.scoreboard import evaluate_cases
    from stream_lv.evaluate.tables import build_comparison_table
    from stream_lv.pipeline.config import find_node_by_type, load_config
    from stream_lv.training import checkpoints, fine_tuning

    node = find_node_by_type(graph, "classify")
    settings = graph.nodes[node].settings
    network = checkpoints.import_network(
        "default" if settings.is_tissue_model else settings.model, "segmenter"
    )
    training, held_out = fine_tuning.split_cases(cases, holdout)
    labelled = fine_tuning.build_labelled_examples(
        iterate_with_progress("Reading labels", training), len(training), graph
    )
    simulated = fine_tuning.build_simulated_examples(
        iterate_with_progress("Simulating", fine_tuning.choose_seeds(duration_s))
    )
    with open_progress_bar("Training", 100) as show:
        for progress in fine_tuning.fine_tune(network, labelled, simulated, duration_s):
            show(round(100 * progress))
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(checkpoints.export_network(network))
    partial.replace(path)
    typer.echo(
        f"Trained on {len(training)} case(s). Held out: {', '.join(case.name for case in held_out) or 'none'}"
    )
    if held_out:
        graphs = {"Before": graph, "After": load_config(graph, {f"{node}.model": str(path)})}
        scores = {
            name: evaluate_cases(iterate_with_progress(f"Scoring {name.lower()}", held_out), each)["overall"]
            for name, each in graphs.items()
        }
        Console(highlight=False).print(build_comparison_table(scores))
