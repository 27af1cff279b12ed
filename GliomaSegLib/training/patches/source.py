"""The batches and the loss of the multi-sequence network."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from GliomaSegLib.networks.channels import (
    INPUT_CHANNEL_COUNT,
    REFERENCE_SPACING_MM,
    REFERENCE_THICKNESS_MM,
    REGIONS,
    THICKNESS_RANGE_MM,
)
from GliomaSegLib.networks.torch_backend import Network
from GliomaSegLib.training.cases import PackedCase, compute_case_weights
from GliomaSegLib.training.patches.case_index import CaseIndex
from GliomaSegLib.training.patches.config import PatchConfig
from GliomaSegLib.training.patches.filters import Batch, expand, get_coordinates
from GliomaSegLib.training.patches.image_rendering import ImageRenderer
from GliomaSegLib.training.patches.prompt_rendering import select_region, simulate_corrections, simulate_first_prompts
from GliomaSegLib.training.patches.sampler import PatchSampler
from GliomaSegLib.training.patches.voxel_store import build_voxel_store

DICE_SMOOTHING_VOXELS = 15.0
ENTROPY_WEIGHT = 2.0
CORRECTION_EMPHASIS = 4.0
MAX_SAMPLER_WORKERS = 12
STATE_PARAMETERS = ("present", "region", "spacing_mm", "thickness_mm", "region_weight", "correctable")
PARAMETER_TYPES = (np.float32, np.int64)


def space_to_depth(volumes: Tensor) -> Tensor:
    batch, channels, depth, height, width = volumes.shape
    volumes = volumes.reshape(batch, channels, depth // 2, 2, height // 2, 2, width // 2, 2)
    return volumes.permute(0, 1, 3, 5, 7, 2, 4, 6).reshape(batch, channels * 8, depth // 2, height // 2, width // 2)


def depth_to_space(cells: Tensor) -> Tensor:
    batch, channels, depth, height, width = cells.shape
    cells = cells.reshape(batch, channels // 8, 2, 2, 2, depth, height, width)
    return cells.permute(0, 1, 5, 2, 6, 3, 7, 4).reshape(batch, channels // 8, 2 * depth, 2 * height, 2 * width)


def encode_inputs(state: Batch) -> Tensor:
    """Return the input channels that `networks.channels` describes."""
    excess = 2.5 * (state["images"] - 1)
    images = torch.sign(excess) * torch.log1p(excess.abs()) * 1.3 * expand(state["present"])
    cells = torch.cat([space_to_depth(torch.cat([images, state["previous"]], 1)), state["prompts"]], 1)
    spacing = state["spacing_mm"].log() - math.log(REFERENCE_SPACING_MM)
    thickness = (state["thickness_mm"].clamp(*THICKNESS_RANGE_MM) / REFERENCE_THICKNESS_MM).log()
    scalars = torch.cat([state["present"] - 0.5, torch.stack([state["region"], spacing, thickness], 1)], 1)
    scalars = functional.pad(scalars, (0, INPUT_CHANNEL_COUNT - cells.shape[1] - scalars.shape[1]))
    return torch.cat([cells, expand(scalars).expand(-1, -1, *cells.shape[2:])], 1)


def compute_loss(network: Network, state: Batch) -> tuple[Tensor, Tensor]:
    """Return cross-entropy plus soft Dice, weighted by region, and the probabilities (batch, 3, *patch)."""
    inputs = encode_inputs(state).nan_to_num()
    with torch.autocast(inputs.device.type, torch.bfloat16, enabled=inputs.is_cuda):
        logits = network(inputs)
    logits = logits.float().unflatten(1, (len(REGIONS), 8))
    labels = space_to_depth(state["labels"].nan_to_num()).unflatten(1, (len(REGIONS), 8))
    known = space_to_depth((state["unknown"] < 0.05).float())
    known = torch.stack([torch.ones_like(known), known, known], 1)
    axes = (2, 3, 4, 5)
    entropy = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    entropy = (entropy * known * (1 + CORRECTION_EMPHASIS * state["emphasis"][:, None])).mean(axes)
    probabilities = logits.sigmoid()
    overlap = (probabilities * labels * known).sum(axes)
    total = ((probabilities**2 + labels**2) * known).sum(axes)
    dice = (2 * overlap + DICE_SMOOTHING_VOXELS) / (total + DICE_SMOOTHING_VOXELS)
    loss = (state["region_weight"] * (ENTROPY_WEIGHT * entropy + 1 - dice)).mean()
    return loss, depth_to_space(probabilities.detach().flatten(1, 2))


class _ParameterDataset(Dataset):
    """The parameters of each step as one tensor for each number type, so that they reach the device in two copies."""

    def __init__(self, sampler: PatchSampler, patch_count: int, seed: int) -> None:
        self.sampler, self.patch_count, self.seed = sampler, patch_count, seed
        template = sampler.sample_batch(np.random.default_rng(0), patch_count)
        self.shapes = [
            {name: values.shape for name, values in template.items() if values.dtype == dtype}
            for dtype in PARAMETER_TYPES
        ]

    def __getitem__(self, step: int) -> list[Tensor]:
        batch = self.sampler.sample_batch(np.random.default_rng([self.seed, step]), self.patch_count)
        return [torch.from_numpy(np.concatenate([batch[name].ravel() for name in shapes])) for shapes in self.shapes]

    def unflatten(self, tensors: Sequence[Tensor]) -> Batch:
        batch: Batch = {}
        for values, shapes in zip(tensors, self.shapes, strict=True):
            sizes = [math.prod(shape) for shape in shapes.values()]
            # Copies, because compiled kernels expect aligned inputs. The stub of this function lacks its return type.
            parts: list[Tensor] = torch.split_with_sizes_copy(values, sizes)  # type: ignore[assignment, func-returns-value]
            batch |= {name: part.view(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}
        return batch


class MultisequenceSource:
    """Each batch holds new patches, and corrections of the network's answers to some patches of the previous batch."""

    def __init__(
        self,
        cases: Sequence[PackedCase],
        indices: Sequence[CaseIndex],
        config: PatchConfig,
        batch_size: int,
        seed: int,
        device: str,
        compiled: bool,
    ) -> None:
        def compile_function(function: Callable) -> Callable:
            return torch.compile(function, dynamic=False) if compiled else function

        voxels, levels = build_voxel_store(cases, indices, device)
        self.device = device
        self.correction_count = round(config.correction_fraction * batch_size)
        self.dataset = _ParameterDataset(
            PatchSampler(indices, compute_case_weights(cases), levels, config), batch_size - self.correction_count, seed
        )
        self.renderer = ImageRenderer(voxels, config.patch_size, compile_function)
        self.cells = get_coordinates(config.patch_size, 2, voxels.device)
        self.compute_loss = compile_function(compute_loss)

    def iterate_losses(self, network: Network, first_step: int) -> Iterator[Tensor]:
        """Yield the loss of each step's batch. The caller updates `network` between them."""
        on_gpu = self.device == "cuda"
        worker_count = min(MAX_SAMPLER_WORKERS, (os.cpu_count() or 1) - 1) if on_gpu else 0
        loader = DataLoader(
            self.dataset,
            None,
            sampler=count(first_step),
            num_workers=worker_count,
            pin_memory=on_gpu,
            generator=torch.Generator(),
        )
        corrections = None
        for tensors in loader:
            patches = self.render_patches(
                self.dataset.unflatten([tensor.to(self.device, non_blocking=True) for tensor in tensors])
            )
            corrections = corrections or {name: values[: self.correction_count] for name, values in patches.items()}
            state = {name: torch.cat([patches[name], corrections[name]]) for name in patches}
            loss, probabilities = self.compute_loss(network, state)
            yield loss
            corrections = simulate_corrections(state, probabilities, self.correction_count, self.cells)

    def render_patches(self, parameters: Batch) -> Batch:
        images, labels, unknown = self.renderer.render(parameters)
        target = select_region(labels, parameters["region"])
        prompts = simulate_first_prompts(parameters, target, self.renderer.coordinates, self.cells)
        return {name: parameters[name] for name in STATE_PARAMETERS} | {
            "images": images,
            "labels": labels,
            "unknown": unknown,
            "prompts": prompts,
            "previous": torch.zeros_like(unknown),
            "emphasis": torch.zeros_like(prompts[:, :1]),
            "round": torch.zeros_like(parameters["region"]),
        }
