import csv
import dataclasses
import json
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import stream_lv
from stream_lv.core.messages import Result
from stream_lv.errors import InputError
from stream_lv.pipeline.broadcast import STATUS_TOPIC, Broadcast, BroadcastStatus
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.result_spool import ResultSpool
from stream_lv.pipeline.session import LiveSession, track_recording
from stream_lv.pipeline.viewer_message import ViewerMessage
from stream_lv.pipeline.warmup import NOTICE, notify_on_compile, warm_up
from stream_lv.results.stored import load
from stream_lv.runtime.errors import NodeError
from stream_lv.runtime.topics import TopicSubscriber
from stream_lv.tracking.mesh_stage import MeshStage


def stack_vertices(results):
    return np.array([[result.endo.vertices, result.epi.vertices] for result in results])


def read_rows(directory):
    with open(directory / "frames.csv", newline="") as file:
        return list(csv.DictReader(file))


def hook_frame(monkeypatch, index, action):
    process = MeshStage.process

    def process_with_hook(stage, evidence):
        if evidence.index == index:
            action()
        return process(stage, evidence)

    monkeypatch.setattr(MeshStage, "process", process_with_hook)


@pytest.mark.parametrize("overrides", [{}, {"locate.inputs.feedback.lag": 2, "ellipses.enabled": False}])
def test_the_tracker_and_two_simultaneous_graphs_give_identical_surfaces(frames, tmp_path, overrides):
    graph, first, second = load_config("default", overrides), [], []
    with ThreadPoolExecutor(2) as threads:
        runs = [
            threads.submit(track_recording, frames, tmp_path / name, graph, on_result=results.append)
            for name, results in (("a", first), ("b", second))
        ]
    assert runs[0].result() == runs[1].result()
    with stream_lv.Tracker("default", overrides) as tracker:
        expected = stack_vertices(map(tracker.update, frames))
    np.testing.assert_array_equal(stack_vertices(first), expected)
    np.testing.assert_array_equal(stack_vertices(second), expected)
    assert (tmp_path / "a/surfaces.bin").read_bytes() == (tmp_path / "b/surfaces.bin").read_bytes()


@pytest.mark.parametrize("refine", [True, False])
def test_the_refining_pass_can_be_switched_off(frames, tmp_path, refine):
    causal = []
    track_recording(
        frames, tmp_path, load_config("default", {"recorder.refine": refine}), on_result=causal.append
    )
    assert np.allclose(stack_vertices(load(tmp_path).results), stack_vertices(causal), atol=1e-3) != refine


def test_a_stopped_recording_keeps_its_frames_and_gives_the_reason(frames, tmp_path, monkeypatch):
    stop = threading.Event()
    hook_frame(monkeypatch, 3, lambda: (stop.set(), time.sleep(0.5)))
    summary = track_recording(frames, tmp_path, load_config(), stop=stop)
    assert 4 <= summary["frames"] == len(read_rows(tmp_path)) < 10
    assert f"stopped after {summary['frames']} of 10 frames" in summary["reasons"]
    assert summary["status"] == "review"


def test_an_unreadable_frame_is_bad_input_and_leaves_no_summary(frames, tmp_path):
    class DamagedFrames(list):
        def __getitem__(self, index):
            if index == 4:
                raise InputError("cut short")
            return super().__getitem__(index)

    with pytest.raises(InputError, match="cut short"):
        track_recording(DamagedFrames(frames), tmp_path, load_config())
    assert not (tmp_path / "summary.json").exists()


def test_a_live_stream_drops_its_oldest_frames_and_gives_each_a_row(frames, tmp_path, monkeypatch):
    entered, release = threading.Event(), threading.Event()
    hook_frame(monkeypatch, 0, lambda: (entered.set(), release.wait(60)))
    with LiveSession(tmp_path, load_config("default", {"source.queue": 3})) as live:
        live.put(frames[0])
        assert entered.wait(120)
        for frame in frames[1:]:
            live.put(frame)
        assert live.get_status().nodes[0].dropped == 6
        release.set()
    assert [row["status"] == "dropped" for row in read_rows(tmp_path)] == [False] + [True] * 6 + [False] * 3
    assert [float(row["time_s"]) for row in read_rows(tmp_path)] == [frame.time_s for frame in frames]
    summary = live.close()
    assert (summary["frames"], summary["frames_dropped"]) == (10, 6)


