"""The examples in the user docs of version 0.1.0 still work."""

import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from stream_lv import files
from stream_lv.cli import build_app
from stream_lv.core.contours import read_contours
from stream_lv.core.messages import Evidence
from stream_lv.corrections.edits import read_edits
from stream_lv.pipeline.config import load_config

EXAMPLES = Path(__file__).with_name("examples.md").read_text(encoding="utf-8")
PAGES = {section.partition("\n")[0]: section for section in EXAMPLES.split("\n## ")[1:]}


def find_blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def write_block(name, page, language, index=0):
    Path(name).write_text(find_blocks(PAGES[page], language)[index], encoding="utf-8")
    return Path(name)


@pytest.fixture
def run_python_examples(format1, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    files.write("loop.seq.nrrd", files.read(shutil.copy("images/loop.dcm", "loop.dcm")))

    def run(page):
        exec("\n".join(find_blocks(PAGES[page], "python")), namespace := {})
        return namespace

    return run


def test_the_python_api_examples(run_python_examples):
    shutil.rmtree("result")
    namespace = run_python_examples("python-api.md")
    assert namespace["summary"] == json.loads(Path("live/summary.json").read_bytes())
    assert namespace["summary"]["frames"] == 8
    assert Path("hurst.png").exists() and Path("result/report.html").exists()


def test_the_other_python_examples(run_python_examples):
    assert run_python_examples("README.md")["frame"].voxels.shape == (48, 40, 48)
    assert len(run_python_examples("files.md")["read"]("first-half.seq.nrrd")) == 4
    assert run_python_examples("measures.md")["summary"].frames == 8
    assert len(run_python_examples("results.md")["frames"]) == 8
    assert run_python_examples("texture.md")["residual"].shape == (48, 40, 48)


def test_every_command_line_parses_and_its_settings_exist():
    """Other tests run each command. Running these would need hosts and data sets that they only name."""
    root = get_command(build_app())
    lines = "".join(find_blocks(EXAMPLES, "sh")).splitlines()
    assert len(lines) > 40
    for line in lines:
        _, name, *arguments = shlex.split(line, comments=True)
        parameters = root.commands[name].make_context(name, arguments).params
        config = parameters.get("config") or "default"
        if not config.endswith(".toml"):
            load_config(config, parameters.get("overrides"))


def test_the_config_edits_and_outlines_examples(format1):
    graph = load_config(write_block("mine.toml", "configuration.md", "toml"))
    assert (graph.nodes["hurst"].settings.window, graph.nodes["denoise"].settings.method) == (5, "median3d")
    edits = read_edits(write_block("edits.json", "viewer.md", "json"))
    assert [edit.kind for edit in edits] == ["outlines", "landmarks", "pin"]
    contours = read_contours(write_block("outlines.json", "published-methods.md", "json"))
    assert [contour.shape for contour in contours] == [(5, 3), (5, 3)]


def test_the_example_node(format1):
    write_block("volume_log.py", "writing-a-node.md", "python")
    config = write_block("logged.toml", "writing-a-node.md", "toml", 1)
    (metadata := Path("volume_log-1.0.dist-info")).mkdir()
    (metadata / "METADATA").write_text("Name: volume-log\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[stream_lv.nodes]\nvolume-log = volume_log:VolumeLog\n")
    command = [
        sys.executable,
        "-m",
        "stream_lv",
        "track",
        "images/loop.dcm",
        "--out",
        "r",
        "--config",
        config,
    ]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(format1)}, check=True)
    assert [int(line.split()[0]) for line in Path("volumes.txt").read_text().splitlines()] == list(range(8))


def test_the_documented_fields_of_evidence():
    documented = "index received_s region guide reach_mm fresh trusted texture classes ellipses"
    assert set(documented.split()) <= {field.name for field in dataclasses.fields(Evidence)}
