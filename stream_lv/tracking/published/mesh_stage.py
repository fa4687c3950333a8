"""The published deformable surface, run on both walls of every frame."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from stream_lv.core.messages import Evidence, Feedback, Patches, Quality, Result
from stream_lv.core.settings import Settings
from stream_lv.core.surface import RINGS, SECTORS, Surface, Ventricle
from stream_lv.tracking.pdaf import EdgeCandidates, PdafEstimate, PdafParameters, update_with_pdaf
from stream_lv.tracking.prediction import correct_with_ellipses
from stream_lv.tracking.profiles import sample_profiles
from stream_lv.tracking.published.deformable_meshes import (
    VERTICES_PER_SLICE,
    ConicMesh,
    DeformableMesh,
    SimplexMesh,
)
from stream_lv.tracking.published.edge_detection import compute_step_response, find_peaks
from stream_lv.tracking.quality import make_lost_result
from stream_lv.tracking.shape_model import fit_ventricle

CAVEAT = "the published methods do not check that the chamber is the left ventricle"

_LINK_MM, _MIN_PATCH_FRACTION, _MAX_PATCHES = 10.0, 0.1, 10
_CONVERGED_MM = 0.03
_WALL_MM = (4.0, 18.0)  # where the epicardium is sought, from the endocardium
_MIN_DARKER_FRACTION = 0.7  # the fraction of lines on which a cavity is darker than its wall
_PLAUSIBLE_ML = (3.0, 800.0)
_BASE_GRID_SIDE = 7
_LENGTH_PER_AREA = 0.3  # a ventricle shortens by about a fifth while its cross-section halves


class PaperMeshSettings(Settings):
    kind: Literal["simplex", "conic"] = "simplex"

    slices: int = Field(16, ge=4, le=64)
    """Slices of 20 vertices, from base to apex."""

    line_mm: float = Field(24.0, gt=0, le=100)
    """V, the length of a search line."""

    sigma_mm: float = Field(5.0, ge=0.1)
    """σ, the spread of a valid patch's mean offset."""

    process_mm: float = Field(2.0, gt=0)
    """The square root of Q, the random walk's variance in each iteration."""

    edge_mm: float = Field(2.0, gt=0)
    """The square root of R, an edge's variance."""

    iterations: int = Field(40, ge=1, le=1000)
    """The most iterations for one wall."""

    class_weight: float = Field(0.5, ge=0, le=100)
    """How much a change from blood to muscle in the classes adds to the matched filter."""

    ellipse_weight: float = Field(0.2, ge=0, le=1)
    """How far well-fitting ellipses draw the predicted center and width."""


@dataclass(frozen=True, eq=False)
class _Iteration:
    """One pass of the filter: its vertices, their normals, the candidates' offsets, and the estimate."""

    vertices: np.ndarray
    normals: np.ndarray
    offsets: np.ndarray
    estimate: PdafEstimate

    def compute_error_mm(self) -> np.ndarray:
        return np.sqrt(self.estimate.variance + self.estimate.offset**2)

    def build_patches(self) -> Patches:
        line, slot = np.nonzero(self.estimate.patch >= 0)
        patch = self.estimate.patch[line, slot]
        points = self.vertices[line] + self.offsets[line, slot, None] * self.normals[line]
        return Patches(points, patch, self.estimate.validity[patch])


