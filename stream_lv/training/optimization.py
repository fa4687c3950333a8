"""Gradient descent on one network."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from stream_lv.training.examples import Batch

_WARMUP_FRACTION = 0.02
_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.05
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def orthogonalize(update: Tensor) -> Tensor:
    """An update (outputs, ...) with its singular values brought near 1, scaled to an RMS of about 0.2."""
    matrix = update.flatten(1)
    is_tall = len(matrix) > matrix.shape[1]
    matrix = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-9)
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return (matrix.T if is_tall else matrix).reshape(update.shape) * (0.2 * math.sqrt(matrix.shape[1]))


class NetworkOptimizer:
    """Muon (orthogonalized momentum) for the U-Net's convolutions, and AdamW for the other parameters.

    The rate has a warm-up and a cosine decay. On a GPU the whole step is captured as one CUDA graph.
    `compute_loss` returns the loss and then any scores, of which `scores` holds the running means.
    """

    def __init__(
        self, network: nn.Module, compute_loss: Callable[[nn.Module, Batch], Tensor], peak_rate: float
    ) -> None:
        self.network, self._compute_loss, self._peak_rate = network, compute_loss, peak_rate
        self.scores, self._rate = torch.zeros(3), torch.zeros(())
        self._momenta = {
            weight: torch.zeros_like(weight)
            for name, weight in network.named_parameters()
            if name.endswith("conv.weight")
        }
        others = [each for each in network.parameters() if each not in self._momenta]
        self._adam = torch.optim.AdamW(
            others, self._rate, (0.9, 0.98), weight_decay=0.01, fused=True, capturable=self._rate.is_cuda
        )
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: Batch = {}

    def run_step(self, batch: Batch, progress: float) -> None:
        """`progress` runs from 0 to 1 over the training. Every batch must have the same shapes."""
        decay = 0.502 + 0.498 * math.cos(math.pi * progress)
        self._rate.fill_(self._peak_rate * min(progress / _WARMUP_FRACTION + 0.01, 1) * decay)
        batch = batch | {"progress": torch.full((), progress)}
        if not self._rate.is_cuda:
            self._apply_gradient_step(batch)
            return
        if self._graph is None:
            self._graph = self._capture_cuda_graph(batch)
        for key, value in batch.items():
            self._inputs[key].copy_(value)
        self._graph.replay()

    def _capture_cuda_graph(self, batch: Batch) -> torch.cuda.CUDAGraph:
        self._inputs = {key: value.clone() for key, value in batch.items()}
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                self._apply_gradient_step(self._inputs)
        torch.cuda.synchronize()
        self.network.zero_grad()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            self._apply_gradient_step(self._inputs)
        return graph

    def _apply_gradient_step(self, batch: Batch) -> None:
        self.network.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=self._rate.is_cuda, cache_enabled=False):
            scores = self._compute_loss(self.network, batch)
        scores[0].backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self._adam.step()
        with torch.no_grad():
            for weight, momentum in self._momenta.items():
                assert weight.grad is not None
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                update = orthogonalize(weight.grad.lerp(momentum, _MOMENTUM))
                weight.sub_(self._rate * (update + _WEIGHT_DECAY * weight))
        self.scores.lerp_(scores.detach().float(), 0.01)
