import json

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from PIL import Image

from stream_lv.core.messages import Result
from stream_lv.results.writer import ResultWriter
from stream_lv.viewer import theme
from stream_lv.viewer.layout import BULLS_EYE, MESH
from stream_lv.viewer.stored_feed import StoredSceneFeed


def find_pixels(pixels, color):
    return np.argwhere(np.abs(pixels - 255 * np.array(to_rgb(color))).max(axis=2) < 50)


def compute_changed_fraction(before, after):
    return (np.abs(before - after).max(axis=2) > 20).mean()


def test_the_contours_lie_between_dark_blood_and_bright_muscle(driver):
    for view in driver.screen.slices.values():
        driver.press_keys("5")
        gray = driver.read_pixels(view.box)[..., 0]
        driver.press_keys("5")
        endo, epi = (find_pixels(driver.read_pixels(view.box), color) for color in (theme.ENDO, theme.EPI))
        assert len(endo) > 100 and len(epi) > 100
        middle = (endo.min(axis=0) + endo.max(axis=0)) / 2
        inside, outside = (gray[tuple((middle + k * (endo - middle)).astype(int).T)] for k in (0.6, 1.15))
        assert np.median(outside) > np.median(inside) + 40


def test_the_numbers_are_those_of_the_summary(driver, result_directory):
    summary = json.loads((result_directory / "summary.json").read_text())
    assert driver.scene.values["ef_percent"] == summary["ef_percent"] > 0
    assert driver.scene.state == summary["status"]


def test_play_step_and_scrub(driver):
    driver.press_keys("Right", "Right", "Left")
    assert driver.scene.result.index == 1
    curve = driver.screen.layout.curve
    driver.drag(curve.center, (curve.right - 5, curve.center[1]))
    assert driver.scene.result.index == 11
    driver.press_keys("space")
    driver.wait_until(lambda: driver.scene.result.index not in (0, 11))
    driver.click(next(box for box, key in driver.screen.buttons.items() if key == "space").center)
    assert not driver.controller.feed.playing


def test_window_level_slices_and_reset(driver):
    box = driver.screen.layout.panels[3]
    first = driver.read_pixels(box)
    driver.drag(box.center, box.center + np.array((0, -120)), button=3)
    assert driver.read_pixels(box).mean() > first.mean() + 20
    driver.press_keys("r")
    assert compute_changed_fraction(first, driver.read_pixels(box)) == 0
    center = driver.screen.slices[3].plane.centre
    driver.click(box.center, 4)
    assert np.linalg.norm(driver.screen.slices[3].plane.centre - center) == pytest.approx(2)
    driver.press_keys("f")
    assert list(driver.screen.layout.panels) == [3]


def test_the_mesh_turns_and_is_colored_like_the_bulls_eye(driver):
    mesh, bulls_eye = (
        driver.screen.layout.panels[panel_index].inset(0, 30, 0, 30) for panel_index in (MESH, BULLS_EYE)
    )
    before = driver.read_pixels(mesh), driver.read_pixels(bulls_eye)
    assert (before[0].max(axis=2) > 100).mean() > 0.1
    driver.drag(mesh.center, mesh.center + np.array((0, 120)))
    turned = driver.read_pixels(mesh)
    assert compute_changed_fraction(before[0], turned) > 0.05
    driver.press_keys("c")
    assert (
        compute_changed_fraction(turned, driver.read_pixels(mesh)) > 0.02
        and compute_changed_fraction(before[1], driver.read_pixels(bulls_eye)) > 0.05
    )


def test_each_overlay_is_computed_and_drawn(driver):
    box = driver.screen.layout.panels[1]
    plain = driver.read_pixels(box)
    for key, min_count in zip("1234", (0.1, 0.1, 0.003, 0.001), strict=True):
        driver.press_keys(key)
        driver.wait_until_idle()
        assert compute_changed_fraction(plain, driver.read_pixels(box)) > min_count
        driver.press_keys(key)
        assert compute_changed_fraction(plain, driver.read_pixels(box)) == 0


def test_screenshot_and_movie(driver, result_directory):
    shown = driver.window.read_pixels()
    driver.press_keys("s")
    driver.wait_until(lambda: "Saved" in driver.controller.notice)
    np.testing.assert_array_equal(Image.open(next(result_directory.glob("view-*.png"))), shown)
    driver.press_keys("m")
    driver.wait_until(lambda: ".gif" in driver.controller.notice)
    with Image.open(next(result_directory.glob("view-*.gif"))) as movie:
        assert movie.n_frames == 12
        errors = np.abs(np.asarray(movie.convert("RGB"), int) - shown)
        assert errors.mean() < 4 and errors[np.ptp(shown, axis=2) == 0].max() < 4
    assert driver.scene.result.index == 0


def test_without_its_images_a_result_still_shows_and_says_why(open_window, result_directory):
    summary = json.loads((result_directory / "summary.json").read_text())
    summary["source"] |= {"name": "gone.nrrd", "relative": None, "fingerprint": "0"}
    (result_directory / "summary.json").write_text(json.dumps(summary))
    driver = open_window(StoredSceneFeed(result_directory))
    driver.press_keys("1")
    assert "gone.nrrd" in driver.scene.reasons[-1]
    assert len(find_pixels(driver.read_pixels(driver.screen.layout.panels[0]), theme.ENDO)) > 100


def test_a_long_recording_is_paged_and_the_views_follow_the_probe(
    open_window, make_half_ellipsoids, tmp_path
):
    with ResultWriter(tmp_path) as writer:
        for n in range(450):
            walls = make_half_ellipsoids(22 + 3 * np.cos(n * np.pi / 10), base=(60 * (n >= 400), 0, 0))
            writer.add(
                Result(n, None, "dropped") if n == 7 else Result(n, None, "tracking", walls.endo, walls.epi)
            )
        writer.finish()
    driver = open_window(feed := StoredSceneFeed(tmp_path))
    feed.seek(10)
    driver.press_keys("Down")
    assert driver.scene.result.index == 410 and driver.scene.curve[-1, 0] == 449
    assert driver.scene.reference.endo.base[0] == 60
    driver.press_keys("Up")
    assert driver.scene.reference.endo.base[0] == 0
