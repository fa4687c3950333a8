import dataclasses

import numpy as np
import pytest

from stream_lv.core.messages import Quality, Result
from stream_lv.core.surface import RINGS, SECTORS, compute_enclosed_volume_ml
from stream_lv.measures.beat import MEASURES
from stream_lv.measures.quality_score import MAX_EPI_ERROR, MIN_QUALITY_SCORE, compute_quality_score
from stream_lv.measures.summary import summarise

EF = 52.75


def remove_surfaces(results, frames, status="lost"):
    return [Result(r.index, r.time_s, status) if r.index in frames else r for r in results]


def assert_every_null_has_a_reason(summary):
    assert set(summary.unavailable) == {name for name in MEASURES if summary.values[name] is None}


@pytest.mark.parametrize("frames", [6, 9, 14, 35])
@pytest.mark.parametrize("timed", [True, False])
def test_a_one_beat_loop_gives_the_same_ef_wherever_it_starts(make_beat_results, frames, timed):
    expected_ef = summarise(make_beat_results(np.arange(frames) / frames, None)).values["ef_percent"]
    assert expected_ef == pytest.approx(EF, abs=2)
    for start in range(frames):
        summary = summarise(
            make_beat_results((start + np.arange(frames)) / frames, 0.8 / frames if timed else None)
        )
        assert summary.status == "ok", start
        assert summary.typical.ed_frame == -start % frames
        assert summary.values["ef_percent"] == pytest.approx(expected_ef, abs=1e-9)
        assert summary.values["heart_rate_bpm"] == (pytest.approx(75) if timed else None)
        assert (summary.values["peak_filling_ml_s"] is None) == (frames < 10 or not timed)
        assert_every_null_has_a_reason(summary)


@pytest.mark.parametrize("name", ["normal-good", "dilated-fair", "hypertrophic-poor", "rca-fair"])
def test_independent_volume_curves_are_whole_and_their_short_clips_give_no_wrong_ef(
    echo_directory, make_beat_results, name
):
    truth = np.load(echo_directory / "simulated" / f"{name}.truth.npz")
    volumes = np.array(
        [compute_enclosed_volume_ml(vertices.astype(float), truth["faces"]) for vertices in truth["endo"]]
    )
    true_ef = 100 * (1 - volumes.min() / volumes.max())
    for start in range(14):
        loop = make_results_with_volumes(make_beat_results, np.roll(volumes, -start), 0.055)
        assert summarise(loop).status == "ok"
        for length in range(2, 9):
            clip = summarise(loop[:length])
            ef = clip.values["ef_percent"]
            assert clip.status == "review", (start, length)
            assert ef is None or ef == pytest.approx(true_ef, abs=5), (start, length)


@pytest.mark.parametrize("drift", [-0.05, 0.05])
def test_a_track_that_drifts_over_the_loop_is_still_a_whole_beat(make_beat_results, drift):
    for start in range(14):
        phases = (start + np.arange(14)) / 14
        frames = [
            make_beat_results([phase], scale=(1 + drift * n / 13) ** (1 / 3))[0]
            for n, phase in enumerate(phases)
        ]
        loop = [dataclasses.replace(frame, index=n, time_s=0.06 * n) for n, frame in enumerate(frames)]
        assert summarise(loop).status == "ok", start


@pytest.mark.parametrize(("start", "end"), [(0.05, 0.3), (0.15, 0.58), (0.7, 1.2), (0.45, 0.9), (0.66, 0.84)])
def test_a_clip_that_misses_ed_or_es_gives_no_ef(make_beat_results, start, end):
    summary = summarise(make_beat_results(np.arange(start, end, 0.03), 0.025))
    assert (summary.status, summary.values["ef_percent"]) == ("review", None)
    assert_every_null_has_a_reason(summary)


def test_a_clip_from_before_ed_to_after_es_gives_ef_but_no_rate(make_beat_results):
    summary = summarise(make_beat_results(np.arange(0.88, 1.51, 0.03), 0.025))
    assert summary.status == "review"
    assert summary.values["ef_percent"] == pytest.approx(EF, abs=0.5)
    assert summary.values["heart_rate_bpm"] is None


@pytest.mark.parametrize("frames", [20, 600])
def test_a_frozen_image_gives_no_ef(make_beat_results, frames):
    summary = summarise(make_beat_results(np.random.default_rng(0).uniform(0.7, 0.8, frames)))
    assert (summary.status, summary.values["ef_percent"]) == ("review", None)
    assert summary.values["mass_g"] > 0


