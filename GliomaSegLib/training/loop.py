"""The one training loop behind every network."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.atomic import writing
from GliomaSegLib.method import Progress
from GliomaSegLib.networks.torch_backend import Network
from GliomaSegLib.training.muon import Muon

CHECKPOINT_INTERVAL_S = 45.0
MIN_CHECKPOINT_COUNT = 10
VALIDATION_BATCH_COUNT = 6
MAX_WARMUP_STEPS = 150
DECAY_FRACTION = 0.75  # the learning rate falls linearly over this last part of the run
MAX_GRADIENT_NORM = 2.0

type Curve = list[dict[str, float]]


class BatchSource(Protocol):
    def iterate_losses(self, network: Network, first_step: int) -> Iterator[Tensor]:
        """Yield the loss of each step's batch without end. The caller updates `network` between them."""


@dataclass(frozen=True)
class Schedule:
    """The run ends after `steps` or, if it is not 0, `minutes`. `as_published` means Adam at a fixed rate, not Muon."""

    steps: int
    batch: int
    rate: float
    seed: int
    as_published: bool = False
    minutes: float = field(default=0, repr=False)  # the repr identifies a checkpoint, and a time limit may change

    def get_fraction(self, step: int, elapsed_s: float) -> float:
        return max(step / self.steps, elapsed_s / 60 / self.minutes if self.minutes else 0)

    def get_learning_rate(self, step: int, fraction: float) -> float:
        if self.as_published:
            return self.rate
        warmup_steps = min(MAX_WARMUP_STEPS, 1 + self.steps / 10)
        return self.rate * min(1, step / warmup_steps, max(0.003, (1.003 - fraction) / DECAY_FRACTION))


@dataclass(frozen=True)
class Checkpoint:
    """Where a run keeps its state. `identity` names its cases and options, so that no other run resumes from it."""

    path: Path
    identity: str


def get_training_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def fit(
    network: Network,
    source: BatchSource,
    validation_source: BatchSource | None,
    schedule: Schedule,
    checkpoint: Checkpoint,
    progress: Progress,
) -> Curve:
    """Train `network` in place, from `checkpoint` if its file exists, and return the learning curve."""
    network.to(get_training_device())
    optimisers = _create_optimisers(network, schedule)
    curve, elapsed_s = _resume(checkpoint, network, optimisers)
    step = int(curve[-1]["step"]) if curve else 0
    start_time, checkpoint_time = time.monotonic() - elapsed_s, time.monotonic()
    fraction = schedule.get_fraction(step, elapsed_s)
    batch_losses, recent_losses = source.iterate_losses(network, step + 1), []
    while fraction < 1:
        step += 1
        torch.manual_seed(int(np.random.default_rng([schedule.seed, step]).integers(1 << 31)))
        network.train()
        loss = next(batch_losses)
        network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        elapsed_s = time.monotonic() - start_time
        fraction = schedule.get_fraction(step, elapsed_s)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = schedule.get_learning_rate(step, fraction)
            optimiser.step()
        recent_losses.append(loss.detach())  # `item` would make the CPU wait for the GPU
        is_due = time.monotonic() - checkpoint_time > CHECKPOINT_INTERVAL_S
        if is_due or fraction >= 1 or len(recent_losses) >= schedule.steps / MIN_CHECKPOINT_COUNT:
            curve.append({"step": step, "training_loss": torch.stack(recent_losses).mean().item()})
            if validation_source is not None:
                curve[-1]["validation_loss"] = _compute_validation_loss(network, validation_source)
            state = {"network": network.state_dict(), "optimisers": [item.state_dict() for item in optimisers]}
            with writing(checkpoint.path, overwrite=True) as temporary_path:
                torch.save(
                    {"identity": checkpoint.identity, "curve": curve, "elapsed_s": elapsed_s, **state}, temporary_path
                )
            recent_losses, checkpoint_time = [], time.monotonic()
        progress(min(fraction, 1), f"loss {curve[-1]['training_loss']:.3f}" if curve else "Training")
    network.eval().cpu()
    return curve


@torch.no_grad()
def _compute_validation_loss(network: Network, source: BatchSource) -> float:
    network.eval()
    torch.manual_seed(0)
    return float(np.mean([loss.item() for loss in islice(source.iterate_losses(network, 0), VALIDATION_BATCH_COUNT)]))


def _create_optimisers(network: Network, schedule: Schedule) -> list[torch.optim.Optimizer]:
    if schedule.as_published:
        return [torch.optim.Adam(network.parameters())]
    matrices = [parameter for parameter in network.parameters() if parameter.ndim == 2]
    vectors = [parameter for parameter in network.parameters() if parameter.ndim != 2]
    return [
        Muon(matrices[:-1], weight_decay=0.1, momentum=0.9),
        torch.optim.AdamW([*vectors, matrices[-1]], weight_decay=0),
    ]


def _resume(checkpoint: Checkpoint, network: Network, optimisers: list[torch.optim.Optimizer]) -> tuple[Curve, float]:
    """Load the checkpoint into `network` and `optimisers`, and return its learning curve and elapsed seconds."""
    if not checkpoint.path.exists():
        return [], 0.0
    try:
        state = torch.load(checkpoint.path, map_location="cpu", weights_only=True)
        identity = state["identity"]
    except Exception as error:
        raise GliomaSegError(f"The checkpoint {checkpoint.path} is damaged; delete it to start again.") from error
    if identity != checkpoint.identity:
        raise GliomaSegError(
            f"{checkpoint.path} is from a run with other cases or options; repeat that run or delete the file."
        )
    network.load_state_dict(state["network"])
    for optimiser, optimiser_state in zip(optimisers, state["optimisers"], strict=True):
        optimiser.load_state_dict(optimiser_state)
    return state["curve"], state.get("elapsed_s", 0.0)
