"""Naive Bayes whose class statistics follow the stream, zone by zone."""

import numpy as np

from stream_lv.core.kernels import kernel
from stream_lv.texture.features import BLOOD, FEATURES, MUSCLE, TEXTURED, UNSURE, FeatureSamples
from stream_lv.texture.tissue_model import TissueModel
from stream_lv.texture.wall_distance import LEVELS, SIDES, ZONES

_FEATURE_COUNT = len(FEATURES)
_PRIOR_CELLS = 250.0  # what the model counts for within one level

# What a level counts for within one of its sides. Texture varies so smoothly that statistics of a single
# side would learn to repeat the guide's errors.
_LEVEL_CELLS = np.where(np.arange(_FEATURE_COUNT) < TEXTURED, 1e9, 200.0)


def accumulate_statistics(samples: FeatureSamples) -> np.ndarray:
    """(3, 4, LEVELS, SIDES, 8): the count, sum and sum of squares of the features, by the guide's class."""
    sums = np.empty((3, 4, ZONES, _FEATURE_COUNT))
    _accumulate_statistics(samples.features, samples.usable, samples.starts, sums)
    return sums.reshape(3, 4, LEVELS, SIDES, _FEATURE_COUNT)


def compute_feature_moments(statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and variance over the whole band."""
    count, total, squares = statistics.reshape(3, -1, _FEATURE_COUNT).sum(axis=1)
    count = np.maximum(count, 1)
    mean = total / count
    return mean, np.maximum(squares / count - mean**2, 1e-12)


def compute_fixed_ratios(model: TissueModel, statistics: np.ndarray) -> np.ndarray:
    """The model's log-likelihood ratios, shaped like `compute_adapted_ratios`. Outside counts as blood."""
    center, scale = compute_feature_moments(statistics)
    mean, variance = model.mean * np.sqrt(scale), model.variance * scale
    blood, muscle = (
        np.stack([-1 / variance, 2 * mean / variance, -(mean**2) / variance - np.log(variance)], 1) / 2
    )
    ratios = np.empty((2, 4, ZONES, _FEATURE_COUNT))
    ratios[:, :3], ratios[:, 3] = (blood - muscle)[:, None], center
    return ratios


def compute_adapted_ratios(model: TissueModel, statistics: np.ndarray) -> np.ndarray:
    """Log-likelihood ratios from the stream's statistics, shrunk towards each level's and then the model's.

    The classes feature_weight one variance per zone and feature, so a cell darker than blood is never muscle.

    Returns
    -------
    numpy.ndarray
        (2, 4, zones, 8): for blood and for outside against muscle, the a, b, c and x₀ of
        a·(x − x₀)² + b·(x − x₀) + c.
    """
    center, scale = compute_feature_moments(statistics)
    count, total, squares = statistics[:, :UNSURE]
    mean = _shrink_to_prior(total, count, (center + model.mean[[0, 1, 1]] * np.sqrt(scale))[:, None, None])
    scatter = squares - total**2 / np.maximum(count, 1e-9)
    pair = slice(BLOOD, UNSURE, 2)
    variance = _shrink_to_prior(
        scatter[pair] + scatter[MUSCLE], count[pair] + count[MUSCLE], model.variance.mean(axis=0) * scale
    )
    ratios = np.zeros((2, 4, LEVELS, SIDES, _FEATURE_COUNT))
    ratios[:, 1] = (mean[pair] - mean[MUSCLE]) / np.maximum(variance, 0.02 * scale)
    ratios[:, 3] = (mean[pair] + mean[MUSCLE]) / 2
    return ratios.reshape(2, 4, ZONES, _FEATURE_COUNT)


def _shrink_to_prior(total: np.ndarray, count: np.ndarray, prior: np.ndarray) -> np.ndarray:
    level = (total.sum(2, keepdims=True) + _PRIOR_CELLS * prior) / (
        count.sum(2, keepdims=True) + _PRIOR_CELLS
    )
    return (total + _LEVEL_CELLS * level) / (count + _LEVEL_CELLS)


def compute_log_odds(samples: FeatureSamples, ratios: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(2, n) float32: each sample's weighted log odds of blood, and of outside, against muscle."""
    odds = np.zeros((2, len(samples.cells)), np.float32)
    _evaluate_log_odds(samples.features, samples.usable, samples.starts, ratios, weight, odds)
    return odds


@kernel
def _accumulate_statistics(
    features: np.ndarray, usable: np.ndarray, starts: np.ndarray, sums: np.ndarray
) -> None:
    for run in range(len(starts) - 1):
        first, stop = starts[run], starts[run + 1]
        for f in range(_FEATURE_COUNT):
            group, count, total, squares = np.intp(f >= TEXTURED), 0.0, 0.0, 0.0
            for n in range(np.uintp(first), np.uintp(stop)):
                value = np.float64(features[f, n] * usable[group, n])
                count, total, squares = count + usable[group, n], total + value, squares + value * value
            tissue_class, zone = run % 4, run // 4
            sums[0, tissue_class, zone, f], sums[1, tissue_class, zone, f], sums[2, tissue_class, zone, f] = (
                count,
                total,
                squares,
            )


@kernel
def _evaluate_log_odds(
    features: np.ndarray,
    usable: np.ndarray,
    starts: np.ndarray,
    ratios: np.ndarray,
    weight: np.ndarray,
    odds: np.ndarray,
) -> None:
    for zone in range(ZONES):
        for f in range(_FEATURE_COUNT):
            for pair in range(2 if weight[f] else 0):
                a, b = np.float32(ratios[pair, 0, zone, f]), np.float32(ratios[pair, 1, zone, f])
                c, origin = np.float32(ratios[pair, 2, zone, f]), np.float32(ratios[pair, 3, zone, f])
                group, feature_weight = np.intp(f >= TEXTURED), np.float32(weight[f])
                for n in range(np.uintp(starts[4 * zone]), np.uintp(starts[4 * zone + 4])):
                    x = features[f, n] - origin
                    odds[pair, n] += feature_weight * usable[group, n] * ((a * x + b) * x + c)
