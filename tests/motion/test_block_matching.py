import numpy as np
import pytest
from scipy import ndimage

from stream_lv.motion.block_matching import SEARCH_SIZE, correlate_blocks, find_peaks

SOURCE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(24, 26, 28)), 0.8).astype(np.float32)


def compute_scores(target, center, shift):
    scores = np.empty((1, *[SEARCH_SIZE] * 3), np.float32)
    correlate_blocks(SOURCE, target, np.array([center], float), np.zeros((1, 3)), np.array([shift]), scores)
    return scores


def test_scores_equal_plain_normalized_cross_correlation():
    target = np.ascontiguousarray(SOURCE[::-1])
    block = SOURCE[8:16, 9:17, 10:18]
    windows = np.lib.stride_tricks.sliding_window_view(target, block.shape)[7:12, 7:12, 6:11]
    expected = (windows * block).sum(axis=(3, 4, 5)) / np.sqrt(
        (windows**2).sum(axis=(3, 4, 5)) * (block**2).sum()
    )
    assert compute_scores(target, (11.5, 12.5, 13.5), (1, 0, -2))[0] == pytest.approx(expected, abs=1e-5)


def test_peaks_are_sub_voxel():
    peaks = np.empty((1, 7))
    scores = compute_scores(ndimage.shift(SOURCE, (0.3, -1.4, 0.75)), (11.5, 12.5, 13.5), (0, 0, 0))
    find_peaks(scores, np.zeros((1, 3)), np.zeros(3), peaks)
    assert peaks[0, :3] == pytest.approx([0.3, -1.4, 0.75], abs=0.1)


@pytest.mark.parametrize(("center", "shift"), [((2, 12, 12), (0, 0, 0)), ((12, 12, 12), (0, 0, 900))])
def test_a_search_outside_the_volume_scores_zero(center, shift):
    assert not compute_scores(SOURCE, center, shift).any()
