"""The loss of the single-output networks, whose batches are built in NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from GliomaSegLib.geometry import Array
from GliomaSegLib.networks.torch_backend import Network
from GliomaSegLib.training.loop import Schedule, get_training_device

DICE_SMOOTHING_VOXELS = 20.0


class ArrayDataset(Protocol):
    def batch(self, rng: np.random.Generator, size: int, fraction: float, /) -> tuple[Array, Array, Array]: ...
    def review(self, rng: np.random.Generator, logits: Array, /) -> None: ...


@dataclass(frozen=True)
class ArrayBatchSource:
    """Cross-entropy, plus soft Dice unless the schedule is the published one."""

    dataset: ArrayDataset
    schedule: Schedule

    def iterate_losses(self, network: Network, first_step: int) -> Iterator[Tensor]:
        device = get_training_device()
        native_bf16 = torch.cuda.is_bf16_supported(False) if device == "cuda" else torch.cpu._is_avx512_bf16_supported()
        for step in count(first_step):
            rng = np.random.default_rng([self.schedule.seed, step])
            batch = self.dataset.batch(rng, self.schedule.batch, step / self.schedule.steps)
            inputs, targets, weights = (torch.as_tensor(array, dtype=torch.float32, device=device) for array in batch)
            with torch.autocast(device, torch.bfloat16, enabled=native_bf16):
                logits = network(inputs)
            logits = logits.float().contiguous()
            if network.training:
                self.dataset.review(rng, logits.detach().cpu().numpy())
            entropy = functional.binary_cross_entropy_with_logits(logits, targets, weights)
            yield entropy if self.schedule.as_published else 2 * entropy + 1 - _compute_soft_dice(logits, targets)


def _compute_soft_dice(logits: Tensor, targets: Tensor) -> Tensor:
    probabilities, targets = logits.sigmoid().flatten(1), targets.flatten(1)
    overlap, total = (probabilities * targets).sum(1), probabilities.sum(1) + targets.sum(1)
    return ((2 * overlap + DICE_SMOOTHING_VOXELS) / (total + DICE_SMOOTHING_VOXELS)).mean()
