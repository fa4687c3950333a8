from dataclasses import replace

import numpy as np
import pytest

from stream_lv import files
from stream_lv.core.acquisition import AcquisitionContext, EcgTrace, PatientData
from stream_lv.core.messages import ChamberMesh, MaterialPoints, Quality, Result
from stream_lv.core.surface import RINGS, SECTORS, Surface
from stream_lv.results.source import SourceReference
from stream_lv.results.writer import ResultWriter
from stream_lv.simulate import SimulatedLoop


@pytest.fixture(autouse=True)
def state_directory(tmp_path_factory, monkeypatch):
    """Every test writes the same images, so each needs its own record of their locations."""
    monkeypatch.setenv("XDG_STATE_HOME", str(directory := tmp_path_factory.mktemp("state")))
    return directory


@pytest.fixture(scope="session")
def simulated_results():
    """A small loop's frames, and its true walls as results."""
    loop = SimulatedLoop("rca", frames=12, shape=(52, 44, 56))
    rng = np.random.default_rng(0)
    results = []
    for n, time_s in enumerate(loop.times_s.tolist()):
        walls = loop.ventricle(n)
        quality = Quality(
            rng.uniform(0.5, 2, (RINGS, SECTORS)), rng.random((RINGS, SECTORS)) > 0.1, 1.5, 0.9, 1.0
        )
        results.append(
            Result(n, time_s, "tracking", walls.endo, walls.epi, 0.8, (), quality, (0.9, 0), (0.7, -0.5))
        )
    return list(loop), results


@pytest.fixture(scope="session")
def full_results(simulated_results):
    """The results with material points and an atrium, which is a mirrored copy of the cavity."""
    results = []
    for result, opposite in zip(simulated_results[1], np.roll(simulated_results[1], 5), strict=True):
        endo, epi = (wall.rings[1::2, ::2] for wall in (result.endo, result.epi))
        motion = MaterialPoints(np.float32([endo, (endo + epi) / 2, epi]), np.ones((16, 24), np.float32))
        atrium = Surface(result.endo.base, opposite.endo.axes * [[0.8], [-0.8], [-0.55]], opposite.endo.radii)
        results.append(replace(result, motion=motion, chambers={"la": ChamberMesh(atrium.vertices, SECTORS)}))
    return results


@pytest.fixture
def full_result(simulated_results, full_results, tmp_path, monkeypatch):
    """The directory of a result with every measure, an ECG, a label and a reader's note."""
    files.write(path := tmp_path / "full.dcm", simulated_results[0])
    times_s = np.linspace(0, 1.2, 300)
    context = AcquisitionContext(
        PatientData(height_m=1.8, weight_kg=60, sex="M"),
        ecg=EcgTrace(times_s, np.sinc(40 * (times_s - 0.03))),
        notes=("40 s was read as 40 ms",),
    )
    monkeypatch.setattr("stream_lv.results.writer.get_context", lambda _: context)
    with ResultWriter(tmp_path / "full", source=SourceReference(path)) as writer:
        writer.replace(full_results)
        extra = {"label": "Case <7> $x$", "patient_overrides": PatientData(weight_kg=80)}
        writer.finish(simulated_results[0], extra=extra)
    return writer.directory


@pytest.fixture
def write_result(simulated_results, tmp_path):
    """Writes the loop under a given name, and a result of it."""

    def write(results=simulated_results[1], name="loop.seq.nrrd", **options):
        path = tmp_path / name
        if not path.exists():
            files.write(path, simulated_results[0])
        writer = ResultWriter(tmp_path / "result", source=SourceReference(path), **options)
        for result in results:
            writer.add(result)
        writer.finish(simulated_results[0])
        return writer.directory

    return write
