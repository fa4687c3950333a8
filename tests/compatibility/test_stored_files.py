"""Results, edits, configs and models that version 0.1.0 stored open whole."""

import csv
import json
import shutil
import tomllib
from pathlib import Path

import pydicom
import pytest
from typer.testing import CliRunner

import stream_lv
from stream_lv.cli import build_app
from stream_lv.corrections.edits import read_edits
from stream_lv.pipeline.config import load_config
from stream_lv.results.stored import load


def run_command(*arguments):
    outcome = CliRunner().invoke(build_app(arguments[:1]), arguments, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output


def assert_contains(actual, expected):
    """Every key and value of the JSON value `expected` is in `actual`."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize("directory", ["result", "result/corrected"])
def test_a_result_opens_with_every_value(format1, directory):
    stored, summary = load(directory), json.loads(Path(directory, "summary.json").read_bytes())
    assert stored.summary == summary and summary["format"] == 1
    assert_contains(stored.document.to_json(), summary)
    rows = csv.DictReader(Path(directory, "frames.csv").read_text().splitlines())
    for result, row in zip(stored.results, rows, strict=True):
        assert (result.index, result.status) == (int(row["frame"]), row["status"])
        assert result.endo_ml == pytest.approx(float(row["endo_ml"]), abs=1e-3)
        assert result.epi_ml == pytest.approx(float(row["epi_ml"]), abs=1e-3)
        assert result.quality.error_mm.min() > 0 and result.quality.volume_error is None
    assert (len(stored.images()), stored.document.heading) == (8, "loop.dcm")


def test_a_result_that_moved_alone_finds_its_images_by_the_stored_path(format1, tmp_path):
    summary = Path("result/summary.json")
    path = format1 / "images/loop.dcm"
    summary.write_text(summary.read_text().replace('"/moved/images/loop.dcm"', json.dumps(str(path))))
    assert load(shutil.move("result", tmp_path)).images().path == path


def test_every_export_works_and_the_sr_keeps_its_uid(format1):
    formats = "--sr", "--labels", "--stl", "--mp4", "--pdf", "--contours"
    run_command("export", "result", "--automatic", "--out", "exported", *formats)
    old, new = (pydicom.dcmread(Path(name, "measures.dcm")) for name in ("result/export", "exported"))
    assert (new.SOPInstanceUID, new.StudyInstanceUID) == (old.SOPInstanceUID, old.StudyInstanceUID)
    assert len(list(Path("exported").iterdir())) == 7 + 2 * 8


def test_edits_open_and_replay(format1):
    stored_edits = json.loads(Path("result/edits.json").read_bytes())["edits"]
    assert_contains(
        [edit.model_dump(mode="json") for edit in read_edits(Path("result/edits.json"))], stored_edits
    )
    shutil.rmtree("result/corrected")
    run_command("correct", "result")
    corrected = load("result/corrected")
    assert corrected.document.edits == 2
    assert corrected.results[0].endo.apex == pytest.approx(stored_edits[0]["apex"], abs=1.0)
    assert corrected.images().path == format1 / "images/loop.dcm"


@pytest.mark.parametrize("name", ["default.toml", "paper.toml"])
def test_a_config_with_every_setting_loads(format1, name):
    assert_contains(load_config(Path(name)).describe(), tomllib.loads(Path(name).read_text()))


def test_a_summarys_settings_and_a_tissue_model_track(format1):
    stored = load("result")
    with stream_lv.Tracker(stored.summary["settings"], {"classify.model": "tissue.npz"}) as tracker:
        result = tracker.update(stored.images()[0])
    assert result.endo_ml == pytest.approx(stored.results[0].endo_ml, rel=0.25)
