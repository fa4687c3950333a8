"""How well a scripted reader corrects the worst cases of a labeled set, with the mouse in Chromium.

The script selects Trace and each of the two frames, and draws the label's outline in each long-axis
view with hand tremor. Each click and each stroke is one gesture.
This measures the tools, and not a person's ability to see the wall.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from playwright.sync_api import Page
from scipy import ndimage
from skimage.measure import find_contours

import stream_lv
from stream_lv.core.frame import Frame
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.session import track_recording
from stream_lv.results.audit_log import get_current_directory
from stream_lv.results.reslicing import reslice_frame
from stream_lv.results.stored import load
from stream_lv.tracking.surface_sampling import voxelise_surface
from stream_lv.web.requests import View
from tools.benchmarks.browser import click_button, drag_mouse, open_page, to_page_coordinates, wait_for_frame

CAVITY, MYOCARDIUM = 1, 2
TREMOR_MM = 0.5
_PIXELS = 256


class CorrectionScore(NamedTuple):
    ed_dice: float
    es_dice: float
    ef_error: float

    def __str__(self) -> str:
        return f"Dice {self.ed_dice:.3f} / {self.es_dice:.3f}, EF {self.ef_error:+.1f}"


def read_labels(path: Path) -> list[Frame]:
    """The ED and ES label volumes of NAME.seq.nrrd, from NAME.labels.npz."""
    geometry = stream_lv.read(path).geometry
    with np.load(path.with_name(path.name.replace(".seq.nrrd", ".labels.npz"))) as archive:
        return [Frame(voxels, None, geometry) for voxels in archive["labels"]]


def compute_score(result_directory: Path, labels: list[Frame]) -> CorrectionScore:
    stored, dice = load(get_current_directory(result_directory)), []
    cavities = [frame.voxels == CAVITY for frame in labels]
    for result, cavity in zip(stored.results, cavities, strict=True):
        mask = (
            voxelise_surface(result.endo, labels[0].geometry, cavity.shape) if result.endo else cavity & False
        )
        dice.append(2 * (mask & cavity).sum() / (mask.sum() + cavity.sum()))
    ef_percent = np.nan if stored.document.ef_percent is None else stored.document.ef_percent
    return CorrectionScore(dice[0], dice[1], ef_percent - 100 * (1 - cavities[1].sum() / cavities[0].sum()))


def plan_stroke(labels: Frame, view: View, random: np.random.Generator) -> np.ndarray:
    """(n, 2) points from 0 to 1 across the view: the cavity's border along the myocardium, hinge to hinge."""
    plane = view.to_plane(_PIXELS)
    cavity, myocardium = (
        np.nan_to_num(reslice_frame(Frame(np.uint8(labels.voxels == value), None, labels.geometry), plane))
        for value in (CAVITY, MYOCARDIUM)
    )
    outline = max(find_contours(ndimage.gaussian_filter(cavity, 1), 0.5), key=len)[:-1]
    distances_mm = plane.pixel_mm * ndimage.distance_transform_edt(myocardium < 0.5)
    at_base = ndimage.map_coordinates(distances_mm, outline.T, order=1) > 1.5
    shift = -np.linalg.norm(outline - outline[at_base].mean(axis=0), axis=1).argmax()  # start at the apex
    outline, base_indices = np.roll(outline, shift, 0), np.flatnonzero(np.roll(at_base, shift))
    stroke = np.vstack([outline[base_indices[-1] :], outline[: base_indices[0] + 1]])[:, ::-1]
    stroke = stroke[np.linspace(0, len(stroke) - 1, 40).astype(int)]
    tremor = ndimage.gaussian_filter1d(random.normal(size=stroke.shape), 1.5, axis=0)
    return (stroke + 0.5 + tremor * TREMOR_MM / tremor.std() / plane.pixel_mm) / _PIXELS


def correct_case(page: Page, labels: list[Frame], random: np.random.Generator) -> int:
    """Returns the number of gestures."""
    wait_for_frame(page)
    click_button(page, "Trace")
    gesture_count = 1
    for frame_index, frame_labels in enumerate(labels):
        chart = page.locator(".timeline .chart")
        chart.click(position={"x": 40 + frame_index * (chart.bounding_box()["width"] - 60), "y": 40})
        gesture_count += 1
        if frame_index:  # center the views on the corrected ED
            wait_for_frame(page, frame_index)
            page.evaluate("shown = null")
            click_button(page, "Reset")
            gesture_count += 1
        for view_index in range(3):
            view = View(**wait_for_frame(page, frame_index)["views"][view_index])
            drag_mouse(page, to_page_coordinates(page, view_index, plan_stroke(frame_labels, view, random)))
            gesture_count += 1
    wait_for_frame(page)
    return gesture_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "loops", type=Path, nargs="+", help="NAME.seq.nrrd (ED, then ES), with NAME.labels.npz"
    )
    parser.add_argument("--worst", type=int, default=5, help="the number of cases to correct, by mean Dice")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        study, before, gesture_counts = Path(temporary_directory), {}, {}
        for path in options.loops:
            track_recording(stream_lv.read(path), study / path.name, load_config())
            before[path] = compute_score(study / path.name, read_labels(path))
        worst = sorted(before, key=lambda path: before[path].ed_dice + before[path].es_dice)[: options.worst]
        with open_page(study) as page:
            for path in worst:
                page.get_by_role("link", name="Worklist").click()
                page.evaluate("shown = null")
                page.get_by_role("link", name=path.name).click()
                gesture_counts[path] = correct_case(page, read_labels(path), np.random.default_rng(0))
        for path in worst:
            after = compute_score(study / path.name, read_labels(path))
            print(f"{path.name}: {before[path]} → {after} in {gesture_counts[path]} gestures")


if __name__ == "__main__":
    main()
