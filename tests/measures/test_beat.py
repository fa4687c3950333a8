import dataclasses
import math

import numpy as np
import pytest

from stream_lv.core.acquisition import AcquisitionContext
from stream_lv.core.messages import LEFT_ATRIUM, ChamberMesh, MaterialPoints, Quality
from stream_lv.core.surface import AZIMUTHS, RAYS, RINGS, SECTORS, Surface
from stream_lv.measures.segments import (
    SEGMENTS,
    Orientation,
    assign_vertex_segments,
    compute_cell_fractions,
    estimate_orientation,
    find_weakest_segment,
)
from stream_lv.measures.strain import compute_peak_strains
from stream_lv.measures.summary import summarise
from stream_lv.motion.lattice import seed_lattice

BEAT = np.arange(50) / 50


def compute_quarter_ellipse_length(a, b):
    angles = np.linspace(0, math.pi / 2, 2000)
    return np.hypot(np.diff(a * np.cos(angles)), np.diff(b * np.sin(angles))).sum()


def compute_half_ellipsoid_ml(radius, length):
    return 2 / 3 * math.pi * radius**2 * length / 1000


def test_the_measures_of_half_ellipsoids_are_the_analytic_ones(make_beat_results):
    summary = summarise(make_beat_results(BEAT, step_s=0.016))
    edv, esv = compute_half_ellipsoid_ml(25, 85), compute_half_ellipsoid_ml(18.75, 71.4)
    expected = {
        "edv_ml": edv,
        "esv_ml": esv,
        "sv_ml": edv - esv,
        "ef_percent": 52.75,
        "mass_g": 1.05 * (compute_half_ellipsoid_ml(34, 94) - edv),
        "gls_percent": 100
        * (compute_quarter_ellipse_length(18.75, 71.4) / compute_quarter_ellipse_length(25, 85) - 1),
        "gcs_percent": -25,
        "heart_rate_bpm": 75,
        "cardiac_output_l_min": 75 * (edv - esv) / 1000,
        "sphericity": 4 * 25**2 / 85**2,
        "length_mm": 85,
        "mitral_diameter_mm": 50,
    }
    assert {name: summary.values[name] for name in expected} == pytest.approx(expected, rel=0.006)
    assert summary.values["area_strain_percent"] == pytest.approx(100 * (0.75 * 0.84 - 1), abs=0.5)
    assert summary.values["dyssynchrony_percent"] < 0.5
    slopes = np.diff(summary.typical.endo_ml) / 0.016
    assert summary.values["peak_ejection_ml_s"] == pytest.approx(-slopes.min(), rel=0.05)
    assert summary.values["peak_filling_ml_s"] == pytest.approx(slopes.max(), rel=0.05)
    assert summary.typical.segment_ml.sum(axis=1) == pytest.approx(summary.typical.endo_ml, rel=1e-5)
    assert summary.regional["segment_ef_percent"] == pytest.approx(52.75, abs=0.1)
    assert summary.regional["thickening_percent"][:6] == pytest.approx(40, abs=2)
    assert summary.regional["motion_mm"][:6] == pytest.approx(6.25, abs=0.2)


def test_wall_thickness_is_the_distance_between_the_walls(make_beat_results):
    results = make_beat_results([0, 0.38], None)
    summary = summarise(results)
    angles = np.linspace(0, math.pi / 2, 500)
    vertices = results[0].endo.vertices[:-1]
    profile = np.hypot(vertices[:, 0], vertices[:, 1]) + 1j * vertices[:, 2]
    distances = np.abs(profile[:, None] - (34 * np.cos(angles) + 94j * np.sin(angles))).min(axis=1)
    segments = assign_vertex_segments(summary.orientation)[:-1]
    expected = [distances[segments == n].mean() for n in range(17)]
    assert summary.regional["thickness_mm"] == pytest.approx(expected, rel=0.03)


def test_strain_runs_on_plain_vertices(make_beat_results):
    vertices = np.array([result.endo.vertices for result in make_beat_results([0.38, 0, 0.2])])
    assert compute_peak_strains(vertices, ed=1)[1] == pytest.approx(-25)
    with pytest.raises(ValueError, match="rings of 48"):
        compute_peak_strains(vertices[:, 1:])


