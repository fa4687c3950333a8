"""Random probe positions for training images, and scan conversion."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class ProbeBatch:
    """One probe per image, in heart coordinates. `axes` are rows, and the probe looks along the last."""

    position_mm: Tensor
    axes: Tensor
    half_angles: Tensor
    near_mm: Tensor
    far_mm: Tensor
    is_negative: Tensor
    """The image must not pass for a heart: it shows none, or only noise, or has an inverted gray scale."""

    def build_beam_points(self, shape: tuple[int, int, int]) -> Tensor:
        """(batch, elevation, azimuth, range, xyz) the positions of evenly spaced samples, in mm."""
        slopes = (self.half_angles[:, :, None] * torch.linspace(-1, 1, shape[0])).tan()
        beams = torch.broadcast_tensors(slopes[:, 0, None], slopes[:, 1, :, None], torch.ones(1))
        directions = F.normalize(torch.stack(beams, -1), dim=-1) @ self.axes[:, None]
        range_mm = self.near_mm + (self.far_mm - self.near_mm) * torch.linspace(0, 1, shape[2])
        return torch.addcmul(
            self.position_mm[:, None, None, None], directions[:, :, :, None], range_mm[:, None, None, :, None]
        )

    def sample_beams(self, beams: Tensor, points_mm: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, n) intensities at (batch, n, xyz) points, and whether each is in the sector."""
        x, y, z = (self.axes @ (points_mm - self.position_mm[:, None]).mT).unbind(1)
        depth = (x.hypot(y).hypot(z) - self.near_mm) * (2 / (self.far_mm - self.near_mm)) - 1
        azimuth, elevation = x.atan2(z) / self.half_angles[:, :1], y.atan2(z) / self.half_angles[:, 1:]
        grid = torch.stack([depth, azimuth, elevation], -1)[:, None, None]
        values = F.grid_sample(beams[:, None], grid, padding_mode="border", align_corners=True)
        return values.flatten(1), depth.abs().maximum(azimuth.abs()).maximum(elevation.abs()) < 1


def draw_probes(landmarks_mm: Tensor, apical_only: bool = False) -> ProbeBatch:
    """Apical (58%), transesophageal (14%), arbitrary (23%) and aortic-root (5%) views."""
    apex, base, _, aorta = landmarks_mm.unbind(1)
    count = len(apex)

    def uniform(low: float, high: float, width: int = 1) -> Tensor:
        return torch.empty(count, width).uniform_(low, high)

    def normal(sigma: float | Tensor) -> Tensor:
        return torch.randn(count, 3) * sigma

    length = (apex - base).norm(dim=1, keepdim=True)
    axis, center = (apex - base) / length, (apex + base) / 2
    view = uniform(0, 0.5 if apical_only else 1)
    is_apical, is_esophageal, is_zoomed = view < 0.58, (view >= 0.58) & (view < 0.72), view > 0.95
    lateral = normal(uniform(1, 10))
    lateral -= axis * (lateral * axis).sum(1, True)
    root = aorta + F.normalize(aorta - center, dim=1) * uniform(5, 30)
    position = center + F.normalize(normal(1), dim=1) * (65 + 220 * uniform(0, 1) ** 2)
    position = torch.where(is_apical, apex + axis * (8 + 32 * uniform(0, 1) ** 1.3) + lateral, position)
    position = torch.where(is_esophageal, base - axis * uniform(30, 80) + 2 * lateral, position)
    beside_root = root + F.normalize(normal(1) - 0.5 * axis, dim=1) * uniform(25, 60)
    position = torch.where(is_zoomed, beside_root, position)
    aim = torch.where(is_zoomed, root, center) + normal(uniform(1, 9)) - position
    distance, z = aim.norm(dim=1, keepdim=True), F.normalize(aim, dim=1)
    x = F.normalize(torch.cross(z, normal(1), dim=1), dim=1)
    radius = torch.where(is_zoomed, uniform(22, 42), length * uniform(0.6, 1.25))
    is_standard = is_apical | is_esophageal
    half_angles = torch.atan(radius * uniform(0.8, 1.3, 2) / distance).clamp(max=0.8)
    half_angles = torch.where(is_standard, uniform(0.5, 0.78) + uniform(-0.05, 0.05, 2), half_angles)
    far = distance + torch.where(is_apical, length * uniform(0.56, 1.6), radius)
    far -= is_apical * (uniform(0, 1) < 0.04) * (far - distance) * uniform(0.3, 0.7)
    near = (distance - 1.2 * radius).clamp(min=0) * ~is_standard
    axes = torch.stack([x, torch.cross(z, x, dim=1), z], 1)
    return ProbeBatch(position, axes, half_angles, near, far, uniform(0, 1)[:, 0] < 0.035)
