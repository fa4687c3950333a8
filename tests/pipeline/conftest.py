import pytest

from stream_lv import files
from stream_lv.simulate import SimulatedLoop


@pytest.fixture(scope="session")
def loop_path(tmp_path_factory):
    """One simulated beat of ten small volumes."""
    path = tmp_path_factory.mktemp("loop") / "loop.seq.nrrd"
    files.write(path, SimulatedLoop(seed=3, frames=10, shape=(72, 64, 72), heart_rate=70))
    return path


@pytest.fixture(scope="session")
def frames(loop_path):
    return list(files.read(loop_path))


@pytest.fixture
def run_command(capsys):
    """Runs `stream-lv` in this process, and gives its exit status, output and errors."""
    from stream_lv.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(arguments)
        return exit_info.value.code, *capsys.readouterr()

    return run
