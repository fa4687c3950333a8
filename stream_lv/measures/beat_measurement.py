"""The computation of one beat's measures from its frames."""

import math
import statistics

import numpy as np

from stream_lv.core.acquisition import PatientData
from stream_lv.measures.beat import CHAMBER_NAMES, MUSCLE_G_PER_ML, STRAINS, Beat, Findings, select_measures
from stream_lv.measures.body_size import compute_indices
from stream_lv.measures.cycle import Cycle
from stream_lv.measures.frame_sample import (
    AREA,
    CENTER,
    CONFIDENCE,
    NORMAL,
    THICKNESS,
    VISIBLE,
    VOLUME,
    FrameSample,
)
from stream_lv.measures.quality_score import MAX_EPI_ERROR, compute_quality_score
from stream_lv.measures.segments import RING_LEVELS, Orientation, compute_cell_fractions, estimate_orientation
from stream_lv.measures.strain import compute_strain_curves
from stream_lv.measures.timing import measure_timing
from stream_lv.motion.strain import SpeckleCurves, compute_speckle_curves

_MIN_VISIBLE_SEGMENTS = 12


def measure_beat(cycle: Cycle) -> Beat:
    """Every measure that the cycle's frames define. `validation` decides whether they can be trusted."""
    samples, volumes = cycle.samples, cycle.volumes_ml
    ed, es = samples[0], samples[cycle.es]
    orientation = estimate_orientation(samples)
    fractions = compute_cell_fractions(orientation)
    cell_ml = np.array([sample.cells[:, VOLUME] for sample in samples])
    cell_ml *= (volumes / cell_ml.sum(axis=1))[:, None]
    segment_ml = cell_ml @ fractions.T
    strain = compute_strain_curves(np.array([sample.sizes for sample in samples]))
    speckle = _track_speckle(cycle, fractions, orientation)
    chamber_ml, chamber_findings = _measure_chambers(cycle)

    at_ed, at_es = fractions @ ed.cells, fractions @ es.cells
    both = at_ed + at_es
    visible = both[:, VISIBLE] >= 0.5 * both[:, AREA]
    mask = np.where(visible, 1, np.nan)
    ed_thickness, es_thickness = (sums[:, THICKNESS] / sums[:, AREA] for sums in (at_ed, at_es))
    in_view = visible[:16] if visible.sum() >= _MIN_VISIBLE_SEGMENTS else slice(None)

    findings = {
        **_measure_ed_and_es(ed, es),
        **dict(zip(STRAINS, strain.min(axis=0).tolist(), strict=True)),
        **measure_timing(cycle, cell_ml @ compute_cell_fractions(orientation, with_apex=False)[in_view].T),
        **_sample_speckle_curves(speckle, cycle.es),
        **chamber_findings,
    }
    if len(samples) < 3:
        findings |= dict.fromkeys(STRAINS, "there are no frames between ED and ES")
    if visible.sum() < _MIN_VISIBLE_SEGMENTS:
        reason = f"{(~visible).sum()} of the 17 segments are outside the sector"
        findings |= dict.fromkeys([*STRAINS, "dyssynchrony_percent"], reason)
    return Beat(
        ed_frame=ed.index,
        es_frame=es.index,
        frames=np.array([sample.index for sample in samples]),
        phase=cycle.clock / (cycle.period or max(cycle.clock[-1], 1e-9)),
        endo_ml=volumes,
        segment_ml=segment_ml.astype(np.float32),
        strain_percent=strain.astype(np.float32),
        motion_mm=mask * (fractions @ _compute_inward_motion(ed.cells, es.cells)) / at_ed[:, AREA],
        thickening_percent=mask * 100 * (es_thickness / ed_thickness - 1),
        segment_ef_percent=mask * 100 * (1 - segment_ml[cycle.es] / segment_ml[0]),
        segment_confidence=mask * both[:, CONFIDENCE] / both[:, AREA],
        thickness_mm=(np.nan if isinstance(findings["mass_g"], str) else mask) * ed_thickness,
        orientation=orientation,
        speckle=None if isinstance(speckle, str) else speckle,
        chamber_ml=chamber_ml,
        period_frames=cycle.period_frames,
        period_s=cycle.period if cycle.is_timed else None,
    ).with_findings(findings | compute_indices(findings, PatientData()))


