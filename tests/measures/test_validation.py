from dataclasses import replace

import numpy as np
import pytest

from stream_lv.measures.summary import summarise
from stream_lv.tracking.quality import BASE_OUTSIDE

BEAT = np.arange(20) / 20
NAMED = pytest.mark.parametrize("named", [(None, None), (0, 8)])


def summarise_heart(make_beat_results, edv_ml, heart_rate_bpm, named):
    step_s = heart_rate_bpm and 3 / heart_rate_bpm
    return summarise(make_beat_results(BEAT, step_s, scale=(edv_ml / 111) ** (1 / 3)), *named)


@NAMED
@pytest.mark.parametrize(
    ("edv_ml", "heart_rate_bpm"),
    [(0.3, 150), (2, 115), (2, None), (8, 100), (30, 70), (45, 50), (160, 35), (550, 90)],
)
def test_hearts_from_the_fetus_to_the_dilated_adult_are_valid(
    make_beat_results, edv_ml, heart_rate_bpm, named
):
    summary = summarise_heart(make_beat_results, edv_ml, heart_rate_bpm, named)
    assert (summary.status, summary.values["edv_ml"]) == ("ok", pytest.approx(edv_ml, rel=0.01))


@NAMED
@pytest.mark.parametrize(
    ("edv_ml", "heart_rate_bpm"), [(1.6, 68), (0.1, 92), (1e-4, None), (900, 70), (1e5, None)]
)
def test_a_size_that_no_heart_has_gives_no_volumes(make_beat_results, edv_ml, heart_rate_bpm, named):
    summary = summarise_heart(make_beat_results, edv_ml, heart_rate_bpm, named)
    assert summary.status == "review"
    assert "--spacing" in summary.reasons[0]
    assert all("--spacing" in summary.unavailable[key] for key in ("edv_ml", "mass_g", "length_mm"))
    assert summary.values["ef_percent"] == pytest.approx(52.75, abs=0.5)


def test_a_single_volume_of_an_impossible_size_has_no_mass(make_beat_results):
    assert "--spacing" in summarise(make_beat_results([0], None, scale=10)).unavailable["mass_g"]


@NAMED
@pytest.mark.parametrize("indices", [range(20), [0]])
def test_a_base_outside_the_image_leaves_only_the_heart_rate(make_beat_results, indices, named):
    results = [
        replace(each, status="doubtful", reasons=(BASE_OUTSIDE,)) if each.index in indices else each
        for each in make_beat_results(BEAT)
    ]
    summary = summarise(results, *named)
    assert (summary.status, summary.reasons) == ("review", (BASE_OUTSIDE,))
    assert {key for key, value in summary.values.items() if value is not None} == {"heart_rate_bpm"}
    assert {summary.unavailable[key] for key in ("edv_ml", "ef_percent", "gls_percent")} == {BASE_OUTSIDE}
    assert summarise(results[:1], ed_frame=0).unavailable["edv_ml"] == BASE_OUTSIDE
