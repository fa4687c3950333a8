"""The shape probabilistic data association filter (S-PDAF).

Santiago, Nascimento and Marques, doi 10.1109/JBHI.2014.2308424. Edge candidates on neighboring
vertices are linked into patches. Every way of calling the patches valid or invalid is an
interpretation with its own Kalman update, and the estimate is their weighted mixture.

Vertices are independent given an interpretation, so the mixture needs only each patch's summed weight.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_lv.core.kernels import kernel

SMALL_PATCH_PRIOR, LARGE_PATCH_PRIOR = 0.05, 0.95


class EdgeCandidates(NamedTuple):
    """Up to k edges on each of n lines. Arrays are float64 (n, k), and lengths are in mm.

    Attributes
    ----------
    offset
        Along the normal, from the predicted vertex.
    variance
        The measurement noise R.
    strength
        From 0 to 1, and 0 for an empty slot.
    """

    offset: np.ndarray
    variance: np.ndarray
    strength: np.ndarray


class PdafParameters(NamedTuple):
    """How patches are built and weighed.

    Attributes
    ----------
    link_mm
        Candidates are linked when they lie nearer than this.
    min_patch_fraction
        Patches on a smaller fraction of the vertices are dropped.
    max_patches
        Only the largest are kept, which bounds the interpretations at 2 to this power.
    sigma_mm, line_mm
        The spread of a valid patch's mean offset, and the length of a search line.
    as_published
        Link by distance in space and average offsets as vectors. Otherwise both go along the normals,
        where the offsets of a concentric wrong wall do not cancel.
    strength_weight
        The power to which the odds of a patch's mean strength enter its likelihood. The paper's is 0.
    """

    link_mm: float
    min_patch_fraction: float
    max_patches: int
    sigma_mm: float
    line_mm: float
    as_published: bool
    strength_weight: float


class PdafEstimate(NamedTuple):
    """The filter's result.

    Attributes
    ----------
    offset, variance
        (n,) the mixture's mean along each normal, and its variance.
    patch
        (n, k) each candidate's patch, or −1.
    validity
        The probability that each patch is valid.
    """

    offset: np.ndarray
    variance: np.ndarray
    patch: np.ndarray
    validity: np.ndarray


def update_with_pdaf(
    vertices: np.ndarray,
    normals: np.ndarray,
    neighbors: np.ndarray,
    variance: np.ndarray,
    candidates: EdgeCandidates,
    parameters: PdafParameters,
) -> PdafEstimate:
    """Update predicted vertices (n, 3), whose variance (n,) lies along their unit normals.

    `neighbors` is (n, any). Entries that are negative, or n or more, are ignored.
    """
    offset, noise, strength = candidates
    patch, areas = _link_patches(vertices, normals, neighbors, offset, strength, parameters)
    validity = _compute_validity(normals, offset, strength, patch, areas, parameters)
    return PdafEstimate(*_compute_mixture(variance, offset, noise, patch, validity), patch, validity)


def update_with_nearest_edge(variance: np.ndarray, candidates: EdgeCandidates) -> PdafEstimate:
    """A plain Kalman update that trusts the edge nearest to each vertex, for comparison."""
    offset, noise, strength = candidates
    distance = np.where(strength > 0, np.abs(offset), np.inf)
    nearest = (np.arange(offset.shape[1]) == distance.argmin(axis=1)[:, None]) & (strength > 0)
    patch, validity = nearest.astype(np.int64) - 1, np.ones(1)
    return PdafEstimate(*_compute_mixture(variance, offset, noise, patch, validity), patch, validity)


@kernel
def _link_patches(
    vertices: np.ndarray,
    normals: np.ndarray,
    neighbors: np.ndarray,
    offset: np.ndarray,
    strength: np.ndarray,
    parameters: PdafParameters,
) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's patch, numbered from the largest, and the patches' areas."""
    lines, slots = offset.shape
    found, sizes = np.full((lines, slots), -1), np.zeros(lines * slots, np.int64)
    patch_on_line, stack = np.full(lines, -1), np.empty(lines, np.int64)
    gaps = np.empty((slots, slots))
    count = 0
    for seed in range(lines * slots):
        line, slot = seed % lines, seed // lines
        if strength[line, slot] <= 0 or found[line, slot] >= 0:
            continue
        found[line, slot], patch_on_line[line], stack[0], stack_size = count, count, line * slots + slot, 1
        while stack_size:
            stack_size -= 1
            line, slot = stack[stack_size] // slots, stack[stack_size] % slots
            sizes[count] += 1
            for side in range(neighbors.shape[1]):
                other = neighbors[line, side]
                if other < 0 or other >= lines or patch_on_line[other] == count:
                    continue
                nearest_slot = 0
                for a in range(slots):
                    for b in range(slots):
                        gaps[a, b] = (offset[line, a] - offset[other, b]) ** 2
                        if strength[line, a] <= 0 or strength[other, b] <= 0:
                            gaps[a, b] = 1e30
                        elif parameters.as_published:
                            gaps[a, b] = 0.0
                            for axis in range(3):
                                here = vertices[line, axis] + offset[line, a] * normals[line, axis]
                                there = vertices[other, axis] + offset[other, b] * normals[other, axis]
                                gaps[a, b] += (here - there) ** 2
                        if a == slot and gaps[a, b] < gaps[a, nearest_slot]:
                            nearest_slot = b
                linked = gaps[slot, nearest_slot] < parameters.link_mm**2 and found[other, nearest_slot] < 0
                for a in range(slots):
                    linked = linked and gaps[slot, nearest_slot] <= gaps[a, nearest_slot]
                if linked:
                    found[other, nearest_slot], patch_on_line[other] = count, count
                    stack[stack_size] = other * slots + nearest_slot
                    stack_size += 1
        count += 1

    rank, areas = np.full(count + 1, -1), np.zeros(parameters.max_patches, np.int64)
    kept = 0
    while kept < parameters.max_patches:
        largest = 0
        for each in range(count):
            if sizes[each] > sizes[largest]:
                largest = each
        if sizes[largest] < max(parameters.min_patch_fraction * lines, 1):
            break
        rank[largest], areas[kept], sizes[largest] = kept, sizes[largest], 0
        kept += 1
    for line in range(lines):
        for slot in range(slots):
            found[line, slot] = rank[found[line, slot]]
    return found, areas[:kept]