@pytest.mark.parametrize("start", [0, 0.3, 0.7])
def test_a_loop_of_three_beats_gives_three(make_beat_results, start):
    summary = summarise(make_beat_results(start + np.arange(60) / 20))
    assert (summary.status, len(summary.beats), summary.caption) == ("ok", 3, "median of 3 beats")
    assert summary.values["heart_rate_bpm"] == pytest.approx(75)


def make_results_with_volumes(make_beat_results, volumes, step_s):
    frames = [make_beat_results([0], scale=(volume / 111) ** (1 / 3))[0] for volume in volumes]
    return [dataclasses.replace(frame, index=n, time_s=step_s * n) for n, frame in enumerate(frames)]


@pytest.mark.parametrize(
    ("volumes", "expected_text"),
    [
        ([100, 90, 70, 55, 50, 62, 51, 70, 86, 74, 92, 80, 96, 98], "erratic"),
        ([100, 90, 70, 55, 50, 55, 66, 80, 90, 96, 72, 92, 96, 98], "erratic"),
        ([100, 90, 70, 55, 50, 62, 51, 70, 95, 70, 92, 84, 96, 98], "differs widely"),
    ],
)
def test_a_noisy_curve_needs_review(make_beat_results, volumes, expected_text):
    assert expected_text in summarise(make_results_with_volumes(make_beat_results, volumes, 0.06)).reasons[0]


def test_a_beat_and_a_half_gives_its_whole_beat(make_beat_results):
    summary = summarise(make_beat_results(0.8 + np.arange(31) / 20))
    assert (summary.status, summary.values["heart_rate_bpm"]) == ("ok", pytest.approx(75))


def test_a_strong_atrial_contraction_at_the_end_closes_the_loop(make_beat_results):
    volumes = [100, 89, 76, 65, 58, 56, 58, 69, 76, 82, 84, 85, 88, 99]
    assert summarise(make_results_with_volumes(make_beat_results, volumes, 0.06)).status == "ok"


def test_the_rate_is_finer_than_the_frames(make_beat_results):
    summary = summarise(make_beat_results(np.arange(700) / 7.4, 1 / 9))
    assert len(summary.beats) > 90
    assert summary.values["heart_rate_bpm"] == pytest.approx(60 * 9 / 7.4, rel=0.02)


def test_an_early_beat_is_set_apart(make_beat_results):
    phases = np.concatenate([np.arange(frames) / frames for frames in (20, 20, 21, 13, 20, 19, 20)])[5:-8]
    summary = summarise(make_beat_results(phases))
    assert [beat.set_apart is not None for beat in summary.beats] == [False, False, True, False, False]
    assert summary.values["heart_rate_bpm"] == pytest.approx(75, abs=2)


def test_a_single_volume_has_a_mass_and_no_ef(make_beat_results):
    summary = summarise(make_beat_results([0], None))
    assert summary.status == "review"
    assert {name for name, value in summary.values.items() if value is not None} == {"mass_g"}
    assert summarise(make_beat_results([0], None), ed_frame=0).values["edv_ml"] == pytest.approx(111, abs=1)


def test_two_frames_are_ed_and_es_unless_they_are_adjacent(make_beat_results):
    pair = summarise(make_beat_results([0.38, 0], None))
    assert (pair.typical.ed_frame, pair.typical.es_frame) == (1, 0)
    assert pair.values["ef_percent"] == pytest.approx(EF)
    assert pair.values["gls_percent"] is None
    assert summarise(make_beat_results([0.38, 0], None), ed_frame=1, es_frame=0).status == "ok"
    assert summarise(make_beat_results([0.1, 0.2], 0.05)).values["ef_percent"] is None


@pytest.mark.parametrize(("frames", "named"), [(20, (18, 6)), (20, (18, None)), (600, (560, 567))])
def test_named_frames_override_the_extrema(make_beat_results, frames, named):
    results = make_beat_results(np.arange(frames) / 20)
    summary = summarise(results, *named)
    ed, es = named[0], named[1] or 8
    assert (summary.status, summary.typical.ed_frame, summary.typical.es_frame) == ("ok", ed, es)
    assert summary.values["sv_ml"] == pytest.approx(results[ed].endo_ml - results[es].endo_ml)
    assert summary.values["cardiac_output_l_min"] == pytest.approx(75 * summary.values["sv_ml"] / 1000)
    assert summary.to_document().beats
    es_kind = "automatic" if named[1] is None else "named"
    assert summary.caption == f"named frame {ed} (ED) and {es_kind} frame {es} (ES)"
    assert summary.beat_source == "named"
    assert_every_null_has_a_reason(summary)


