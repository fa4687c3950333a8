"""Segmenter examples from frames whose walls are known as meshes: users' and the simulator's."""

import numpy as np
import torch

from stream_lv.core.frame import Geometry
from stream_lv.core.messages import Evidence
from stream_lv.core.surface import Pose
from stream_lv.evaluate.ground_truth import TriangleMesh, WallMeshes
from stream_lv.evaluate.metrics import build_enclosing_grid, voxelize_triangles
from stream_lv.models.ray_grid import GRAY_OVERSAMPLING, TEXTURE_SAMPLES, VENTRICLE_RAYS
from stream_lv.simulate import HEARTS, QUALITIES, SimulatedLoop
from stream_lv.texture.stages import HurstSettings, HurstStage
from stream_lv.tracking.profiles import sample_rays
from stream_lv.tracking.region import RegionCropper
from stream_lv.tracking.segmentation import COLUMNS, ROWS, SAMPLES, sample_texture
from stream_lv.training.examples import POSES_PER_IMAGE, Batch, draw_poses

_FIRST_SEED = 10**7
"""Far from the seeds of tests and benchmarks."""


def sample_labelled_frame(evidence: Evidence, walls: WallMeshes, truth: Pose, repeats: int) -> Batch:
    """Tensors (repeats, POSES_PER_IMAGE, ...) as `build_ventricle_examples` gives them."""
    meshes = [mesh for mesh in walls if mesh is not None]
    origin_mm, cell_mm, shape = build_enclosing_grid(np.vstack([mesh.vertices for mesh in meshes]))
    masks = [
        voxelize_triangles(mesh.vertices[mesh.faces], origin_mm, cell_mm, shape).T.copy() for mesh in meshes
    ]
    grid = Geometry((cell_mm,) * 3, tuple((origin_mm + np.array([0, 0, cell_mm / 2])).tolist()))
    region, count = evidence.region, repeats * POSES_PER_IMAGE
    gray = np.empty((count, SAMPLES, ROWS, COLUMNS), np.float16)
    texture = np.zeros((count, 3, TEXTURE_SAMPLES, ROWS, COLUMNS), np.float16)
    radii = np.full((count, 2, ROWS, COLUMNS), -1, np.float32)
    apex_mm, base_mm = (torch.tensor(point[None]).float() for point in (truth.apex, truth.base))
    origins_mm, axes = draw_poses(apex_mm, base_mm, count)
    for n, (base, (x, _, z)) in enumerate(
        zip(origins_mm[0].double().numpy(), axes[0].double().numpy(), strict=True)
    ):
        pose = Pose(base, base + z, x)
        gray[n] = sample_rays(
            region.voxels, region.geometry, pose, VENTRICLE_RAYS, SAMPLES, GRAY_OVERSAMPLING
        )
        if evidence.texture is not None:
            texture[n] = sample_texture(evidence.texture, region, pose)
        for wall, mask in enumerate(masks):
            radii[n, wall] = sample_rays(mask, grid, pose, VENTRICLE_RAYS, SAMPLES, GRAY_OVERSAMPLING).mean(
                axis=0
            )
    arrays = {
        "gray": gray,
        "texture": texture,
        "radii": radii,
        "bearings": np.full((count, 2), np.nan, np.float32),
        "visible": np.ones(count, np.float32),
    }
    return {
        key: torch.from_numpy(value).unflatten(0, (repeats, POSES_PER_IMAGE)) for key, value in arrays.items()
    }


def generate_simulator_examples(seed: int) -> Batch:
    """Examples from one frame of `SimulatedLoop`, whose sharp walls have bright trabeculae inside them."""
    rng = np.random.default_rng(seed)
    depth, height, width = (rng.uniform(0.42, 0.62) * rng.uniform(180, 230, 3)).astype(int).tolist()
    heart, quality = str(rng.choice(list(HEARTS))), str(rng.choice(list(QUALITIES)))
    view = "apical" if rng.random() < 0.85 else "tee"
    loop = SimulatedLoop(heart, quality, _FIRST_SEED + seed, 1, (depth, height, width), view=view)
    truth = loop.ventricle(0)
    evidence = Evidence(0, 0.0, RegionCropper().crop(loop[0], truth.pose), truth, 0.0, fresh=True)
    walls = WallMeshes(*(TriangleMesh(vertices, loop.faces) for vertices in loop.truth(0)))
    torch.manual_seed(seed)
    return sample_labelled_frame(HurstStage(HurstSettings()).process(evidence), walls, truth.pose, 2)
