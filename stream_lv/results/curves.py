"""`curves.csv` and `ecg.csv`: the values behind the report's charts."""

import csv
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from stream_lv.measures.beat import STRAIN_COMPONENTS, Beat, select_measures
from stream_lv.measures.segments import SEGMENTS
from stream_lv.results.records import StoredFrames

Columns = dict[str, np.ndarray]

SEGMENT_STRAIN_KEYS = tuple(f"{component}_strain_percent" for component in STRAIN_COMPONENTS)


def format_segment_column(number: int, quantity: str) -> str:
    return f"segment_{number:02d}_{quantity}"


def get_segment_strain(beat: Beat) -> Columns:
    """Each speckle strain component as (n, 17) values. Empty without speckle tracking."""
    if beat.speckle is None:
        return {}
    components = np.moveaxis(beat.speckle.segment_percent, -1, 0)
    return dict(zip(SEGMENT_STRAIN_KEYS, components, strict=True))


def get_beat_curves(beat: Beat, frames: StoredFrames) -> Columns:
    """Each curve as (n,) values on the beat's frames, ED first. The cycle is NaN for an incomplete beat."""
    rows = [frames.rows[frames.positions[index]] for index in beat.frames.tolist()]
    columns = {
        "frame": beat.frames,
        "time_s": np.array([float(row["time_s"] or "nan") for row in rows]),
        "cycle_percent": 100 * beat.phase if beat.period_frames else np.full(len(rows), np.nan),
        "endo_ml": beat.endo_ml,
        **{f"{chamber}_ml": volumes for chamber, volumes in beat.chamber_ml.items()},
        **dict(zip(select_measures("surface strain"), beat.strain_percent.T, strict=True)),
    }
    if speckle := beat.speckle:
        columns |= dict(zip(select_measures("speckle strain"), speckle.global_percent.T, strict=False))
        if beat.twist_deg is not None:
            keys = "twist_deg", "torsion_deg_cm", "basal_rotation_deg", "apical_rotation_deg"
            columns |= {key: getattr(speckle, key) for key in keys}
    segment_curves = {"volume_ml": beat.segment_ml, **get_segment_strain(beat)}
    for quantity, values in segment_curves.items():
        columns |= {
            format_segment_column(each.number, quantity): values[:, n] for n, each in enumerate(SEGMENTS)
        }
    return columns


def write_curves(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    """NaN is written as an empty cell."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for row in zip(*columns.values(), strict=True):
            writer.writerow(
                f"{value:z.6f}".rstrip("0").rstrip(".") if np.isfinite(value) else "" for value in row
            )


def read_curves(path: Path) -> Columns:
    """The columns of a file from `write_curves`. Empty if the file does not exist."""
    if not path.exists():
        return {}
    with path.open(newline="", encoding="utf-8-sig") as file:
        columns = zip(*csv.reader(file), strict=True)
        return {name: np.array([float(cell or "nan") for cell in cells]) for name, *cells in columns}
