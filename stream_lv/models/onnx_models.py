"""ONNX adapters for the detector and segmenter protocols."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from stream_lv.errors import InputError
from stream_lv.models.protocols import DetectorOutput, SegmenterOutput
from stream_lv.models.ray_grid import DETECTOR_SIDE, TEXTURE_SAMPLES, RayGrid

MAX_MODEL_BYTES = 1 << 30

type Signature = dict[str, tuple[int, ...]]
"""Tensor names and their shapes."""


def resolve_model_path(model: str, role: str) -> Path:
    """The file that a setting names. `default` is the shipped `detector`, `segmenter` or `atrium`."""
    return Path(__file__).with_name(f"{role}.onnx") if model == "default" else Path(model)


@lru_cache(maxsize=8)
def _create_session(path: Path, _modified_ns: int) -> Any:
    """Several threads may run the session at once, each on one core."""
    # ONNX Runtime reports to its maker by default, from the moment it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])


def load_session(model: str, role: str, inputs: Signature, outputs: Signature) -> Any:
    """The ONNX Runtime session of a model, once it is known to have these inputs and outputs."""
    path = resolve_model_path(model, role)
    try:
        status = path.stat()
        if status.st_size > MAX_MODEL_BYTES:
            raise ValueError(f"its {status.st_size} bytes exceed the limit of {MAX_MODEL_BYTES}")
        session = _create_session(path.resolve(), status.st_mtime_ns)
        for expected, tensors in ((inputs, session.get_inputs()), (outputs, session.get_outputs())):
            if (found := {each.name: tuple(each.shape) for each in tensors}) != expected:
                raise ValueError(f"it has the tensors {found}, but {expected} are expected")
    except Exception as error:  # ONNX Runtime's errors have no narrower base class
        raise InputError(f"cannot use {model} as the {role} model: {error}") from error
    return session


class OnnxDetector:
    """A `Detector` from an ONNX file, or the shipped one."""

    def __init__(self, model: str = "default") -> None:
        cells = (DETECTOR_SIDE // 2,) * 3
        outputs = {"fractions": (3, *cells), "height": cells, "presence": (1,)}
        self._session = load_session(model, "detector", {"gray": (DETECTOR_SIDE,) * 3}, outputs)

    def detect(self, gray: np.ndarray) -> DetectorOutput:
        return DetectorOutput(*self._session.run(DetectorOutput._fields, {"gray": gray}))


class OnnxSegmenter:
    """A `Segmenter` from an ONNX file, or the shipped `segmenter` of the LV or `atrium`."""

    def __init__(self, model: str, role: str, rays: RayGrid) -> None:
        grid, is_ventricle = (rays.rows, rays.columns), role == "segmenter"
        inputs: Signature = {"gray": (rays.samples, *grid)}
        self._defaults = {}
        if is_ventricle:
            inputs["texture"] = (3, TEXTURE_SAMPLES, *grid)
            self._defaults["texture"] = np.zeros(inputs["texture"], np.float32)
        shapes = ((1 + is_ventricle, *grid, rays.samples), grid, (2, rays.columns), (1,))
        self._session = load_session(
            model, role, inputs, dict(zip(SegmenterOutput._fields, shapes, strict=True))
        )

    def segment(self, gray: np.ndarray, texture: np.ndarray | None = None) -> SegmenterOutput:
        inputs = {"gray": gray} | (self._defaults if texture is None else {"texture": texture})
        return SegmenterOutput(*self._session.run(SegmenterOutput._fields, inputs))
