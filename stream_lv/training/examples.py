"""Training examples: what each network reads from a scene, and the answers expected of it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from stream_lv.models.ray_grid import (
    ATRIUM_RAYS,
    DETECTOR_SIDE,
    GRAY_OVERSAMPLING,
    TEXTURE_SAMPLES,
    VENTRICLE_RAYS,
    RayGrid,
)
from stream_lv.training.hearts import ATRIUM, CAVITY, MYOCARDIUM
from stream_lv.training.random_fields import BatchRandom, blur_volume
from stream_lv.training.scenes import VolumeScenes, build_axes

Batch = dict[str, Tensor]

POSES_PER_IMAGE = 4
REGION_SHAPE = (112, 96, 96)
_ADULT_LENGTH_MM = 85.0


def concatenate_batches(batches: list[Batch]) -> Batch:
    return {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}


def compute_texture(regions: Tensor) -> Tensor:
    """(batch, 3, z/2, y/2, x/2) the `hurst` node's maps of (batch, z, y, x) regions, on any device."""
    padded = F.pad(regions[:, None], (2,) * 6, mode="replicate")[:, 0]
    means = []
    for distance in range(1, 5):
        total = torch.zeros_like(regions)
        for axis in (1, 2, 3):
            first, second = [slice(None), *[slice(2, -2)] * 3], [slice(None), *[slice(2, -2)] * 3]
            start = 2 - distance // 2
            first[axis] = slice(start, start + regions.shape[axis])
            second[axis] = slice(start + distance, start + distance + regions.shape[axis])
            total += (padded[tuple(first)] - padded[tuple(second)]).abs()
        for size in regions.shape[1:]:
            window = ((torch.arange(size)[:, None] - torch.arange(0, size, 2)).abs() <= 3).float()
            total = total.permute(0, 2, 3, 1) @ (window / window.sum(0))
        means.append(total / 3)
    stacked = torch.stack(means, 1)
    logs, log_distances = stacked.clamp(min=1e-9).log(), torch.arange(1, 5).log().view(4, 1, 1, 1)
    centered = log_distances - log_distances.mean()
    hurst = (logs * centered).sum(1) / centered.square().sum()
    level = logs.mean(1) - hurst * log_distances.mean()
    residual = (logs - level[:, None] - hurst[:, None] * log_distances).square().sum(1)
    return torch.stack([hurst, level, residual], 1) * (stacked.amin(1, True) > 0)


