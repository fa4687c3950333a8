"""A result finds its images without naming their directories."""

import shutil

import pytest

from stream_lv import files
from stream_lv.errors import InputError
from stream_lv.results.source import SourceReference
from stream_lv.results.stored import load
from stream_lv.results.writer import ResultWriter


@pytest.mark.parametrize("is_directory", [False, True])
def test_no_file_names_a_directory_of_the_input(simulated_results, tmp_path, state_directory, is_directory):
    frames, results = simulated_results
    path = patient_directory = tmp_path / "site" / "Mustermann"
    if is_directory:
        for index, frame in enumerate(frames):
            files.write(path / f"{index}.nii", [frame])
    else:
        files.write(path := path / "loop [1].seq.nrrd", frames)
    directory = tmp_path / "site" / "result"
    settings = {"input": {"type": "source", "path": str(path)}, "recorder": {"out": str(patient_directory)}}
    with ResultWriter(directory, source=SourceReference(path), settings=settings) as writer:
        writer.replace(results[:2])
        writer.finish(frames, reasons=[f"stopped: {patient_directory / '3.nii'}: damaged"])
    assert "stopped: 3.nii: damaged" in writer.document.reasons
    for file in directory.rglob("*.*"):
        assert not any(name.encode() in file.read_bytes() for name in ("Mustermann", tmp_path.name))
    assert load(directory).source.path == path

    shutil.rmtree(state_directory)  # as on another machine
    moved = shutil.move(tmp_path / "site", tmp_path / "moved")
    assert load(moved / "result").source.path == moved / path.relative_to(tmp_path / "site")


def test_the_images_option_is_verified_and_stored(write_result, simulated_results, tmp_path):
    directory = write_result()
    moved = (tmp_path / "loop.seq.nrrd").rename(tmp_path / "renamed.seq.nrrd")
    with pytest.raises(InputError, match="--images"):
        load(directory).images()
    files.write(other := tmp_path / "other.seq.nrrd", simulated_results[0][:3])
    with pytest.raises(InputError, match="not the recording"):
        load(directory, images=other)
    assert load(directory, images=moved).images().path == load(directory).images().path == moved


def test_each_result_keeps_its_own_copy_of_identical_images(simulated_results, tmp_path):
    for name in "ab":
        files.write(path := tmp_path / name / "loop.seq.nrrd", simulated_results[0][:1])
        ResultWriter(tmp_path / f"result-{name}", source=SourceReference(path)).finish()
    assert [load(tmp_path / f"result-{name}").source.path.parent.name for name in "ab"] == ["a", "b"]