class PaperMeshStage:
    """Deforms a simplex or conic mesh from the guide. Lengths suit an adult, and scale with a new start."""

    def __init__(self, settings: PaperMeshSettings) -> None:
        self._settings = settings
        self._scale: float | None = None

    def process(self, evidence: Evidence) -> tuple[Result, Feedback]:
        guide, stamp = evidence.guide, (evidence.index, evidence.region.time_s)
        failure = make_lost_result(*stamp, evidence.received_s), Feedback(None, index=evidence.index)
        if guide is None:
            return failure
        expected_ml = guide.endo.volume_ml
        if evidence.fresh or self._scale is None:
            self._scale = min(guide.scale, 1.0)
        if evidence.ellipses is not None:
            guide = correct_with_ellipses(guide, evidence.ellipses, self._settings.ellipse_weight)
        fitter = _WallFitter(evidence, self._settings, self._scale)
        endo = fitter.deform(guide.endo)
        epi = fitter.deform(guide.epi, endo.vertices)
        axes = guide.endo.axes
        ventricle = fit_ventricle(
            endo.vertices, epi.vertices, guide.endo.base, guide.endo.normal, reference=axes[0]
        )
        widening = 1.0 if evidence.fresh else ventricle.endo.volume_ml / expected_ml
        ventricle, base_error_mm = fitter.move_base(ventricle, widening)
        if not (fitter.is_cavity(endo) and _PLAUSIBLE_ML[0] < ventricle.endo.volume_ml < _PLAUSIBLE_ML[1]):
            return failure

        rings = ventricle.endo.rings.reshape(-1, 3)
        nearest = (
            ((endo.vertices**2).sum(axis=1) - 2 * rings @ endo.vertices.T)
            .argmin(axis=1)
            .reshape(RINGS, SECTORS)
        )
        quality = Quality(
            endo.compute_error_mm()[nearest],
            fitter.find_imaged_vertices(endo)[nearest],
            float(epi.compute_error_mm().mean()),
            float(fitter.find_imaged_vertices(epi).mean()),
            base_error_mm,
        )
        result = Result(
            *stamp,
            "doubtful",
            ventricle.endo,
            ventricle.epi,
            confidence=float(quality.confidence.mean()),
            reasons=(CAVEAT,),
            quality=quality,
            patches=endo.build_patches(),
            received_s=evidence.received_s,
            signature=evidence.signature,
        )
        return result, Feedback(ventricle, fitter.line_mm / 3, evidence.index)


def _lengthen_ventricle(ventricle: Ventricle, fraction: float) -> Ventricle:
    """The ventricle with its base moved away from the apex, by a fraction of the cavity's length."""
    shift = min(max(fraction, -0.3), 0.3) * ventricle.endo.axes[2]
    walls = ventricle.endo, ventricle.epi
    return Ventricle(
        *(Surface(w.base - shift, np.vstack([w.axes[:2], w.axes[2] + shift]), w.radii) for w in walls)
    )


