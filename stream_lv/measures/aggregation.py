"""The combination of several beats into one set of measures."""

import statistics
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from stream_lv.measures.beat import MEASURES, Beat, Findings

_MAX_EF_SPREAD = 8
_MAX_EDV_SPREAD = 0.15
"""Beats of one heart differ by less: in points of EF, and as a fraction of EDV."""


def compute_median_findings(beats: Sequence[Beat]) -> Findings:
    """Each measure's median over the beats that have it, or else their most common reason."""
    rows = [beat.findings for beat in beats]
    medians: Findings = {}
    for key in MEASURES:
        values = [value for row in rows if not isinstance(value := row[key], str)]
        medians[key] = statistics.median(values) if values else statistics.mode(row[key] for row in rows)
    return medians


def derive_consistent_findings(findings: Findings) -> Findings:
    """Recompute the derived measures from the median volumes, so that the numbers agree with each other."""
    derived: Findings = {}
    edv, esv, heart_rate = findings["edv_ml"], findings["esv_ml"], findings["heart_rate_bpm"]
    if not isinstance(edv, str) and not isinstance(esv, str):
        derived = {
            "sv_ml": edv - esv,
            "ef_percent": 100 * (edv - esv) / edv,
            "cardiac_output_l_min": heart_rate
            if isinstance(heart_rate, str)
            else heart_rate * (edv - esv) / 1000,
        }
    for chamber in {measure.chamber for measure in MEASURES.values()}:
        largest, smallest = findings.get(f"{chamber}_max_ml"), findings.get(f"{chamber}_min_ml")
        if isinstance(largest, float) and isinstance(smallest, float):
            derived[f"{chamber}_ef_percent"] = 100 * (1 - smallest / largest)
    return findings | derived


def compute_median_regional(beats: Sequence[Beat]) -> dict[str, np.ndarray]:
    """The (17,) medians of each of `Beat.regional`, NaN where no beat has a value."""
    rows = [beat.regional for beat in beats]
    medians = {}
    for key in rows[0] if rows else ():
        ordered = np.sort([row[key] for row in rows], axis=0)
        counts, columns = np.isfinite(ordered).sum(axis=0), np.arange(ordered.shape[1])
        medians[key] = (ordered[(counts - 1) // 2, columns] + ordered[counts // 2, columns]) / 2
    return medians


def _get_ef_and_edv(beats: Sequence[Beat]) -> np.ndarray:
    """(2, n) for the beats that have both."""
    pairs = [(beat.ef_percent, beat.edv_ml) for beat in beats if beat.edv_ml is not None]
    return np.array(pairs, float).reshape(-1, 2).T


def check_beat_agreement(beats: Sequence[Beat]) -> str | None:
    """The reason to review beats that differ more than one heart's do, or None."""
    if (values := _get_ef_and_edv(beats)).size == 0:
        return None
    ef_spread, edv_spread = np.ptp(np.percentile(values, [20, 80], axis=1), axis=0)
    if ef_spread > _MAX_EF_SPREAD:
        return "the ejection fraction differs widely from beat to beat"
    if edv_spread > _MAX_EDV_SPREAD * np.median(values[1]):
        return "the end-diastolic volume differs widely from beat to beat"
    return None


def differ_across_jumps(beats: Sequence[Beat], jump_indices: Sequence[int]) -> bool:
    """Whether the median EF or EDV differs between the sections that these frame indices delimit."""
    sections = groupby(beats, key=lambda beat: int(np.searchsorted(jump_indices, beat.ed_frame, "right")))
    groups = [values for _, group in sections if (values := _get_ef_and_edv(list(group))).size]
    if len(groups) < 2:
        return False
    ef, edv = np.array([np.median(values, axis=1) for values in groups]).T
    return bool(np.ptp(ef) > _MAX_EF_SPREAD or np.ptp(edv) > _MAX_EDV_SPREAD * edv.max())


def is_erratic(beat: Beat) -> bool:
    """Whether the curve's total variation far exceeds that of one ejection and one filling."""
    curve = beat.endo_ml[:: 1 + len(beat.endo_ml) // 20]
    return bool(np.abs(curve - np.roll(curve, 1)).sum() > 1.4 * 2 * np.ptp(beat.endo_ml))
