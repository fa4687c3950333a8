import numpy as np
import pytest

from stream_lv.core.acquisition import AcquisitionContext, PatientData
from stream_lv.measures.summary import summarise

BEAT = np.arange(20) / 20


def test_volumes_and_mass_are_indexed_to_mosteller_body_surface_area(make_beat_results):
    results = make_beat_results(BEAT)
    assert "height and weight" in summarise(results).unavailable["edv_index_ml_m2"]
    document = summarise(results, context=AcquisitionContext(PatientData(1.8, 80))).to_document()
    assert document.bsa_m2 == pytest.approx(2)
    assert (document.edv_index_ml_m2, document.esv_index_ml_m2, document.mass_index_g_m2) == pytest.approx(
        (document.edv_ml / 2, document.esv_ml / 2, document.mass_g / 2), rel=1e-5
    )
    assert document.unavailable["la_index_ml_m2"] == document.unavailable["la_max_ml"]


def test_a_fetal_heart_is_not_indexed_to_the_mother(make_beat_results):
    context = AcquisitionContext(PatientData(1.65, 70, "F", 30))
    summary = summarise(make_beat_results(BEAT, 0.021, scale=0.27), context=context)
    assert (summary.status, summary.reference_limits) == ("ok", {})
    assert "fetal" in summary.unavailable["edv_index_ml_m2"]


@pytest.mark.parametrize(
    ("sex", "age_years", "expected"),
    [("M", 50, (97, 50)), ("F", None, (82, 51)), ("F", 12, None), (None, 50, None)],
)
def test_reference_limits_are_for_adults_of_known_sex(make_beat_results, sex, age_years, expected):
    context = AcquisitionContext(PatientData(sex=sex, age_years=age_years))
    limits = summarise(make_beat_results(BEAT), context=context).to_document().reference_limits
    assert ((limits["edv_index_ml_m2"].upper, limits["ef_percent"].lower) if limits else None) == expected
