"""An evaluation as tables for the terminal."""

from collections.abc import Iterator
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from stream_lv.measures.beat import MEASURES

_ABBREVIATIONS = {
    "edv_ml": "EDV",
    "esv_ml": "ESV",
    "ef_percent": "EF",
    "mass_g": "Mass",
    "gls_percent": "GLS",
}
_SCORES = {"dice": "Dice", "mean_mm": "mean distance, mm", "hausdorff_mm": "Hausdorff distance, mm"}


def _create_table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    table.add_column(first, overflow="fold")
    for header in others:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def _format_value(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def build_tables(board: dict[str, Any]) -> Iterator[Table | Text]:
    rows, overall = board["cases"], board["overall"]
    cases = _create_table(
        "Case",
        "Status",
        "Dice",
        "Endo\nmm",
        "Epi\nmm",
        *(f"{_ABBREVIATIONS[n]}\nerror" for n in overall["agreement"]),
    )
    for row in rows:
        pairs = ((row[name], row[f"true_{name}"]) for name in overall["agreement"])
        errors = (_format_value(None if None in pair else pair[0] - pair[1], "+.1f") for pair in pairs)
        distances = (_format_value(row[f"{wall}_mean_mm"], ".2f") for wall in ("endo", "epi"))
        cases.add_row(
            Text(row["name"]), row["status"], _format_value(row["endo_dice"], ".3f"), *distances, *errors
        )
    yield cases

    surfaces = _create_table("At ED and ES", "n", "Mean", "SD", "Worst")
    for name, fit in overall["surfaces"].items():
        wall, kind = name.split("_", 1)
        figures = (
            _format_value(fit[key], ".3f" if kind == "dice" else ".2f") for key in ("mean", "sd", "worst")
        )
        surfaces.add_row(f"{wall.title()} {_SCORES[kind]}", str(fit["n"]), *figures)
    yield surfaces

    agreement = _create_table("Tracked - true", "n", "No value", "Bias", "95% limits", "Mean absolute", "r")
    for name, fit in overall["agreement"].items():
        points = MEASURES[name].unit == "%"
        agreement.add_row(
            f"{_ABBREVIATIONS[name]}, {'points' if points else MEASURES[name].unit}",
            str(fit["n"]),
            str(fit["missing"]),
            f"{fit['bias']:+.1f}" + ("" if points else f" ({_format_value(fit['bias_percent'], '+.1f')}%)"),
            "{:+.1f} to {:+.1f}".format(*fit["limits"]) if fit["limits"] else "-",
            f"{fit['mean_absolute']:.1f}"
            + ("" if points else f" ({_format_value(fit['mean_absolute_percent'], '.1f')}%)"),
            _format_value(fit["correlation"], ".2f"),
        )
    if overall["agreement"]:
        yield agreement

    counts = ", ".join(f"{count} {status}" for status, count in overall["statuses"].items())
    yield Text(f"{counts}. {overall['ms_per_frame']:.1f} ms a frame, with reading, refining and the report.")
    yield from (Text(note) for note in dict.fromkeys(note for row in rows for note in row["notes"]))
    yield from (Text(f"{row['name']}: {row['reasons'][0]}") for row in rows if row["status"] == "error")


def build_comparison_table(evaluations: dict[str, dict[str, Any]]) -> Table:
    """The main scores of several evaluations of the same cases, given their `overall` parts by name."""
    table = _create_table("Held-out cases", *evaluations)
    for label, group, name, key, spec in (
        ("Endo Dice", "surfaces", "endo_dice", "mean", ".3f"),
        ("Endo mean distance, mm", "surfaces", "endo_mean_mm", "mean", ".2f"),
        ("Epi Dice", "surfaces", "epi_dice", "mean", ".3f"),
        ("EDV bias, %", "agreement", "edv_ml", "bias_percent", "+.1f"),
        ("EF mean absolute error, points", "agreement", "ef_percent", "mean_absolute", ".1f"),
    ):
        table.add_row(
            label, *(_format_value(each[group].get(name, {}).get(key), spec) for each in evaluations.values())
        )
    return table
