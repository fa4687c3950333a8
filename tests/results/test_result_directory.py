import csv
import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import SimpleITK as sitk
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersCore import vtkMassProperties
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from stream_lv import files
from stream_lv.core.messages import ChamberMesh, MaterialPoints, Result
from stream_lv.core.text import escape_control_characters, escape_csv_text
from stream_lv.errors import InputError
from stream_lv.results.curves import read_curves
from stream_lv.results.source import SourceReference
from stream_lv.results.stored import load
from stream_lv.results.text import format_summary
from stream_lv.results.writer import ResultWriter


def read_rows(directory):
    with open(directory / "frames.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_the_summary_agrees_with_the_frames(write_result):
    directory = write_result(settings={"mesh": {"kind": "simplex"}})
    summary = json.loads((directory / "summary.json").read_text())
    volumes = [float(row["endo_ml"]) for row in read_rows(directory)]
    assert (summary["format"], summary["status"], summary["reasons"]) == (2, "ok", [])
    assert (summary["frames"], summary["frames_dropped"]) == (12, 0)
    assert (summary["ed_frame"], summary["es_frame"]) == (np.argmax(volumes), np.argmin(volumes))
    assert summary["ef_percent"] == pytest.approx(100 * (1 - min(volumes) / max(volumes)), abs=1e-3)
    assert summary["settings"] == {"mesh": {"kind": "simplex"}}
    assert summary["segments"][summary["weakest_segment"] - 1]["territory"] == "RCA"
    assert f"{summary['ef_percent']:.1f} %" in format_summary(summary)


def test_vtk_reads_every_mesh_of_the_series(write_result, simulated_results):
    directory = write_result()
    listed = ElementTree.parse(directory / "lv.pvd").findall("Collection/DataSet")
    assert len(listed) == 24
    for entry, result in zip(listed[::2], simulated_results[1], strict=True):
        reader = vtkXMLPolyDataReader(file_name=str(directory / entry.get("file")))
        reader.Update()
        mesh = reader.GetOutput()
        assert float(entry.get("timestep")) == pytest.approx(result.time_s, abs=1e-6)
        assert vtk_to_numpy(mesh.GetPoints().GetData()) == pytest.approx(result.endo.vertices, abs=1e-4)
        assert (vtk_to_numpy(mesh.GetPolys().GetConnectivityArray()) == result.endo.faces.ravel()).all()
        assert vtkMassProperties(input_data=mesh).GetVolume() == pytest.approx(
            1000 * result.endo_ml, rel=1e-3
        )
        assert mesh.GetFieldData().GetAbstractArray("SPACE").GetValue(0) == "LPS"
        segments = vtk_to_numpy(mesh.GetPointData().GetArray("segment"))
        assert (set(segments[:-1]), segments[0], segments[-1]) == (set(range(1, 18)), 17, 0)
        assert mesh.GetPointData().GetArray("confidence").GetNumberOfTuples() == len(result.endo.vertices)


def test_a_result_round_trips(write_result, simulated_results):
    frames, results = simulated_results
    results = list(results)
    results[3] = Result(3, results[3].time_s, "dropped")
    results[5] = replace(results[5], status="doubtful", reasons=("fog, at the apex", "dim"), quality=None)
    stored = load(write_result(results))
    assert stored.summary["frames_dropped"] == 1
    for loaded, result in zip(stored.results, results, strict=True):
        for name in ("index", "status", "reasons", "confidence", "septum", "outflow"):
            assert getattr(loaded, name) == getattr(result, name)
        assert loaded.time_s == pytest.approx(result.time_s, abs=1e-6)
        assert loaded.epi_ml == pytest.approx(result.epi_ml)
    loaded = stored.results[-1]
    assert loaded.endo.vertices == pytest.approx(results[-1].endo.vertices, abs=1e-4)
    assert loaded.quality.confidence == pytest.approx(results[-1].quality.confidence, abs=1e-6)
    assert (loaded.quality.visible == results[-1].quality.visible).all()
    assert stored.results[5].quality is None
    assert (stored.images()[2].voxels == frames[2].voxels).all()


def test_material_points_the_atrium_and_the_volume_error_are_stored(write_result, simulated_results):
    first, second, third = simulated_results[1][:3]
    positions = np.random.default_rng(0).random((3, 16, 24, 3), np.float32)
    atrium = ChamberMesh(first.endo.vertices / 2, 48)
    first = replace(
        first,
        quality=replace(first.quality, volume_error=0.0625),
        motion=MaterialPoints(positions, positions[0, ..., 0], drift_mm=0.5),
        chambers={"la": atrium},
    )
    second = replace(second, motion_reason="too slow", chambers={"la": None})
    directory = write_result([first, second, third])
    first, second, third = load(directory).results
    assert (first.quality.volume_error, second.quality.volume_error) == (0.0625, None)
    assert (first.motion.positions == positions).all()
    assert (first.motion.drift_mm, first.motion.previous_index) == (0.5, None)
    assert first.chambers["la"].volume_ml == atrium.volume_ml
    assert (second.motion, second.motion_reason, second.chambers) == (None, "too slow", {"la": None})
    assert (third.motion_reason, third.chambers) == (None, {})
    assert [path.name for path in directory.glob("meshes/la_*")] == ["la_0000.vtp"]
    mesh = vtkXMLPolyDataReader(file_name=str(directory / "meshes/la_0000.vtp"))()
    assert vtkMassProperties(input_data=mesh).GetVolume() == pytest.approx(1000 * atrium.volume_ml, rel=1e-3)
    assert (directory / "lv.pvd").read_text().count("la_0000.vtp") == 1


def test_curves_and_meshes_hold_the_strain_of_the_summary(full_result):
    document, curves = load(full_result).document, read_curves(full_result / "curves.csv")
    es_row = curves["frame"].tolist().index(document.es_frame)
    for key in ("speckle_gls_percent", "speckle_grs_percent", "twist_deg"):
        assert curves[key][es_row] == pytest.approx(document.get_measure(key), abs=1e-3)
    assert curves["la_ml"].max() == pytest.approx(document.la_max_ml, rel=0.01)
    mesh = vtkXMLPolyDataReader(file_name=str(full_result / f"meshes/epi_{document.es_frame:04d}.vtp"))()
    numbers, strain = (
        vtk_to_numpy(mesh.GetPointData().GetArray(name))
        for name in ("segment", "longitudinal_strain_percent")
    )
    for segment in document.segments:
        expected = pytest.approx(segment.longitudinal_strain_percent, abs=1e-3)
        assert curves[f"segment_{segment.number:02d}_longitudinal_strain_percent"][es_row] == expected
        assert strain[numbers == segment.number] == expected


def test_a_correction_inherits_the_label_the_patient_and_the_notes(full_result, full_results):
    parent = load(full_result)
    with ResultWriter(full_result / "corrected", parent=parent) as writer:
        writer.replace(full_results)
        writer.finish()
    for stored in (parent, load(writer.directory)):
        assert (stored.document.label, stored.document.bsa_m2) == ("Case <7> $x$", 2.0)
        assert stored.document.notes.count("40 s was read as 40 ms") == 1
        assert len(stored.context.ecg.values) == 300


def test_images_are_found_after_moving_and_missed_by_name(write_result, tmp_path):
    write_result()
    moved = tmp_path / "elsewhere" / "déjà"
    moved.mkdir(parents=True)
    shutil.move(tmp_path / "result", moved)
    assert len(load(moved / "result").images()) == 12
    shutil.move(tmp_path / "loop.seq.nrrd", moved)
    assert len(load(moved / "result").images()) == 12
    (moved / "loop.seq.nrrd").unlink()
    with pytest.raises(InputError, match=r"loop\.seq\.nrrd"):
        load(moved / "result").images()


def test_another_recording_under_the_same_name_is_not_taken_for_the_images(
    write_result, simulated_results, tmp_path
):
    stored = load(write_result())
    files.write(
        tmp_path / "loop.seq.nrrd",
        [replace(frame, voxels=frame.voxels // 2) for frame in simulated_results[0]],
    )
    with pytest.raises(InputError, match="has changed"):
        stored.images()


@pytest.mark.parametrize("name", ["loop.nii", "loop.mhd", "loop.nhdr"])
def test_uncompressed_recordings_with_one_header_and_blank_margins_are_told_apart(
    simulated_results, tmp_path, name
):
    def write_image(gray):
        voxels = np.pad(np.full((4, 20, 100, 100), gray, np.uint8), ((0, 0), (10, 10), (0, 0), (0, 0)))
        image = sitk.JoinSeries([sitk.GetImageFromArray(volume) for volume in voxels])
        image.SetSpacing((2, 2, 2, 0.1))
        sitk.WriteImage(image, tmp_path / name)

    write_image(100)
    writer = ResultWriter(tmp_path / "result", source=SourceReference(tmp_path / name))
    writer.add(simulated_results[1][0])
    writer.finish()
    assert len(load(tmp_path / "result").images()) == 4
    write_image(101)
    with pytest.raises(InputError, match="has changed"):
        load(tmp_path / "result").images()


def test_only_force_replaces_a_result_and_other_files_stay(write_result, simulated_results):
    directory = write_result()
    shutil.copytree(directory, directory.parent / "copy")
    shutil.move(directory.parent / "copy", directory / "corrected")
    user_files = [
        directory / "notes.txt",
        directory / "meshes" / "endo_mine.vtp",
        directory / "corrected" / "why.txt",
    ]
    for path in user_files:
        path.write_text("mine")
    with pytest.raises(InputError, match="--force"):
        write_result(simulated_results[1][:2])
    assert load(directory).summary["frames"] == 12
    write_result(simulated_results[1][:2], force=True)
    assert len(list((directory / "meshes").iterdir())) == 5
    assert [path.name for path in (directory / "corrected").iterdir()] == ["why.txt"]
    assert all(path.read_text() == "mine" for path in user_files)


def test_an_unfinished_result_has_its_frames_and_no_summary(simulated_results, tmp_path):
    with ResultWriter(tmp_path) as writer:
        writer.add(simulated_results[1][0])
        assert len(read_rows(tmp_path)) == 1
    with pytest.raises(InputError, match="unfinished"):
        load(tmp_path)
    with pytest.raises(InputError, match="--force"):
        ResultWriter(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "arguments"),
    [
        ("summary.json", '{"format": 3}', "format is 3"),
        ("summary.json", '{"format": 2, "status": "fine"}', "status"),
        ("summary.json", "[", "Cannot read"),
        ("frames.csv", "", "0 rows"),
    ],
)
def test_a_damaged_result_is_refused_with_the_cause(write_result, name, content, arguments):
    directory = write_result()
    (directory / name).write_text(content)
    with pytest.raises(InputError, match=arguments):
        load(directory)


def test_refined_results_replace_the_first_and_keep_their_latency(simulated_results, tmp_path):
    results = simulated_results[1]
    writer = ResultWriter(tmp_path)
    for result in results:
        writer.add(replace(result, endo=results[0].endo, received_s=time.time() - 5))
    writer.replace([*results[:7], Result(7, results[7].time_s, "lost"), *results[8:]])
    summary = writer.finish(reasons=["stopped early"])
    assert (summary.status, summary.reasons[-1]) == ("review", "stopped early")
    assert summary.values["ef_percent"] > 20
    assert all(float(row["latency_ms"]) >= 5000 for row in read_rows(tmp_path))
    assert not (tmp_path / "meshes" / "endo_0007.vtp").exists()


def test_measures_go_on_when_meshes_stop(simulated_results, tmp_path):
    writer = ResultWriter(tmp_path)
    for result in simulated_results[1]:
        if result.index == 2:
            writer.stop_meshes("the disk is nearly full")
        writer.add(result)
    assert writer.finish().values["ef_percent"] > 20
    assert len(list((tmp_path / "meshes").iterdir())) == 4
    assert load(tmp_path).summary["notes"] == ["the disk is nearly full"]
    assert all(row["endo_ml"] for row in read_rows(tmp_path))


@pytest.mark.parametrize("found", [0, 2])
def test_no_ventricle_leaves_no_number_and_no_mesh(write_result, simulated_results, found):
    directory = write_result(
        [r if r.index < found else Result(r.index, r.time_s, "lost") for r in simulated_results[1]]
    )
    summary = load(directory).summary
    assert (summary["status"], summary["edv_ml"], summary["ed_frame"]) == ("no-lv", None, None)
    assert {(row["status"], row["endo_ml"]) for row in read_rows(directory)} == {("lost", "")}
    assert not list((directory / "meshes").iterdir())


def test_a_stream_with_no_frames_still_finishes(write_result):
    assert load(write_result([])).summary["status"] == "no-lv"


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2", "@SUM(A1)", " =1", "\tx"])
def test_text_cannot_become_a_formula(text):
    assert escape_csv_text(text) == f"'{text}"
    assert escape_csv_text(f"a{text}") == f"a{text}"
    assert escape_csv_text("") == ""


def test_control_characters_and_undecodable_bytes_are_escaped():
    assert escape_control_characters("Zoë\n\x1b[2J\udce9") == r"Zoë\n\x1b[2J\udce9"


def test_writing_a_result_imports_nothing_heavy():
    code = "import sys, stream_lv.results.writer, stream_lv.results.report; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"vtkmodules", "matplotlib", "skimage", "scipy.ndimage", "pydicom"} & set(loaded.split())
