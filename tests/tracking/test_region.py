import numpy as np
import pytest

from stream_lv.core.frame import Frame, Geometry
from stream_lv.tracking.region import CropBox, IntensityWindow, RegionCropper

GEOMETRY = Geometry((0.7, 0.7, 0.7), (-70.0, -70.0, -30.0))


@pytest.fixture(scope="module")
def sector_voxels():
    z, y, x = np.ogrid[:200, :200, :200]
    gray = np.random.default_rng(0).integers(1, 200, (200, 200, 200), np.uint8)
    return gray * (np.hypot(x - 100, y - 100) < 0.45 * z + 5)


@pytest.mark.parametrize("bins", [(1, 1, 1), (2, 1, 2), (2, 3, 3)])
def test_a_bin_is_the_mean_of_its_voxels_and_lies_at_their_center(bins):
    z, y, x = np.indices((30, 30, 30))
    frame = Frame((1 + 2 * z + 2 * y + 4 * x).astype(np.uint8), 0.0, GEOMETRY)
    box = CropBox.from_points(frame, np.array([5, 7, 3]), np.array([20, 22, 40]), np.array(bins))
    region = box.crop(frame, IntensityWindow(1, 255, np.nan))
    index = GEOMETRY.to_index(region.geometry.to_mm(np.moveaxis(np.indices(region.voxels.shape), 0, -1)))
    assert region.voxels == pytest.approx(1 + index @ (2, 2, 4), abs=0.01)


@pytest.mark.parametrize(
    "stored",
    [
        lambda gray: gray.astype(np.uint16) * 257,
        lambda gray: np.asfortranarray(gray / 255.0 - 3),
        lambda gray: np.where(gray == 0, np.nan, gray).astype(np.float32),
        lambda gray: np.where(gray == 0, np.uint8(60), gray),
    ],
    ids=["16-bit", "float", "NaN outside", "gray outside"],
)
def test_the_region_does_not_depend_on_how_gray_is_stored(sector_voxels, make_half_ellipsoids, stored):
    plain, other = (
        RegionCropper().crop(Frame(v, 0.0, GEOMETRY), make_half_ellipsoids().pose).voxels
        for v in (sector_voxels, stored(sector_voxels))
    )
    assert (plain == 0).mean() > 0.2
    assert np.quantile(np.abs(plain.astype(int) - other), 0.95) <= 1


def test_the_box_stays_until_the_ventricle_nears_its_edge(sector_voxels, make_half_ellipsoids):
    cropper, frame = RegionCropper(), Frame(sector_voxels, 0.0, GEOMETRY)
    first, near, far = (cropper.crop(frame, make_half_ellipsoids(base=(x, 0, 0)).pose) for x in (0, 3, 15))
    assert near.geometry == first.geometry != far.geometry
    assert first.spacing_mm == (1.4, 1.4, 1.4)


def test_a_guide_outside_the_frame_still_gives_a_region(sector_voxels, make_half_ellipsoids):
    region = RegionCropper().crop(
        Frame(sector_voxels, 0.0, GEOMETRY), make_half_ellipsoids(base=(500, -500, 0)).pose
    )
    assert min(region.voxels.shape) == 2
