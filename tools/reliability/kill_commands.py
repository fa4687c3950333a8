"""Kill `track --force`, `batch --force` and `correct` at random, and check that nothing is lost.

After every kill, each result must be complete and be the old or the new one, with its options and edits.
A third of the kills come at a random time, and the rest at a random rename or deletion.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from stream_lv.corrections.edits import EDITS_FILE, Offset, read_edits, write_edits
from stream_lv.files import write
from stream_lv.results.stored import load
from stream_lv.simulate import SimulatedLoop
from tools.reliability.kill_process import build_kill_environment, is_complete_result

OWN_SPACING_MM = (2.5, 2.5, 2.5)
MAX_OPERATION_NUMBER = 30

Round = tuple[list[object], Callable[[], dict[str, bool]]]
"""A command's arguments, and a function that evaluates its invariants afterwards, by name."""


def run_command(arguments: list[object], timeout_s: float = 600, env: dict[str, str] | None = None) -> bool:
    """Whether it was killed by `timeout_s` or by the hook in `env`. Raises if it failed."""
    command = [sys.executable, "-m", "stream_lv", *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout_s)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        if process.wait() not in (0, -signal.SIGKILL):
            log.seek(0)
            raise RuntimeError(f"{arguments[0]} exited with {process.returncode}: {log.read().decode()}")
    return process.returncode != 0


def write_offset(path: Path, offset_mm: float) -> Path:
    write_edits(path, [Offset(offset_mm=offset_mm)])
    return path


def check_result(result: Path, *offsets_mm: float) -> dict[str, bool]:
    """The invariants of every command. The edit must be one of `offsets_mm`."""
    return {
        "result": is_complete_result(result),
        "correction": not (result / "corrected/summary.json").exists()
        or is_complete_result(result / "corrected"),
        "edits": read_edits(result / EDITS_FILE) in [(Offset(offset_mm=value),) for value in offsets_mm],
        "user's file": (result / "notes.txt").exists(),
    }


def create_result(loop: Path, result: Path, *options: object) -> None:
    run_command(["track", loop, "--out", result, *options])
    run_command(["correct", result, "--edits", write_offset(result.parent / "offset.json", 1)])
    (result / "notes.txt").touch()


def generate_track_rounds(loop: Path, directory: Path) -> Iterator[Round]:
    create_result(loop, result := directory / "result", "--ed-frame", 0, "--es-frame", 2)

    def get_es_frame() -> int | None:
        return load(result).document.named_frames.es_frame

    while True:
        new_frame = 3 if get_es_frame() == 2 else 2
        yield (
            ["track", loop, "--out", result, "--force", "--ed-frame", 0, "--es-frame", new_frame],
            lambda: check_result(result, 1) | {"options": get_es_frame() in (2, 3)},
        )


def generate_batch_rounds(loop: Path, directory: Path) -> Iterator[Round]:
    study, out = directory / "study", directory / "out"
    study.mkdir()
    create_result(loop.copy(study / "own.nrrd"), out / "own", "--spacing", ",".join(map(str, OWN_SPACING_MM)))
    loop.copy(study / "plain.nrrd")
    run_command(arguments := ["batch", study, "--out", out, "--workers", 1])

    def check() -> dict[str, bool]:
        source = load(out / "own").document.source
        return check_result(out / "own", 1) | {
            "options": source is not None and source.spacing_mm == OWN_SPACING_MM,
            "other result": is_complete_result(out / "plain"),
            "table": len((out / "batch.csv").read_text("utf-8-sig").splitlines()) == 3,
        }

    yield from itertools.repeat(([*arguments, "--force"], check))


def generate_correct_rounds(loop: Path, directory: Path) -> Iterator[Round]:
    create_result(loop, result := directory / "result")
    for index in itertools.count(1):
        (old_edit,), new_mm = read_edits(result / EDITS_FILE), 1 + index / 1000
        assert isinstance(old_edit, Offset)

        def check(old_edit: Offset = old_edit, new_mm: float = new_mm) -> dict[str, bool]:
            return check_result(result, old_edit.offset_mm, new_mm) | {
                "correction": is_complete_result(result / "corrected"),
                "earlier edits": (old_edit,) in map(read_edits, result.glob("edits*.json")),
            }

        yield ["correct", result, "--edits", write_offset(directory / "offset.json", new_mm)], check


def run_kill_rounds(
    rounds: Iterator[Round], directory: Path, kill_count: int, rng: random.Random
) -> Counter[str]:
    """The count of violations of each invariant."""
    violations: Counter[str] = Counter()
    arguments, start_s = next(rounds)[0], time.monotonic()
    run_command(arguments)
    duration_s, max_operation_number = time.monotonic() - start_s, MAX_OPERATION_NUMBER
    while kill_count:
        arguments, check = next(rounds)
        if rng.random() < 1 / 3:
            killed = run_command(arguments, rng.uniform(0.3, 1) * duration_s)
        else:
            number = rng.randint(1, max_operation_number)
            if not (killed := run_command(arguments, env=build_kill_environment(directory, number))):
                max_operation_number = max(number - 1, 1)
        kill_count -= killed
        violations.update(name for name, holds in check().items() if not holds)
    return violations


def main() -> int:
    generators = {
        "track": generate_track_rounds,
        "batch": generate_batch_rounds,
        "correct": generate_correct_rounds,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", choices=generators, help="default: all")
    parser.add_argument("--kills", type=int, default=50, help="for each command")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, failed = random.Random(options.seed), False
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        os.environ["XDG_STATE_HOME"] = str(root / "state")
        write(loop := root / "loop.nrrd", SimulatedLoop(frames=8, shape=(56, 48, 56), heart_rate=75))
        for command in options.commands or generators:
            (directory := root / command).mkdir()
            violations = run_kill_rounds(generators[command](loop, directory), directory, options.kills, rng)
            print(
                f"{command}: {options.kills} kills; lost or incomplete: {dict(violations) or 'nothing'}",
                flush=True,
            )
            failed |= bool(violations)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
