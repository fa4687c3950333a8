"""Makes the speckle-tracking tables of docs/motion.md.

    python -m tools.benchmarks.motion LOOPS [--seed 7000] [--also DIRECTORY] [--real FILE ...] [--timing]

LOOPS is a directory for 21 simulated loops, every heart at every quality, which are written if missing.
--also scores a further directory of NAME.seq.nrrd and NAME.truth.npz, whose vertices are material points.
--real reports the drift of recordings without truth. --timing measures CPU time on full-size frames.
"""

import argparse
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from sklearn.metrics import roc_auc_score

import stream_lv
from stream_lv.core.frame import Frame
from stream_lv.core.messages import MaterialPoints, Result
from stream_lv.measures.segments import RING_LEVELS, SEGMENTS, Orientation, compute_cell_fractions
from stream_lv.measures.summary import Summary, summarise
from stream_lv.motion.lattice import ENDO, EPI, MID, compute_area_vectors, compute_tangents
from stream_lv.motion.refinement import add_material_points
from stream_lv.motion.stage import MotionStage
from stream_lv.motion.strain import SpeckleCurves, compute_segment_weights, compute_speckle_curves
from stream_lv.motion.trajectories import Trajectories, compute_trajectories
from stream_lv.pipeline.refinement import refine_results
from stream_lv.simulate import FULL_SIZE, HEARTS, QUALITIES, SimulatedLoop
from stream_lv.simulate.saving import get_truth_path, save_loop

ERRORS = ("Twist °", "GLS", "GCS", "GRS", "Segmental LS", "Mid-wall mm", "All layers mm", "Drift mm")
INFARCT_SCORES = {
    "Surface motion": ("motion_mm", -1),
    "Segmental EF": ("segment_ef_percent", -1),
    "Longitudinal strain": ("longitudinal_strain_percent", 1),
    "Circumferential strain": ("circumferential_strain_percent", 1),
    "Radial strain": ("radial_strain_percent", -1),
    "Area strain": ("area_strain_percent", 1),
}
"""Keys of `Summary.regional`, with the sign that makes a weak segment's value high."""


def write_loops(directory: Path, first_seed: int) -> None:
    for seed, (heart, quality) in enumerate(itertools.product(HEARTS, QUALITIES), first_seed):
        if not (path := directory / f"{heart}-{quality}.seq.nrrd").exists():
            rng = np.random.default_rng(seed)
            frame_count, twist_deg = int(rng.integers(14, 21)), rng.uniform(-5, 16)
            loop = SimulatedLoop(heart, quality, seed, frame_count, depth_axis=seed % 3, twist_deg=twist_deg)
            save_loop(path, loop)


def load_true_layers(path: Path) -> np.ndarray:
    """(frames, 3 layers, 48, 48, 3) material points. A missing mid-wall follows from incompressibility."""
    truth = np.load(get_truth_path(path))
    walls = [truth["endo"], truth.get("mid", (truth["endo"] + truth["epi"]) / 2), truth["epi"]]
    layers = np.stack(walls, axis=1, dtype=float)[:, :, 1:-1].reshape(-1, 3, 48, 48, 3)
    if "mid" not in truth:
        inner, _, outer = np.linalg.norm(compute_area_vectors(layers), axis=-1).swapaxes(0, 1)
        # The area varies about linearly across the wall. The inner half keeps its volume at ED.
        fraction = ((3 * inner + outer) / (4 * (inner + outer)))[inner.sum(axis=(1, 2)).argmax()]
        depth = fraction * (inner + outer) / (inner + np.sqrt(inner**2 + fraction * (outer**2 - inner**2)))
        layers[:, MID] = layers[:, ENDO] + depth[..., None] * (layers[:, EPI] - layers[:, ENDO])
    return layers


def resample_layers(layers: np.ndarray, mid_wall: np.ndarray) -> np.ndarray:
    """True `layers` (frames, 3, 48, 48, 3) at the tissue nearest to `mid_wall` in the first frame."""
    points, shape = mid_wall.reshape(-1, 3), (len(layers), 3, -1, 3)
    nearest = KDTree(layers[0, MID].reshape(-1, 3)).query(points)[1]
    nodes, *tangents = (each.reshape(shape)[:, :, nearest] for each in (layers, *compute_tangents(layers)))
    jacobians = np.stack(tangents, axis=-1)
    offsets = (np.linalg.pinv(jacobians[0, MID]) @ (points - nodes[0, MID])[..., None]).clip(-1, 1)
    return (nodes + (jacobians @ offsets)[..., 0]).reshape(len(layers), 3, *mid_wall.shape)


