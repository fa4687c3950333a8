from dataclasses import replace

import nrrd
import numpy as np
import pytest

from stream_lv import files
from stream_lv.core.frame import Frame, Geometry
from stream_lv.errors import InputError
from stream_lv.evaluate.cases import find_cases
from stream_lv.evaluate.ground_truth import LabelValues
from stream_lv.evaluate.metrics import compare_surface
from stream_lv.evaluate.scores import compute_true_measures
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.session import track_recording
from stream_lv.results import audit_log
from stream_lv.results.stored import load


def assert_matches_truth(case, scan, frames, epi=True):
    assert (case.truth.ed_frame, case.truth.es_frame) == tuple(frames)
    for frame, n in zip(frames, (0, 2), strict=True):
        walls = case.truth.walls[frame]
        assert compare_surface(scan.walls[n].endo, *walls.endo).mean_mm < 0.35
        assert (compare_surface(scan.walls[n].epi, *walls.epi).mean_mm < 0.35) if epi else walls.epi is None
    true_ef = 100 * (1 - scan.walls[2].endo.volume_ml / scan.walls[0].endo.volume_ml)
    assert compute_true_measures(case)["ef_percent"] == pytest.approx(true_ef, abs=1)
    assert compute_true_measures(case)["edv_ml"] == pytest.approx(scan.walls[0].endo.volume_ml, rel=0.02)


def write_loop(scan, directory, labels, name="a_gt.seq.nrrd"):
    files.write(directory / "a.seq.nrrd", scan.frames)
    files.write(
        directory / name, [replace(frame, voxels=v) for frame, v in zip(scan.frames, labels, strict=False)]
    )


def test_simulator_truth(labelled_scan, tmp_path):
    files.write(tmp_path / "a.dcm", labelled_scan.frames)
    files.write(tmp_path / "unlabelled.dcm", labelled_scan.frames)
    labelled_scan.save_truth(tmp_path / "a.truth.npz")
    (case,) = find_cases([tmp_path])
    assert case.name == "a"
    assert_matches_truth(case.open(), labelled_scan, (0, 2))
    assert -25 < case.open().truth.gls_percent < -14
    assert [case.name for case in find_cases([tmp_path, tmp_path / "a.dcm"])] == ["a", "a (2)"]


def test_cetus_is_read_as_meters_and_says_so(labelled_scan, tmp_path):
    labelled_scan.as_cetus(tmp_path)
    (found,) = find_cases([tmp_path])
    case = found.open()
    assert (found.name, case.phases) == ("patient01", ("ED", "ES"))
    assert "meters" in case.notes[0]
    assert_matches_truth(case, labelled_scan, (0, 1), epi=False)


def test_a_tiny_spacing_is_refused_outside_cetus(labelled_scan, tmp_path):
    labelled_scan.save(tmp_path / "a.nii.gz", labelled_scan.frames[0].voxels, 0.001)
    labelled_scan.save(tmp_path / "a_gt.nii.gz", labelled_scan.labels[0], 0.001)
    with pytest.raises(InputError, match="--spacing"):
        find_cases([tmp_path])[0].open()


@pytest.mark.parametrize("mesh_directory", ["Images/Patient1", "Truth/Patient1", "GroundTruth"])
def test_cetus_of_2014(labelled_scan, tmp_path, mesh_directory):
    directory = tmp_path / "Images/Patient1"
    (tmp_path / mesh_directory).mkdir(parents=True)
    for n in range(5):
        labelled_scan.save(directory / f"Patient1_frame{n + 1:02d}.mhd", labelled_scan.frames[n].voxels)
    (directory / "Patient1_ED_ES_time.txt").write_bytes(b"ED time: frame 1\r\nES time: frame 3\r\n")
    for phase, n in (("ED", 0), ("ES", 2)):
        endo = labelled_scan.walls[n].endo
        with open(tmp_path / mesh_directory / f"Patient1_{phase}_truth.vtk", "w") as file:
            file.write(
                f"# vtk DataFile Version 3.0\nx\nASCII\nDATASET POLYDATA\nPOINTS {len(endo.vertices)} float\n"
            )
            np.savetxt(file, endo.vertices)
            file.write(f"POLYGONS {len(endo.faces)} {4 * len(endo.faces)}\n")
            np.savetxt(file, endo.faces, "3 %d %d %d")
    (case,) = find_cases([tmp_path])
    assert len(case.open().frames) == 5
    assert_matches_truth(case.open(), labelled_scan, (0, 2), epi=False)


def test_mitea_pairs_its_scans(labelled_scan, tmp_path):
    labelled_scan.as_mitea(tmp_path)
    labelled_scan.as_mitea(tmp_path, "MITEA_001_scan2", [("ES", 2)])
    pair, single = find_cases([tmp_path])
    assert (pair.name, single.name) == ("MITEA_001_scan1", "MITEA_001_scan2")
    assert_matches_truth(pair.open(), labelled_scan, (0, 1))
    known = {name for name, value in compute_true_measures(single.open()).items() if value}
    assert known == {"esv_ml", "mass_g"}


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 2, 1)])
def test_the_cavity_is_the_label_inside_and_empty_frames_are_skipped(labelled_scan, tmp_path, values):
    write_loop(
        labelled_scan,
        tmp_path,
        [np.uint8(values)[labels] * (n != 1) for n, labels in enumerate(labelled_scan.labels)],
    )
    assert_matches_truth(find_cases([tmp_path])[0].open(), labelled_scan, (0, 2))


