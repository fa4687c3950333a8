import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import stream_lv
from stream_lv import files
from stream_lv.cli import COMMANDS
from stream_lv.pipeline.config import load_config
from stream_lv.results.stored import load

ROOT = Path(__file__).parents[2]


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text(encoding="utf-8"))


def read_table(directory):
    with open(directory / "batch.csv", newline="", encoding="utf-8-sig") as file:
        return {row["input"]: row for row in csv.DictReader(file)}


def test_help_lists_every_command_without_importing_the_heavy_libraries():
    arguments = [sys.executable, "-X", "importtime", "-m", "stream_lv", "--help"]
    done = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True)
    assert all(f" {name} " in done.stdout for name in COMMANDS)
    assert not {"numpy", "pydantic", "zmq"} & set(done.stderr.split())


def test_help_shows_no_type_after_a_flag(run_command):
    for name in COMMANDS:
        assert [
            line
            for line in run_command(name, "--help")[1].splitlines()
            if "<bool>" in line and "--help" not in line
        ] == []
    assert "...}..." not in run_command("keys", "--help")[1]


def test_version(run_command):
    assert run_command("--version")[:2] == (0, f"stream-lv {stream_lv.__version__}\n")


def test_track_never_overwrites_and_works_without_a_display(run_command, loop_path, tmp_path, monkeypatch):
    monkeypatch.setattr("stream_lv.viewer.launch.has_display", lambda: False)
    status, stdout, stderr = run_command("track", loop_path, "--out", tmp_path, "--json", "--view")
    assert (status, json.loads(stdout)) == (0, read_summary(tmp_path))
    assert "no display" in stderr
    status, _, stderr = run_command("track", loop_path, "--out", tmp_path)
    assert status == 2 and "--force" in stderr
    options = "--force", "--ed-frame", 1, "--es-frame", 4, "--frame-rate", 12
    assert run_command("track", loop_path, "--out", tmp_path, *options)[0] == 0
    result = read_summary(tmp_path)
    assert (result["named_frames"], result["source"]["frame_rate"]) == ({"ed_frame": 1, "es_frame": 4}, 12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "mesh.nothing=1"], "unknown key 'nothing'"),
        (["--config", "nothing"], "shipped graphs"),
        (["--spacing", "1,2"], "three lengths"),
        (["--ed-frame", "10"], "the last frame is 9"),
    ],
)
def test_bad_usage_exits_with_2_and_spares_the_old_result(run_command, loop_path, tmp_path, options, message):
    (tmp_path / "summary.json").write_text("{}")
    status, _, stderr = run_command("track", loop_path, "--out", tmp_path, "--force", *options)
    assert status == 2 and message in stderr
    assert read_summary(tmp_path) == {}


def test_no_ventricle_exits_with_3(run_command, tmp_path):
    blank = np.zeros((40, 40, 40), np.uint8)
    files.write(
        tmp_path / "a.nrrd", [stream_lv.Frame(blank, n / 9, stream_lv.Geometry((3, 3, 3))) for n in range(3)]
    )
    assert run_command("track", tmp_path / "a.nrrd", "--out", tmp_path / "r")[0] == 3
    assert read_summary(tmp_path / "r")["status"] == "no-lv"


def test_a_split_graph_gives_the_surfaces_of_one_process(run_command, loop_path, tmp_path):
    assert run_command("run", "processes", loop_path, "--out", tmp_path / "split")[0] == 0
    run_command("track", loop_path, "--out", tmp_path / "one", "--set", "locate.inputs.feedback.lag=2")
    assert (tmp_path / "split/surfaces.bin").read_bytes() == (tmp_path / "one/surfaces.bin").read_bytes()


def test_shown_settings_are_a_configuration(run_command, tmp_path):
    (path := tmp_path / "all.toml").write_text(run_command("run", "paper", "--show")[1], encoding="utf-8")
    assert load_config(path).describe() == load_config("paper").describe()


def test_demo_ends_by_itself_with_a_result_that_knows_its_images(run_command, tmp_path):
    status, stdout, _ = run_command("demo", "--no-view", "--out", tmp_path)
    assert status == 0 and "simulated truth" in stdout
    assert len(load(tmp_path).images()) == read_summary(tmp_path)["frames"]