class _WallFitter:
    """The filter and the iteration, on one frame's evidence."""

    def __init__(self, evidence: Evidence, settings: PaperMeshSettings, scale: float) -> None:
        self._evidence, self._settings, self._scale = evidence, settings, scale
        self.line_mm = settings.line_mm * scale
        self._process_variance = (settings.process_mm * scale) ** 2

    def deform(self, surface: Surface, endo: np.ndarray | None = None) -> _Iteration:
        """Iterate until the mesh stops moving. Given the `endo` vertices, seek the epicardium beyond them."""
        mesh: DeformableMesh = (SimplexMesh if self._settings.kind == "simplex" else ConicMesh)(
            surface, self._settings.slices
        )
        momentum, internal, external = mesh.constants
        # The published link suits a normal cavity. On a wider wall, neighbors lie further apart than it.
        link_mm = max(
            _LINK_MM * self._scale, 3 * np.pi * float(np.linalg.norm(surface.axes[0])) / VERTICES_PER_SLICE
        )
        vertices = previous = mesh.vertices
        variance = np.zeros(len(vertices))
        for _ in range(self._settings.iterations):
            iteration = self._run_iteration(
                vertices,
                mesh.compute_normals(vertices),
                mesh.neighbors,
                variance + self._process_variance,
                link_mm,
                endo,
            )
            variance = iteration.estimate.variance
            step = momentum * (vertices - previous) + internal * mesh.compute_internal_force(vertices)
            step += external * iteration.estimate.offset[:, None] * iteration.normals
            previous, vertices = vertices, vertices + step
            if np.abs((step * iteration.normals).sum(axis=1)).mean() < _CONVERGED_MM * self._scale:
                break
        return replace(
            iteration,
            estimate=iteration.estimate._replace(variance=np.minimum(variance, self.line_mm**2 / 12)),
        )

    def move_base(self, ventricle: Ventricle, widening: float) -> tuple[Ventricle, float]:
        """Move the mitral plane, and give its error.

        An open valve has no edge, so the plane is predicted from the growth of the cross-section. A flat
        grid of search lines then corrects it.
        """
        ventricle = _lengthen_ventricle(ventricle, widening**_LENGTH_PER_AREA - 1)
        endo = ventricle.endo
        up = endo.normal
        row, column = np.indices((_BASE_GRID_SIDE, _BASE_GRID_SIDE)).reshape(2, -1)
        grid = endo.base + (np.column_stack([row, column]) / (_BASE_GRID_SIDE - 1) - 0.5) @ endo.axes[:2]
        index = row * _BASE_GRID_SIDE + column
        sides = np.where(column > 0, index - 1, -1), np.where(column < _BASE_GRID_SIDE - 1, index + 1, -1)
        neighbors = np.column_stack([*sides, index - _BASE_GRID_SIDE, index + _BASE_GRID_SIDE])
        variance = np.full(len(grid), 4 * self._process_variance)
        estimate = self._run_iteration(
            grid, np.tile(-up, (len(grid), 1)), neighbors, variance, _LINK_MM * self._scale
        ).estimate
        fraction = float(np.median(estimate.offset) / (endo.axes[2] @ up))
        return _lengthen_ventricle(ventricle, fraction), float(np.sqrt(estimate.variance.mean()))

    def find_imaged_vertices(self, iteration: _Iteration) -> np.ndarray:
        """Whether each vertex lies in the sector."""
        return self._sample_profiles(iteration, 1)[0] >= 1

    def is_cavity(self, iteration: _Iteration) -> bool:
        """Whether enough of the surface is imaged, and darker inside than outside."""
        gray = self._sample_profiles(iteration, 20)
        gray = gray[:, gray.min(axis=0) >= 1]
        darker = np.count_nonzero(gray[:8].mean(axis=0) + 1 < gray[-8:].mean(axis=0))
        return bool(darker > _MIN_DARKER_FRACTION * max(gray.shape[1], len(iteration.vertices) / 3))

    def _sample_profiles(self, iteration: _Iteration, samples: int) -> np.ndarray:
        region = self._evidence.region
        return sample_profiles(
            region.voxels, region.geometry, iteration.vertices, iteration.normals * self._scale, samples
        )

    def _run_iteration(
        self,
        vertices: np.ndarray,
        normals: np.ndarray,
        neighbors: np.ndarray,
        variance: np.ndarray,
        link_mm: float,
        endo: np.ndarray | None = None,
    ) -> _Iteration:
        evidence, settings = self._evidence, self._settings
        response = compute_step_response(
            evidence.region, evidence.classes, settings.class_weight, vertices, normals, self.line_mm
        )
        # Beyond the wall lies bright pericardium or dark blood, so an epicardial edge may go either way.
        offsets, found = find_peaks(response if endo is None else np.abs(response), self.line_mm)
        if endo is not None:
            nearest = ((endo**2).sum(axis=1) - 2 * vertices @ endo.T).argmin(axis=1)
            wall_mm = (
                ((vertices - endo[nearest]) * normals).sum(axis=1, keepdims=True) + offsets
            ) / self._scale
            found &= (wall_mm > _WALL_MM[0]) & (wall_mm < _WALL_MM[1])
        noise = np.full(offsets.shape, (settings.edge_mm * self._scale) ** 2)
        candidates = EdgeCandidates(offsets, noise, found.astype(float))
        parameters = PdafParameters(
            link_mm,
            _MIN_PATCH_FRACTION,
            _MAX_PATCHES,
            settings.sigma_mm * self._scale,
            self.line_mm,
            True,
            0.0,
        )
        return _Iteration(
            vertices,
            normals,
            offsets,
            update_with_pdaf(vertices, normals, neighbors, variance, candidates, parameters),
        )
