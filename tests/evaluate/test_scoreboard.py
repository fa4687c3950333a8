import csv
import json
from dataclasses import replace

import pytest
from PIL import Image
from typer.testing import CliRunner

from stream_lv import files
from stream_lv.cli import build_app
from stream_lv.errors import InputError
from stream_lv.evaluate.metrics import compare_surface
from stream_lv.evaluate.scores import COLUMNS, aggregate_scores
from stream_lv.results.stored import load


def run_evaluate(*arguments):
    return CliRunner().invoke(build_app(), ["evaluate", *map(str, arguments)], catch_exceptions=False)


def test_bias_and_limits_follow_bland_and_altman():
    blank = dict.fromkeys(COLUMNS) | {"status": "ok", "true_edv_ml": 100}
    rows = [
        blank | {"edv_ml": edv, "endo_dice": dice}
        for edv, dice in ((98, 0.9), (102, 0.8), (106, 1), (None, 0))
    ]
    overall = aggregate_scores(rows)
    edv = overall["agreement"]["edv_ml"]
    assert (edv["n"], edv["missing"], edv["bias"], edv["sd"]) == (3, 1, 2, 4)
    assert edv["limits"] == pytest.approx([2 - 7.84, 2 + 7.84])
    assert edv["mean_absolute_percent"] == pytest.approx(10 / 3)
    assert (overall["surfaces"]["endo_dice"]["mean"], overall["surfaces"]["endo_dice"]["worst"]) == (0.675, 0)


def test_the_correlation_stands_beside_the_error():
    blank = dict.fromkeys(COLUMNS) | {"status": "ok"}
    rows = [blank | {"ef_percent": 100 - true, "true_ef_percent": true} for true in (30, 45, 60)]
    assert aggregate_scores(rows)["agreement"]["ef_percent"]["correlation"] == pytest.approx(-1)
    assert aggregate_scores(rows[:2])["agreement"]["ef_percent"]["correlation"] is None


def test_every_layout_is_tracked_and_scored_and_bad_cases_harm_no_other(labelled_scan, tmp_path):
    data, out = tmp_path / "data", tmp_path / "scores"
    labelled_scan.as_cetus(data / "cetus")
    labelled_scan.as_mitea(data / "mitea")
    labelled_scan.as_mitea(data / "mitea", "lone", [("ES", 2)])
    files.write(data / "=loop.seq.nrrd", labelled_scan.frames)
    files.write(
        data / "blank.seq.nrrd", [replace(frame, voxels=0 * frame.voxels) for frame in labelled_scan.frames]
    )
    (data / "empty.dcm").touch()
    for name in ("=loop", "blank", "empty"):
        labelled_scan.save_truth(data / f"{name}.truth.npz")

    board = json.loads(run_evaluate(data, "--out", out, "--json", "--set", "recorder.refine=true").stdout)
    rows = {row["name"]: row for row in board["cases"]}
    assert board == json.loads((out / "evaluation.json").read_text())
    assert (rows["empty"]["status"], rows["blank"]["status"], rows["blank"]["endo_dice"]) == (
        "error",
        "no-lv",
        0,
    )
    for name in ("=loop", "patient01", "MITEA_001_scan1", "lone"):
        assert rows[name]["endo_dice"] > 0.8, name
        assert rows[name]["esv_ml"] == pytest.approx(rows[name]["true_esv_ml"], rel=0.3), name
        assert rows[name]["true_esv_ml"] == pytest.approx(labelled_scan.walls[2].endo.volume_ml, rel=0.03)
        assert rows[name]["ms_per_frame"] > 0
    tracked = load(out / "results" / "=loop").results
    distances = [
        compare_surface(tracked[n].endo, labelled_scan.loop.truth(n)[0], labelled_scan.loop.faces).mean_mm
        for n in (0, 2)
    ]
    assert rows["=loop"]["endo_mean_mm"] == pytest.approx(sum(distances) / 2)
    assert (rows["lone"]["ef_percent"], rows["patient01"]["epi_dice"]) == (None, None)
    assert (board["overall"]["agreement"]["ef_percent"]["n"], board["overall"]["cases"]) == (3, 6)
    for image_name in ("bland-altman.png", "overlays/blank.png", "overlays/patient01.png"):
        assert Image.open(out / image_name).width > 800
    with open(out / "cases.csv", encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["name"] == "'=loop"
    with pytest.raises(InputError, match="--force"):
        run_evaluate(data, "--out", out)


def test_the_table_names_the_cases_and_the_unit_taken(labelled_scan, tmp_path):
    labelled_scan.as_cetus(tmp_path)
    printed = run_evaluate(tmp_path).stdout
    assert all(words in printed for words in ("patient01", "Endo Dice", "95% limits", "meters", "ms a frame"))


def test_nothing_readable_is_an_error(labelled_scan, tmp_path):
    (tmp_path / "a.dcm").touch()
    labelled_scan.save_truth(tmp_path / "a.truth.npz")
    with pytest.raises(InputError, match="empty"):
        run_evaluate(tmp_path)
