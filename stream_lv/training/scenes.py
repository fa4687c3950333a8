"""Rendered hearts to sample at any point: as a matrix probe sees them, or compounded from planes."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from stream_lv.training.hearts import (
    ATRIUM,
    CAVITY,
    MYOCARDIUM,
    TISSUE_TO_CLASS,
    sample_labels,
    warp_hearts,
)
from stream_lv.training.probes import draw_probes
from stream_lv.training.rendering import render_beams


def build_axes(direction: Tensor, reference: Tensor) -> Tensor:
    """(..., 3, 3) orthonormal rows. The last lies along `direction`, and the first is nearest `reference`."""
    z = F.normalize(direction, dim=-1)
    y = F.normalize(torch.cross(z, reference, dim=-1), dim=-1)
    return torch.stack([torch.cross(y, z, dim=-1), y, z], -2)


class VolumeScenes:
    """A batch of warped hearts, each with one image. Points are (batch, n, xyz) in mm."""

    apical_only = False

    def __init__(self, labels: Tensor, landmarks_mm: Tensor) -> None:
        self.labels, self.landmarks_mm = warp_hearts(labels, landmarks_mm)
        self.probes = draw_probes(self.landmarks_mm, self.apical_only)
        self.beams = render_beams(self.labels, self.probes)
        self.image_axes = self.probes.axes
        self._classes = torch.tensor(TISSUE_TO_CLASS, dtype=torch.uint8)

    def sample_image(self, points_mm: Tensor) -> tuple[Tensor, Tensor]:
        """Gray values from 0 to 1, and whether each point is in the sector."""
        return self.probes.sample_beams(self.beams, points_mm)

    def sample_classes(self, points_mm: Tensor) -> Tensor:
        return self._classes[sample_labels(self.labels, points_mm).long()]


class RotationalScenes(VolumeScenes):
    """Volumes interpolated between four apical half-planes, as a sparse rotational acquisition gives them.

    Speckle and trabeculae become rings about the long axis, so averaging around it no longer removes them.
    """

    apical_only = True

    def __init__(self, labels: Tensor, landmarks_mm: Tensor) -> None:
        super().__init__(labels, landmarks_mm)
        count = len(labels)
        apex, base, septum, _ = self.landmarks_mm.unbind(1)
        self._center_mm = (apex + base) / 2
        self.image_axes = build_axes(apex - base, septum - self._center_mm + 7 * torch.randn(count, 3))
        self._gains = (0.12 * torch.randn(count, 2)).exp().repeat(1, 2)
        azimuth, polar = torch.arange(4)[:, None, None] * math.pi / 2, torch.linspace(0, math.pi, 61)[:, None]
        local = _to_cartesian(torch.arange(0.25, 80, 0.5), polar, azimuth).flatten(0, 2)
        classes = (
            super().sample_classes(self._center_mm[:, None] + local @ self.image_axes).view(count, 4, 61, -1)
        )
        walls = torch.stack([classes == CAVITY, (classes == CAVITY) | (classes == MYOCARDIUM)], 1)
        self._radii_mm = F.avg_pool2d(0.5 * walls.sum(-1), (1, 3), 1, (0, 1), count_include_pad=False).clamp(
            min=1
        )

    def _find_sources(self, points_mm: Tensor) -> tuple[list[tuple[Tensor, Tensor, Tensor]], Tensor]:
        """Each point's (position, weight, plane) in the two adjacent half-planes, and its class in the LV."""
        x, y, z = (self.image_axes @ (points_mm - self._center_mm[:, None]).mT).unbind(1)
        radius, polar = x.hypot(y).hypot(z), x.hypot(y).atan2(z)
        quadrant = y.atan2(x) * (2 / math.pi) + 4
        planes = [quadrant.floor() % 4, (quadrant.floor() + 1) % 4]
        weight = (quadrant.frac() * (math.pi / 2)).sin().square()
        grids = (torch.stack([polar * (2 / math.pi) - 1, plane / 1.5 - 1], -1)[:, None] for plane in planes)
        radii = [F.grid_sample(self._radii_mm, grid, "bilinear", "border", True)[:, :, 0] for grid in grids]
        endo, epi = torch.lerp(radii[0], radii[1], weight[:, None]).unbind(1)
        in_cavity = (radius / endo).clamp(max=1)
        in_wall = ((radius - endo) / (epi - endo + 1e-3)).clamp(0, 1)
        beyond = (radius - epi).clamp(min=0)
        sources = []
        for plane, walls, share in zip(planes, radii, (1 - weight, weight), strict=True):
            source_radius = walls[:, 0] * in_cavity + (walls[:, 1] - walls[:, 0]) * in_wall + beyond
            local = _to_cartesian(source_radius, polar, plane * (math.pi / 2))
            sources.append((self._center_mm[:, None] + local @ self.image_axes, share, plane))
        return sources, (radius < epi) * (MYOCARDIUM - (radius < endo).byte())

    def sample_image(self, points_mm: Tensor) -> tuple[Tensor, Tensor]:
        total, coverage = torch.zeros(1), torch.zeros(1)
        for source_mm, weight, plane in self._find_sources(points_mm)[0]:
            values, in_sector = super().sample_image(source_mm)
            total = total + weight * in_sector * values * self._gains.gather(1, plane.long())
            coverage = coverage + weight * in_sector
        return total / coverage.clamp(min=0.5), coverage > 0.5

    def sample_classes(self, points_mm: Tensor) -> Tensor:
        sources, classes = self._find_sources(points_mm)
        atrium = torch.zeros(1)
        for source_mm, weight, _ in sources:
            atrium = atrium + weight * (super().sample_classes(source_mm) == ATRIUM)
        return torch.where((classes == 0) & (atrium > 0.5), ATRIUM, classes)


def _to_cartesian(radius: Tensor, polar: Tensor, azimuth: Tensor) -> Tensor:
    lateral = radius * polar.sin()
    return torch.stack(
        torch.broadcast_tensors(lateral * azimuth.cos(), lateral * azimuth.sin(), radius * polar.cos()), -1
    )