def draw_poses(apex_mm: Tensor, base_mm: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Origins (batch, count, xyz) and axes (batch, count, 3, xyz) of poses near the true ones.

    The errors are never small, so that the networks learn to place the apex and the base from the image.
    """
    batch = len(apex_mm)
    scale = (apex_mm - base_mm).norm(dim=1).view(-1, 1, 1) / _ADULT_LENGTH_MM
    axis = F.normalize(apex_mm - base_mm, dim=1)[:, None]
    sigma_mm = scale * (2 + 5 * torch.rand(batch, count, 1) ** 2)

    def perturb(point_mm: Tensor) -> Tensor:
        along = axis * torch.randn(batch, count, 1) * (4.5 * scale + 0.3 * sigma_mm)
        return point_mm[:, None] + sigma_mm * torch.randn(batch, count, 3) + along

    # At low volume rates the base moves through its whole descent between two frames.
    descent_mm = (torch.rand(batch, count, 1) < 0.25) * torch.empty(batch, count, 1).uniform_(-22, 14)
    origins_mm = perturb(base_mm) + scale * axis * descent_mm
    direction = perturb(apex_mm) - origins_mm
    axes = build_axes(direction, torch.randn(batch, count, 3)) * direction.norm(dim=2)[..., None, None]
    return origins_mm, axes


def build_ray_points(
    rays: RayGrid, origins_mm: Tensor, axes: Tensor, samples: int, oversampling: int
) -> Tensor:
    """(batch, poses · samples · rows · columns, xyz) in mm."""
    local = torch.tensor(rays.build_points(1, oversampling) - rays.center, dtype=torch.float32)[0]
    fractions = (2 * torch.arange(samples) + 1).view(-1, 1, 1, 1) / samples
    points = (torch.tensor(rays.center) + fractions * local).flatten(0, 2)
    return (origins_mm[:, :, None] + points @ axes).flatten(1, 2)


def sample_profiles(
    sample: Callable[[Tensor], Tensor], rays: RayGrid, origins_mm: Tensor, axes: Tensor
) -> Tensor:
    """(batch, poses, channels, samples, rows, columns) of a function that gives (batch, channels, n)."""
    values = sample(build_ray_points(rays, origins_mm, axes, rays.samples, GRAY_OVERSAMPLING))
    fine = values.reshape(-1, rays.samples, GRAY_OVERSAMPLING * rays.rows, GRAY_OVERSAMPLING * rays.columns)
    profiles = F.avg_pool2d(fine, GRAY_OVERSAMPLING)
    return profiles.unflatten(0, (*values.shape[:2], -1)).transpose(1, 2)


def _build_grid(shape: tuple[int, ...]) -> Tensor:
    """(n, xyz) from −1 to 1."""
    return F.affine_grid(torch.eye(3, 4)[None], [1, 1, *shape], align_corners=True).view(-1, 3)


def _to_gray_levels(values: Tensor, in_sector: Tensor) -> Tensor:
    """(batch, a, b, c) values as the tracker's regions hold them: 1 to 255, and 0 outside the sector."""
    random = BatchRandom(len(values), values.shape[1:])
    thinned, used = values[:, ::4, ::4, ::4], in_sector[:, ::4, ::4, ::4]
    black = torch.where(used, thinned, 1).amin((1, 2, 3), True)
    white = torch.where(used, thinned, 0).amax((1, 2, 3), True)
    scaled = ((values - black) / (white - black).clamp(min=1e-3) - random.optional(0.12, 0, 0.25)).clamp(0, 1)
    return (1 + 254 * random.uniform(0.6, 1) * scaled).round() * in_sector


def _draw_regions(scenes: VolumeScenes) -> tuple[Tensor, Callable[[Tensor, Tensor], Tensor]]:
    """Cartesian crops around each ventricle, and a function that samples a map of them at points in mm."""
    apex, base = scenes.landmarks_mm[:, 0], scenes.landmarks_mm[:, 1]
    count, length_mm = len(apex), (apex - base).norm(dim=1, keepdim=True)
    random = BatchRandom(count, REGION_SHAPE)
    voxel_mm = 1.4 + 0.9 * torch.rand(count, 1) ** 2 + 0.3 * torch.rand(count, 3)
    voxel_mm += random.optional(0.08, 0.5, 3).view(-1, 1)
    half_size_mm = voxel_mm * length_mm / _ADULT_LENGTH_MM * (torch.tensor(REGION_SHAPE[::-1]) - 1) / 2
    axes = build_axes(apex - base + 6 * torch.randn(count, 3), torch.randn(count, 3))
    center_mm, grid = ((apex + base) / 2)[:, None], _build_grid(REGION_SHAPE)
    offsets_mm = grid @ (axes * half_size_mm[..., None])
    values, in_sector = scenes.sample_image(center_mm + offsets_mm)
    # Exports are sometimes cut to a box, or smoothed unevenly.
    distance_mm = (offsets_mm @ F.normalize(torch.randn(count, 3, 1), dim=1))[..., 0]
    in_sector &= distance_mm < length_mm * torch.where(
        random.bernoulli(0.2), random.uniform(0.42, 0.8), 9
    ).view(-1, 1)
    smoothing = random.optional(0.3, 0, 1.3)
    values = blur_volume(
        values.view(count, *REGION_SHAPE), [smoothing * random.uniform(0.3, 1) for _ in range(3)]
    )

    def sample(maps: Tensor, points_mm: Tensor) -> Tensor:
        position = (points_mm - center_mm) @ (axes / half_size_mm[..., None]).mT
        return F.grid_sample(maps, position[:, None, None], align_corners=True)[:, :, 0, 0]

    return _to_gray_levels(values, in_sector.view(values.shape)), sample


def build_ventricle_examples(scenes: VolumeScenes) -> Batch:
    """Each tensor is (batch, POSES_PER_IMAGE, ...). Some last poses are flipped or in another chamber."""
    count, rays = len(scenes.beams), VENTRICLE_RAYS
    origins_mm, axes = draw_poses(scenes.landmarks_mm[:, 0], scenes.landmarks_mm[:, 1], POSES_PER_IMAGE)
    is_misplaced = (torch.rand(count, POSES_PER_IMAGE) < 0.3) & (
        torch.arange(POSES_PER_IMAGE) == POSES_PER_IMAGE - 1
    )
    is_flipped = is_misplaced & (torch.rand(count, 1) < 0.5)
    shift_mm = F.normalize(torch.randn(count, 1, 3), dim=2) * (38 + 25 * torch.rand(count, 1, 1))
    origins_mm += torch.where(is_flipped[..., None], axes[:, :, 2], is_misplaced[..., None] * shift_mm)
    axes = torch.where(is_flipped[..., None, None], -axes, axes)

    regions, sample = _draw_regions(scenes)
    gray = sample_profiles(lambda points: sample(regions[:, None], points), rays, origins_mm, axes)[:, :, 0]
    maps = F.pad(compute_texture(regions), (0, 1) * 3, mode="replicate")
    # The maps hold the even voxels, so with one more cell they end one voxel beyond the region.
    center_mm = scenes.landmarks_mm[:, :2].mean(1, True)
    points_mm = build_ray_points(rays, origins_mm, axes, TEXTURE_SAMPLES, 1)
    texture = sample(maps, center_mm + (points_mm - center_mm) * 0.99)
    texture = texture.view(count, 3, POSES_PER_IMAGE, TEXTURE_SAMPLES, rays.rows, rays.columns).transpose(
        1, 2
    )

    def sample_walls(points_mm: Tensor) -> Tensor:
        classes = scenes.sample_classes(points_mm)
        return torch.stack([classes == CAVITY, (classes == CAVITY) | (classes == MYOCARDIUM)], 1).float()

    inside = sample_profiles(sample_walls, rays, origins_mm, axes)
    local = (scenes.landmarks_mm[:, None, 2:] - origins_mm[:, :, None]) @ axes.mT
    bearings = local[..., 1].atan2(local[..., 0])
    return {
        "gray": gray.half(),
        "texture": texture.half(),
        "radii": inside.mean(3),
        "bearings": bearings,
        "visible": _measure_visibility(inside[:, :, 0], gray)
        * ~is_misplaced
        * ~scenes.probes.is_negative[:, None],
    }


def _measure_visibility(inside: Tensor, gray: Tensor) -> Tensor:
    """The fraction of a chamber's volume in the sector, from (..., samples, rows, columns) profiles."""
    samples, rows, _ = gray.shape[-3:]
    elements = (
        torch.arange(samples).view(-1, 1, 1) ** 2
        * ((torch.arange(rows)[:, None] + 0.5) * math.pi / rows).sin()
    )
    volume = inside * elements
    return (volume * (gray > 0.5)).sum((-3, -2, -1)) / volume.sum((-3, -2, -1)).clamp(min=1)


def _build_atrium_examples(scenes: VolumeScenes) -> Batch:
    origins_mm, axes = draw_poses(scenes.landmarks_mm[:, 0], scenes.landmarks_mm[:, 1], 2)
    origins_mm = torch.lerp(origins_mm, scenes.landmarks_mm[:, 1:2], 0.5)

    def sample(points_mm: Tensor) -> Tensor:
        values, in_sector = scenes.sample_image(points_mm)
        is_atrium = scenes.sample_classes(points_mm) == ATRIUM
        return torch.stack([(1 + 254 * values) * in_sector, is_atrium.float()], 1)

    gray, inside = sample_profiles(sample, ATRIUM_RAYS, origins_mm, axes).unbind(2)
    return {
        "gray": gray.half(),
        "radii": inside.mean(2)[:, :, None],
        "visible": _measure_visibility(inside, gray) * ~scenes.probes.is_negative[:, None],
    }


def _build_detector_examples(scenes: VolumeScenes, visible: Tensor) -> Batch:
    """The sector, or a box cut from it, resampled to fill a cube."""
    apex, base = scenes.landmarks_mm[:, 0], scenes.landmarks_mm[:, 1]
    count, shape = len(apex), (DETECTOR_SIDE,) * 3
    center_mm, length_mm = ((apex + base) / 2)[:, None], (apex - base).norm(dim=1, keepdim=True)
    tilt = (torch.rand(count, 1) < 0.15) * torch.randn(count, 3) * 0.5
    axes = build_axes(scenes.image_axes[:, 2] + tilt, scenes.image_axes[:, 0])
    corners = (scenes.probes.build_beam_points((5, 5, 2)).flatten(1, 3) - center_mm) @ axes.mT
    reach = torch.empty(2, count, 3).uniform_(0.5, 1.1) + torch.tensor([0, 0, 0.2])
    reach = length_mm * (reach + 9 * (torch.rand(count, 1) < 0.45))
    low, high = corners.amin(1).maximum(-reach[0]), corners.amax(1).minimum(reach[1])
    local = ((low + high) / 2)[:, None] + _build_grid(shape) * ((high - low).amax(1) / 2).view(-1, 1, 1)
    points_mm = center_mm + local @ axes
    values, in_sector = scenes.sample_image(points_mm)
    in_sector &= ((local >= low[:, None]) & (local <= high[:, None])).all(2)
    gray = _to_gray_levels(values.view(count, *shape), in_sector.view(count, *shape))
    gray = blur_volume(gray, [0.35 + torch.rand(count) ** 2 * 0.7] * 3)
    classes = scenes.sample_classes(points_mm)
    height = ((points_mm - base[:, None]) @ (apex - base)[..., None])[..., 0] / length_mm**2
    maps = torch.stack([classes == MYOCARDIUM, classes == CAVITY], 1) * (visible > 0.3).view(-1, 1, 1)
    maps = torch.cat([maps.float(), height[:, None]], 1).view(count, 3, *shape)
    return {"gray": gray.round().byte(), "maps": F.avg_pool3d(maps, 2).half(), "visible": visible}


def build_examples(scenes: VolumeScenes) -> dict[str, Batch]:
    """The examples for each network, by its name."""
    ventricle = build_ventricle_examples(scenes)
    return {
        "segmenter": ventricle,
        "atrium": _build_atrium_examples(scenes),
        "detector": _build_detector_examples(scenes, ventricle["visible"][:, 0]),
    }