def replace_wall_sector(results, others, azimuth_deg, width_deg=45):
    """The results, with the wall around one azimuth at the radius that it has in `others`."""
    offset_rad = np.angle((RAYS[:, 0] + 1j * RAYS[:, 1]) / np.exp(1j * math.radians(azimuth_deg)))
    weight = np.exp(-((np.degrees(offset_rad) / width_deg) ** 4)) * np.hypot(RAYS[:, 0], RAYS[:, 1])

    def blend(surface, other):
        return Surface(surface.base, surface.axes, 1 + weight * (other.axes[0, 0] / surface.axes[0, 0] - 1))

    return [
        dataclasses.replace(result, endo=blend(result.endo, other.endo), epi=blend(result.epi, other.epi))
        for result, other in zip(results, others, strict=True)
    ]


@pytest.mark.parametrize(
    ("azimuth_deg", "outflow", "wall"),
    [(90, (0.6, -0.6), "inferior"), (-90, (0.6, -0.6), "anterior"), (90, (0.6, 0.6), "anterior")],
)
def test_an_akinetic_wall_is_named_from_the_septum_and_the_outflow(
    make_beat_results, azimuth_deg, outflow, wall
):
    summary = summarise(
        replace_wall_sector(
            make_beat_results(BEAT, outflow=outflow), make_beat_results(0 * BEAT), azimuth_deg
        )
    )
    assert SEGMENTS[summary.weakest_segment - 1].name.endswith(wall)
    assert summary.orientation.certain


def test_a_late_wall_raises_the_dyssynchrony_index(make_beat_results):
    late = summarise(replace_wall_sector(make_beat_results(BEAT), make_beat_results(BEAT - 0.2), 180, 80))
    assert 4 < late.values["dyssynchrony_percent"] < 12


def test_weak_estimates_give_an_uncertain_orientation_and_a_note(make_beat_results):
    summary = summarise(make_beat_results(BEAT, septum=(0.1, 0.1)))
    assert summary.status == "ok"
    assert not summary.to_json()["segments_oriented"]
    assert "septum" in summary.notes[0]
    assert not estimate_orientation(make_beat_results([0], outflow=(0.0, 0.0))).certain


@pytest.mark.parametrize("orientation", [Orientation(0.3), Orientation(-2.0, mirrored=True)])
def test_segments_tile_the_wall(orientation):
    assert compute_cell_fractions(orientation).sum(axis=0) == pytest.approx(1)
    assert compute_cell_fractions(orientation, with_apex=False).sum(axis=0) == pytest.approx(1)
    segments = assign_vertex_segments(orientation)
    assert set(segments) == set(range(17))
    inferior = np.cos(AZIMUTHS - orientation.to_azimuth(270)).argmax()
    assert SEGMENTS[segments[-1 - SECTORS + inferior]].name == "basal inferior"


def test_walls_outside_the_sector_give_no_numbers(make_beat_results):
    visible = np.broadcast_to(np.sin(AZIMUTHS) > 0, (RINGS, SECTORS))
    summary = summarise(
        make_beat_results(BEAT, quality=Quality(np.ones((RINGS, SECTORS)), visible, 2.0, 0.3, 1.0))
    )
    assert summary.values["ef_percent"] is not None
    for name in ("gls_percent", "dyssynchrony_percent", "mass_g"):
        assert summary.values[name] is None
        assert "outside the sector" in summary.unavailable[name]
    segments = summary.to_json()["segments"]
    assert segments[0]["motion_mm"] is None
    assert segments[3]["motion_mm"] > 5


def test_mitral_excursion_is_the_base_displacement_toward_the_apex(make_beat_results):
    def translate(result):
        offset = np.array([0.3, 0, 1]) * (85 - result.endo.axes[2, 2])
        endo, epi = (dataclasses.replace(wall, base=offset) for wall in (result.endo, result.epi))
        return dataclasses.replace(result, endo=endo, epi=epi)

    summary = summarise(map(translate, make_beat_results(BEAT, 0.016)))
    assert summary.values["mitral_excursion_mm"] == pytest.approx(0.16 * 85)


