import logging
import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from stream_lv.errors import InputError, LocalFaultError
from stream_lv.files import read, write


@pytest.fixture
def watched_directory(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def snapshot_files(directory):
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes()) for path in directory.rglob("*") if path.is_file()
    }


def test_old_nested_renamed_and_bad_files_across_a_restart(harness, watched_directory, qlab_recording):
    write(watched_directory / "before.seq.nrrd", qlab_recording[:2])
    harness.start({"watch": watched_directory}, idle_s=0.5)
    write(watched_directory / "a/b/.hidden.dcm", qlab_recording[:3])
    (watched_directory / "a/b/.hidden.dcm").rename(watched_directory / "a/b/IM_0001")
    (watched_directory / "empty.dcm").touch()
    (watched_directory / "notes.txt").write_text("not a recording")
    before = snapshot_files(watched_directory)
    harness.wait_for_rows(3)
    harness.stop()
    harness.start({"watch": watched_directory}, idle_s=0.1)
    write(watched_directory / "copy.nii", qlab_recording[:3])
    harness.wait_for_rows(4)
    harness.stop()
    assert harness.read_outcomes() == ["analysed", "analysed", "duplicate", "refused"]
    assert [path.name.split("-")[0] for path in harness.list_results()] == ["IM_0001", "before"]
    assert before.items() <= snapshot_files(watched_directory).items()