@pytest.mark.parametrize(("named", "expected_text"), [((8, 0), "no larger"), ((0, 99), "frame 99")])
def test_impossible_named_frames_give_no_ef(make_beat_results, named, expected_text):
    summary = summarise(make_beat_results(np.arange(20) / 20), *named)
    assert summary.values["ef_percent"] is None
    assert expected_text in summary.reasons[0]


@pytest.mark.parametrize("found", [0, 4])
def test_no_ventricle_in_most_frames_gives_no_numbers(make_beat_results, found):
    summary = summarise(remove_surfaces(make_beat_results(np.arange(20) / 20), range(found, 20)))
    assert summary.status == "no-lv"
    assert set(summary.values.values()) == {None}
    assert summary.reasons


def test_a_few_beats_in_a_long_empty_stream_count(make_beat_results):
    summary = summarise(remove_surfaces(make_beat_results(np.arange(600) / 20), range(90, 600)))
    assert summary.values["ef_percent"] == pytest.approx(EF, abs=1)


def test_frames_dropped_over_es_give_no_ef_but_scattered_ones_do(make_beat_results):
    results = make_beat_results(np.arange(20) / 20)
    assert summarise(remove_surfaces(results, range(4, 12), "dropped")).values["ef_percent"] is None
    scattered = summarise(remove_surfaces(results, {3, 13, 19}, "dropped"))
    assert (scattered.status, scattered.frames_dropped) == ("ok", 3)
    assert scattered.values["heart_rate_bpm"] == pytest.approx(75)


@pytest.mark.parametrize(("frames", "status"), [({13}, "ok"), ({0}, "review"), (range(10, 16), "review")])
def test_doubtful_frames_count_when_common_or_at_ed_or_es(make_beat_results, frames, status):
    fields = {"status": "doubtful", "reasons": ("apex outside the sector",)}
    results = [
        dataclasses.replace(r, **fields) if r.index in frames else r
        for r in make_beat_results(np.arange(20) / 20)
    ]
    summary = summarise(results)
    assert summary.status == status
    assert summary.reasons == (fields["reasons"] if status == "review" else ())


def make_quality(epi_error_mm=1.0, volume_error=None):
    return Quality(
        np.ones((RINGS, SECTORS)), np.ones((RINGS, SECTORS), bool), epi_error_mm, 1, 1, volume_error
    )


@pytest.mark.parametrize("named", [(None, None), (0, 8)])
@pytest.mark.parametrize(("volume_error", "status"), [(None, "ok"), (0.02, "ok"), (0.5, "review")])
def test_a_low_quality_score_needs_review_even_with_named_frames(
    make_beat_results, named, volume_error, status
):
    results = make_beat_results(np.arange(20) / 20, quality=make_quality(volume_error=volume_error))
    summary = summarise(results, *named)
    assert summary.status == status
    assert_every_null_has_a_reason(summary)
    if volume_error is None:
        assert summary.to_document().quality_score is None
        return
    score = compute_quality_score(volume_error, volume_error)
    assert summary.to_document().quality_score == pytest.approx(score, abs=1e-5)
    assert (score < MIN_QUALITY_SCORE) == any("quality score" in reason for reason in summary.reasons)


@pytest.mark.parametrize("phases", [np.arange(20) / 20, [0, 0.38], [0]])
def test_mass_is_withheld_where_the_epicardium_is_poorly_seen(make_beat_results, phases):
    limit_mm = MAX_EPI_ERROR * 85
    assert summarise(make_beat_results(phases, None, quality=make_quality(0.9 * limit_mm))).values["mass_g"]
    summary = summarise(make_beat_results(phases, None, quality=make_quality(1.1 * limit_mm)))
    assert "the epicardium is poorly seen" in summary.unavailable["mass_g"]
    assert all(segment["thickness_mm"] is None for segment in summary.to_json()["segments"])
    assert (summary.values["ef_percent"] is None) == (len(phases) == 1)
