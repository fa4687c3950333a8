"""The checks that read image signatures, on phantom images of the half-ellipsoid ventricle."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.messages import Result
from stream_lv.core.signature import compute_signature
from stream_lv.measures.stage import MeasureStage
from stream_lv.measures.stitching import STITCHING
from stream_lv.measures.summary import summarise

GEOMETRY = Geometry((2.5, 2.5, 2.5), (-59, -59, -10))
X, Y, Z = np.moveaxis(GEOMETRY.to_mm(np.moveaxis(np.indices((48, 48, 48)), 0, -1)), -1, 0)


def render_volume(result, seed=0):
    """A bright wall between a dark cavity and a background that `seed` determines."""
    endo, epi = (
        np.hypot(np.hypot(X, Y) / each.axes[0, 0], Z / each.axes[2, 2]) for each in (result.endo, result.epi)
    )
    background = ndimage.zoom(np.random.default_rng(seed).uniform(40, 200, (6, 6, 6)), 8, order=0)
    return np.where(endo < 1, 20, np.where(epi < 1, 160, background)).astype(np.uint8)


def attach_signatures(results, volumes):
    return [
        replace(
            result, index=n, time_s=n * 0.8 / 14, signature=compute_signature(Frame(volume, None, GEOMETRY))
        )
        for n, (result, volume) in enumerate(zip(results, volumes, strict=True))
    ]


@pytest.fixture(scope="module")
def loop(make_beat_results):
    results = make_beat_results(np.arange(14) / 14)
    return results, np.array([render_volume(result) for result in results])


def get_last_live_beat(results):
    stage = MeasureStage()
    return [stage.process(result) for result in results][-1].beat


@pytest.mark.parametrize("subvolume", [X > 0, Y + 0.4 * X > 8, Z > 45, (X > 0) & (Y > 0)], ids=range(4))
@pytest.mark.parametrize("shift", [0, 1, 3, 5, 7, 10])
def test_a_subvolume_out_of_phase_is_a_stitching_artifact(loop, subvolume, shift):
    results, volumes = loop
    stitched = np.where(subvolume, np.roll(volumes, shift, axis=0), volumes)
    single, stream = attach_signatures(results, stitched), attach_signatures(results * 4, [*stitched] * 4)
    expected = STITCHING if shift > 1 else None
    for summary in (summarise(single), summarise(single, 0, 5), summarise(stream[:-3])):
        assert summary.unavailable.get("ef_percent") == expected
        assert summary.reasons == tuple(filter(None, [expected]))
    assert get_last_live_beat(stream).set_apart == expected


def test_a_gradual_conduction_delay_is_no_stitching_artifact(loop):
    results, volumes = loop
    delay = np.rint(4 * (0.5 + 0.5 * np.cos(np.arctan2(Y, X)))).astype(int)
    delayed = [np.take_along_axis(volumes, (n - delay[None]) % 14, axis=0)[0] for n in range(14)]
    assert summarise(attach_signatures(results, delayed)).status == "ok"


@pytest.fixture(scope="module")
def other_patient(make_beat_results):
    results = make_beat_results(np.arange(14) / 14, scale=1.15)
    return results, [render_volume(result, seed=1) for result in results]


@pytest.mark.parametrize("lost_count", [0, 3])
@pytest.mark.parametrize("start", [0, 4, 9])
def test_a_change_of_patient_gives_no_median_and_names_the_jump(loop, other_patient, start, lost_count):
    results = attach_signatures(
        *([*a] * 3 + ([*b] * 4)[start:] for a, b in zip(loop, other_patient, strict=True))
    )
    results[42 : 42 + lost_count] = [
        Result(each.index, each.time_s, "lost") for each in results[42:][:lost_count]
    ]
    summary = summarise(results)
    assert (summary.status, summary.values["ef_percent"]) == ("review", None)
    assert f"jumps at frame {42 + lost_count}" in summary.reasons[0]
    assert {round(beat.edv_ml) for beat in summary.beats if beat.set_apart is None} == {111, 169}
    assert "jumps" in summarise(results, 0, 62 - start).unavailable["ef_percent"]


def test_a_few_frames_of_another_patient_need_review(loop, other_patient):
    summary = summarise(
        attach_signatures(*([*a] * 3 + [*b][:5] for a, b in zip(loop, other_patient, strict=True)))
    )
    assert summary.status == "review"
    assert "jumps at frame 42" in summary.reasons[0]


def test_a_change_of_gain_is_no_jump(loop):
    results, volumes = loop
    assert summarise(attach_signatures(results * 4, [*volumes] * 2 + [*volumes // 2] * 2)).status == "ok"


def test_a_clip_whose_images_do_not_join_is_no_loop(loop):
    results, volumes = loop
    assert summarise(attach_signatures(results, volumes)).values["heart_rate_bpm"] == pytest.approx(75)
    drifting = [np.roll(volume, n // 2, axis=2) for n, volume in enumerate(volumes)]
    summary = summarise(attach_signatures(results, drifting))
    assert (summary.status, summary.values["heart_rate_bpm"]) == ("review", None)
