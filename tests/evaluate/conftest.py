"""Look-alikes of the labelled data sets, made from the simulator."""

import numpy as np
import pytest
import SimpleITK

from stream_lv.simulate import SimulatedLoop
from stream_lv.tracking.surface_sampling import voxelise_surface


class Scan:
    """A short loop from ED (frame 0), in which ES is frame 2. Its labels are 1 wall and 2 cavity."""

    def __init__(self):
        self.loop = SimulatedLoop(seed=5, frames=6, shape=(80, 68, 86), start_phase=0)
        self.frames = list(self.loop)
        self.walls = [self.loop.ventricle(n) for n in range(6)]
        self.labels = [
            sum(
                voxelise_surface(wall, self.loop.geometry, self.loop.shape).astype(np.uint8)
                for wall in (w.endo, w.epi)
            )
            for w in self.walls
        ]

    def save(self, path, voxels, unit=1.0):
        path.parent.mkdir(parents=True, exist_ok=True)
        image = SimpleITK.GetImageFromArray(voxels)
        image.SetSpacing([unit * step for step in self.loop.geometry.spacing_mm[::-1]])
        SimpleITK.WriteImage(image, path)

    def as_cetus(self, folder):
        for phase, n in (("ED", 0), ("ES", 2)):
            stem = folder / "patient01" / f"patient01_{phase}"
            self.save(stem.with_suffix(".nii.gz"), np.maximum(self.frames[n].voxels, 7).astype("f4"), 0.001)
            self.save(stem.with_name(f"{stem.name}_gt.nii.gz"), np.uint8(255) * (self.labels[n] == 2), 0.001)

    def as_mitea(self, folder, scan="MITEA_001_scan1", phases=(("ED", 0), ("ES", 2))):
        for phase, n in phases:
            self.save(folder / "images" / f"{scan}_{phase}.nii.gz", self.frames[n].voxels)
            self.save(folder / "labels" / f"{scan}_{phase}.nii.gz", self.labels[n].astype("f4"))

    def save_truth(self, path):
        endo, epi = zip(*map(self.loop.truth, range(6)), strict=True)
        np.savez(path, endo=endo, epi=epi, faces=self.loop.faces)


@pytest.fixture(scope="session")
def labelled_scan():
    return Scan()