def measure_lattices(lattices: np.ndarray, quality: np.ndarray) -> SpeckleCurves | str:
    return compute_speckle_curves(
        [MaterialPoints(lattice, quality) for lattice in lattices],
        range(len(lattices)),
        cell_fractions=compute_cell_fractions(Orientation()),
        ring_levels=RING_LEVELS,
        mirrored=False,
    )


def compute_beat_trajectories(results: Sequence[Result], next_ed: Result | None = None) -> Trajectories | str:
    reasons = [result.motion_reason for result in results if result.motion_reason]
    points, indices = [result.motion for result in results], [result.index for result in results]
    return reasons[0] if reasons else compute_trajectories(points, indices, next_ed and next_ed.motion)


def compute_errors(beat: Trajectories | str, layers: np.ndarray) -> list[float] | str:
    """`ERRORS` at the true ES. `layers` are the truth in the beat's frames."""
    if isinstance(beat, str):
        return beat
    es = int(np.linalg.norm(compute_area_vectors(layers[:, ENDO]), axis=-1).sum(axis=(1, 2)).argmin())
    tracked = beat.positions[[0, es]]
    true = resample_layers(layers[[0, es]], tracked[0, MID])
    curves, expected = (measure_lattices(each, beat.quality) for each in (tracked, true))
    if isinstance(curves, str) or isinstance(expected, str):
        return str(curves)
    distances_mm = np.linalg.norm(np.diff(tracked - true, axis=0)[0], axis=-1)
    return [
        abs(curves.twist_deg - expected.twist_deg)[1],
        *np.abs(curves.global_percent - expected.global_percent)[1, :3],
        np.nanmean(np.abs(curves.segment_percent - expected.segment_percent)[1, :, 0]),
        distances_mm[MID].mean(),
        distances_mm.mean(),
        np.nan if beat.drift_mm is None else beat.drift_mm,
    ]


def track_recording(frames: Sequence[Frame]) -> tuple[list[Result], list[Result]]:
    """The causal and the refined results of the default config."""
    with stream_lv.Tracker() as tracker:
        causal = [tracker.update(frame) for frame in frames]
    return causal, list(refine_results("default", frames, causal))


def repeat_loop(
    frames: Sequence[Frame], results: Sequence[Result], count: int
) -> Iterator[tuple[Frame, Result]]:
    interval_s = (frames[1].time_s or 0) - (frames[0].time_s or 0)
    for index in range(count):
        position = index % len(frames)
        yield frames[position], replace(results[position], index=index, time_s=index * interval_s)


def label_infarct(
    heart: str, summary: Summary, results: Sequence[Result], layers: np.ndarray
) -> np.ndarray | None:
    """(17,) whether most of each tracked segment is scar, for a loop of this project's simulator."""
    scar, typical = HEARTS[heart].scar, summary.typical
    if scar is None or typical is None or (points := results[typical.ed_frame].motion) is None:
        return None
    centers = layers[typical.ed_frame, ENDO].mean(axis=1)
    heights = np.linalg.norm(centers - centers[-1], axis=1)
    weakness = scar.compute_weights(heights / heights[0])[1].ravel()
    nearest = KDTree(layers[typical.ed_frame, MID].reshape(-1, 3)).query(
        points.positions[MID].reshape(-1, 3)
    )[1]
    weights = compute_segment_weights(compute_cell_fractions(summary.orientation), RING_LEVELS)
    return weights @ weakness[nearest] > 0.5 * weights.sum(axis=1)


