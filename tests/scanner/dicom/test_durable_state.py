"""Retries, restarts, migration and patient identity."""

import codecs
import csv
import shutil
import sqlite3

import pytest

from stream_lv.errors import LocalFaultError
from stream_lv.files import read, write
from stream_lv.runtime.network import Address
from stream_lv.scanner.database import ListenerDatabase
from stream_lv.scanner.dicom import delivery_queue
from stream_lv.scanner.dicom.sender import send_files
from stream_lv.scanner.settings import MAX_RETRY_DELAY_S, ListenSettings

DICOM = {"dicom": Address("127.0.0.1", 0)}


def send(harness, *paths):
    send_files(paths, f"dicom://{harness.addresses['dicom']}")


def write_loop(path, frames, patient_id="A1", **attributes):
    write(path, frames, attributes={"PatientID": patient_id, "StudyInstanceUID": "1.2.3", **attributes})
    return path


def write_volumes(directory, frames, indices, patient_id="A1"):
    attributes = {"SeriesInstanceUID": "1.2.4", "FrameTime": "80"}
    return [
        write_loop(
            directory / f"{patient_id}-{n}.dcm",
            [frames[n]],
            patient_id,
            InstanceNumber=str(n + 1),
            **attributes,
        )
        for n in indices
    ]


@pytest.fixture
def loop_path(tmp_path, qlab_recording):
    return write_loop(tmp_path / "loop.dcm", qlab_recording[:4])


@pytest.fixture
def missing_codec(monkeypatch):
    """Every read fails for a local cause, until `clear` is called. The list counts the reads."""
    read_paths = [None]

    def read_or_fail(path, **options):
        if read_paths:
            read_paths.append(path)
            raise LocalFaultError("JPEG-LS needs a decoder")
        return read(path, **options)

    monkeypatch.setattr("stream_lv.scanner.scheduler.read", read_or_fail)
    return read_paths


def test_the_backoff_doubles_up_to_its_limit():
    delays_s = [ListenSettings().compute_backoff_s(count) for count in (1, 2, 3, 10**6)]
    assert delays_s == [5, 10, 20, MAX_RETRY_DELAY_S]


def test_a_local_fault_is_retried_and_its_object_never_expires(harness, loop_path, missing_codec, wait_until):
    send(harness.start(DICOM, retry_delay_s=0.05), loop_path)
    wait_until(lambda: len(missing_codec) > 3)
    harness.stop()
    harness.start(DICOM, keep_days=0, retry_delay_s=0.01)
    wait_until(lambda: len(missing_codec) > 5)
    assert harness.read_outcomes() == ["failed"]
    missing_codec.clear()
    harness.wait_for_rows(2)
    assert harness.read_outcomes() == ["analysed", "failed"]


def test_volumes_that_failed_locally_become_one_result(harness, tmp_path, qlab_recording, missing_codec):
    send(harness.start(DICOM, retry_delay_s=0.5), *write_volumes(tmp_path, qlab_recording, range(3)))
    missing_codec.clear()
    harness.wait_for_rows(4)
    assert [summary["frames"] for summary in harness.read_summaries()] == [3]


def test_a_report_is_retried_across_a_restart_and_sent_once(harness, loop_path, pacs, wait_until):
    endpoints = {**DICOM, "send_sr": pacs.url}
    send(harness.start(endpoints), loop_path)
    harness.wait_for_rows(2)
    harness.stop()
    harness.start(endpoints, retry_delay_s=0.05)
    pacs.start()
    wait_until(lambda: pacs.reports)
    harness.stop()
    harness.start(endpoints).stop()
    assert harness.read_outcomes() == ["analysed", "not sent", "sent"]
    assert [report.PatientID for report in pacs.reports] == ["A1"]


def test_a_report_that_is_sent_again_keeps_its_uid(harness, loop_path, pacs, monkeypatch):
    def send_then_fail(*arguments):
        send_files(*arguments)
        raise ConnectionError("the acknowledgement was lost")

    pacs.start()
    with monkeypatch.context() as patch:
        patch.setattr(delivery_queue, "send_files", send_then_fail)
        send(harness.start({**DICOM, "send_sr": pacs.url}), loop_path)
        harness.stop()
    shutil.rmtree(harness.list_results()[0])
    harness.start({**DICOM, "send_sr": pacs.url}).stop()
    first, second = pacs.reports
    assert first == second


