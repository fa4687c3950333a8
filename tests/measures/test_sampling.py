from dataclasses import replace

import numpy as np
import pytest

from stream_lv.core.messages import Result
from stream_lv.core.surface import RAYS
from stream_lv.measures.sampling import GAP
from stream_lv.measures.summary import summarise
from stream_lv.measures.timing import MIN_DYSSYNCHRONY_FRAMES

EF = 52.75


def delete_frames(results, indices):
    """The frames are absent from the input, so only the times show the gap."""
    return [replace(each, index=n) for n, each in enumerate(r for r in results if r.index not in indices)]


def drop_frames(results, indices):
    return [Result(r.index, None, "dropped") if r.index in indices else r for r in results]


@pytest.mark.parametrize("remove", [delete_frames, drop_frames])
@pytest.mark.parametrize(("frame_count", "gap"), [(14, 5), (14, 2), (28, 5), (28, 3)])
def test_a_gap_at_any_phase_gives_the_right_ef_or_none(make_beat_results, remove, frame_count, gap):
    kept_count = 0
    for start in range(frame_count):
        loop = make_beat_results((start + np.arange(frame_count)) / frame_count, 0.8 / frame_count)
        summary = summarise(remove(loop, range(4, 4 + gap)))
        assert summary.frames_missing + summary.frames_dropped == gap
        if summary.values["ef_percent"] is None:
            assert (summary.status, summary.unavailable["ef_percent"]) == ("review", GAP), start
        else:
            kept_count += 1
            assert summary.values["ef_percent"] == pytest.approx(EF, abs=3), start
            assert summary.values["heart_rate_bpm"] in (None, pytest.approx(75, abs=1)), start
    assert (kept_count > 0) == (gap / frame_count < 0.3)


def test_a_gap_in_a_stream_sets_only_its_beat_apart(make_beat_results):
    summary = summarise(delete_frames(make_beat_results(0.8 + np.arange(135) / 20), range(49, 56)))
    assert (summary.status, summary.frames_missing) == ("ok", 7)
    assert [beat.set_apart for beat in summary.beats if beat.ef_percent is None] == [GAP]
    assert summary.values["ef_percent"] == pytest.approx(EF, abs=0.5)
    assert "lacks 7" in summary.notes[0]


def test_timestamp_jitter_is_no_gap(make_beat_results):
    jitter_s = np.random.default_rng(0).uniform(0, 0.02, 100)
    results = make_beat_results(0.8 + np.arange(100) / 20)
    summary = summarise(replace(each, time_s=each.time_s + jitter_s[each.index]) for each in results)
    assert (summary.status, summary.frames_missing) == ("ok", 0)


@pytest.mark.parametrize("rate_hz", [1.3, 1.533, 1.6, 1.8, 2.7, 3.6, 4.9, 6.1, 7.6])
@pytest.mark.parametrize("frame_count", [14, 60])
def test_a_slow_volume_rate_gives_no_aliased_measures(make_beat_results, rate_hz, frame_count):
    summary = summarise(make_beat_results(np.arange(frame_count) / rate_hz * 92 / 60, 1 / rate_hz))
    assert summary.status == "review"
    for key in ("heart_rate_bpm", "ef_percent"):
        assert "too slow" in summary.unavailable[key]
    assert summary.values["mass_g"] > 0


def test_named_frames_give_volumes_at_any_volume_rate(make_beat_results):
    summary = summarise(make_beat_results([0, 0.7, 0.38, 0.1], 0.5), 0, 2)
    assert (summary.status, summary.values["ef_percent"]) == ("ok", pytest.approx(EF))
    assert "too slow" in summary.unavailable["heart_rate_bpm"]


@pytest.mark.parametrize("step_s", [None, 0.6, 1.0])
def test_two_frames_give_volumes_at_any_interval(make_beat_results, step_s):
    assert summarise(make_beat_results([0, 0.38], step_s)).values["ef_percent"] == pytest.approx(EF)


@pytest.mark.parametrize("frame_count", [11, MIN_DYSSYNCHRONY_FRAMES - 1, MIN_DYSSYNCHRONY_FRAMES])
def test_dyssynchrony_needs_its_frame_count(make_beat_results, frame_count):
    summary = summarise(make_beat_results(np.arange(frame_count) / frame_count, 0.8 / frame_count))
    assert summary.status == "ok"
    assert (summary.values["dyssynchrony_percent"] is None) == (frame_count < MIN_DYSSYNCHRONY_FRAMES)


@pytest.mark.parametrize(("noise", "is_null"), [(0.003, False), (0.08, True)])
def test_dyssynchrony_is_null_where_noise_would_dominate_it(make_beat_results, noise, is_null):
    rng = np.random.default_rng(0)
    quadrupole = (RAYS[:, 0] + 1j * RAYS[:, 1]) ** 2  # changes the segments' volumes, and not their sum

    def perturb(result):
        radii = 1 + (complex(*rng.normal(0, noise, 2)) * quadrupole).real
        return replace(result, endo=replace(result.endo, radii=radii))

    summary = summarise(map(perturb, make_beat_results(np.arange(20) / 20)))
    assert ("too noisy" in summary.unavailable.get("dyssynchrony_percent", "")) == is_null
    assert is_null or summary.values["dyssynchrony_percent"] < 1
