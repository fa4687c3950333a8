import json

import numpy as np
import pytest

from stream_lv.corrections.edits import Pin, read_edits, write_edits
from stream_lv.results.stored import load
from stream_lv.tracking.surface_sampling import contains_points
from stream_lv.viewer.stored_feed import StoredSceneFeed


def find_right_wall(driver, view):
    (line,) = view.compute_outlines(driver.scene.result.endo)
    return line[line[:, 0].argmax()]


def test_dragging_the_wall_changes_the_result_and_undo_restores_it(driver, result_directory, open_window):
    automatic = (result_directory / "summary.json").read_bytes()
    driver.controller.feed.seek(driver.scene.marks["ED"])
    driver.window.draw()
    view, before = driver.screen.slices[0], driver.scene.values["edv_ml"]
    grabbed = find_right_wall(driver, view)
    target = grabbed + np.array((5 * view.units_per_mm, 0))
    driver.press_keys("d")
    driver.drag(grabbed, (grabbed + target) / 2, target)
    driver.wait_until_idle()

    either_side = view.to_mm(target) + np.outer([-0.8, 0.8], view.plane.right)
    assert contains_points(driver.scene.result.endo, either_side).tolist() == [True, False]
    after = driver.scene.values["edv_ml"]
    assert after > before + 1
    assert load(result_directory / "corrected").summary["edv_ml"] == pytest.approx(after)
    assert (result_directory / "summary.json").read_bytes() == automatic
    driver.press_keys("x")
    assert driver.scene.values["edv_ml"] == before

    driver.window.close()
    driver = open_window(StoredSceneFeed(result_directory))
    assert driver.scene.values["edv_ml"] == pytest.approx(after)
    driver.press_keys("z")
    driver.wait_until_idle()
    assert driver.scene.values["edv_ml"] == json.loads(automatic)["edv_ml"]
    assert not (result_directory / "corrected").exists() and not (result_directory / "edits.json").exists()


def test_clicking_the_apex_and_ring_tracks_again_through_them(driver, result_directory):
    view, endo = driver.screen.slices[1], driver.scene.result.endo
    (line,) = view.compute_outlines(endo)
    base = line[endo.to_local(np.array([view.to_mm(point) for point in line]))[:, 2] < 1e-6]
    apex = view.project(endo.apex) + np.array((0, 6 * view.units_per_mm))
    driver.press_keys("w", "a", "Return")
    assert "apex" in driver.controller.notice
    driver.click(view.box.center)
    driver.press_keys("z")
    for point in (apex, base[base[:, 0].argmin()], base[base[:, 0].argmax()]):
        driver.click(point)
    driver.press_keys("Return")
    driver.wait_until_idle()

    (edit,) = read_edits(result_directory / "edits.json")
    assert np.linalg.norm(edit.apex - view.to_mm(apex)) < 1
    corrected = load(result_directory / "corrected")
    np.testing.assert_allclose(corrected.results[0].endo.apex, edit.apex, atol=0.01)
    assert all(each.endo is not None for each in corrected.results)


def test_outlines_in_two_views_start_the_tracking(driver, result_directory):
    before = driver.scene.values["edv_ml"]
    driver.press_keys("o")
    for panel_index in (0, 1):
        (line,) = driver.screen.slices[panel_index].compute_outlines(driver.scene.result.endo)
        driver.drag(*line[:-1:8])
    driver.press_keys("Return")
    driver.wait_until_idle()
    assert [len(edit.outlines) for edit in read_edits(result_directory / "edits.json")] == [2]
    assert driver.scene.caption.startswith("Corrected")
    assert driver.scene.values["edv_ml"] == pytest.approx(before, rel=0.1)


def test_an_impossible_drag_is_refused_and_leaves_nothing_behind(driver, result_directory):
    view = driver.screen.slices[0]
    driver.press_keys("d")
    driver.drag(find_right_wall(driver, view), view.project(driver.scene.result.endo.base))
    driver.wait_until_idle()
    assert "Not applied" in driver.controller.notice
    assert not (result_directory / "edits.json").exists()


def test_undoing_nothing_leaves_edits_that_are_not_applied_in_place(result_directory):
    write_edits(result_directory / "edits.json", [Pin(frame=0, point=(1, 2, 3))])
    feed = StoredSceneFeed(result_directory)
    feed.undo_edit()
    feed.close()
    assert [path.name for path in result_directory.glob("edits*")] == ["edits.json"]
