"""A study whose cases the user corrects and tracks again between batches."""

import codecs
import csv
import json
import shutil
from functools import partial

import pytest

from stream_lv import files
from stream_lv.corrections.edits import Pin, write_edits
from stream_lv.pipeline.batch_case import _take_token
from stream_lv.pipeline.batch_table import refresh_batch_row
from stream_lv.pipeline.warmup import NOTICE, notify_on_compile
from stream_lv.results.audit_log import AuditEntry, append_audit_entry, hash_current_summary
from stream_lv.results.stored import load

NAME = "Zoë.seq.nrrd"
TABLES = "batch.csv", "batch-segments.csv"


@pytest.fixture
def case(loop_path, tmp_path):
    (tmp_path / "exports").mkdir()
    return shutil.copy(loop_path, tmp_path / "exports" / NAME), tmp_path / "study/Zoë"


@pytest.fixture
def batch(run_command, case):
    """Runs the batch, and gives the case's row."""
    path, result = case

    def run(*options):
        assert run_command("batch", path.parent, "--out", result.parent, *options)[0] == 0
        table = (result.parent / "batch.csv").read_bytes()
        assert table.startswith(codecs.BOM_UTF8)
        assert {each.name for each in result.parent.iterdir()} == {*TABLES, result.name}
        (row,) = csv.DictReader(table.decode("utf-8-sig").splitlines())
        return row

    return run


def write_pin(result, frame=None):
    """Move the wall outward at ED. `frame` overrides the frame that the edit names."""
    stored = load(result)
    endo = stored.results[stored.document.ed_frame].endo.vertices
    frame = frame or stored.document.ed_frame
    write_edits(
        result / "edits.json", [Pin(frame=frame, point=(1.2 * endo[1200] - 0.2 * endo[1176]).tolist())]
    )


def test_a_case_tracked_again_keeps_its_own_options(run_command, case, batch, frames):
    path, result = case
    automatic = batch()
    own = "--ed-frame", 1, "--es-frame", 3, "--frame-rate", 12, "--spacing", 2.1
    assert run_command("track", path, "--out", result, "--force", *own)[0] == 0
    row = batch()
    assert (row["input"], row["ed_frame"], row["es_frame"]) == (NAME, "1", "3")
    assert float(row["edv_ml"]) == load(result).summary["edv_ml"] != float(automatic["edv_ml"])
    assert "its own ed_frame, es_frame, spacing_mm, frame_rate" in row["notes"]
    assert batch("--force") == row == batch()
    files.write(path, frames[:8])
    assert load(result).source.frame_rate == 12 and batch("--force")["notes"].count("its own") == 0
    assert load(result).source.frame_rate is None


def test_force_replays_edits_or_says_why_not(run_command, case, batch):
    _, result = case
    automatic = batch()
    write_pin(result)
    assert "edits.json is not applied" in batch()["reasons"]
    run_command("correct", result)
    corrected = batch()
    assert corrected["corrected"] == "yes" and corrected["edv_ml"] != automatic["edv_ml"]
    assert batch("--force") == corrected

    write_pin(result, frame=99)
    row = batch("--force")
    assert (row["corrected"], row["status"], row["edv_ml"]) == ("no", "review", automatic["edv_ml"])
    assert "frame 99" in row["reasons"]

    write_pin(result)
    row = batch("--force", "--spacing", 2.1)
    assert row["corrected"] == "no" and "spacing has changed" in row["reasons"]
    assert json.loads((result / "edits-1.json").read_text())["edits"]


def test_case_metadata_reaches_the_tables_and_survives_force(run_command, case, batch):
    path, result = case
    (table := path.with_name("cases.csv")).write_text(f"input,label,height_cm\n{NAME},=P1,180", "utf-8")
    assert batch("--cases", table)["label"] == "'=P1"
    assert run_command("track", path, "--out", result, "--force", "--weight", 80, "--frame-rate", 12)[0] == 0
    status, _, stderr = run_command("batch", path.parent, "--out", result.parent, "--cases", table)
    assert status == 2 and "its row in --cases" in stderr
    row = batch("--force", "--cases", table)
    table.unlink()
    assert (row["label"], row["bsa_m2"], row["review"]) == ("'=P1", "2.0", "unreviewed")

    decision = {"edit_count": 0, "before": {}, "after": {}, "summary_sha256": hash_current_summary(result)}
    append_audit_entry(result, AuditEntry(reader="@me", action="accept", **decision))
    refresh_batch_row(result)
    refreshed = [(result.parent / name).read_text("utf-8-sig") for name in TABLES]
    assert batch() == row | {"review": "accepted", "reader": "'@me"}
    assert refreshed == [(result.parent / name).read_text("utf-8-sig") for name in TABLES]
    segments = list(csv.DictReader(refreshed[1].splitlines()))
    assert [float(each["motion_mm"]) for each in segments] == [
        each.motion_mm for each in load(result).document.segments
    ]


def test_a_failed_force_keeps_the_result_and_its_own_spacing(run_command, case, batch):
    path, result = case
    assert run_command("track", path, "--out", result, "--spacing", 2.1)[0] == 0
    summary, content = load(result).summary, path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    assert run_command("batch", path.parent, "--out", result.parent, "--force")[0] == 2
    path.write_bytes(content)
    assert load(result).summary == summary and "its own spacing_mm" in batch()["notes"]


def test_failures_are_printed_up_to_a_limit(run_command, tmp_path):
    for number in range(12):
        (tmp_path / f"{number}.dcm").write_bytes(b"not a loop")
    status, _, stderr = run_command("batch", tmp_path, "--out", tmp_path / "out", "--workers", 1)
    lines = [line for line in stderr.splitlines() if line.startswith("Failed: ")]
    assert (status, len(lines)) == (2, 10) and "2 more" in stderr
    assert lines[0].removeprefix("Failed: 0.dcm: ") not in ("", lines[0])


def test_only_one_task_says_that_it_compiles(tmp_path, capsys):
    import numba

    (token := tmp_path / "token").touch()
    for _ in range(3):
        with notify_on_compile(partial(_take_token, token)):
            numba.njit(lambda: 1)()
    assert capsys.readouterr().err == NOTICE + "\n"
