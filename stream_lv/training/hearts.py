"""Label volumes for training: the simulator's hearts with each chamber labelled, then warped."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stream_lv.simulate.anatomy import AORTA, VentricleDimensions
from stream_lv.simulate.hearts import HEARTS, HeartPreset, sample_heart
from stream_lv.simulate.motion import Scar, compute_true_walls
from stream_lv.simulate.tissue import Tissue, classify_tissue, compute_wall_level_sets
from stream_lv.training.random_fields import generate_noise_field

ORIGIN_MM = (-66.0, -72.0, -80.0)
VOXEL_MM = 1.4
SHAPE = (146, 104, 122)
LEFT_ATRIUM_BLOOD, RIGHT_ATRIUM_BLOOD, OUTFLOW_BLOOD = range(len(Tissue), len(Tissue) + 3)
"""Labels in addition to `Tissue`. The outflow tract's blood lies between the two LV surfaces."""

CAVITY, MYOCARDIUM, ATRIUM = 1, 2, 3
TISSUE_TO_CLASS = (*[CAVITY] * 4, MYOCARDIUM, MYOCARDIUM, *[0] * 9, ATRIUM, 0, MYOCARDIUM)


def generate_heart(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A random heart at a random phase.

    Returns uint8 tissue labels (z, y, x), and (4, xyz) landmarks in mm: the endocardial apex, the base,
    the mid septum and the aortic valve.
    """
    rng = np.random.default_rng(2_000_000 + seed)
    if rng.random() < 0.2:
        kind = list(HEARTS.values())[rng.integers(len(HEARTS))]
    else:
        scar = Scar(rng.uniform(0, 360), rng.uniform(35, 80), rng.uniform(0.2, 0.9), rng.uniform(0.3, 0.6))
        wall_mm = [(4.5, 8.0), (7.0, 12.0), (11.0, 18.0)][rng.choice(3, p=[0.1, 0.42, 0.48])]
        radius_mm = (17.0, 29.0) if rng.random() < 0.7 else (26.0, 37.0)
        build = VentricleDimensions(radius_mm, (68, 100), wall_mm)
        kind = HeartPreset(build, (0.08, 0.52), (0.05, 0.24), scar if rng.random() < 0.3 else None)
    beat = sample_heart(rng, kind)
    state = beat.get_state(float(rng.choice([rng.random(), beat.systole, 0.0], p=[0.45, 0.33, 0.22])))
    # In systole the trabeculae close up, and the visible border is the compact wall's.
    depth_mm, density = beat.anatomy.trabeculae
    anatomy = beat.anatomy._replace(
        trabeculae=(depth_mm * rng.uniform(0.4, 1.1) * (1 - 0.6 * state.contraction), density)
    )
    points_mm = (ORIGIN_MM + VOXEL_MM * np.moveaxis(np.indices(SHAPE)[::-1], 0, -1)).astype(np.float32)
    labels, material_mm = classify_tissue(anatomy, state, points_mm)

    is_other = labels == Tissue.OTHER_BLOOD
    aorta = anatomy.chambers[anatomy.chambers[:, 12] == AORTA]
    distances = [
        np.linalg.norm((material_mm[is_other] - row[:3]) @ row[3:12].reshape(3, 3).T, axis=1) for row in aorta
    ]
    _, outside_epi, above_base = compute_wall_level_sets(anatomy, state, points_mm[is_other]).T
    labels[is_other] = np.select(
        [(outside_epi < 0) & (above_base >= 0), np.min(distances, axis=0) < 1.001],
        [OUTFLOW_BLOOD, Tissue.OTHER_BLOOD],
        LEFT_ATRIUM_BLOOD,
    )
    labels[(labels == Tissue.RIGHT_BLOOD) & (material_mm[..., 2] < anatomy.tricuspid_height)] = (
        RIGHT_ATRIUM_BLOOD
    )
    endo, _ = compute_true_walls(anatomy, state)
    return labels, np.array([endo[0], endo[-1], endo[1 + 32 * 48], anatomy.aortic_valve[:3]], np.float32)


def warp_hearts(labels: Tensor, landmarks_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Deform (batch, z, y, x) labels and landmarks: affine, elastic, bent, tapered, with a septal bulge."""
    count, coarse = len(labels), (49, 35, 41)
    extent_mm, origin_mm = VOXEL_MM * (torch.tensor(SHAPE[::-1]) - 1), torch.tensor(ORIGIN_MM)
    identity = F.affine_grid(torch.eye(3, 4)[None], [1, 1, *coarse], align_corners=True)[0]
    offsets_mm = origin_mm + (identity + 1) / 2 * extent_mm - torch.tensor([0, 0, 35.0])

    field_mm = torch.zeros(3 * count, *coarse)
    for grid_shape, amplitude_mm in (((5, 4, 4), 5.0), ((9, 7, 8), 2.2), ((17, 13, 15), 0.8)):
        field_mm += amplitude_mm * generate_noise_field(3 * count, grid_shape, coarse)
    field_mm = field_mm.view(count, 3, *coarse) * torch.tensor([1, 1, 0.6]).view(3, 1, 1, 1)
    affine = torch.randn(count, 3, 3) * torch.tensor(
        [[0.13, 0.1, 0.08], [0.1, 0.13, 0.08], [0.14, 0.14, 0.03]]
    )
    field_mm += torch.einsum("bij,zyxj->bizyx", affine, offsets_mm)
    bend_mm = torch.randn(count, 3, 1, 1, 1) * torch.tensor([6.0, 4, 0]).view(3, 1, 1, 1)
    field_mm += bend_mm * (offsets_mm[..., 2] / 50).clamp(-1.2, 1.2) ** 2
    height = (offsets_mm[..., 2] / 45).clamp(-1, 1)
    taper, barrel = 0.05 + 0.14 * torch.randn(2, count, 1, 1, 1, 1)
    field_mm[:, :2] += offsets_mm.permute(3, 0, 1, 2)[:2] * (taper * height + barrel * height**2)
    field_mm *= torch.rand(count, 1, 1, 1, 1) ** 0.7
    bulge_center_mm = torch.tensor([20, 0, -12.0]) + torch.randn(count, 1, 1, 1, 3) * torch.tensor([3, 5, 8])
    bulge = (-((offsets_mm - bulge_center_mm) / torch.tensor([15, 24, 15])).square().sum(-1)).exp()
    field_mm[:, 0] += bulge * (12 * torch.rand(count, 1, 1, 1) - 5).clamp(min=0)

    grid = identity.permute(3, 0, 1, 2) + field_mm * (2 / extent_mm).view(3, 1, 1, 1)
    grid = F.interpolate(grid, SHAPE, mode="trilinear", align_corners=True).permute(0, 2, 3, 4, 1)
    warped = F.grid_sample(labels[:, None].float(), grid, "nearest", "border", align_corners=True)
    moved_mm = landmarks_mm
    for _ in range(12):  # fixed-point inversion of the displacement field
        position = ((moved_mm - origin_mm) / extent_mm * 2 - 1)[:, None, None]
        displacement_mm = F.grid_sample(field_mm, position, "bilinear", "border", align_corners=True)
        moved_mm = landmarks_mm - displacement_mm[:, :, 0, 0].mT
    return warped[:, 0].byte(), moved_mm


def sample_labels(labels: Tensor, points_mm: Tensor) -> Tensor:
    """The nearest voxel's label at (batch, ..., xyz) points. Beyond the volume lie the surroundings."""
    index = torch.zeros(points_mm.shape[:-1], dtype=torch.int32)
    is_inside = torch.ones(index.shape, dtype=torch.bool)
    for axis, size in zip((2, 1, 0), SHAPE, strict=True):
        position = points_mm[..., axis] / VOXEL_MM + (0.5 - ORIGIN_MM[axis] / VOXEL_MM)
        clamped = position.clamp(0, size - 0.01)
        is_inside &= position == clamped
        index = index * size + clamped.int()
    found = labels.flatten(1).gather(1, index.flatten(1).long()).view(index.shape)
    return torch.where(is_inside, found, int(Tissue.SURROUNDINGS))
