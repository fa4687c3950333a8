"""Train the shipped networks on simulated images: python -m stream_lv.training.pretraining --help"""

import argparse
import multiprocessing
import time
from collections import deque
from collections.abc import Iterator
from multiprocessing.pool import Pool
from pathlib import Path

import numpy as np
import torch

from stream_lv.training.examples import Batch, build_examples, concatenate_batches
from stream_lv.training.hearts import generate_heart
from stream_lv.training.labelled_frames import generate_simulator_examples
from stream_lv.training.losses import (
    augment_cubes,
    augment_rays,
    compute_detector_loss,
    compute_ray_loss,
    thicken_walls,
)
from stream_lv.training.networks import build_network
from stream_lv.training.optimization import NetworkOptimizer
from stream_lv.training.scenes import RotationalScenes, VolumeScenes

_PREFETCH_COUNT = 32
_ROTATIONAL_EVERY = 3


class ReplayBuffer:
    """The newest `capacity` rows of a stream of batches."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._count = capacity, 0
        self._rows: Batch = {}

    def add(self, batch: Batch) -> None:
        for key, value in batch.items():
            if key not in self._rows:
                self._rows[key] = torch.empty(self._capacity, *value.shape[1:], dtype=value.dtype)
            self._rows[key][(self._count + torch.arange(len(value))) % self._capacity] = value
        self._count += len(value)

    def sample(self, count: int) -> Batch:
        rows = torch.randint(min(self._count, self._capacity), (count,))
        return {key: value[rows] for key, value in self._rows.items()}


type RoundInputs = tuple[dict[str, np.ndarray], dict[str, np.ndarray]]


def generate_round_inputs(seed: int) -> RoundInputs:
    """What a worker process adds to each round: a heart's labels, and examples from one simulator frame."""
    labels, landmarks_mm = generate_heart(seed)
    examples = {key: value.numpy() for key, value in generate_simulator_examples(seed).items()}
    return {"labels": labels[None], "landmarks_mm": landmarks_mm[None]}, examples


def train_networks(options: argparse.Namespace, rounds: Iterator[RoundInputs]) -> None:
    """Train on `options.rounds` batches of new images, with a checkpoint at each twentieth of the run."""
    optimizers = {}
    for name in options.networks:
        network = build_network(name)
        if options.resume and (path := options.resume / f"{name}.pt").exists():
            network.load_state_dict(torch.load(path))
        layout = torch.channels_last_3d if name == "detector" else torch.channels_last
        compute_loss = compute_detector_loss if name == "detector" else compute_ray_loss
        optimizers[name] = NetworkOptimizer(network.to(memory_format=layout), compute_loss, options.rate)
    size, start_s = options.batch_size, time.monotonic()
    buffers = {name: ReplayBuffer(600 * size) for name in optimizers}
    hearts, simulator_frames = ReplayBuffer(100 * size), ReplayBuffer(200 * size)

    def draw_batch(name: str) -> Batch:
        if name == "detector":
            return augment_cubes(buffers[name].sample(size))
        if name == "atrium":
            return augment_rays(buffers[name].sample(3 * size))
        rendered = thicken_walls(augment_rays(buffers[name].sample(3 * size - size // 2)))
        return concatenate_batches([rendered, augment_rays(simulator_frames.sample(size // 2))])

    for index, inputs in enumerate(rounds):
        for buffer, arrays in zip((hearts, simulator_frames), inputs, strict=True):
            buffer.add({key: torch.as_tensor(value) for key, value in arrays.items()})
        scenes = RotationalScenes if index % _ROTATIONAL_EVERY == 1 else VolumeScenes
        examples = build_examples(scenes(**hearts.sample(size)))
        for name, optimizer in optimizers.items():
            buffers[name].add(examples[name])
            for _ in range(options.steps if name == "segmenter" else 1):
                optimizer.run_step(draw_batch(name), index / options.rounds)
        if (index + 1) % max(options.rounds // 20, 1) == 0 or index + 1 == options.rounds:
            scores = {name: each.scores.cpu().numpy().round(3).tolist() for name, each in optimizers.items()}
            print(f"round {index + 1}, {time.monotonic() - start_s:.0f} s: {scores}", flush=True)
            for name, optimizer in optimizers.items():
                torch.save(optimizer.network.state_dict(), options.output_directory / f"{name}.pt")


def _prefetch_rounds(pool: Pool, seeds: range) -> Iterator[RoundInputs]:
    """Each round's inputs in order, with a bounded number generated ahead."""
    pending = deque(pool.apply_async(generate_round_inputs, (seed,)) for seed in seeds[:_PREFETCH_COUNT])
    for seed in seeds:
        if seed + _PREFETCH_COUNT in seeds:
            pending.append(pool.apply_async(generate_round_inputs, (seed + _PREFETCH_COUNT,)))
        yield pending.popleft().get()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the shipped networks on simulated images.")
    parser.add_argument("output_directory", type=Path, help="receives one checkpoint for each network")
    parser.add_argument("--rounds", type=int, default=10_000, help="batches of new images")
    parser.add_argument("--batch-size", type=int, default=48, help="images in a batch; use 4 on a CPU")
    parser.add_argument("--steps", type=int, default=4, help="the segmenter's steps in each round")
    parser.add_argument("--rate", type=float, default=2.5e-3, help="the peak learning rate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resume", type=Path, help="a directory of checkpoints to start from")
    parser.add_argument("--networks", nargs="+", default=["segmenter", "atrium", "detector"])
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    with multiprocessing.Pool(max(multiprocessing.cpu_count() - 2, 1), torch.set_num_threads, (1,)) as pool:
        first = options.seed * 10**6
        rounds = _prefetch_rounds(pool, range(first, first + options.rounds))
        torch.manual_seed(options.seed)
        torch.set_flush_denormal(True)
        if torch.cuda.is_available():
            torch.set_default_device("cuda")
            torch.backends.cudnn.benchmark = True
            torch.set_float32_matmul_precision("high")
        train_networks(options, rounds)


if __name__ == "__main__":
    main()
