import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from stream_lv.core.messages import Result
from stream_lv.measures.stage import Measured, MeasureSettings, MeasureStage
from stream_lv.runtime.wire import Codec


def run_stage(results):
    stage = MeasureStage(MeasureSettings())
    return [stage.process(result) for result in results]


def test_each_beat_is_reported_during_the_next_ejection(make_beat_results):
    measured = run_stage(make_beat_results(0.5 + np.arange(80) / 20))
    assert all(each.beat is None for each in measured[:31])
    assert [measured[n].beat.ed_frame for n in (35, 50, 55, 79)] == [10, 10, 30, 50]
    beat = Codec(Measured).decode(Codec(Measured).encode(measured[-1])).beat
    assert beat.ef_percent == pytest.approx(52.75, abs=0.5)
    assert beat.heart_rate_bpm == pytest.approx(75)


def test_the_beat_expires_when_lost_or_frozen(make_beat_results):
    assert run_stage([*make_beat_results(np.arange(50) / 20), Result(50, 2.0, "lost")])[-1].beat is None
    frozen = run_stage(make_beat_results(np.minimum(np.arange(120) / 20, 2.7)))
    assert frozen[60].beat is not None
    assert frozen[-1].beat is None


def test_an_early_beat_is_set_apart_as_the_stream_runs(make_beat_results):
    phases = np.concatenate([np.arange(frames) / frames for frames in (20, 20, 20, 20, 12, 20)])
    assert run_stage(make_beat_results(phases))[-1].beat.set_apart


@pytest.mark.parametrize("moving", [True, False])
def test_memory_is_constant(make_beat_results, moving):
    beat, stage = make_beat_results(moving * np.arange(20) / 20, None), MeasureStage(MeasureSettings())
    for n in range(20):
        stage.process(beat[n])
    tracemalloc.start()
    traced_bytes = []
    for n in range(20, 1221):
        stage.process(replace(beat[n % 20], index=n))
        if n % 400 == 20:
            traced_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert traced_bytes[-1] - traced_bytes[1] < 100_000


def test_a_live_beat_with_a_gap_at_es_has_no_ef(make_beat_results):
    results = [each for each in make_beat_results(np.arange(50) / 20) if each.index not in range(25, 31)]
    beat = run_stage(results)[-1].beat
    assert (beat.ed_frame, beat.ef_percent) == (20, None)
    assert "missing" in beat.set_apart
