"""Makes the atrium's table of docs/motion.md.

    python -m tools.benchmarks.atrium [--simulated LOOPS] [--camus DIRECTORY] [--patients 25]

LOOPS holds simulated loops with their truth, such as those of tools.benchmarks.motion. DIRECTORY holds
revolved CAMUS patients: NAME.seq.nrrd (ED, then ES) and NAME.labels.npz, in which the atrium is label 3.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage

import stream_lv
from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.messages import LEFT_ATRIUM, ChamberMesh
from stream_lv.core.surface import compute_enclosed_volume_ml
from stream_lv.evaluate.metrics import build_enclosing_grid, voxelize_triangles
from stream_lv.pipeline.refinement import refine_results
from stream_lv.simulate.saving import get_truth_path

ATRIUM_LABEL = 3


def track_atria(frames: list[Frame]) -> list[ChamberMesh | None]:
    with stream_lv.Tracker() as tracker:
        causal = [tracker.update(frame) for frame in frames]
    return [result.chambers.get(LEFT_ATRIUM) for result in refine_results("default", frames, causal)]


def compute_fraction_outside(frame: Frame, points_mm: np.ndarray) -> float:
    """The fraction of points (n, 3) outside the sector, where voxels are 0."""
    sector = ndimage.binary_fill_holes(frame.voxels > 0).astype(np.uint8)
    return 1 - float(ndimage.map_coordinates(sector, frame.geometry.to_index(points_mm).T, order=0).mean())


def compute_dice(mesh: ChamberMesh, mask: np.ndarray, geometry: Geometry) -> float:
    origin_mm, cell_mm, shape = build_enclosing_grid(mesh.vertices)
    filled = voxelize_triangles(mesh.vertices[mesh.faces], origin_mm, cell_mm, shape)
    indices = geometry.to_index(origin_mm + cell_mm * (np.argwhere(filled) + np.array([0, 0, 0.5])))
    overlap = (
        filled[filled != 0] @ ndimage.map_coordinates(mask.astype(float), indices.T, order=0) * cell_mm**3
    )
    return float(2 * overlap / (1000 * mesh.volume_ml + mask.sum() * np.prod(geometry.spacing_mm)))


def score_simulated(directory: Path) -> None:
    rows = []
    for path in sorted(directory.glob("*.seq.nrrd")):
        frames, truth = list(stream_lv.read(path)), np.load(get_truth_path(path))
        true_ml = np.array([compute_enclosed_volume_ml(each, truth["la_faces"]) for each in truth["la"]])
        outside = compute_fraction_outside(frames[0], truth["la"].reshape(-1, 3))
        volumes_ml = np.array([atrium and atrium.volume_ml for atrium in track_atria(frames)], float)
        errors = [100 * (select(volumes_ml) / select(true_ml) - 1) for select in (np.max, np.min)]
        rows.append([outside, *errors])
        print(
            f"{path.name}: {outside:.0%} outside, maximum {errors[0]:+.1f}%, minimum {errors[1]:+.1f}%",
            flush=True,
        )
    table = np.array(rows)
    for name, group in (
        ("in view", table[table[:, 0] < 0.05]),
        ("cut by the sector", table[table[:, 0] >= 0.05]),
    ):
        measured = np.abs(group[np.isfinite(group[:, 1]), 1:])
        maximum, minimum = measured.mean(axis=0) if len(measured) else (np.nan, np.nan)
        print(
            f"Simulated, {name}: {len(measured)} of {len(group)} measured; {maximum:.1f}% and {minimum:.1f}%"
        )


def score_camus(directory: Path, patient_count: int) -> None:
    scores = []
    for path in sorted(directory.glob("*.seq.nrrd"))[:patient_count]:
        frames = list(stream_lv.read(path))
        expected = (
            np.load(path.with_name(path.name.replace(".seq.nrrd", ".labels.npz")))["labels"][1]
            == ATRIUM_LABEL
        )
        border = np.argwhere(ndimage.binary_dilation(expected, iterations=2) & ~expected)
        outside = compute_fraction_outside(frames[1], frames[1].geometry.to_mm(border))
        dice = np.nan
        if atrium := track_atria(frames)[1]:
            dice = compute_dice(atrium, expected, frames[1].geometry)
        scores.append((outside, dice))
        print(f"{path.name}: {outside:.0%} outside, Dice {dice:.2f}", flush=True)
    table = np.array(scores)
    for name, dices in (
        ("in view", table[table[:, 0] < 0.05, 1]),
        ("cut by the sector", table[table[:, 0] >= 0.05, 1]),
    ):
        measured = dices[np.isfinite(dices)]
        mean = measured.mean() if len(measured) else np.nan
        print(f"Revolved CAMUS, {name}: {len(measured)} of {len(dices)} measured; Dice at ES {mean:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--simulated", type=Path)
    parser.add_argument("--camus", type=Path)
    parser.add_argument("--patients", type=int, default=25)
    arguments = parser.parse_args()
    if arguments.camus:
        score_camus(arguments.camus, arguments.patients)
    if arguments.simulated:
        score_simulated(arguments.simulated)


if __name__ == "__main__":
    main()
