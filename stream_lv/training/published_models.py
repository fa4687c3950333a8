"""Train the shipped tissue models and the template's mean profile on simulated loops.

python -m stream_lv.training.published_models [--out stream_lv/models]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.surface import Ventricle
from stream_lv.pipeline.config import load_config
from stream_lv.simulate import FULL_SIZE, HEARTS, QUALITIES, SimulatedLoop
from stream_lv.tracking.published import template_matching
from stream_lv.training.tissue import train_tissue_model

FIRST_SEED = 5000


def generate_volumes(count: int, shape: tuple[int, int, int]) -> Iterator[tuple[Frame, Ventricle]]:
    """One frame of each of `count` hearts, with depth along z, and its true walls."""
    hearts, qualities = list(HEARTS), list(QUALITIES)
    for n in range(count):
        heart, quality = hearts[n % len(hearts)], qualities[n % len(qualities)]
        loop = SimulatedLoop(heart, quality, FIRST_SEED + n, 1, shape, view="apical" if n % 4 else "tee")
        yield loop[0], loop.ventricle(0)


def compute_mean_profile(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the template's profiles, aligned at the true apex and base, and their whitening."""
    profiles = []
    for frame, truth in generate_volumes(count, (104, 88, 112)):
        (path,) = template_matching.find_circle_paths(frame, depth_axis=0)
        depths, slices = path.centers[:, 2], np.arange(len(path.radii))
        ends = np.interp([truth.endo.apex[2], truth.endo.base[2]], depths, slices)
        profiles.append(path.sample_profile(ends[:1], ends[1:])[0])
    covariance = np.cov(profiles, rowvar=False)
    covariance += np.diag(0.3 * np.diag(covariance) + 1e-4)
    return np.mean(profiles, axis=0), np.linalg.cholesky(np.linalg.inv(covariance))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "models")
    out = parser.parse_args().out
    mean, whitening = compute_mean_profile(84)
    np.savez(
        out / "template-sample_profile.npz", format=template_matching.FORMAT, mean=mean, whitening=whitening
    )
    for config, count in (("default", 84), ("paper", 21)):
        settings = [node.settings for node in load_config(config).nodes.values()]
        model, accuracy = train_tissue_model(generate_volumes(count, FULL_SIZE), settings)
        model.save(out / f"tissue-{config}.npz")
        print(f"{config}: balanced accuracy {accuracy:.2f} on its {count} simulated training frames")


if __name__ == "__main__":
    main()
