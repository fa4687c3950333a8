import shutil
import subprocess

import av
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK
from pynetdicom import AE, evt
from typer.testing import CliRunner
from vtkmodules.vtkFiltersCore import vtkMassProperties
from vtkmodules.vtkIOGeometry import vtkSTLReader

from stream_lv import files
from stream_lv.cli import build_app
from stream_lv.core.messages import Result
from stream_lv.errors import InputError
from stream_lv.measures.beat import MEASURES
from stream_lv.results.export.dicom_sr import CODES
from stream_lv.results.report.view_strips import CONTOUR_COLORS
from stream_lv.results.stored import load
from stream_lv.results.writer import ResultWriter

PATIENT = {
    "PatientName": "Müller^Zoë",
    "PatientID": "ID-4711",
    "IssuerOfPatientID": "SITE_A",
    "StudyInstanceUID": "2.25.1234",
}


def run_export(*arguments):
    return CliRunner().invoke(build_app(), ["export", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def dicom_result(write_result, simulated_results, tmp_path):
    files.write(tmp_path / "loop.dcm", simulated_results[0], attributes=PATIENT)
    return write_result(name="loop.dcm")


def read_numeric_items(container):
    """(value, unit) by code, from anywhere in the content tree."""
    found = {}
    for item in container.get("ContentSequence", ()):
        found |= read_numeric_items(item)
        for value in item.get("MeasuredValueSequence", ()):
            unit = value.MeasurementUnitsCodeSequence[0].CodeValue
            found[item.ConceptNameCodeSequence[0].CodeValue] = float(value.NumericValue), unit
    return found


def test_the_sr_holds_every_measure_and_the_readers_note(full_result):
    run_export(full_result, "--sr")
    report, document = pydicom.dcmread(full_result / "export/measures.dcm"), load(full_result).document
    found = read_numeric_items(report)
    assert set(CODES) == set(MEASURES)
    assert set(found) == {CODES[key].value for key in MEASURES if document.get_measure(key) is not None}
    assert found["130670"] == (round(document.speckle_gls_percent, 1), "%")
    assert found["399235004"] == (round(document.la_max_ml, 1), "ml")
    assert (found["8277-6"], found["TORSION"][1], found["EDVI"][1]) == ((2.0, "m2"), "deg/cm", "ml/m2")
    assert "40 s was read as 40 ms" in report.ContentSequence[3].TextValue


def test_a_corrected_sr_names_the_automatic_one_as_its_predecessor(write_result, simulated_results):
    directory = write_result()
    run_export(directory, "--sr")
    automatic = pydicom.dcmread(directory / "export/measures.dcm")
    with ResultWriter(directory / "corrected", source=load(directory).source) as writer:
        writer.replace(simulated_results[1][:9])
        writer.finish(extra={"edits": 1})
    run_export(directory, "--sr")
    corrected = pydicom.dcmread(directory / "export/measures.dcm")
    (series,) = corrected.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == automatic.SOPInstanceUID
    assert corrected.SOPInstanceUID != automatic.SOPInstanceUID
    assert corrected.StudyInstanceUID == automatic.StudyInstanceUID
    assert "PredecessorDocumentsSequence" not in automatic


def test_the_video_the_pdf_and_the_contour_image(full_result, simulated_results):
    run_export(full_result, "--mp4", "--pdf", "--contours")
    with av.open(full_result / "export/contours.mp4") as container:
        times_s = [frame.time for frame in container.decode(video=0)]
    assert times_s == pytest.approx([frame.time_s for frame in simulated_results[0]], abs=2e-4)
    assert b"/Count 2" in (full_result / "export/report.pdf").read_bytes()
    pixels = pydicom.dcmread(full_result / "export/contours.dcm").pixel_array
    for color in CONTOUR_COLORS.values():
        for half in np.split(pixels, 2):
            assert (half == list(bytes.fromhex(color[1:]))).all(axis=-1).sum() > 500


def test_a_study_is_exported_case_by_case(write_result, tmp_path):
    study = tmp_path / "study"
    for name in ("a", "b", "damaged"):
        shutil.copytree(write_result(force=True) if name == "a" else study / "a", study / name)
    (study / "damaged/frames.csv").unlink()
    outcome = run_export(study, "--sr", "--out", tmp_path / "out")
    assert outcome.exit_code == 2 and "Failed: damaged" in outcome.output and "2 of 3" in outcome.output
    assert sorted(path.parent.name for path in tmp_path.glob("out/*/measures.dcm")) == ["a", "b"]


def test_the_sr_holds_the_coded_measures_in_the_sources_study(dicom_result, tmp_path):
    run_export(dicom_result)
    report, summary = pydicom.dcmread(dicom_result / "export" / "measures.dcm"), load(dicom_result).summary
    assert {key: str(report.get(key)) for key in PATIENT} == PATIENT
    found = read_numeric_items(report)
    assert found["18026-5"] == (round(summary["edv_ml"], 1), "ml")
    assert found["18043-0"] == (round(summary["ef_percent"], 1), "%")
    assert found["18087-7"] == (round(summary["mass_g"], 1), "g")
    image = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence[0]
    source = pydicom.dcmread(tmp_path / "loop.dcm", stop_before_pixels=True)
    assert image.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert report.SeriesInstanceUID != source.SeriesInstanceUID
    for path in dicom_result.rglob("*.*"):
        assert (b"ID-4711" in path.read_bytes()) == (path.suffix == ".dcm")


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("frames", [12, 1])
@pytest.mark.parametrize("name", ["loop.dcm", "loop.seq.nrrd"])
def test_dciodvfy_finds_no_error(write_result, simulated_results, tmp_path, name, frames):
    files.write(tmp_path / "loop.dcm", simulated_results[0], attributes=PATIENT)
    directory = write_result(simulated_results[1][:frames], name)
    run_export(directory, "--sr")
    checked = subprocess.run(
        ["dciodvfy", directory / "export" / "measures.dcm"], capture_output=True, text=True
    )
    assert "ComprehensiveSR" in checked.stderr
    assert "Error" not in checked.stderr


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
def test_dciodvfy_accepts_every_measure_and_the_contour_image(full_result):
    run_export(full_result, "--sr", "--contours")
    for name, iod in ("measures.dcm", "ComprehensiveSR"), ("contours.dcm", "SCImage"):
        stderr = subprocess.run(
            ["dciodvfy", full_result / "export" / name], capture_output=True, text=True
        ).stderr
        assert iod in stderr and "Error" not in stderr


def test_a_result_with_no_study_can_join_one(write_result, simulated_results, tmp_path):
    directory = write_result()
    assert "--study" in run_export(directory, "--sr").output
    files.write(tmp_path / "other.dcm", simulated_results[0][:1], attributes=PATIENT)
    run_export(directory, "--sr", "--study", tmp_path / "other.dcm", "--force")
    assert pydicom.dcmread(directory / "export" / "measures.dcm").StudyInstanceUID == "2.25.1234"
    with pytest.raises(InputError, match=r"loop\.seq\.nrrd"):
        run_export(directory, "--sr", "--study", tmp_path / "loop.seq.nrrd", "--force")


def test_sending_twice_stores_one_instance(dicom_result):
    received = []
    pacs = AE("PACS")
    pacs.add_supported_context(pydicom.uid.ComprehensiveSRStorage)
    handlers = [(evt.EVT_C_STORE, lambda event: received.append(event.dataset) or 0)]
    server = pacs.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
    try:
        for _ in range(2):
            run_export(dicom_result, "--send", f"dicom://PACS@127.0.0.1:{server.server_address[1]}")
    finally:
        server.shutdown()
    assert received[0].SOPInstanceUID == received[1].SOPInstanceUID
    assert received[0].PatientID == "ID-4711"
    assert not (dicom_result / "export").exists()


def test_labels_and_stl_hold_the_tracked_volumes(write_result, simulated_results):
    frames, results = simulated_results
    directory = write_result([*results[:-1], Result(11, results[-1].time_s, "lost")])
    run_export(directory, "--labels", "--stl")
    labels = files.read(directory / "export" / "labels.seq.nrrd")
    assert labels.times_s == pytest.approx([frame.time_s for frame in frames], abs=1e-6)
    voxel_ml = np.prod(labels.geometry.spacing_mm) / 1000
    assert (labels[4].voxels == 2).sum() * voxel_ml == pytest.approx(results[4].endo_ml, rel=0.03)
    assert (labels[4].voxels > 0).sum() * voxel_ml == pytest.approx(results[4].epi_ml, rel=0.03)
    assert (
        frames[4].voxels[labels[4].voxels == 2].mean() < 0.7 * frames[4].voxels[labels[4].voxels == 1].mean()
    )
    image = files.read(directory / "export/image.seq.nrrd")
    assert image.geometry == labels.geometry and (image[4].voxels == frames[4].voxels).all()
    header = nrrd.read_header(str(directory / "export/labels.seq.nrrd"))
    assert header["DataNodeClassName"] == "vtkMRMLLabelMapVolumeNode"
    assert (header["Segment1_Name"], header["Segment1_LabelValue"]) == ("Cavity", "2")
    assert not labels[11].voxels.any()
    assert SimpleITK.ReadImage(directory / "export" / "labels.seq.nrrd").GetSize()[:3] == labels.shape[::-1]
    reader = vtkSTLReader(file_name=str(directory / "export" / "epi_0004.stl"))
    assert vtkMassProperties(input_data=reader()).GetVolume() == pytest.approx(
        1000 * results[4].epi_ml, rel=1e-3
    )
    assert len(list((directory / "export").glob("*.stl"))) == 22


def test_exports_are_replaced_only_with_force(write_result):
    directory = write_result()
    run_export(directory, "--stl")
    with pytest.raises(InputError, match="--force"):
        run_export(directory)
    assert run_export(directory, "--force").exit_code == 0
    write_result(force=True)
    assert not (directory / "export").exists()


@pytest.mark.parametrize(("options", "count"), [((), 6), (("--automatic",), 24)])
def test_a_correction_is_exported_unless_declined(write_result, simulated_results, options, count):
    directory = write_result()
    corrected = ResultWriter(directory / "corrected")
    corrected.replace(simulated_results[1][:3])
    corrected.finish(extra={"edits": 2})
    assert "Corrected by the user (2 edits)" in (corrected.directory / "report.html").read_text(
        encoding="utf-8"
    )
    run_export(directory, "--stl", *options)
    assert len(list((directory / "export").iterdir())) == count


def test_no_ventricle_exports_nothing(write_result):
    directory = write_result([Result(0, None, "lost")])
    assert run_export(directory).exit_code == 3
    assert not (directory / "export").exists()