def test_many_label_values_must_be_named(labelled_scan, tmp_path):
    labels = [volume * 2 for volume in labelled_scan.labels]
    for volume in labels:
        volume[:4, :4, :4] = 7
    write_loop(labelled_scan, tmp_path, labels, "mine.nrrd")
    paths = [tmp_path / "a.seq.nrrd"], tmp_path / "mine.nrrd"
    with pytest.raises(InputError, match=r"2, 4, 7.*--cavity"):
        find_cases(*paths)[0].open()
    assert_matches_truth(find_cases(*paths, LabelValues(4, 2))[0].open(), labelled_scan, (0, 2))


def test_labels_that_do_not_belong_are_refused(labelled_scan, tmp_path):
    with pytest.raises(InputError, match="no labelled recording"):
        find_cases([tmp_path])
    write_loop(labelled_scan, tmp_path, labelled_scan.labels[:2])
    with pytest.raises(InputError, match=f"2 frames for the {len(labelled_scan.frames)} of"):
        find_cases([tmp_path])[0].open()
    write_loop(labelled_scan, tmp_path, [0 * labels for labels in labelled_scan.labels])
    with pytest.raises(InputError, match="no cavity"):
        find_cases([tmp_path])[0].open()
    shifted = Geometry(labelled_scan.loop.geometry.spacing_mm, (900.0, 0.0, 0.0))
    files.write(
        tmp_path / "a_gt.seq.nrrd", [replace(frame, geometry=shifted) for frame in labelled_scan.frames]
    )
    with pytest.raises(InputError, match="lies outside"):
        find_cases([tmp_path])[0].open()
    (tmp_path / "a.truth.npz").write_text("no archive")
    with pytest.raises(InputError, match=r"a\.truth\.npz"):
        find_cases([tmp_path])[0].open()


def test_label_archive_with_an_atrium(labelled_scan, tmp_path):
    files.write(tmp_path / "a.seq.nrrd", [labelled_scan.frames[0], labelled_scan.frames[2]])
    labels = np.uint8([0, 2, 1])[np.stack([labelled_scan.labels[0], labelled_scan.labels[2]])]
    labels[1, :10, :10, :10] = 3
    np.savez(tmp_path / "a.labels.npz", labels=labels)
    case = find_cases([tmp_path])[0].open()
    assert (case.phases, list(case.truth.atria)) == (("ED", "ES"), [1])
    assert_matches_truth(case, labelled_scan, (0, 1))
    assert case.truth.atria[1].volume_ml == pytest.approx(
        np.prod(labelled_scan.frames[0].spacing_mm), rel=0.08
    )


def test_layers_of_a_segmentation_are_merged(labelled_scan, tmp_path):
    frame, labels = labelled_scan.frames[0], labelled_scan.labels[0]
    files.write(tmp_path / "a.nrrd", [frame])
    header = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([[np.nan] * 3, frame.geometry.steps[::-1]]),
        "kinds": ["list", "domain", "domain", "domain"],
        **{f"Segment{n}_{key}": value for n in (0, 1) for key, value in (("Layer", n), ("LabelValue", 1))},
    }
    nrrd.write(
        str(tmp_path / "a.seg.nrrd"),
        np.stack([labels == 2, labels > 0], -1).astype("u1"),
        header,
        index_order="C",
    )
    walls = find_cases([tmp_path])[0].open().truth.walls[0]
    assert walls.endo.volume_ml == pytest.approx(labelled_scan.walls[0].endo.volume_ml, rel=0.02)
    assert walls.epi.volume_ml == pytest.approx(labelled_scan.walls[0].epi.volume_ml, rel=0.02)


def test_labels_on_the_image_grid_must_not_state_another_spacing(labelled_scan, tmp_path):
    files.write(tmp_path / "a.nrrd", labelled_scan.frames[:1])
    files.write(tmp_path / "a_gt.nrrd", [Frame(labelled_scan.labels[0], None, Geometry((1, 1, 1)))])
    volume_ml = find_cases([tmp_path])[0].open().truth.walls[0].endo.volume_ml
    assert volume_ml == pytest.approx(labelled_scan.walls[0].endo.volume_ml, rel=0.02)
    files.write(tmp_path / "a_gt.nrrd", [Frame(labelled_scan.labels[0], None, Geometry((1.3, 1.3, 1.3)))])
    with pytest.raises(InputError, match="two spacings disagree"):
        find_cases([tmp_path])[0].open()


def test_only_accepted_results_are_labels(labelled_scan, tmp_path):
    files.write(tmp_path / "a.seq.nrrd", labelled_scan.frames)
    directory = tmp_path / "results/a"
    summary = track_recording(files.read(tmp_path / "a.seq.nrrd"), directory, load_config("default"))
    with pytest.raises(InputError, match="no labelled recording"):
        find_cases([tmp_path])
    digest = audit_log.hash_current_summary(directory)
    entry = audit_log.AuditEntry(
        reader="r", action="accept", edit_count=0, before={}, after={}, summary_sha256=digest
    )
    audit_log.append_audit_entry(directory, entry)
    (found,) = find_cases([tmp_path])
    case = found.open()
    assert (case.truth.ed_frame, case.truth.es_frame) == (summary["ed_frame"], summary["es_frame"])
    assert case.truth.walls[summary["ed_frame"]].endo.volume_ml == pytest.approx(
        load(directory).results[summary["ed_frame"]].endo_ml
    )
    np.testing.assert_array_equal(case.frames[1].voxels, labelled_scan.frames[1].voxels)