@kernel
def _compute_validity(
    normals: np.ndarray,
    offset: np.ndarray,
    strength: np.ndarray,
    patch: np.ndarray,
    areas: np.ndarray,
    parameters: PdafParameters,
) -> np.ndarray:
    """For each patch, the summed weight of the interpretations in which it is valid."""
    lines, slots = offset.shape
    count = len(areas)
    sums, conflicts = np.zeros((count, 5)), np.zeros(count, np.int64)
    for line in range(lines):
        for slot in range(slots):
            each = patch[line, slot]
            if each < 0:
                continue
            for axis in range(3):
                sums[each, axis] += offset[line, slot] * normals[line, axis]
            sums[each, 3] += abs(offset[line, slot])
            sums[each, 4] += strength[line, slot]
            for other in range(slots):
                if other != slot and patch[line, other] >= 0:
                    conflicts[each] |= 1 << patch[line, other]

    # Each patch multiplies an interpretation's weight by its odds when valid, and by 1 when not.
    sigma = parameters.sigma_mm
    on_line = math.erf(parameters.line_mm / (2 * math.sqrt(2) * sigma)) * math.sqrt(2 * math.pi) * sigma
    weights = np.zeros(1 << count)
    weights[0] = total = 1.0
    validity = np.zeros(count)
    for each in range(count):
        distance = sums[each, 3]
        if parameters.as_published:
            distance = math.sqrt(sums[each, 0] ** 2 + sums[each, 1] ** 2 + sums[each, 2] ** 2)
        likelihood = math.exp(-0.5 * (distance / areas[each] / sigma) ** 2) / on_line
        size = math.log(areas[each] + 1) / math.log(lines + 1)
        prior = SMALL_PATCH_PRIOR + (LARGE_PATCH_PRIOR - SMALL_PATCH_PRIOR) * size
        support = min(sums[each, 4] / areas[each], 0.98)
        odds = (
            likelihood
            * parameters.line_mm
            * prior
            / (1 - prior)
            * (support / (1 - support)) ** parameters.strength_weight
        )
        for others in range(1 << each):
            if others & conflicts[each] == 0:
                weight = weights[others] * odds
                weights[others | 1 << each] = weight
                total += weight
                validity[each] += weight
                for member in range(each):
                    validity[member] += weight * (others >> member & 1)
    for each in range(count):
        validity[each] /= total
    return validity


@kernel
def _compute_mixture(
    variance: np.ndarray, offset: np.ndarray, noise: np.ndarray, patch: np.ndarray, validity: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The Kalman bank's mean, and its variance: the members' own, plus the spread of their means."""
    means, variances = np.zeros(len(variance)), np.empty(len(variance))
    for line in range(len(variance)):
        second_moment = variance[line]
        for slot in range(offset.shape[1]):
            if patch[line, slot] >= 0:
                weight = validity[patch[line, slot]]
                gain = variance[line] / (variance[line] + noise[line, slot])
                means[line] += weight * gain * offset[line, slot]
                second_moment += weight * gain * (gain * offset[line, slot] ** 2 - variance[line])
        variances[line] = second_moment - means[line] ** 2
    return means, variances
