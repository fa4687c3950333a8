"""Augmentation of stored examples, and each network's loss."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stream_lv.training.examples import Batch
from stream_lv.training.random_fields import BatchRandom

_TEXTURE_DROPOUT = 0.2
"""The fraction of examples without Hurst features, so that the `hurst` node can be disabled."""


def _vary_gray_map(gray: Tensor) -> Tensor:
    """A new gain field, gamma and saturation for (batch, a, b, c) gray levels. Zeros stay zeros."""
    random = BatchRandom(len(gray), gray.shape[1:])
    values = (gray - 1).clamp(min=0) / 254 * (random.field(3, 4, 5) * random.optional(0.5, 0, 0.2)).exp()
    knee = random.optional(0.2, 0.5, 3) + 0.01
    values = ((values * knee).tanh() / knee.tanh()) ** random.uniform(-0.35, 0.35).exp()
    return gray.clamp(max=1) + 254 * values


def augment_rays(examples: Batch) -> Batch:
    """Two poses of each image, as adjacent rows, each rotated about the long axis and perhaps mirrored."""
    count, poses = examples["visible"].shape
    chosen = torch.rand(count, poses).argsort(1)[:, :2]
    batch = {
        key: value[torch.arange(count)[:, None], chosen].flatten(0, 1) for key, value in examples.items()
    }
    columns = batch["gray"].shape[-1]
    shift, sign = torch.randint(columns, (2 * count, 1)), 2 * torch.randint(2, (2 * count, 1)) - 1
    source = (sign * torch.arange(columns) + (sign - 1) // 2 + shift) % columns
    for key in batch.keys() & {"gray", "texture", "radii"}:
        value = batch[key]
        batch[key] = value.gather(
            -1, source.view(-1, *[1] * (value.ndim - 2), columns).expand_as(value)
        ).float()
    batch["gray"] = _vary_gray_map(batch["gray"])
    if "texture" in batch:
        batch["texture"] *= torch.rand(2 * count, 1, 1, 1, 1) > _TEXTURE_DROPOUT
        batch["bearings"] = sign * (batch["bearings"] - shift * (2 * math.pi / columns))
    return batch


def thicken_walls(batch: Batch) -> Batch:
    """Stretch some of the walls along the rays: outwards everywhere, and inwards at the apex and the annulus.

    Real cavities taper more at both ends than the simulator's, and the bright pericardium often lies further
    from them than a wall's usual thickness.
    """
    count, _, rows, _ = batch["gray"].shape
    random, polar = BatchRandom(count // 2, (1, 1, 1)), (torch.arange(rows)[:, None] + 0.5) / rows
    apical, annular = (1 - 3 * polar).clamp(min=0), (-(((polar - 0.77) / 0.09) ** 2)).exp()
    outward = (random.uniform(0, 0.55) * (1 - polar**6) + random.uniform(0, 0.9) * apical) * random.bernoulli(
        0.45
    )
    inward = random.optional(0.7, 0, 0.3) * apical**2 + random.optional(0.7, 0, 0.22) * annular
    endo, epi = batch["radii"].split(1, 1)
    thickness = (epi - endo).clamp(min=0)
    inner = endo * (1 - inward.repeat_interleave(2, 0) * (12 * thickness).clamp(max=1))
    outer = epi + outward.repeat_interleave(2, 0) * thickness

    def resample(profiles: Tensor) -> Tensor:
        samples = profiles.shape[2]
        position = (torch.arange(samples).view(-1, 1, 1) + 0.5) / samples
        source = endo * (position / (inner + 1e-4)).clamp(max=1) + (position - outer).clamp(min=0)
        source += thickness * ((position - inner) / (outer - inner + 1e-4)).clamp(0, 1)
        source = (source * samples - 0.5).clamp(0, samples - 1.001)[:, None].expand_as(profiles)
        index = source.long()
        return profiles.gather(2, index).lerp(profiles.gather(2, index + 1), source.frac())

    gray, texture = resample(batch["gray"][:, None])[:, 0], resample(batch["texture"])
    return batch | {"gray": gray, "texture": texture, "radii": torch.cat([inner, outer.clamp(max=1)], 1)}


def augment_cubes(examples: Batch) -> Batch:
    """The detector's examples with a new gray map, each quarter under one of the cube's 48 symmetries."""
    gray, maps = [], []
    for cubes, answers in zip(examples["gray"].chunk(4), examples["maps"].chunk(4), strict=True):
        order = (torch.randperm(3, device="cpu") - 3).tolist()
        flips = [axis for axis in (-1, -2, -3) if torch.rand(1, device="cpu") < 0.5]
        gray.append(cubes.permute(0, *order).flip(flips))
        maps.append(answers.permute(0, 1, *order).flip(flips))
    return examples | {"gray": _vary_gray_map(torch.cat(gray).float()), "maps": torch.cat(maps).float()}


def _compute_presence_loss(logit: Tensor, visible: Tensor, low: float, high: float) -> Tensor:
    """Visible fractions between `low` and `high` count as neither present nor absent."""
    losses = F.binary_cross_entropy_with_logits(logit, (visible > high).float(), reduction="none")
    return (losses * ((visible < low) | (visible > high))).mean()


def compute_ray_loss(network: nn.Module, batch: Batch) -> Tensor:
    """(loss, inner surface's error in samples, relative volume error) for a batch from `augment_rays`.

    A negative radius means that the surface is not labelled on that ray, and a NaN bearing likewise.
    """
    crossings, base, bearings, presence = network(batch["gray"], batch.get("texture"))
    _, surfaces, samples, rows, columns = crossings.shape
    positions = torch.arange(samples).view(-1, 1, 1) + 0.5
    sine = ((torch.arange(rows)[:, None] + 0.5) * math.pi / rows).sin()
    expected, is_usable = batch["radii"] * samples, batch["visible"] > 0.5
    log_probabilities = crossings.log_softmax(2)
    found = (log_probabilities.exp() * positions).sum(2)
    target = (-0.5 * ((positions - expected[:, :, None]) / 0.6) ** 2).clamp(min=-30).softmax(2)
    error = (found - expected).abs()
    weights = (0.4 + sine) * (expected >= 0) * (1 - 0.5 * torch.arange(surfaces).view(-1, 1, 1))
    losses = ((0.7 * error - (target * log_probabilities).sum(2)) * weights).mean((1, 2, 3))

    # The volume must be right, and must not depend on the pose, or the pose's feedback would drift.
    # These terms have noisy gradients, so their weights grow with the training's progress.
    found_volume, expected_volume = (
        ((radii**3 * sine).mean((2, 3)).clamp(min=1)).log() for radii in (found, expected)
    )
    volume_error = (found_volume - expected_volume) * (expected.amin((2, 3)) >= 0)
    losses += batch["progress"] * volume_error[:, 0].abs()
    inconsistency = (volume_error[::2] - volume_error[1::2]).abs().mean(1) * (
        is_usable[::2] & is_usable[1::2]
    )

    if surfaces == 2:
        thickness = expected[:, 1] - expected[:, 0]
        is_base = (1 - thickness / 4).clamp(0, 1) * (torch.arange(rows)[:, None] > 0.6 * rows)
        base_losses = F.binary_cross_entropy_with_logits(base, is_base, reduction="none") * (
            expected[:, 1] >= 0
        )
        azimuths = (torch.arange(columns) + 0.5) * (2 * math.pi / columns)
        votes = (20 * (azimuths - batch["bearings"][..., None]).cos()).softmax(2).nan_to_num()
        losses += 2 * base_losses.mean((1, 2)) - 0.06 * (votes * bearings.log_softmax(2)).sum((1, 2))
    presence_loss = _compute_presence_loss(
        presence, batch["visible"], *((0.3, 0.55) if surfaces == 2 else (0.8, 0.9))
    )
    loss = (losses * is_usable).mean() + 5 * batch["progress"] * inconsistency.mean() + 0.3 * presence_loss
    scores = torch.stack([error[:, 0].mean((1, 2)), volume_error[:, 0].abs()])
    return torch.cat([loss[None], (scores * is_usable).sum(1) / is_usable.sum().clamp(min=1)])


def compute_detector_loss(network: nn.Module, batch: Batch) -> Tensor:
    """(loss, the cavity's Dice, presence loss) for a batch from `augment_cubes`."""
    maps, presence = network(batch["gray"])
    expected, space = batch["maps"][:, :2], (2, 3, 4)
    ventricle, is_usable = expected.sum(1), (batch["visible"] > 0.45).float()
    log_probabilities = maps[:, :3].log_softmax(1)
    found = log_probabilities[:, 1:].exp()
    dice = 2 * (found * expected).sum(space) / (found.square() + expected.square() + 1e-6).sum(space)
    dice = (dice * is_usable[:, None]).sum(0) / is_usable.sum().clamp(min=1)
    height_error = ((maps[:, 3] - batch["maps"][:, 2]).abs() * ventricle).sum() / ventricle.sum().clamp(min=1)
    # The maps should offer the likeliest chamber even when in doubt. Rejection is the presence logit's job.
    likelihood = (torch.cat([1 - ventricle[:, None], expected], 1) * log_probabilities).sum(1).mean((1, 2, 3))
    presence_loss = _compute_presence_loss(presence, batch["visible"], 0.3, 0.55)
    loss = -4 * (likelihood * (0.1 + 0.9 * is_usable)).mean() + (1 - dice).sum() + 2 * height_error
    return torch.stack([loss + 0.3 * presence_loss, dice[1], presence_loss])
