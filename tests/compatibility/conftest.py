"""`format1/` was written by version 0.1.0, from a loop of its own simulator:

    stream-lv simulate images/loop.dcm --frames 8 --size 48,40,48 --seed 3 --quality good --heart-rate 70
    stream-lv track images/loop.dcm --out result && stream-lv correct result
    stream-lv export result --sr --automatic
    stream-lv train images --out tissue.npz
    stream-lv run default --show > default.toml && stream-lv run paper --show > paper.toml

The meshes and reports, which nothing reads, are omitted, and `source.path` is replaced by a neutral path.
"""

import shutil
from pathlib import Path

import pytest


@pytest.fixture
def format1(tmp_path, monkeypatch):
    """A copy of the fixtures, as the working directory."""
    directory = shutil.copytree(Path(__file__).parent / "format1", tmp_path / "format1")
    monkeypatch.chdir(directory)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return directory
