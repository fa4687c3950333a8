"""A regression check on the first patients of revolved CAMUS. docs/accuracy.md has the full scores."""

import subprocess
import sys

from stream_lv.evaluate.cases import find_cases
from stream_lv.evaluate.scoreboard import evaluate_cases
from stream_lv.pipeline.config import load_config


def test_contours_follow_the_experts_on_real_walls(echo_directory, tmp_path):
    builder = echo_directory.parent / "tools" / "camus_volumes.py"
    command = [sys.executable, builder, echo_directory / "camus" / "slices.npz", tmp_path, "--count", "6"]
    subprocess.run(command, check=True, capture_output=True)
    overall = evaluate_cases(find_cases([tmp_path]), load_config())["overall"]
    assert overall["surfaces"]["endo_dice"]["mean"] >= 0.86
    assert overall["agreement"]["ef_percent"]["n"] == 6
    assert overall["agreement"]["ef_percent"]["mean_absolute"] <= 10