def test_a_kill_after_the_rename_loses_no_row_and_no_report(harness, loop_path, pacs, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("killed")

    pacs.start()
    with monkeypatch.context() as patch:
        patch.setattr(ListenerDatabase, "commit_result", fail)
        patch.setattr(ListenerDatabase, "record_event", fail)
        send(harness.start({**DICOM, "send_sr": pacs.url}), loop_path)
        harness.stop()
    assert (len(harness.list_results()), harness.read_outcomes()) == (1, [])
    harness.start({**DICOM, "send_sr": pacs.url}).stop()
    assert (len(harness.list_results()), harness.read_outcomes()) == (1, ["analysed", "sent"])


def test_a_corrected_patient_gets_its_own_report(harness, tmp_path, loop_path, qlab_recording, pacs):
    pacs.start()
    corrected = write_loop(tmp_path / "corrected.dcm", qlab_recording[:4], "B2")
    send(harness.start({**DICOM, "send_sr": pacs.url}), loop_path, corrected, corrected, loop_path)
    harness.stop()
    assert [report.PatientID for report in pacs.reports] == ["A1", "B2"]
    assert len({report.SOPInstanceUID for report in pacs.reports}) == 2
    first, second, *repeats = (row for row in harness.read_ingest_log() if row["result"])
    assert f"identity conflicts with that of {first['result']}" in second["detail"]
    assert [(row["outcome"], row["result"]) for row in repeats] == [
        ("duplicate", second["result"]),
        ("duplicate", first["result"]),
    ]


def test_volumes_of_two_patients_are_never_joined(harness, tmp_path, qlab_recording):
    paths = write_volumes(tmp_path, qlab_recording, [0, 1]) + write_volumes(
        tmp_path, qlab_recording, [2, 3, 4], "B2"
    )
    send(harness.start(DICOM), *paths)
    harness.stop()
    assert sorted(summary["frames"] for summary in harness.read_summaries()) == [2, 3]


def test_a_directory_without_a_database_migrates(harness, tmp_path, loop_path, qlab_recording, pacs):
    send(harness.start(DICOM), loop_path)
    harness.stop()
    (analyzed,) = harness.read_ingest_log()
    shutil.rmtree(harness.out / ".state")
    write_loop(harness.out / ".received/20260101-000000-000000abcd-0123456789.dcm", qlab_recording[4:8], "C3")
    rows = [
        list(analyzed),
        list(analyzed.values()),
        ["2026", analyzed["result"], "", "not sent", "", "", "no DICOM service answers"],
        [
            "2026",
            ".received/20260101-000000-000000abcd-0123456789.dcm",
            "",
            "refused",
            "",
            "",
            "needs a decoder",
        ],
        ["2026", "/in/M\udcfcller.dcm", "1@2", "refused", "", "", "damaged"],
        ["2026", "cut short"],
    ]
    with (harness.out / "listen.csv").open(
        "w", newline="", encoding="utf-8-sig", errors="surrogateescape"
    ) as file:
        csv.writer(file).writerows(rows)
    pacs.start()
    harness.start({**DICOM, "send_sr": pacs.url})
    send(harness, loop_path, write_loop(tmp_path / "corrected.dcm", qlab_recording[:4], "B2"))
    harness.stop()
    assert sorted(report.PatientID for report in pacs.reports) == ["A1", "B2", "C3"]
    events = harness.read_ingest_log()
    assert events[0] == analyzed and events[3]["input"] == r"/in/M\udcfcller.dcm"
    assert sorted(row["outcome"] for row in events[4:]) == ["analysed"] * 2 + ["duplicate"] + ["sent"] * 3
    assert (harness.out / "listen.csv").read_bytes().count(codecs.BOM_UTF8) == 1


@pytest.mark.parametrize("frame_rate", [None, 12.5])
def test_a_hole_in_instance_numbers_at_end_systole_gives_no_ef(
    harness, tmp_path, qlab_recording, pacs, frame_rate
):
    pacs.start()
    harness.start({**DICOM, "send_sr": pacs.url}, frame_rate=frame_rate)
    send(harness, *write_volumes(tmp_path, qlab_recording, [0, 1, 2, 6, 7, 8, 9]))
    harness.stop()
    (summary,), (report,) = harness.read_summaries(), pacs.reports
    assert (summary["status"], summary["frames_missing"], summary["ef_percent"]) == ("review", 3, None)
    assert "3 missing" in harness.read_ingest_log()[0]["detail"]
    assert not any("ejection fraction" in name.lower() for name in list_numeric_names(report))


def list_numeric_names(item):
    if item.get("ValueType") == "NUM":
        yield item.ConceptNameCodeSequence[0].CodeMeaning
    for child in item.get("ContentSequence", []):
        yield from list_numeric_names(child)
