import os
import subprocess
import sys


def test_running_a_network_keeps_no_telemetry(tmp_path):
    """By default ONNX Runtime writes a device ID and a queue of events to upload in the home directory."""
    environment = {
        key: value for key, value in os.environ.items() if key not in ("CI", "ORT_DISABLE_TELEMETRY")
    }
    environment |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    code = "from stream_lv.models.onnx_models import OnnxDetector; OnnxDetector()"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert list(tmp_path.iterdir()) == []
