"""A failure or a kill during `--force` leaves the old result or the new one."""

import errno
import itertools
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from stream_lv.errors import InputError, LocalFaultError
from stream_lv.results import layout, staging
from stream_lv.results.stored import load
from stream_lv.results.writer import ResultWriter

USER_FILES = ("notes.txt", "meshes/mine.vtp", "edits.json")


class SimulatedKill(BaseException):
    pass


def build_result(directory, results, **options):
    with ResultWriter(directory, force=True) as writer:
        writer.replace(results)
        writer.finish(**options)
        return writer.document


def test_a_kill_at_any_file_operation_leaves_a_whole_result(simulated_results, tmp_path, monkeypatch):
    results = simulated_results[1]
    build_result(old := tmp_path / "old", results)
    build_result(old / "corrected", results[:1])
    build_result(new := tmp_path / "new", results[:2])
    for name in USER_FILES:
        (old / name).write_text("mine")

    frame_counts = []
    for operation_limit in itertools.count():
        directory, snapshot = tmp_path / "result", tmp_path / "snapshot"
        shutil.copytree(old, directory)
        staging_directory = staging.StagingDirectory(directory)
        shutil.copytree(new, staging_directory.path)
        operation_count = itertools.count()

        def limit_calls(function, limit=operation_limit, count=operation_count):
            def call(*arguments, **options):
                if next(count) >= limit:
                    raise SimulatedKill
                return function(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir"):
                patch.setattr(os, name, limit_calls(getattr(os, name)))
            try:
                staging_directory.commit()
                was_killed = False
            except SimulatedKill:
                was_killed = True
        shutil.copytree(directory, snapshot)  # a kill runs no cleanup
        staging_directory.close()

        frame_counts.append(frame_count := load(snapshot).document.frames)
        expected = old if frame_count == 12 else new
        paths = [path.relative_to(expected) for path in layout.list_result_files(expected)]
        assert {path.relative_to(snapshot) for path in layout.list_result_files(snapshot)} == set(paths)
        assert all((snapshot / path).read_bytes() == (expected / path).read_bytes() for path in paths)
        assert (snapshot / "corrected/summary.json").exists() == (frame_count == 12)
        assert all((snapshot / name).read_text() == "mine" for name in USER_FILES)
        shutil.rmtree(directory)
        shutil.rmtree(snapshot)
        if not was_killed or frame_counts.count(2) > 45:  # the rest deletes the old meshes
            break
    assert frame_counts[0] == 12 and frame_counts[-1] == 2 and len(frame_counts) > 20


def test_a_full_disk_names_the_directory_and_keeps_the_old_result(
    write_result, simulated_results, monkeypatch
):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    directory = write_result()
    names = sorted(os.listdir(directory))
    monkeypatch.setattr(Path, "write_bytes", fail)
    with pytest.raises(LocalFaultError, match=f"{directory}: No space left"):
        write_result(simulated_results[1][:2], force=True)
    assert (load(directory).document.frames, sorted(os.listdir(directory))) == (12, names)


def test_an_incomplete_result_replaces_nothing(write_result, simulated_results):
    directory = write_result()
    assert "not stored" in build_result(directory, simulated_results[1][:2], incomplete=True).notes[-1]
    assert load(directory).document.frames == 12


def test_a_second_writer_is_refused(write_result, monkeypatch):
    monkeypatch.setattr(staging, "_LOCK_TIMEOUT_S", 0)
    with ResultWriter(write_result(), force=True), pytest.raises(InputError, match="another process"):
        write_result(force=True)


def test_exports_are_removed_with_every_change_of_the_correction(write_result, simulated_results):
    directory = write_result()
    results = [replace(result, confidence=1) for result in simulated_results[1][:2]]
    for change in (lambda path: build_result(path, results), layout.remove_result):
        (directory / "export").mkdir(exist_ok=True)
        for name in ("measures.dcm", "endo_0000.stl", "mine.txt"):
            (directory / "export" / name).touch()
        change(directory / "corrected")
        assert os.listdir(directory / "export") == ["mine.txt"]
    assert not (directory / "corrected").exists()
