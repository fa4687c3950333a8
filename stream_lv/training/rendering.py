"""Randomized B-mode images of label volumes, drawn along a pyramid of beams.

Every effect spans more than scanners do. Levels are in dB against mean myocardium.
"""

import math

import torch
from torch import Tensor

from stream_lv.simulate.tissue import Tissue
from stream_lv.training.hearts import LEFT_ATRIUM_BLOOD, OUTFLOW_BLOOD, RIGHT_ATRIUM_BLOOD, sample_labels
from stream_lv.training.probes import ProbeBatch
from stream_lv.training.random_fields import BatchRandom, blur_volume

BEAM_SHAPE = (80, 80, 160)


def render_beams(labels: Tensor, probes: ProbeBatch) -> Tensor:
    """(batch, elevation, azimuth, range) gray values from 0 to 1."""
    renderer = _BeamRenderer(labels, probes)
    return renderer.compress(renderer.add_speckle(*renderer.add_artifacts(renderer.draw_backscatter())))


def _to_power(level_db: Tensor) -> Tensor:
    return (level_db * (math.log(10) / 10)).exp()


class _BeamRenderer:
    """The steps from tissue to gray values, for one batch."""

    def __init__(self, labels: Tensor, probes: ProbeBatch) -> None:
        self.random = BatchRandom(len(labels), BEAM_SHAPE)
        self.is_inverted = probes.is_negative.view(-1, 1, 1, 1) & self.random.bernoulli(0.5)
        self.is_heartless = probes.is_negative.view(-1, 1, 1, 1) & ~self.is_inverted
        self.points_mm = probes.build_beam_points(BEAM_SHAPE)
        self.tissue = torch.where(
            self.is_heartless, int(Tissue.SURROUNDINGS), sample_labels(labels, self.points_mm)
        )
        near_mm, far_mm = probes.near_mm.view(-1, 1, 1, 1), probes.far_mm.view(-1, 1, 1, 1)
        self.depth = torch.linspace(0, 1, BEAM_SHAPE[2])
        self.range_mm = near_mm + (far_mm - near_mm) * self.depth
        unit = torch.linspace(-1, 1, BEAM_SHAPE[0])
        self.beam = torch.complex(*torch.broadcast_tensors(unit[:, None, None], unit[:, None]))
        scale = (130 / far_mm).clamp(min=1)
        self.beam_mm = (
            scale * (near_mm + far_mm) * probes.half_angles.mean(1).view(-1, 1, 1, 1) / BEAM_SHAPE[0]
        )
        self.step_mm = scale * (far_mm - near_mm) / BEAM_SHAPE[2]

    def blur_mm(self, volume: Tensor, sigma_mm: Tensor | float) -> Tensor:
        return blur_volume(
            volume, [sigma_mm / self.beam_mm, sigma_mm / self.beam_mm, sigma_mm / self.step_mm]
        )

    def draw_tissue_levels(self, is_isolated: Tensor) -> Tensor:
        """(batch, labels) each tissue's backscatter."""
        random = self.random
        blood, layering = random.uniform(-36, -12), random.optional(0.4, -3, 3)
        thin_wall = random.uniform(-3, 12)
        surroundings = torch.where(random.bernoulli(0.75), random.uniform(-11, 5), random.uniform(-26, 8))
        valve = torch.where(random.bernoulli(0.88), random.uniform(-5, 12), random.uniform(-22, -3))
        has_pericardium = random.bernoulli(0.8) & (~is_isolated | random.bernoulli(0.6))
        pericardium = random.uniform(0, 17) * (1 - 0.5 * is_isolated)
        levels = {
            Tissue.BLOOD: blood,
            Tissue.PAPILLARY: torch.where(random.bernoulli(0.6), random.uniform(-12, 4), blood),
            Tissue.TRABECULAE: torch.where(random.bernoulli(0.45), random.uniform(-14, 1), blood),
            Tissue.LEAFLET: valve,
            Tissue.INNER_MUSCLE: layering,
            Tissue.OUTER_MUSCLE: -layering,
            Tissue.OTHER_BLOOD: blood + random.uniform(-2, 5),
            Tissue.RIGHT_BLOOD: blood + random.uniform(-3, 7) + random.optional(0.2, 0, 12),
            Tissue.RIGHT_WALL: random.uniform(-5, 8),
            Tissue.THIN_WALL: thin_wall,
            Tissue.OTHER_VALVE: torch.where(random.bernoulli(0.85), valve, blood),
            Tissue.ANNULUS: torch.where(
                random.bernoulli(0.75), thin_wall + random.uniform(-2, 6), surroundings
            ),
            Tissue.EFFUSION: torch.where(
                has_pericardium & ~is_isolated, random.uniform(-22, 8), surroundings
            ),
            Tissue.PERICARDIUM: torch.where(has_pericardium, pericardium, surroundings),
            Tissue.SURROUNDINGS: surroundings,
            LEFT_ATRIUM_BLOOD: blood + random.uniform(-2, 6),
            RIGHT_ATRIUM_BLOOD: blood + random.uniform(-2, 7),
            OUTFLOW_BLOOD: blood,
        }
        return torch.cat([levels[index].flatten(1) for index in range(len(levels))], 1)

    def draw_backscatter(self) -> Tensor:
        """Each sample's backscatter in dB."""
        random, tissue = self.random, self.tissue
        is_isolated = random.bernoulli(0.22)
        table = self.draw_tissue_levels(is_isolated)
        level = table.gather(1, tissue.flatten(1).long()).view(tissue.shape)
        blood_db, surroundings_db = (
            table[:, k].view(-1, 1, 1, 1) for k in (Tissue.BLOOD, Tissue.SURROUNDINGS)
        )
        is_outside, is_cavity = tissue == Tissue.SURROUNDINGS, tissue <= Tissue.LEAFLET
        is_myocardium = (tissue == Tissue.INNER_MUSCLE) | (tissue == Tissue.OUTER_MUSCLE)
        is_solid = (tissue > Tissue.BLOOD) & (tissue < LEFT_ATRIUM_BLOOD)
        is_solid &= (tissue != Tissue.OTHER_BLOOD) & (tissue != Tissue.RIGHT_BLOOD)
        x, y, z = self.points_mm.unbind(-1)

        # The pericardium shows in patches, most of all behind the base.
        hidden = (random.field(4, 4, 5) * 0.7 + (z - random.uniform(0, 70)) / 50 + 0.4).clamp(0, 1)
        is_sac = (tissue == Tissue.PERICARDIUM) | (tissue == Tissue.EFFUSION)
        level += is_sac * random.bernoulli(0.65) * hidden * (surroundings_db - level)

        # Lungs, liver, ribs and the chest wall make the surroundings uneven. Behind the lungs nothing echoes.
        organs = random.field(6, 6, 7) + 0.4 * random.field(14, 14, 22)
        outside = organs * random.optional(0.85, 0, 5)
        outside -= random.optional(0.25, 5, 30) * (organs > random.uniform(0.3, 1.6))
        outside += random.optional(0.25, 3, 14) * ((organs - 0.2).abs() < 0.15)
        outside += random.optional(0.6, 0, 4) * random.field(8, 8, 45)
        halo = (2 * self.blur_mm((~is_outside).float(), random.uniform(1, 3) ** 2)).clamp(max=1)
        outside += halo * (1 - hidden) * random.optional(0.4, 0, 12)
        void = 1 - halo * random.optional(0.7, 0.5, 1) - 0.6 * (organs - random.uniform(0.2, 2)).clamp(min=0)
        level += is_outside * (outside - is_isolated * random.uniform(12, 32) * void.clamp(min=0))

        # Myocardium is bright in the septum, and often as dark as blood in the free wall and at the apex.
        azimuth = random.uniform(-1.0, 1.4)
        septal = (x * azimuth.cos() + y * azimuth.sin()) / (x.hypot(y) + 4)
        fading = (0.5 - 0.7 * septal + 0.35 * random.field(4, 4, 5)).clamp(0, 1)
        apical = ((z - random.uniform(35, 70)) / 30).clamp(0, 1) * random.optional(0.7, 0.4, 1)
        fading = torch.maximum(fading * random.optional(0.75, 0.2, 1), apical)
        darkening = (random.uniform(-22, -8).maximum(blood_db + 2.5) - level).clamp(max=0) * fading
        is_lv_muscle = is_myocardium | (tissue == Tissue.TRABECULAE)
        level += is_lv_muscle * (darkening + septal.clamp(min=0) * random.optional(0.6, 0, 8))
        level += (is_outside | is_sac) * darkening.clamp(min=-14) * (z > 0) * random.optional(0.5, 0.3, 1)

        # The inner myocardium is often the darkest, so the wall brightens gradually from its true border.
        inner = (2.2 * self.blur_mm(is_cavity.float(), random.uniform(2.5, 6))).clamp(max=1)
        level -= is_lv_muscle * inner * (random.optional(0.6, 0, 12) + fading * random.optional(0.5, 0, 8))

        # The endocardium shows as a broken bright line, also where the muscle behind it is dark.
        cavity_fraction = self.blur_mm(is_cavity.float(), random.uniform(1.2, 2.4))
        patches = random.field(12, 12, 18) + random.uniform(-0.7, 1)
        is_rim = is_lv_muscle & (cavity_fraction > 0.16)
        level += (
            is_rim
            * patches.clamp(0, 1)
            * (random.optional(0.35, 0, 6) - darkening * random.optional(0.6, 0.3, 1))
        )

        # Interfaces that face the probe are specular, and those along the beam fade.
        body = self.blur_mm(is_solid.float(), 2.5)
        across, along, axial = (part.square() for part in torch.gradient(body, dim=(1, 2, 3)))
        lateral, axial = (across + along) / self.beam_mm**2, axial / self.step_mm**2
        specular = (axial - lateral) / (axial + lateral + 0.002) * random.optional(0.6, 0, 7)
        dropout = (random.field(5, 5, 5) - random.uniform(0.3, 1.4)).clamp(0, 1) * random.optional(0.4, 4, 24)
        fine = random.field(30, 30, 70)
        mottle = random.field(18, 18, 26) * random.uniform(0, 3) + fine * random.optional(0.7, 0, 4)
        level += is_solid * (specular + mottle - dropout + (body < 0.72) * random.optional(0.25, 0, 6))
        level = torch.where(is_myocardium, level.maximum(blood_db), level)

        # Chords and the tips of trabeculae are bright specks in the cavity.
        specks = fine + 0.5 * patches + (1 - cavity_fraction) * 1.5 - (z / 40).clamp(0, 0.8)
        is_speck = is_cavity & (specks > random.uniform(1.9, 4.5))
        return torch.where(is_speck, random.uniform(-8, 6), level)

    def add_artifacts(self, level_db: Tensor) -> tuple[Tensor, Tensor]:
        """The echo power with shadows, side lobes and reverberation, and the receiver's noise power."""
        random, depth = self.random, self.depth
        shadow = torch.zeros(1)
        for _ in range(3):
            center = torch.polar(random.uniform(0.25, 1.0), random.uniform(0, 2 * math.pi))
            onset = ((depth - random.optional(0.4, 0, 0.6)) * random.uniform(3, 12)).clamp(0, 1)
            profile = (-(((self.beam - center).abs() / random.uniform(0.12, 0.55)) ** 2)).exp()
            shadow = shadow + profile * random.optional(0.3, 4, 22) * onset
        power = _to_power(level_db - shadow)
        lobe_width = random.uniform(3, 14) / self.beam_mm
        side_lobes = blur_volume(power, [lobe_width, lobe_width, random.uniform(0.7, 3) / self.step_mm])
        layers = random.field(7, 7, 60)
        near_field = random.uniform(-22, 6) + layers * random.uniform(0, 4)
        near_field -= self.range_mm / random.uniform(1.2, 6)
        clutter = random.uniform(-34, -8) + random.field(5, 5, 8) * random.uniform(0, 2.5)
        clutter += layers * random.optional(0.5, 0, 2) - shadow * random.uniform(0, 1)
        clutter += (depth - 0.55).clamp(min=0) * random.optional(0.5, 0, 30)
        power += side_lobes * _to_power(random.uniform(-28, -7)) + _to_power(near_field) + _to_power(clutter)
        return power, _to_power(random.uniform(-36, -12) + (depth - 0.5) * random.uniform(0, 10))

    def add_speckle(self, power: Tensor, noise_power: Tensor) -> Tensor:
        """The detected level in dB. Speckle has the beam's width, and the receiver's noise is finer."""
        random = self.random
        width = random.uniform(0.5, 2.2) / self.beam_mm
        sigmas = [width * random.uniform(0.8, 1.35), width, random.uniform(0.35, 1.1) / self.step_mm]
        gain = math.prod((3.545 * sigma).clamp(min=1) for sigma in sigmas)
        amplitude, noise_amplitude = (power * gain / 2).sqrt(), (noise_power / 2).sqrt()
        detected = torch.zeros_like(power)
        for _ in range(2):  # in phase and in quadrature
            echo = blur_volume(amplitude * torch.randn_like(power), sigmas)
            detected += torch.addcmul(echo, noise_amplitude, torch.randn_like(power)).square()
        level_db = 10 * detected.clamp(min=1e-9).log10()
        mean_db = 10 * (blur_volume(power, [0.71 * sigma for sigma in sigmas]) + noise_power).log10() - 2.5
        return torch.lerp(level_db, mean_db, random.optional(0.6, 0, 0.95))

    def compress(self, level_db: Tensor) -> Tensor:
        """Gain, stitching seams, dynamic range, smoothing and the gray map."""
        random = self.random
        level_db += random.field(3, 3, 5) * random.uniform(0, 3) + random.uniform(-9, 14) * (self.depth - 0.5)
        level_db -= random.optional(0.35, 0, 22) * (-self.range_mm / random.uniform(10, 70)).exp()
        seam = torch.where(random.bernoulli(0.5), self.beam.angle() / math.pi, self.beam.real)
        level_db += random.optional(0.12, 2, 9) * (
            ((seam + random.uniform(0, 1)) * random.uniform(0.5, 3)) % 1 - 0.5
        )
        white, black = random.uniform(1, 20), random.uniform(-52, -13)
        image = ((level_db - black) / (white - black)).clamp(0, 1)
        image = self.blur_mm(image, random.optional(0.35, 0, 1.8) + random.uniform(0.3, 0.6))
        image = image.clamp(min=0) ** random.uniform(-0.3, 0.9).exp()
        image = torch.lerp(image, torch.ones(1), random.optional(0.3, 0, 0.25))
        image = torch.where(self.is_inverted, 1 - image, image)
        return torch.where(self.is_heartless & random.bernoulli(0.4), torch.rand(BEAM_SHAPE), image)
