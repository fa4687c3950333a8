import numpy as np
import pytest

from stream_lv.core.acquisition import AcquisitionContext
from stream_lv.measures.summary import summarise


def summarise_with_ecg(results, *r_wave_times_s):
    return summarise(results, context=AcquisitionContext(r_wave_times_s=r_wave_times_s))


@pytest.mark.parametrize("start", [0, 0.3, 0.8])
def test_a_one_beat_loop_takes_its_heart_rate_from_the_r_waves(make_beat_results, start):
    r_wave_times_s = 0.83 * (np.arange(3) - start)
    summary = summarise_with_ecg(make_beat_results(start + np.arange(20) * 0.04 / 0.83), *r_wave_times_s)
    assert (summary.status, summary.beat_source) == ("ok", "ecg")
    assert summary.values["heart_rate_bpm"] == pytest.approx(60 / 0.83)
    assert summary.values["ef_percent"] == pytest.approx(52.75, abs=1)


def test_each_r_r_interval_is_a_beat(make_beat_results):
    r_wave_times_s = [0, 0.81, 1.55, 2.42, 3.2]
    phases = np.interp(0.04 * np.arange(80), r_wave_times_s, range(5))
    summary = summarise_with_ecg(make_beat_results(phases), *r_wave_times_s)
    assert (summary.status, summary.beat_source) == ("ok", "ecg")
    assert [beat.heart_rate_bpm for beat in summary.beats] == pytest.approx(60 / np.diff(r_wave_times_s))
    assert [beat.ef_percent for beat in summary.beats] == pytest.approx([52.75] * 4, abs=1)


def test_a_clip_shorter_than_the_r_r_interval_is_no_whole_beat(make_beat_results):
    clip = make_beat_results(np.arange(20) / 20)
    summary = summarise_with_ecg(clip, 0, 1.1)
    assert (summary.status, summary.values["heart_rate_bpm"]) == ("review", None)


@pytest.mark.parametrize("r_wave_times_s", [[0, 0.3, 0.8, 1.1, 1.6, 1.9, 2.4], [0, 1.6], [0.3, 1.1, 1.9]])
def test_r_waves_that_contradict_the_volume_curve_are_not_used(make_beat_results, r_wave_times_s):
    summary = summarise_with_ecg(make_beat_results(np.arange(60) / 20), *r_wave_times_s)
    assert (summary.beat_source, summary.values["heart_rate_bpm"]) == ("volume", pytest.approx(75))
    assert "R-wave times were not used" in summary.notes[0]
