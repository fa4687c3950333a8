"""From tissue along the beams to gray values: speckle, blur, shadows, clutter and log compression."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from stream_lv.core.kernels import kernel
from stream_lv.simulate.probe import BEAM_SHAPE
from stream_lv.simulate.tissue import Tissue


class ImageQuality(NamedTuple):
    """Levels in dB against muscle, the beam's width (σ, in beams), and the number of rib shadows."""

    clutter_db: float
    near_field_db: float
    gain_variation_db: float
    beam_width: float
    shadow_count: int
    shadow_db: float


QUALITIES = {
    "good": ImageQuality(-24, -9, 2.0, 0.8, 0, 0),
    "fair": ImageQuality(-18, -4, 3.0, 1.0, 1, -10),
    "poor": ImageQuality(-13, 0, 4.0, 1.25, 2, -16),
}

_ECHOGENICITY_DB = {
    Tissue.BLOOD: (-34, -28),
    Tissue.PAPILLARY: (-2, 3),
    Tissue.TRABECULAE: (-4, 0),
    Tissue.LEAFLET: (2, 9),
    Tissue.INNER_MUSCLE: (-1, 1),
    Tissue.OUTER_MUSCLE: (-2, 1),
    Tissue.OTHER_BLOOD: (-34, -28),
    Tissue.RIGHT_BLOOD: (-32, -26),
    Tissue.RIGHT_WALL: (-2, 2),
    Tissue.THIN_WALL: (1, 6),
    Tissue.OTHER_VALVE: (2, 8),
    Tissue.ANNULUS: (2, 8),
    Tissue.EFFUSION: (-25, -10),
    Tissue.PERICARDIUM: (4, 11),
    Tissue.SURROUNDINGS: (-11, -3),
}
_IS_FLUID = np.isin(np.arange(len(Tissue)), (Tissue.BLOOD, Tissue.OTHER_BLOOD, Tissue.RIGHT_BLOOD))
_SCATTERER_MM = 1.1
_PERIOD = 64


@dataclass(frozen=True, eq=False)
class Acoustics:
    """The acoustic properties that are constant throughout one acquisition."""

    echo: np.ndarray
    scatterers: np.ndarray
    transmission: np.ndarray
    clutter: np.ndarray
    beam_width: float
    range_db: float

    def render(self, labels: np.ndarray, origins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Gray values (0 to 255) along the beams. Scatterers move with tissue, and are redrawn in blood."""
        field = np.empty((2, *BEAM_SHAPE), np.float32)
        shifts = rng.integers(0, _PERIOD**3, 2)
        _compute_echo_field(
            labels.ravel(),
            origins.reshape(-1, 3),
            self.echo,
            self.scatterers,
            self.transmission.ravel(),
            self.clutter.ravel(),
            shifts,
            field.reshape(2, -1),
        )
        widths = (self.beam_width, self.beam_width, 0.8)
        field = ndimage.gaussian_filter(field, widths, axes=(1, 2, 3), truncate=2.5)
        power = (field[0] ** 2 + field[1] ** 2) * np.float32(18 * np.prod(widths)) + 1e-9
        return (255 * (1 + (10 * np.log10(power) - 16) / self.range_db)).clip(1, 255)


def sample_acoustics(rng: np.random.Generator, quality: ImageQuality) -> Acoustics:
    """A random acquisition of the given quality."""

    def sample_smooth_field(shape: tuple[int, int, int]) -> np.ndarray:
        coarse = ndimage.zoom(rng.normal(size=shape), 4, order=3)
        return ndimage.zoom(coarse, np.divide(BEAM_SHAPE, coarse.shape), order=1, output=np.float32)

    y, x = np.meshgrid(*(np.linspace(-1, 1, count) for count in BEAM_SHAPE[:2]), indexing="ij")
    depth = np.linspace(0, 1, BEAM_SHAPE[2])
    loss_db = quality.gain_variation_db * sample_smooth_field((5, 5, 6)) - rng.uniform(0, 4) * depth
    for _ in range(quality.shadow_count):
        shadow_center = rng.uniform(0.35, 0.8) * np.exp(2j * np.pi * rng.random())
        shadow = np.exp(-((np.abs(x + 1j * y - shadow_center) / rng.uniform(0.2, 0.35)) ** 2))
        loss_db += quality.shadow_db * shadow[..., None] * (4 * depth).clip(0, 1)
    near_field = 10 ** (quality.near_field_db / 20) * np.exp(-depth / rng.uniform(0.13, 0.22))
    clutter = np.hypot(10 ** (quality.clutter_db / 20), near_field) * 10 ** (
        1.5 * sample_smooth_field((4, 4, 6)) / 20
    )
    return Acoustics(
        echo=10 ** (np.array([rng.uniform(*_ECHOGENICITY_DB[tissue]) for tissue in Tissue]) / 20),
        scatterers=rng.standard_normal((_PERIOD**3, 2), np.float32),
        transmission=(10 ** (loss_db / 20)).astype(np.float32),
        clutter=clutter.astype(np.float32),
        beam_width=quality.beam_width,
        range_db=rng.uniform(38, 50),
    )


@kernel
def _compute_echo_field(
    labels: np.ndarray,
    origins: np.ndarray,
    echo: np.ndarray,
    scatterers: np.ndarray,
    transmission: np.ndarray,
    clutter: np.ndarray,
    shifts: np.ndarray,
    field: np.ndarray,
) -> None:
    count = _PERIOD**3
    for n in range(len(labels)):
        cell = n + shifts[0]
        if not _IS_FLUID[labels[n]]:
            cell = 0
            for axis in range(3):
                cell = cell * _PERIOD + int(origins[n, axis] / _SCATTERER_MM + 8 * _PERIOD) % _PERIOD
        amplitude = echo[labels[n]] * transmission[n]
        for component in range(2):
            # Half of the clutter's power is stationary, as reverberation is.
            clutter_sample = 0.7 * (
                scatterers[n % count, component] + scatterers[(n + shifts[1]) % count, 1 - component]
            )
            field[component, n] = (
                amplitude * scatterers[cell % count, component] + clutter[n] * clutter_sample
            )
