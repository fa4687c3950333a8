"""The heart presets."""

from typing import NamedTuple

import numpy as np

from stream_lv.simulate.anatomy import Range, VentricleDimensions, sample_anatomy
from stream_lv.simulate.motion import BeatMotion, Scar, sample_beat_motion


class HeartPreset(NamedTuple):
    """A ventricle's dimensions, the fraction of its radius and length lost in systole, and any infarct."""

    build: VentricleDimensions
    radial: Range
    shortening: Range
    scar: Scar | None = None


_REMODELED = VentricleDimensions(radius=(24, 29), length=(80, 96), wall=(8, 11))

HEARTS = {
    "normal": HeartPreset(VentricleDimensions((22, 27), (76, 94), (8, 11)), (0.27, 0.35), (0.15, 0.2)),
    "dilated": HeartPreset(VentricleDimensions((31, 37), (92, 106), (7, 9.5)), (0.08, 0.16), (0.05, 0.1)),
    "hypertrophic": HeartPreset(VentricleDimensions((18, 23), (74, 90), (14, 19)), (0.32, 0.42), (0.1, 0.15)),
    "lad-proximal": HeartPreset(_REMODELED, (0.24, 0.32), (0.08, 0.13), Scar(-60, 70, 0.65, 0.6)),
    "lad-distal": HeartPreset(_REMODELED, (0.24, 0.32), (0.11, 0.16), Scar(-60, 70, 0.8, 0.35)),
    "rca": HeartPreset(_REMODELED, (0.24, 0.32), (0.11, 0.16), Scar(70, 52, 0.3, 0.42)),
    "lcx": HeartPreset(_REMODELED, (0.24, 0.32), (0.11, 0.16), Scar(180, 52, 0.35, 0.45)),
}


def sample_heart(rng: np.random.Generator, preset: HeartPreset) -> BeatMotion:
    """A random beating heart sampled from `preset`."""
    return sample_beat_motion(
        rng, sample_anatomy(rng, preset.build), preset.radial, preset.shortening, preset.scar
    )