def print_row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def score_directory(directory: Path, *, has_scars: bool) -> None:
    groups: dict[tuple[str, str], list[list[float] | str]] = defaultdict(list)
    labels, scores = [], defaultdict(list)
    print(f"\n{directory.name}")
    print_row("Loop", "Pass", *ERRORS)
    for path in sorted(directory.glob("*.seq.nrrd")):
        frames, layers = list(stream_lv.read(path)), load_true_layers(path)
        if len(frames) < 3:
            continue
        heart, _, quality = path.name.removesuffix(".seq.nrrd").rpartition("-")
        causal, refined = track_recording(frames)
        summary, count = summarise(refined), len(frames)
        ed = (
            summary.typical.ed_frame
            if summary.typical
            else int(np.argmax([each.endo_ml or 0 for each in refined]))
        )
        stage = MotionStage()
        *stream, next_ed = [stage.process(*each) for each in repeat_loop(frames, causal, ed + 2 * count + 1)]
        beats = {
            "refined": compute_beat_trajectories(refined[ed:] + refined[:ed]),
            "causal": compute_beat_trajectories(stream[-count:], next_ed),
        }
        for name, beat in beats.items():
            errors = compute_errors(beat, np.roll(layers, -ed, axis=0))
            groups["poor" if quality == "poor" else "good and fair", name].append(errors)
            print_row(path.name, name, *([errors] if isinstance(errors, str) else errors))
        if heart in HEARTS and HEARTS[heart].scar and summary.regional:
            weak = {name: sign * summary.regional[key] for name, (key, sign) in INFARCT_SCORES.items()}
            weakest = {
                name: SEGMENTS[np.nan_to_num(each[:16], nan=-np.inf).argmax()] for name, each in weak.items()
            }
            print(
                "  weakest:",
                ", ".join(f"{name} {each.number} {each.territory}" for name, each in weakest.items()),
            )
            if has_scars and (label := label_infarct(heart, summary, refined, layers)) is not None:
                labels.append(label)
                for name, each in weak.items():
                    scores[name].append(each)
    for (quality, name), rows in groups.items():
        measured = [row for row in rows if not isinstance(row, str)]
        print_row(
            f"{quality}: {len(measured)} of {len(rows)}",
            name,
            *(np.nanmean(measured, axis=0) if measured else ()),
        )
    if labels:
        valid = np.isfinite(list(scores.values())).all(axis=0)
        print(f"Infarct AUC over {valid.sum()} segments of {len(labels)} loops")
        for name, each in scores.items():
            print_row(name, float(roc_auc_score(np.array(labels)[valid], np.array(each)[valid])))


def move_rigidly(frame: Frame, time_s: float, amount: float) -> Frame:
    """`frame` turned by up to 5° about its center and shifted by up to 5 mm, as `amount` goes from 0 to 1."""
    geometry, center = frame.geometry, np.array(frame.voxels.shape) / 2
    rotation = Rotation.from_rotvec(amount * np.array([3.0, -2.0, 3.5]), degrees=True).as_matrix()
    matrix = (geometry.steps @ rotation @ geometry.inverse_steps).T
    offset = center - matrix @ center + amount * np.array([3.0, 2.0, -3.5]) @ geometry.inverse_steps
    return Frame(ndimage.affine_transform(frame.voxels, matrix, offset, order=1), time_s, geometry)


def report_without_truth(name: str, frames: Sequence[Frame]) -> None:
    """Print the drift and the largest global strains and twist, or the reason that they are null."""
    beat = compute_beat_trajectories(track_recording(frames)[1])
    curves = beat if isinstance(beat, str) else measure_lattices(beat.positions, beat.quality)
    if isinstance(beat, str) or isinstance(curves, str):
        print_row(name, f"null: {curves}")
    else:
        print_row(
            name, beat.drift_mm, *np.abs(curves.global_percent).max(axis=0), np.abs(curves.twist_deg).max()
        )


def report_timing(seed: int) -> None:
    frames = list(SimulatedLoop(seed=seed, frames=16, shape=FULL_SIZE))
    causal, refined = track_recording(frames)
    stage, times_s = MotionStage(), []
    for frame, result in repeat_loop(frames, causal, 20 * len(frames)):
        start_s = time.thread_time()
        stage.process(frame, result)
        times_s.append(time.thread_time() - start_s)
    median_ms, p99_ms = 1000 * np.quantile(times_s[len(frames) :], (0.5, 0.99))
    start_s = time.thread_time()
    add_material_points(frames, refined)
    refined_ms = 1000 * (time.thread_time() - start_s) / len(frames)
    print(f"\nCPU ms per frame: causal median {median_ms:.1f}, p99 {p99_ms:.1f}; refined {refined_ms:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("loops", type=Path)
    parser.add_argument("--seed", type=int, default=7000)
    parser.add_argument("--also", type=Path)
    parser.add_argument("--real", type=Path, nargs="+", default=[])
    parser.add_argument("--timing", action="store_true")
    arguments = parser.parse_args()
    write_loops(arguments.loops, arguments.seed)
    score_directory(arguments.loops, has_scars=True)
    if arguments.also:
        score_directory(arguments.also, has_scars=False)
    print()
    print_row("Input", "Drift mm", "GLS", "GCS", "GRS", "Area strain", "Twist °")
    for directory in filter(None, (arguments.loops, arguments.also)):
        frame = stream_lv.read(directory / "normal-good.seq.nrrd")[0]
        for name, amplitude in ("frozen", 0), ("rigid", 1):
            amounts = amplitude * np.sin(np.pi * np.arange(14) / 14) ** 2
            frames = [move_rigidly(frame, 0.05 * index, amount) for index, amount in enumerate(amounts)]
            report_without_truth(f"{directory.name}, {name}", frames)
    for path in arguments.real:
        report_without_truth(path.name, list(stream_lv.read(path)))
    if arguments.timing:
        report_timing(arguments.seed)


if __name__ == "__main__":
    main()