def compute_mass_g(sample: FrameSample) -> float | str:
    """The myocardial mass in one frame, or the reason that it has none."""
    if sample.epi_visible < 0.5:
        return "most of the epicardium is outside the sector"
    if sample.epi_error_mm > (limit_mm := MAX_EPI_ERROR * sample.length_mm):
        return (
            f"the epicardium is poorly seen: its expected error of {sample.epi_error_mm:.1f} mm "
            f"exceeds {limit_mm:.1f} mm"
        )
    return MUSCLE_G_PER_ML * (sample.epi_ml - sample.endo_ml)


def _measure_ed_and_es(ed: FrameSample, es: FrameSample) -> Findings:
    ef_percent = 100 * (1 - es.endo_ml / ed.endo_ml)
    return {
        "edv_ml": ed.endo_ml,
        "esv_ml": es.endo_ml,
        "sv_ml": ed.endo_ml - es.endo_ml,
        "ef_percent": ef_percent,
        "mass_g": compute_mass_g(ed),
        "sphericity": 1000 * ed.endo_ml / (math.pi / 6 * ed.length_mm**3),
        "length_mm": ed.length_mm,
        "mitral_diameter_mm": 2 * math.sqrt(ed.annulus_mm2 / math.pi),
        "mitral_excursion_mm": (es.base - ed.base) @ (ed.apex - ed.base) / ed.length_mm,
        "quality_score": "the tracker gave no estimate of the volume error"
        if ed.volume_error is None or es.volume_error is None
        else compute_quality_score(ed.volume_error, es.volume_error),
    }


def _compute_inward_motion(ed: np.ndarray, es: np.ndarray) -> np.ndarray:
    """(cells,) each cell's displacement along its inward normal in mm, times its area at ED."""
    displacement = es[:, CENTER] / es[:, AREA, None] - ed[:, CENTER] / ed[:, AREA, None]
    return -(displacement * ed[:, NORMAL]).sum(axis=1)


def _track_speckle(cycle: Cycle, fractions: np.ndarray, orientation: Orientation) -> SpeckleCurves | str:
    motions = [sample.motion for sample in cycle.samples]
    if reasons := [motion for motion in motions if isinstance(motion, str)]:
        return statistics.mode(reasons)
    closing = cycle.next_ed.motion if cycle.next_ed else None
    return compute_speckle_curves(
        [motion for motion in motions if not isinstance(motion, str)],
        [sample.index for sample in cycle.samples],
        next_ed=None if isinstance(closing, str) else closing,
        cell_fractions=fractions,
        ring_levels=RING_LEVELS,
        mirrored=orientation.mirrored and orientation.certain,
    )


def _sample_speckle_curves(curves: SpeckleCurves | str, es: int) -> Findings:
    keys = select_measures("speckle strain")
    if isinstance(curves, str):
        return dict.fromkeys(keys, curves)
    values = (*curves.global_percent[es], curves.twist_deg[es], curves.torsion_deg_cm[es])
    return dict(zip(keys, map(float, values), strict=True))


def _measure_chambers(cycle: Cycle) -> tuple[dict[str, np.ndarray], Findings]:
    """The (n,) volume curve of each further chamber that stays in view, and every chamber's measures."""
    curves: dict[str, np.ndarray] = {}
    findings: Findings = {}
    for chamber, name in CHAMBER_NAMES.items():
        if chamber == "lv":
            continue
        keys = (f"{chamber}_max_ml", f"{chamber}_min_ml", f"{chamber}_ef_percent")
        curve = np.array([sample.chamber_ml.get(chamber) for sample in cycle.samples], float)
        if not all(chamber in sample.chamber_ml for sample in cycle.samples):
            findings |= dict.fromkeys(keys, f"the {name} was not tracked")
        elif np.isnan(curve).any():
            findings |= dict.fromkeys(keys, f"the {name} is not fully inside the sector")
        else:
            curves[chamber] = curve
            findings |= zip(keys, (curve.max(), curve.min(), 100 * np.ptp(curve) / curve.max()), strict=True)
    return curves, findings
