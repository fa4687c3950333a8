import os
import shutil
import subprocess
import sys
from pathlib import Path

import stream_lv
from stream_lv.core.kernels import NO_CACHE_WARNING

SCRIPT = """
import subprocess, sys
from numba.core.caching import CacheImpl

CacheImpl._locator_classes = []  # as when no directory can be written to
from stream_lv.core.kernels import kernel
from stream_lv.texture.simd import exact_kernel, inline_kernel

print([compiler(lambda x: x + 1)(1) for compiler in (kernel, exact_kernel, inline_kernel)], flush=True)
if len(sys.argv) == 1:
    subprocess.run([sys.executable, __file__, "child"], check=True)
"""


def test_kernels_run_without_a_writable_cache_and_warn_once(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    variables = {name: value for name, value in os.environ.items() if name != "STREAM_LV_UNCACHED"}
    done = subprocess.run([sys.executable, script], env=variables, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[2, 2, 2]\n" * 2, NO_CACHE_WARNING + "\n")
    assert "NUMBA_CACHE_DIR" in NO_CACHE_WARNING


def test_a_changed_constant_in_another_module_invalidates_the_cache(tmp_path):
    package = tmp_path / "stream_lv"
    (package / "core").mkdir(parents=True)
    for name in ("__init__.py", "core/__init__.py", "core/kernels.py"):
        shutil.copy(Path(stream_lv.__file__).parent / name, package / name)
    (package / "scaling.py").write_text(
        "from stream_lv.constants import FACTOR\nfrom stream_lv.core.kernels import kernel\n"
        "@kernel\ndef scale(x):\n    return FACTOR * x\n"
    )
    code = "from stream_lv.scaling import scale; print(scale(1), len(scale.stats.cache_hits))"
    outputs = []
    for factor in (2, 2, 30):
        (package / "constants.py").write_text(f"FACTOR = {factor}\n")
        outputs.append(subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True))
    assert outputs == ["2 0\n", "2 1\n", "30 0\n"]