def test_a_growing_qlab_file_is_tracked_as_it_comes(
    harness, watched_directory, qlab_recording, expected_summary, wait_until
):
    harness.start({"watch": watched_directory})
    whole = qlab_recording.path.read_bytes()
    with (watched_directory / "growing.dcm").open("wb", buffering=0) as file:
        file.write(whole[: len(whole) // 2])
        wait_until(
            lambda: any("\n2," in path.read_text() for path in harness.out.glob(".working*/**/frames.csv"))
        )
        assert not harness.list_results()
        file.write(whole[len(whole) // 2 :])
    harness.wait_for_rows(1)
    assert harness.read_summaries()[0]["edv_ml"] == expected_summary["edv_ml"]


def test_a_stalled_copy_is_reported_and_then_analyzed_when_it_ends(
    harness, watched_directory, qlab_recording
):
    harness.start({"watch": watched_directory}, idle_s=0.5)
    write(watched_directory.parent / "b.nii.gz", qlab_recording[:2])
    for source in qlab_recording.path, watched_directory.parent / "b.nii.gz":
        (watched_directory / source.name).write_bytes(source.read_bytes()[:-5000])
    harness.wait_for_rows(2)
    assert all("bytes" in row["detail"] for row in harness.read_ingest_log())
    for source in qlab_recording.path, watched_directory.parent / "b.nii.gz":
        with (watched_directory / source.name).open("ab") as file:
            file.write(source.read_bytes()[-5000:])
    harness.wait_for_rows(4)
    assert sorted(summary["frames"] for summary in harness.read_summaries()) == [2, 10]


def test_a_copy_that_sets_its_length_first(harness, watched_directory, qlab_recording, expected_summary):
    whole = qlab_recording.path.read_bytes()
    (watched_directory / "a.dcm").write_bytes(whole[:500_000].ljust(len(whole), b"\0"))
    write(watched_directory / "z.dcm", qlab_recording[:2])
    harness.start({"watch": watched_directory}).wait_for_rows(1)
    with (watched_directory / "a.dcm").open("r+b") as file:
        file.write(whole)
    harness.wait_for_rows(2)
    harness.stop()
    assert [summary["frames"] for summary in harness.read_summaries()] == [10, 2]
    assert harness.read_summaries()[0]["edv_ml"] == expected_summary["edv_ml"]


def test_a_directory_of_volumes_is_one_loop(harness, watched_directory, qlab_recording):
    (watched_directory / "Patient1").mkdir()
    for k, frame in enumerate(qlab_recording[:4]):
        image = sitk.GetImageFromArray(frame.voxels)
        image.SetSpacing(frame.spacing_mm[::-1])
        sitk.WriteImage(image, watched_directory / f"Patient1/frame{k}.mhd")
    harness.start({"watch": watched_directory}, idle_s=0.3).wait_for_rows(1)
    harness.stop()
    assert [summary["frames"] for summary in harness.read_summaries()] == [4]


def test_results_inside_the_watched_directory_are_not_input(harness, qlab_recording):
    with pytest.raises(InputError, match="must not be --out"):
        harness.start({"watch": harness.out})
    shutil.copy(qlab_recording.path, harness.out / "not-input.dcm")
    write(harness.out.parent / "input.dcm", qlab_recording[:2])
    harness.start({"watch": harness.out.parent}).wait_for_rows(1)
    harness.stop()
    assert [summary["frames"] for summary in harness.read_summaries()] == [2]


def test_a_detached_header_waits_for_its_data_under_any_name(harness, watched_directory, qlab_recording):
    image = sitk.GetImageFromArray(qlab_recording[0].voxels)
    image.SetSpacing(qlab_recording[0].spacing_mm[::-1])
    sitk.WriteImage(image, watched_directory.parent / "a.mhd")
    (watched_directory / "a.mhd").write_text(
        (watched_directory.parent / "a.mhd").read_text().replace("a.raw", "voxels 1.raw")
    )
    harness.start({"watch": watched_directory}, idle_s=0.3).wait_for_rows(1)
    (watched_directory.parent / "a.raw").rename(watched_directory / "voxels 1.raw")
    harness.wait_for_rows(2)
    assert harness.read_outcomes() == ["analysed", "refused"]


@pytest.mark.parametrize("unwritten_frames", [0.4, 3])
def test_a_preallocated_copy_that_stalls_gets_one_result(
    harness, watched_directory, qlab_recording, unwritten_frames
):
    write(source := watched_directory.parent / "a.dcm", qlab_recording[:5])
    content = source.read_bytes()
    written = content[: -int(unwritten_frames * np.prod(qlab_recording.shape))]
    (watched_directory / "a.dcm").write_bytes(written.ljust(len(content), b"\0"))
    harness.start({"watch": watched_directory}, idle_s=0.3).wait_for_rows(1)
    assert "unfinished copy" in harness.read_ingest_log()[0]["detail"]
    with (watched_directory / "a.dcm").open("r+b") as file:
        file.write(content)
    harness.wait_for_rows(2)
    harness.stop()
    assert harness.read_outcomes() == ["analysed", "refused"]


def test_a_local_fault_is_retried(harness, watched_directory, qlab_recording, monkeypatch, wait_until):
    def fail(*_, **__):
        raise LocalFaultError("the scratch directory is full")

    write(watched_directory / "a.dcm", qlab_recording[:2])
    monkeypatch.setattr("stream_lv.scanner.scheduler.read", fail)
    harness.start({"watch": watched_directory}, idle_s=0.2, retry_delay_s=0.1).wait_for_rows(1)
    monkeypatch.setattr("stream_lv.scanner.scheduler.read", read)
    harness.wait_for_rows(2)
    assert harness.read_outcomes() == ["analysed", "failed"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names of arbitrary bytes")
def test_file_names_stay_text(harness, watched_directory, qlab_recording, caplog):
    caplog.set_level(logging.INFO, "stream_lv.listen")
    write(watched_directory / os.fsdecode(b"M\xfcller\n\x1b[31m.dcm"), qlab_recording[:2])
    (watched_directory / os.fsdecode(b"=\xe9\r\n.dcm")).write_bytes(b"x")
    for _ in range(2):
        harness.start({"watch": watched_directory}, idle_s=0.1).wait_for_rows(2)
        harness.stop()
    lines = (harness.out / "listen.csv").read_bytes().decode("utf-8-sig").splitlines()
    assert harness.read_outcomes() == ["analysed", "refused"] and len(lines) == 3
    assert any("ller" in message for message in caplog.messages)
    assert all(text.isprintable() for text in [*lines, *caplog.messages, harness.list_results()[0].name])


def test_the_readers_notes_reach_the_summary_and_the_log(harness, watched_directory, qlab_recording):
    write(
        path := watched_directory / "a.nii", [replace(qlab_recording[n], time_s=40.0 * n) for n in range(2)]
    )
    (note,) = read(path).notes
    harness.start({"watch": watched_directory}).wait_for_rows(1)
    assert harness.read_summaries()[0]["notes"].count(note) == 1
    assert note in harness.read_ingest_log()[0]["detail"]