def test_demo_replaces_images_only_with_force(run_command, tmp_path):
    (images := tmp_path / "simulated.seq.nrrd").write_bytes(b"mine")
    status, _, stderr = run_command("demo", "--no-view", "--out", tmp_path)
    assert status == 2 and "simulated.seq.nrrd" in stderr and "--force" in stderr
    assert images.read_bytes() == b"mine"
    assert run_command("demo", "--no-view", "--out", tmp_path, "--force")[0] == 0
    assert len(stream_lv.read(images)) == read_summary(tmp_path)["frames"]


def test_a_keys_directory_that_does_not_exist_is_reported_as_that(run_command, tmp_path):
    status, _, stderr = run_command("status", "127.0.0.1:0", "--keys", tmp_path / "nowhere")
    assert status == 2 and "nowhere does not exist" in stderr
    assert "not one machine's" in run_command("status", "127.0.0.1:0", "--keys", tmp_path)[2]


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process there")
def test_status_watches_an_endless_replay_and_ctrl_c_keeps_its_result(run_command, loop_path, tmp_path):
    arguments = "replay", loop_path, "--loop", "--publish", "0", "--out", tmp_path
    with subprocess.Popen(
        [sys.executable, "-m", "stream_lv", *arguments], stderr=subprocess.PIPE, text=True
    ) as replay:
        try:
            address, meshed = replay.stderr.readline().split()[-1].strip("`"), 0
            while meshed < 12 and replay.poll() is None:
                time.sleep(0.2)
                for graph in json.loads(run_command("status", address, "--json")[1])["streams"].values():
                    meshed = {node["node"]: node["processed"] for node in graph["nodes"]}.get("mesh", 0)
            assert "ellipses" in run_command("status", address)[1]
            replay.send_signal(signal.SIGINT)
            assert replay.wait(60) == 0
        finally:
            replay.kill()
    assert read_summary(tmp_path)["frames"] >= meshed >= 12


def test_batch_has_a_row_for_every_input_and_resumes(run_command, loop_path, tmp_path):
    study, out = tmp_path / "study", tmp_path / "study/results"
    (study / "=a").mkdir(parents=True)
    for name in "=a/b.seq.nrrd", "=a_b.nrrd":
        shutil.copy(loop_path, study / name)
    (study / "broken.dcm").write_bytes(b"not a loop")
    assert run_command("batch", study, "--out", out, "--workers", 2)[0] == 0
    rows = read_table(out)
    assert set(rows) == {"'=a/b.seq.nrrd", "'=a_b.nrrd", "broken.dcm"}
    assert rows["broken.dcm"]["status"] == "failed" and rows["broken.dcm"]["reasons"]
    assert sorted(path.parent.name for path in out.glob("*/summary.json")) == ["=a_b", "=a_b-2"]
    assert {row["frames"] for row in rows.values()} == {"10", ""}

    (out / "=a_b-2/summary.json").unlink()
    written = (out / "=a_b/summary.json").stat().st_mtime_ns
    assert "1 of 3 recordings already" in run_command("batch", study, "--out", out)[2]
    assert (read_table(out), (out / "=a_b/summary.json").stat().st_mtime_ns) == (rows, written)

    status, _, stderr = run_command("batch", study, "--out", out, "--set", "hurst.window=5")
    assert status == 2 and "hurst.window" in stderr
    (study / "broken.dcm").unlink()
    (study / "=a_b.nrrd").write_bytes(b"something else")
    run_command("batch", study, "--out", out)
    assert "has changed" in read_table(out)["'=a_b.nrrd"]["reasons"]


def test_a_node_from_another_package(loop_path, tmp_path):
    example = shutil.copytree(ROOT / "examples/volume-log", tmp_path / "example")
    code = (example / "volume_log.py").read_text()
    assert len((code + (example / "pyproject.toml").read_text()).splitlines()) < 30
    assert code in (ROOT / "docs/writing-a-node.md").read_text(encoding="utf-8")
    install = "install", "--no-index", "--no-build-isolation", "--target", tmp_path / "site", example
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    arguments = "track", loop_path, "--out", "r", "--config", example / "logged.toml"
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-m", "stream_lv", *arguments], cwd=tmp_path, env=variables, check=True)
    logged = np.loadtxt(tmp_path / "volumes.txt")
    assert logged[:, 0].tolist() == list(range(10)) and (logged[:, 1] > 0).all()
