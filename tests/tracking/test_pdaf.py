import itertools
import math

import numpy as np
import pytest
from scipy.stats import norm

from stream_lv.tracking.pdaf import EdgeCandidates, PdafParameters, update_with_nearest_edge, update_with_pdaf
from stream_lv.tracking.published.simplex_lattice import build_simplex_lattice, compute_simplex_normals

LATTICE = build_simplex_lattice(10, 20)
COUNT = 200
RULES = PdafParameters(2.0, 0.02, 8, 4.0, 40.0, as_published=False, strength_weight=0.0)


@pytest.fixture
def wall(make_half_ellipsoids):
    vertices = LATTICE.compute_vertices(make_half_ellipsoids().endo)
    return vertices[:COUNT], compute_simplex_normals(vertices, LATTICE.neighbors)[:COUNT], LATTICE.neighbors


def make_edge_candidates(*patches):
    """Candidates from (offset, lines) pairs, one slot each."""
    offset, strength = np.zeros((2, COUNT, len(patches)))
    for slot, (at, lines) in enumerate(patches):
        offset[lines, slot], strength[lines, slot] = at, 0.5
    return EdgeCandidates(offset, np.ones_like(offset), strength)


def test_every_vertex_has_three_mutual_neighbors_and_an_outward_normal(make_half_ellipsoids):
    neighbors = LATTICE.neighbors
    assert neighbors.shape == (COUNT + 20, 3)
    assert all(n in neighbors[other] for n, row in enumerate(neighbors) for other in row)
    vertices = LATTICE.compute_vertices(make_half_ellipsoids(radius=25, length=85).endo)
    true = vertices[:COUNT] / np.array([25, 25, 85]) ** 2
    true /= np.linalg.norm(true, axis=1, keepdims=True)
    assert (compute_simplex_normals(vertices, neighbors)[:COUNT] * true).sum(axis=1).min() > 0.97


def test_the_whole_wall_beats_nearer_clutter(wall):
    candidates = make_edge_candidates((3.0, slice(None)), (-0.5, slice(40, 80)))
    variance = np.full(COUNT, 100.0)
    assert update_with_pdaf(*wall, variance, candidates, RULES).offset[40:80].min() > 2.0
    assert update_with_nearest_edge(variance, candidates).offset[40:80].max() < 0


def test_the_mixture_equals_a_plain_kalman_bank(wall):
    patches = [(3.0, slice(0, 140)), (-2.0, slice(100, 200)), (7.0, slice(40, 100))]
    estimate = update_with_pdaf(*wall, np.full(COUNT, 4.0), make_edge_candidates(*patches), RULES)
    weights, means, variances = [], [], []
    for valid in itertools.product((False, True), repeat=3):
        weight, mean, seen = 1.0, np.zeros(COUNT), np.zeros(COUNT)
        for (offset, lines), chosen in zip(patches, valid, strict=True):
            prior = 0.05 + 0.9 * math.log(lines.stop - lines.start + 1) / math.log(COUNT + 1)
            density = norm.pdf(offset, scale=4) / (2 * norm.cdf(20, scale=4) - 1)
            weight *= density * prior if chosen else (1 - prior) / 40
            mean[lines] += chosen * 0.8 * offset
            seen[lines] += chosen
        if seen.max() <= 1:
            weights.append(weight)
            means.append(mean)
            variances.append(4 * (1 - 0.8 * seen))
    mean = np.average(means, axis=0, weights=weights)
    assert estimate.offset == pytest.approx(mean)
    spread = np.average(np.array(variances) + (np.array(means) - mean) ** 2, axis=0, weights=weights)
    assert estimate.variance == pytest.approx(spread)


def test_offsets_along_normals_reject_a_concentric_wall_that_vectors_accept(wall):
    far_ring = make_edge_candidates((15.0, slice(0, 60)))
    variance = np.full(COUNT, 100.0)
    published = RULES._replace(as_published=True, link_mm=20.0)
    assert update_with_pdaf(*wall, variance, far_ring, published).validity[0] > 0.9
    assert update_with_pdaf(*wall, variance, far_ring, RULES).validity[0] < 0.1


def test_patches_are_bounded_and_hold_one_candidate_a_line(wall):
    offset = np.random.default_rng(0).uniform(-6, 6, (COUNT, 4))
    candidates = EdgeCandidates(offset, np.ones_like(offset), np.full_like(offset, 0.5))
    estimate = update_with_pdaf(*wall, np.ones(COUNT), candidates, RULES)
    assert len(estimate.validity) == 8
    assert all(((estimate.patch == patch).sum(axis=1) <= 1).all() for patch in range(8))


def test_no_edges_leave_the_prediction(wall):
    estimate = update_with_pdaf(*wall, np.full(COUNT, 3.0), make_edge_candidates((1.0, slice(0, 0))), RULES)
    assert not estimate.offset.any()
    assert (estimate.variance == 3).all()
