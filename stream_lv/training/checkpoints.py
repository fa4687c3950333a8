"""Networks as ONNX files: python -m stream_lv.training.checkpoints CHECKPOINT_DIRECTORY ships them."""

import io
import sys
import warnings
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from stream_lv.errors import InputError
from stream_lv.models.onnx_models import resolve_model_path
from stream_lv.models.protocols import DetectorOutput, SegmenterOutput
from stream_lv.models.ray_grid import DETECTOR_SIDE, TEXTURE_SAMPLES
from stream_lv.training.networks import DetectorNetwork, RayNetwork, build_network

_HALF_SUFFIX = ".half"
_MIN_HALVED_SIZE = 1000


class _ExportedDetector(nn.Module):
    """A `DetectorNetwork` with the inputs and outputs of the `Detector` protocol."""

    def __init__(self, network: DetectorNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, gray: Tensor) -> tuple[Tensor, ...]:
        maps, presence = self.network(gray[None])
        return maps[0, :3].softmax(0), maps[0, 3], presence.sigmoid()


class _ExportedSegmenter(nn.Module):
    """A `RayNetwork` with the inputs and outputs of the `Segmenter` protocol."""

    def __init__(self, network: RayNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        crossings, base, bearings, presence = self.network(*(each[None] for each in inputs))
        return (
            crossings[0].permute(0, 2, 3, 1).softmax(3),
            base[0].sigmoid(),
            bearings[0].softmax(1),
            presence.sigmoid(),
        )


def export_network(network: nn.Module) -> bytes:
    """The network as an ONNX model, with its large weights stored as float16 under their PyTorch names."""
    wrapped: nn.Module
    if isinstance(network, RayNetwork):
        wrapped, output_names = _ExportedSegmenter(network), list(SegmenterOutput._fields)
        grid = (network.rays.rows, network.rays.columns)
        inputs = {"gray": torch.zeros(network.rays.samples, *grid)}
        if network.surfaces == 2:
            inputs["texture"] = torch.zeros(3, TEXTURE_SAMPLES, *grid)
    else:
        assert isinstance(network, DetectorNetwork)
        wrapped, output_names = _ExportedDetector(network), list(DetectorOutput._fields)
        inputs = {"gray": torch.zeros((DETECTOR_SIDE,) * 3)}
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # Unfolded constants keep every parameter, so that `import_network` can continue the training.
        torch.onnx.export(
            wrapped.eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type, unused-ignore]
            input_names=list(inputs),
            output_names=output_names,
            do_constant_folding=False,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    for weights in model.graph.initializer:
        values, name = numpy_helper.to_array(weights), weights.name
        if weights.data_type == TensorProto.FLOAT and values.size > _MIN_HALVED_SIZE:
            weights.CopyFrom(numpy_helper.from_array(values.astype("float16"), name + _HALF_SUFFIX))
            model.graph.node.insert(0, helper.make_node("Cast", [weights.name], [name], to=TensorProto.FLOAT))
    for node in model.graph.node:
        node.name = node.doc_string = ""
    return model.SerializeToString()


def import_network(model: str, role: str) -> nn.Module:
    """The network in a file that `export_network` wrote, or the shipped one for `default`."""
    network = build_network(role)
    stored = {
        weights.name.removeprefix("network.").removesuffix(_HALF_SUFFIX): torch.tensor(
            numpy_helper.to_array(weights)
        )
        for weights in onnx.load_from_string(resolve_model_path(model, role).read_bytes()).graph.initializer
    }
    try:
        missing = network.load_state_dict(stored, strict=False).missing_keys
    except RuntimeError as error:
        missing = [str(error)]
    if missing := [name for name in missing if not name.endswith("num_batches_tracked")]:
        raise InputError(
            f"cannot continue training {model}: it is not stream-lv's own network ({missing[0]})"
        )
    return network


def main(checkpoint_directory: Path) -> None:
    for role in ("detector", "segmenter", "atrium"):
        network = build_network(role)
        network.load_state_dict(torch.load(checkpoint_directory / f"{role}.pt", map_location="cpu"))
        resolve_model_path("default", role).write_bytes(export_network(network))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
