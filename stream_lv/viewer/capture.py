"""Saving what the window shows."""

import itertools
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

MAX_GIF_FRAMES = 150
GIF_WIDTH = 1600


def find_unused_path(directory: Path, suffix: str) -> Path:
    """A path in `directory` that does not exist yet."""
    names = (directory / f"{time.strftime('view-%Y%m%d-%H%M%S')}-{n}{suffix}" for n in itertools.count(1))
    return next(name for name in names if not name.exists())


def quantize_colors(image: Image.Image) -> Image.Image:
    """In 256 colors, of which 64 are even grays: a default quantizer posterizes the ultrasound image."""
    reduced = image.quantize(192, Image.Quantize.FASTOCTREE)
    red, green, blue = np.moveaxis(np.asarray(image), -1, 0)
    indices = np.where((red == green) & (green == blue), 192 + green // 4, np.asarray(reduced))
    colors = np.resize(reduced.getpalette() or [0], 3 * 192)
    grays = np.repeat(np.linspace(0, 255, 64), 3)
    result = Image.fromarray(indices.astype(np.uint8))
    result.putpalette(np.concatenate([colors, grays]).astype(np.uint8).tobytes())
    return result


class GifRecorder:
    """A looping GIF, which slides and browsers play with no codec."""

    def __init__(self) -> None:
        self._images: list[Image.Image] = []

    def add(self, rgb: np.ndarray) -> None:
        image = Image.fromarray(rgb)
        image.thumbnail((GIF_WIDTH, GIF_WIDTH))
        self._images.append(quantize_colors(image))

    def save(self, path: Path, durations_s: Sequence[float]) -> None:
        """`durations_s` is the duration of each frame. GIF has 10 ms steps, and a minimum of 20 ms."""
        ends_ms = 10 * np.round(100 * np.cumsum([0, *durations_s]))
        durations = np.maximum(np.diff(ends_ms), 20).astype(int).tolist()
        first, *rest = self._images
        first.save(path, save_all=True, append_images=rest, duration=durations, loop=0, optimize=False)
