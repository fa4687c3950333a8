"""From log odds to a clean label volume."""

import numpy as np

from stream_lv.core.kernels import kernel
from stream_lv.texture.features import FeatureSamples

BACKGROUND, MYOCARDIUM, CAVITY = 0, 1, 2
MAX_LOG_ODDS = 4.0
"""Log odds are held within this, which is also what the guide counts for at the end of its reach."""

VISITED = 4


def label_tissue(samples: FeatureSamples, odds: np.ndarray, reach_mm: float) -> np.ndarray:
    """Uint8 labels of the whole grid. The image decides within reach of the guide's walls."""
    labels = np.empty(samples.wall_distances.zone.shape, np.uint8)
    inner, outer, height, _ = (part.ravel() for part in samples.wall_distances)
    _assign_labels(
        odds,
        samples.cells,
        inner,
        outer,
        height,
        np.float32(MAX_LOG_ODDS / max(reach_mm, 0.1) ** 2),
        labels.ravel(),
    )
    clean_labels(labels)
    return labels


def clean_labels(labels: np.ndarray) -> None:
    """In place, keep one cavity, fill its holes, and remove muscle that does not touch it.

    The outermost cells are cleared, which lets the flood fill go without bounds checks.
    """
    labels[0] = labels[-1] = labels[:, 0] = labels[:, -1] = labels[:, :, 0] = labels[:, :, -1] = BACKGROUND
    _clean_components(labels.reshape(-1), labels.shape[2], labels.shape[1] * labels.shape[2])


@kernel
def _assign_labels(
    odds: np.ndarray,
    cells: np.ndarray,
    inner: np.ndarray,
    outer: np.ndarray,
    height: np.ndarray,
    prior_gain: np.float32,
    labels: np.ndarray,
) -> None:
    for n in range(len(labels)):
        labels[n] = (height[n] >= 0) * (np.uint8(inner[n] < 0) + np.uint8(outer[n] < 0))
    for n in range(len(cells)):
        cell = np.uintp(cells[n])
        a, b = inner[cell], outer[cell]
        cavity = (odds[0, n] > prior_gain * a * abs(a)) & (b < 0)
        within = (odds[1, n] < -prior_gain * b * abs(b)) | (a < 0)
        labels[cell] = (height[cell] >= 0) * max(CAVITY * cavity, MYOCARDIUM * within)


@kernel
def flood_fill(
    labels: np.ndarray, seed: int, pitch: int, area: int | np.intp, queue: np.ndarray
) -> tuple[int, int]:
    """Add `VISITED` to the connected cells that share the seed's label, and list them in `queue`.

    `labels` is flat, with rows `pitch` and planes `area` apart (0 for a single plane), and a border of
    another label. Returns their count, and a mask with bit n set if they touch label n.
    """
    value, done, count, touched = labels[seed], 0, 1, 0
    queue[0], labels[seed] = seed, value + VISITED
    while done < count:
        here = queue[np.uintp(done)]
        done += 1
        for step in (1, -1, pitch, -pitch, area, -area):
            there = np.uintp(here + step)
            found = labels[there]
            touched |= 1 << (found & (VISITED - 1))
            if found == value:
                queue[np.uintp(count)], labels[there] = there, value + VISITED
                count += 1
    return count, touched


@kernel
def _clean_components(labels: np.ndarray, pitch: int, area: int) -> None:
    queue = np.empty(len(labels), np.int32)
    used, largest, largest_at = 0, 0, 0
    for seed in range(len(labels)):
        if labels[seed] == CAVITY:
            count, _ = flood_fill(labels, seed, pitch, area, queue[used:])
            if count > largest:
                largest, largest_at = count, used
            used += count
    for n in range(used):
        labels[queue[n]] = CAVITY if largest_at <= n < largest_at + largest else MYOCARDIUM
    for seed in range(len(labels)):
        if labels[seed] == MYOCARDIUM:
            count, touched = flood_fill(labels, seed, pitch, area, queue)
            if not touched & 1 << CAVITY or not touched & 1 << BACKGROUND:
                for n in range(count):
                    labels[queue[n]] = CAVITY if touched & 1 << CAVITY else BACKGROUND
    for n in range(len(labels)):
        labels[n] &= VISITED - 1
