"""Detection of stitching artifacts: subvolumes that show different phases of the beat.

The image blocks around the wall are split by planes in 13 directions. On each side, the Gram matrix of the
blocks' time series describes when the tissue moves, whatever its appearance. The two matrices of an intact
volume agree as they are. Those of a badly stitched one agree only after a shift in time.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from stream_lv.core.signature import compute_block_centers, get_block_means
from stream_lv.measures.frame_sample import FrameSample

STITCHING = "parts of the volume are out of phase: a stitching artifact of multi-beat acquisition"

_MIN_SHIFT = 0.15
"""The smallest shift, as a fraction of the beat, that counts. Less changes EF by a few points."""

_MIN_GAIN = 0.1
_MIN_MISMATCH_RATIO = 2.5
"""The shift must raise the correlation r by `_MIN_GAIN`, and divide 1 − r by this ratio."""

_MIN_ABRUPTNESS = 0.25
"""The gain of the slabs beside the plane, over that of the whole sides. A conduction delay is gradual."""

_MAX_FRAMES = 36
_MIN_FRAMES = 6
_SLAB_COUNT = 8
_MIN_SLAB_BLOCKS = 6
_DIRECTIONS = np.array([each for each in itertools.product((-1, 0, 1), repeat=3) if each > (0, 0, 0)])
_SPLITS = np.arange(2, _SLAB_COUNT - 1)


def has_stitching_artifact(samples: Sequence[FrameSample], beat_count: int) -> bool:
    """Whether consecutive `samples`, which cover `beat_count` beats, have a subvolume out of phase."""
    frame_count = min(len(samples), _MAX_FRAMES)
    chosen = [samples[n * len(samples) // frame_count] for n in range(frame_count)]
    signatures = [sample.signature for sample in chosen if sample.signature is not None]
    if len(signatures) < max(frame_count, _MIN_FRAMES):
        return False
    slabs = _compute_slab_spectra(np.array(signatures), max(chosen, key=lambda sample: sample.endo_ml))
    if slabs is None:
        return False
    sums = slabs.cumsum(axis=1)
    sides = _correlate_shifts(sums[:, _SPLITS - 1], sums[:, -1:] - sums[:, _SPLITS - 1])
    pairs = slabs[:, :-1] + slabs[:, 1:]
    adjacent = _correlate_shifts(pairs[:, _SPLITS - 2], pairs[:, _SPLITS])

    # Shifts that differ by whole beats fit equally well, so the smallest one that fits is taken.
    shifts = np.minimum(np.arange(frame_count), np.arange(frame_count, 0, -1)) * beat_count / frame_count
    best = (sides - 0.05 * shifts).argmax(axis=1)
    rows = np.arange(len(sides))
    gain = sides[rows, best] - sides[:, 0]
    return bool(
        np.any(
            (shifts[best] >= _MIN_SHIFT)
            & (gain >= _MIN_GAIN)
            & (1 - sides[:, 0] >= _MIN_MISMATCH_RATIO * (1 - sides[rows, best]))
            & (adjacent[rows, best] - adjacent[:, 0] >= _MIN_ABRUPTNESS * gain)
        )
    )


def _compute_slab_spectra(signatures: np.ndarray, ed: FrameSample) -> np.ndarray | None:
    """(directions, slabs, n, n) each slab's Gram matrix, Fourier-transformed along its diagonals.

    None if too few blocks lie on the wall.
    """
    offsets_mm = compute_block_centers(signatures[0]) - ed.base
    endo, epi = offsets_mm @ np.linalg.inv(ed.wall_axes)
    on_wall = (np.linalg.norm(endo, axis=1) > 0.55) & (np.linalg.norm(epi, axis=1) < 1.15) & (epi[:, 2] > 0.1)
    slab_size = on_wall.sum() // _SLAB_COUNT
    if slab_size < _MIN_SLAB_BLOCKS:
        return None
    series = get_block_means(signatures)[:, on_wall].T
    series -= series.mean(axis=1, keepdims=True)
    energy = np.square(series).sum(axis=1, keepdims=True)
    series /= np.sqrt(energy + np.median(energy) + 1e-9)  # so that a bright valve cannot dominate
    order = (_DIRECTIONS @ offsets_mm[on_wall].T).argsort(axis=1)[:, : _SLAB_COUNT * slab_size]
    blocks = series[order.reshape(len(order), _SLAB_COUNT, slab_size)]
    gram = blocks.mT @ blocks
    times = np.arange(len(signatures))
    return np.fft.fft(gram[..., times, (times + times[:, None]) % len(times)], norm="ortho")


def _correlate_shifts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(splits, n) the correlation of two sets of Gram matrices at each cyclic shift in time."""
    products = np.fft.ifft((first * second.conj()).sum(axis=-2), norm="forward").real
    norms = math.prod(np.linalg.norm(spectra, axis=(-2, -1)) for spectra in (first, second))
    return (products / np.maximum(norms, 1e-9)[..., None]).reshape(-1, products.shape[-1])
