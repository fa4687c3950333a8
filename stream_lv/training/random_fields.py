"""Batched random numbers, smooth noise and blur for the training renderer."""

import torch
from torch import Tensor
from torch.nn import functional as F


def generate_noise_field(count: int, grid_shape: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    """(count, *shape) smooth noise of about unit variance, interpolated from `grid_shape` control points."""
    noise = torch.randn(count, *grid_shape)
    for before, after in zip(grid_shape, shape, strict=True):
        distances = torch.arange(before)[:, None] - torch.linspace(0, before - 1, after)
        weights = (-0.5 * (distances / 0.6) ** 2).clamp(min=-30).exp()
        noise = noise.permute(0, 2, 3, 1) @ F.normalize(weights, dim=0)
    return noise


def blur_volume(volume: Tensor, sigmas: list[Tensor]) -> Tensor:
    """Gaussian blur of (batch, a, b, c), with one sigma in voxels per image and axis."""
    for sigma in reversed(sigmas):
        indices = torch.arange(volume.shape[-1])
        distances = (indices[:, None] - indices) / sigma.reshape(-1, 1, 1).clamp(min=0.05)
        weights = (-0.5 * distances**2).clamp(min=-30).softmax(2)
        batch, a, b, c = volume.shape
        volume = (weights @ volume.reshape(batch, a * b, c).mT).view(batch, c, a, b)
    return volume


class BatchRandom:
    """One random number per image, shaped to broadcast over (batch, *shape)."""

    def __init__(self, count: int, shape: tuple[int, ...]) -> None:
        self.count, self.shape = count, shape

    def uniform(self, low: float, high: float) -> Tensor:
        return torch.empty(self.count, 1, 1, 1).uniform_(low, high)

    def bernoulli(self, probability: float) -> Tensor:
        return self.uniform(0, 1) < probability

    def optional(self, probability: float, low: float, high: float) -> Tensor:
        """Uniform with the given probability, and otherwise 0."""
        return self.bernoulli(probability) * self.uniform(low, high)

    def field(self, *grid_shape: int) -> Tensor:
        return generate_noise_field(self.count, grid_shape, self.shape)