def test_atrial_volumes_are_keyed_by_chamber_and_null_outside_the_sector(make_beat_results):
    results = make_beat_results(BEAT, 0.016)
    assert "not tracked" in summarise(results).unavailable["la_max_ml"]
    atria = [ChamberMesh(each.endo.vertices, SECTORS) for each in make_beat_results(BEAT + 0.38, scale=0.8)]
    results = [dataclasses.replace(r, chambers={LEFT_ATRIUM: a}) for r, a in zip(results, atria, strict=True)]
    summary = summarise(results)
    largest = 0.8**3 * compute_half_ellipsoid_ml(25, 85)
    expected = {"la_max_ml": largest, "la_min_ml": 0.4725 * largest, "la_ef_percent": 52.75}
    chambers = summary.to_document().chambers
    assert {key: chambers["la"][key] for key in expected} == pytest.approx(expected, rel=0.006)
    assert chambers["lv"]["edv_ml"] == pytest.approx(summary.values["edv_ml"], rel=1e-5)
    assert summary.typical.chamber_ml["la"] == pytest.approx([atrium.volume_ml for atrium in atria])
    results[19] = dataclasses.replace(results[19], chambers={LEFT_ATRIUM: None})
    summary = summarise(results)
    assert summary.status == "ok"
    assert all("sector" in summary.unavailable[key] for key in expected)


@pytest.fixture(scope="module")
def speckle_results(make_beat_results):
    """The myocardium shrinks by 20% at phase 0.5, later than ES, and twists by 8° by then."""
    results = make_beat_results(np.arange(20) / 20)
    lattice = seed_lattice(results[0].ventricle)
    mid_length = np.ptp(lattice[1, :, 0, 2])

    def deform(result):
        progress = math.sin(math.pi * result.index / 20) ** 2
        angle = np.radians(16 * progress) * lattice[..., 2] / mid_length
        xy = (lattice[..., 0] + 1j * lattice[..., 1]) * np.exp(1j * angle)
        points = (1 - 0.2 * progress) * np.stack([xy.real, xy.imag, lattice[..., 2]], axis=-1)
        return dataclasses.replace(result, motion=MaterialPoints(points, np.full(lattice.shape[1:3], 0.8)))

    return list(map(deform, results))


def test_speckle_measures_are_taken_at_es_and_at_their_peak(speckle_results):
    summary = summarise(speckle_results)
    progress = math.sin(0.4 * math.pi) ** 2
    assert summary.values["speckle_gcs_percent"] == pytest.approx(-20 * progress, abs=0.01)
    assert summary.values["speckle_gls_percent"] == pytest.approx(-20 * progress, abs=0.3)
    assert summary.values["twist_deg"] == pytest.approx(8 * progress, abs=0.1)
    for segment in summary.to_json()["segments"]:
        assert segment["circumferential_strain_percent"] == pytest.approx(-20 * progress, abs=0.01)
        assert segment["circumferential_peak_percent"] == pytest.approx(-20, abs=0.01)
        assert segment["circumferential_peak_time_percent"] == pytest.approx(50)
        assert segment["speckle_quality"] == pytest.approx(0.8)


def test_speckle_measures_are_null_with_the_motion_stage_reason(make_beat_results):
    summary = summarise(make_beat_results(BEAT, 0.016, motion_reason="the voxels are too coarse"))
    assert (summary.status, summary.unavailable["twist_deg"]) == ("ok", "the voxels are too coarse")
    assert summary.to_json()["segments"][0]["longitudinal_strain_percent"] is None


def test_unknown_handedness_withholds_twist_and_the_weakest_segment(speckle_results):
    summary = summarise(speckle_results, context=AcquisitionContext(handedness_known=False))
    assert "mirrored" in summary.unavailable["twist_deg"]
    assert summary.values["speckle_gcs_percent"] < -15
    assert (summary.weakest_segment, summary.orientation.certain) == (None, False)


def test_the_weakest_segment_comes_from_speckle_where_every_segment_has_it(speckle_results):
    regional = summarise(speckle_results).regional
    regional["area_strain_percent"][3] = -5
    regional["motion_mm"][8] = -5
    assert find_weakest_segment(regional) == 4
    regional["area_strain_percent"][0] = np.nan
    assert find_weakest_segment(regional) == 9