def test_a_live_loop_closed_with_its_recording_equals_the_tracked_file(loop_path, frames, tmp_path):
    graph, recording = load_config("default", {"source.queue": 10}), stream_lv.read(loop_path)
    live = LiveSession(tmp_path / "live", graph)
    for frame in frames:
        live.put(frame)
    assert live.close(recording) == track_recording(recording, tmp_path / "file", graph)


def test_a_failure_in_a_live_stream_keeps_what_came_before(frames, tmp_path, monkeypatch):
    written = threading.Event()
    hook_frame(monkeypatch, 1, lambda: 1 / 0)
    live = LiveSession(tmp_path, load_config(), on_result=lambda _: written.set())
    live.put(frames[0])
    assert written.wait(120)
    live.put(frames[1])
    with pytest.raises(NodeError, match="'mesh'"):
        live.close()
    assert (
        "tracking failed before the stream ended"
        in json.loads((tmp_path / "summary.json").read_text())["reasons"]
    )
    assert len(read_rows(tmp_path)) == 2


def test_viewers_and_status_share_one_address(frames):
    with (
        Broadcast() as broadcast,
        TopicSubscriber(broadcast.address, "view", ViewerMessage) as viewer,
        LiveSession(None, load_config(), broadcast=broadcast) as live,
    ):
        live.put(frames[0])
        update = viewer.receive(120)
        with TopicSubscriber(broadcast.address, STATUS_TOPIC, BroadcastStatus) as monitor:
            nodes = monitor.receive(10).streams[update.stream].nodes
    assert update.result.endo_ml > 0
    assert {node.node: node.processed for node in nodes}["mesh"] == 1


def test_a_given_start_is_used_and_the_evidence_is_kept(frames, make_half_ellipsoids):
    start = make_half_ellipsoids(base=(60.0, 60.0, 20.0))
    with stream_lv.Tracker() as tracker:
        tracker.update(dataclasses.replace(frames[0], time_s=None), start)
    assert tracker.evidence.guide is start
    assert tracker.evidence.ellipses is not None


def test_the_notice_comes_once_and_only_when_compiling(capsys):
    import numba

    warm_up(load_config())
    capsys.readouterr()
    warm_up(load_config())
    assert capsys.readouterr().err == ""
    with notify_on_compile():
        assert numba.njit(lambda: 1)() + numba.njit(lambda: 2)() == 3
    assert capsys.readouterr().err == NOTICE + "\n"


def test_a_live_stream_whose_images_cannot_be_read_back_keeps_its_causal_result(frames, tmp_path):
    class MissingFrames(list):
        def __getitem__(self, index):
            raise InputError("it is missing")

    live = LiveSession(tmp_path, load_config("default", {"source.queue": 10}))
    for frame in frames:
        live.put(frame)
    with pytest.raises(InputError, match="it is missing"):
        live.close(MissingFrames(frames))
    stored = load(tmp_path)
    assert stored.summary["status"] == "review"
    assert len(stack_vertices(stored.results)) == len(frames)


def test_a_long_recording_is_refined_in_pieces(frames, tmp_path, monkeypatch):
    whole = track_recording(frames, None, load_config())
    monkeypatch.setattr("stream_lv.pipeline.refinement.MAX_PIECE_FRAMES", 6)
    pieces = track_recording(frames, tmp_path, load_config())
    assert [int(row["frame"]) for row in read_rows(tmp_path)] == list(range(len(frames)))
    assert pieces["edv_ml"] == pytest.approx(whole["edv_ml"], rel=0.03)


def test_results_that_await_refinement_do_not_stay_in_memory(make_half_ellipsoids):
    ventricle = make_half_ellipsoids()
    with closing(ResultSpool()) as spool:
        tracemalloc.start()
        for index in range(3000):
            endo = dataclasses.replace(ventricle.endo, radii=ventricle.endo.radii + index)
            spool.append(Result(index, None, "tracking", endo, ventricle.epi))
        retained_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert retained_bytes < 0.1 * len(spool) * ventricle.endo.radii.nbytes
        assert [result.endo.radii[0] for result in spool[1::2000]] == [2, 2002]


@pytest.mark.parametrize("publisher", [True, False])
def test_each_mesh_is_reported_once_with_or_without_a_publisher(frames, publisher):
    meshes = []
    with LiveSession(
        None, load_config("default", {"publisher.enabled": publisher}), on_mesh=meshes.append
    ) as live:
        live.put(frames[0])
    assert [result.index for result in meshes] == [0]
