import itertools
import json
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import stream_lv
from stream_lv.cli import main
from stream_lv.core.messages import Result
from stream_lv.pipeline.broadcast import Broadcast
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.live_scene_feed import LiveSceneFeed
from stream_lv.pipeline.session import LiveSession, track_recording
from stream_lv.pipeline.viewer_message import ViewerMessageBuilder
from stream_lv.viewer.launch import ViewerProcess


def compute_color_fraction(pixels):
    return (np.ptp(pixels, axis=2) > 35).mean()


def test_a_viewer_follows_a_stream_through_loss_and_disconnection(open_window, tracked_directory, loop):
    frames, counter = list(stream_lv.read(tracked_directory / "loop.seq.nrrd")), itertools.count()
    with Broadcast() as broadcast:
        driver = open_window(LiveSceneFeed(broadcast.address))
        assert driver.scene.state == "waiting"
        bulls_eye = driver.screen.layout.panels[5].inset(0, 30, 0, 30)
        with LiveSession(None, load_config(), broadcast=broadcast) as session:

            def put_frame(gain=1):
                frame = frames[(n := next(counter)) % len(frames)]
                session.put(replace(frame, voxels=gain * frame.voxels, time_s=n / loop.frame_rate))

            driver.wait_until(
                lambda: driver.scene.values.get("ef_percent") and not driver.scene.stale, put_frame
            )
            stored = json.loads((tracked_directory / "result" / "summary.json").read_text())
            assert driver.scene.values["ef_percent"] == pytest.approx(stored["ef_percent"], abs=8)
            assert driver.scene.rates.volumes_per_s > 0 and driver.scene.rates.latency_ms > 0
            assert (
                driver.scene.overlays.hurst
                and driver.scene.overlays.labels
                and driver.scene.overlays.ellipses
            )
            assert compute_color_fraction(driver.read_pixels(bulls_eye)) > 0.1

            driver.press_keys("space")
            newest = driver.scene.result.index
            driver.press_keys("Left")
            assert driver.scene.result.index < newest and driver.scene.stale
            driver.press_keys("space")
            driver.wait_until(lambda: driver.scene.state == "lost", lambda: put_frame(gain=0))
            assert driver.scene.stale and driver.scene.result.endo is None
            driver.wait_until(
                lambda: driver.scene.values.get("ef_percent") and not driver.scene.stale, put_frame
            )
    driver.wait_until(lambda: driver.scene.state == "disconnected")
    assert driver.scene.stale and driver.scene.rates is None
    assert compute_color_fraction(driver.read_pixels(bulls_eye)) < 0.005


def test_the_last_frame_of_an_ended_stream_never_looks_live(tracked_directory):
    with Broadcast() as broadcast:
        with LiveSession(None, load_config(), broadcast=broadcast) as session:
            session.put(stream_lv.read(tracked_directory / "loop.seq.nrrd")[0])
        feed = LiveSceneFeed(broadcast.address)
        for _ in range(1000):
            feed.advance(time.monotonic())
            if len(feed.frames):
                break
            time.sleep(0.02)
        scene = feed.build_scene()
        feed.close()
    assert scene.image is not None and scene.stale


def test_the_newest_loop_is_shown_as_finished_with_its_summary(open_window, tracked_directory):
    frames = list(stream_lv.read(tracked_directory / "loop.seq.nrrd"))
    with Broadcast() as broadcast:
        driver = open_window(feed := LiveSceneFeed(broadcast.address))
        for number, loop in enumerate([frames, frames[:3]], 1):
            summary = track_recording(loop, None, load_config(), broadcast=broadcast)
            driver.wait_until(
                lambda n=number: (driver.scene.title, driver.scene.state) == (f"stream {n}", "finished")
            )
            scene = driver.scene
            assert (scene.final_status, list(scene.reasons)) == (summary["status"], summary["reasons"])
            assert scene.values == {name: summary[name] for name in scene.values} and "edv_ml" in scene.values
            assert scene.stale and scene.rates is None and "not live" in scene.caption
        time.sleep(1.2)
        assert not feed.advance(time.monotonic()) and feed.build_scene().state == "finished"
    driver.wait_until(lambda: driver.scene.state == "disconnected")


def test_another_streams_last_update_waits_until_this_one_times_out(tracked_directory, monkeypatch):
    with stream_lv.Tracker() as tracker:
        result, builder = (
            tracker.update(stream_lv.read(tracked_directory / "loop.seq.nrrd")[0]),
            ViewerMessageBuilder("first"),
        )
        builder.record_result(result)
        first = builder.build_message(tracker.evidence, result, None)
    updates = iter([first, replace(first, stream="second"), None, None])
    with Broadcast() as broadcast, closing(LiveSceneFeed(broadcast.address)) as feed:
        monkeypatch.setattr("stream_lv.runtime.topics.TopicSubscriber.receive", lambda _: next(updates))
        titles = [(feed.advance(now_s), feed.build_scene().title)[1] for now_s in (0.0, 0.2, 0.9, 1.1)]
    assert titles == ["first", "first", "first", "second"]


def test_the_digest_counts_drops_and_keeps_the_frames_that_a_viewer_skipped(tracked_directory):
    builder = ViewerMessageBuilder()
    with stream_lv.Tracker() as tracker:
        result = replace(tracker.update(stream_lv.read(tracked_directory / "loop.seq.nrrd")[0]), index=2)
        for each in (Result(0, None, "lost"), Result(1, None, "dropped"), result, Result(3, None, "lost")):
            builder.record_result(each)
        update = builder.build_message(tracker.evidence, result, None)
    assert update.rates.dropped == 1
    np.testing.assert_array_equal(update.curve[:, [0, 2]], [(0, np.nan), (2, result.endo_ml)])


def test_track_opens_a_window_that_switches_to_the_result(display, tracked_directory, tmp_path):
    command = [
        sys.executable,
        "-m",
        "stream_lv",
        "track",
        tracked_directory / "loop.seq.nrrd",
        "--out",
        tmp_path,
        "--view",
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=tracked_directory
    ) as process:
        try:
            assert b"Status" in process.stdout.readline()
            for _ in range(120):  # only a stored result's screenshots go into its directory
                subprocess.run(["xdotool", "mousemove", "50", "20", "key", "s", "sleep", "0.5"], check=True)
                if list(tmp_path.glob("view-*.png")):
                    break
            subprocess.run(["xdotool", "key", "q"], check=True)
            assert process.wait(60) == 0
            assert b"Traceback" not in process.stderr.read()
        finally:
            process.kill()
    assert list(tmp_path.glob("view-*.png"))


def test_a_window_that_cannot_open_reports_the_cause(monkeypatch, capfd):
    monkeypatch.setenv("DISPLAY", "")
    with Broadcast() as broadcast, ViewerProcess(broadcast.address) as window:
        assert not window.wait_until_open()
    assert "no display" in capfd.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize(
    ("target", "cause"), [("result", "no display"), (".", "not a result"), ("nothing", "neither")]
)
def test_view_reports_the_cause_of_an_error(tracked_directory, monkeypatch, capsys, target, cause):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(SystemExit, match="2"):
        main(["view", tracked_directory / target])
    assert cause in capsys.readouterr().err
