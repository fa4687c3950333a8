"""The detector, which reads the whole sector, and the ray segmenters, which read profiles set by a pose."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stream_lv.models.ray_grid import ATRIUM_RAYS, TEXTURE_SAMPLES, VENTRICLE_RAYS, RayGrid

type Level = tuple[int, int, int, int, int]
"""A U-Net level: width, entry kernel size, entry stride, encoder blocks, decoder kernel size (or 0)."""

_EDGE_SIGMAS = (1.2, 3.0)
"""In samples."""


class ConvNorm(nn.Module):
    """A convolution and batch normalization. In 2D the last axis is an azimuth, and wraps around."""

    def __init__(self, rank: int, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        padding = (size - 1) // 2
        self.wrap = padding if rank == 2 else 0
        self.conv: nn.Module
        self.norm: nn.Module
        if rank == 2:
            self.conv = nn.Conv2d(inputs, outputs, size, stride, (padding, 0), bias=False)
            self.norm = nn.BatchNorm2d(outputs)
        else:
            self.conv = nn.Conv3d(inputs, outputs, size, stride, padding, bias=False)
            self.norm = nn.BatchNorm3d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        if self.wrap:
            x = torch.cat([x[..., -self.wrap :], x, x[..., : self.wrap]], -1)
        return self.norm(self.conv(x))


class ResidualBlock(nn.Module):
    def __init__(self, rank: int, width: int, size: int = 3) -> None:
        super().__init__()
        self.layer = ConvNorm(rank, width, width, size)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.layer(x))


class UNet(nn.Module):
    """Gives features at the first level's resolution, and a logit for the presence of the chamber."""

    def __init__(self, rank: int, inputs: int, levels: list[Level]) -> None:
        super().__init__()
        widths = [inputs, *(level[0] for level in levels)]
        self.encoder = nn.ModuleList(
            nn.Sequential(
                ConvNorm(rank, before, width, size, stride),
                nn.ReLU(),
                *(ResidualBlock(rank, width) for _ in range(blocks)),
            )
            for before, (width, size, stride, blocks, _) in zip(widths, levels, strict=False)
        )
        self.context = nn.Sequential(nn.Linear(widths[-1], widths[-1]), nn.ReLU())
        self.presence = nn.Linear(widths[-1], 1)
        self.projections = nn.ModuleList(
            ConvNorm(rank, coarse, fine, 1) for fine, coarse in pairwise(widths[1:])
        )
        self.decoder = nn.ModuleList(
            ResidualBlock(rank, level[0], level[4]) if level[4] else nn.Identity() for level in levels
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        skips = []
        for level in self.encoder:
            skips.append(x := level(x))
        context = self.context(x.mean(tuple(range(2, x.ndim))))
        x = self.decoder[-1](x + context.view(*context.shape, *[1] * (x.ndim - 2)))
        for index in reversed(range(len(skips) - 1)):
            coarse = F.interpolate(self.projections[index](x), scale_factor=2.0)
            x = self.decoder[index](F.relu(coarse.to(skips[index].dtype) + skips[index]))
        return x, self.presence(context)[:, 0].float()


def standardize(gray: Tensor) -> tuple[Tensor, Tensor]:
    """(batch, a, b, c) gray levels as standard scores over the sector, −2.5 outside it, and their SD."""
    axes, in_sector = (1, 2, 3), gray.clamp(0, 1)
    count = in_sector.mean(axes, True) + 1e-4
    centered = gray - in_sector * (gray.mean(axes, True) / count)
    deviation = (centered.square().mean(axes, True) / count + 1).sqrt()
    return centered / deviation + 2.5 * (in_sector - 1), deviation


class DetectorNetwork(nn.Module):
    """A cube (batch, 64, 64, 64) to maps (batch, 4, 32, 32, 32) and a presence logit.

    The maps are the logits of background, myocardium and cavity, and the height over the mitral plane.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvNorm(3, 1, 16, 4, 2)
        self.unet = UNet(3, 16, [(40, 3, 2, 1, 3), (64, 3, 2, 2, 3), (80, 3, 2, 2, 0)])
        self.maps = nn.ConvTranspose3d(40, 4, 2, 2)

    def forward(self, gray: Tensor) -> tuple[Tensor, Tensor]:
        centered = gray - gray.mean((1, 2, 3), True)
        scores = centered / (centered.square().mean((1, 2, 3), True) + 1e-2).sqrt()
        features, presence = self.unet(F.relu(self.stem(scores[:, None])))
        return self.maps(features).float(), presence


def _build_edge_filters(samples: int) -> Tensor:
    """(sigmas · samples, samples, 1, 1) derivatives of a Gaussian along a ray, as a pointwise convolution."""
    offsets = (torch.arange(samples) - torch.arange(samples)[:, None]) / torch.tensor(_EDGE_SIGMAS).view(
        -1, 1, 1
    )
    window = (-0.5 * offsets**2).clamp(min=-30).softmax(2)
    return (8 * window * (offsets - (window * offsets).sum(2, True))).view(-1, samples, 1, 1)


class RayNetwork(nn.Module):
    """Profiles along a `RayGrid` to the positions at which the chamber's surfaces cross each ray.

    Inputs are `gray` (batch, samples, rows, columns) and, with `uses_texture`, `texture` (batch, 3,
    TEXTURE_SAMPLES, rows, columns), which is all zeros without a `hurst` node. Outputs are logits:
    the crossings (batch, surfaces, samples, rows, columns), whether each ray ends on the mitral plane (batch,
    rows, columns), the azimuths of septum and outflow tract (batch, 2, columns), and presence (batch,).
    """

    position: Tensor
    edge_filters: Tensor

    def __init__(self, rays: RayGrid, surfaces: int, levels: list[Level], uses_texture: bool) -> None:
        super().__init__()
        self.rays, self.surfaces = rays, surfaces
        self.unet = UNet(2, rays.samples + 8 + uses_texture * 3 * TEXTURE_SAMPLES, levels)
        self.crossings = nn.Conv2d(levels[0][0], surfaces * rays.samples, 1)
        self.landmarks = nn.Conv2d(levels[0][0], 3, 1)
        self.edge_gains = nn.Conv2d(levels[0][0], surfaces * len(_EDGE_SIGMAS), 1)
        self.register_buffer("edge_filters", _build_edge_filters(rays.samples), persistent=False)
        polar = (torch.arange(rays.rows) + 0.5) * math.pi / rays.rows
        waves = torch.arange(1, 5)[:, None] * polar
        position = torch.cat([waves.cos(), waves.sin()])[None, :, :, None].repeat(1, 1, 1, rays.columns)
        self.register_buffer("position", position, persistent=False)

    def forward(self, gray: Tensor, texture: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        scores, deviation = standardize(gray)
        channels = [scores, self.position.expand(len(gray), -1, -1, -1)]
        if texture is not None:
            hurst, level, residual = texture.unbind(1)
            is_known = (1e4 * residual).clamp(0, 1)
            parts = (3 * hurst - 1.5, level - deviation.log() + 1.5, 8 * (residual + 1e-6).sqrt() - 1)
            channels += [0.5 * is_known * part.clamp(-3, 3) for part in parts]
        features, presence = self.unet(torch.cat(channels, 1).contiguous(memory_format=torch.channels_last))
        crossings = self.crossings(features).float().unflatten(1, (self.surfaces, self.rays.samples))
        # The features say roughly where a surface is, and how far to trust the profile's own edges there.
        edges = (
            F.conv2d(scores, self.edge_filters).float().unflatten(1, (len(_EDGE_SIGMAS), self.rays.samples))
        )
        gains = self.edge_gains(features).float().unflatten(1, (self.surfaces, len(_EDGE_SIGMAS)))
        for index in range(len(_EDGE_SIGMAS)):
            crossings = crossings + gains[:, :, index, None] * edges[:, None, index]
        landmarks = self.landmarks(features).float()
        return crossings, landmarks[:, 0], 4 * landmarks[:, 1:].mean(2), presence


def build_network(name: str) -> nn.Module:
    """An untrained `detector`, `segmenter` or `atrium` network."""
    if name == "detector":
        return DetectorNetwork()
    if name == "atrium":
        levels = [(48, 1, 1, 0, 1), (64, 2, 2, 1, 3), (96, 2, 2, 2, 3)]
        return RayNetwork(ATRIUM_RAYS, 1, levels, uses_texture=False)
    levels = [(64, 1, 1, 0, 1), (80, 2, 2, 2, 3), (112, 2, 2, 2, 3), (144, 2, 2, 1, 3)]
    return RayNetwork(VENTRICLE_RAYS, 2, levels, uses_texture=True)
