"""Holds every training case in one flat device tensor, and interpolates a batch of patches from it in one kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from GliomaSegLib.geometry import Array
from GliomaSegLib.head import BRIGHTEST
from GliomaSegLib.networks.channels import REGIONS, SEQUENCES
from GliomaSegLib.training.cases import PackedCase
from GliomaSegLib.training.patches.case_index import CaseIndex
from GliomaSegLib.training.patches.filters import expand

# A voxel is one int64 of 8 bytes: the intensity codes of SEQUENCES, the fractions of REGIONS, and the brain distance.
MIN_DISTANCE_MM = -16.0
DISTANCE_CODES_PER_MM = 4.0
MAX_DOWNSAMPLED_SPACING_MM = 1.5  # axes that are finer than this are halved in the coarse level
CORNERS = tuple(product((0, 1), repeat=3))


@dataclass(frozen=True, eq=False)
class StoredVolume:
    """One resolution level of a case. `origin_mm` is the centre of its first voxel, in the case's millimetres."""

    offset: int
    shape: Array
    spacing_mm: Array
    origin_mm: Array


def build_voxel_store(
    cases: Sequence[PackedCase], indices: Sequence[CaseIndex], device: str
) -> tuple[Tensor, list[list[StoredVolume]]]:
    """Return the flat tensor, and the fine and the coarse level of each case in it."""
    levels: list[list[StoredVolume]] = []
    offset = 0
    for case, index in zip(cases, indices, strict=True):
        levels.append([])
        for factor in np.ones(3, int), _get_coarse_factor(index):
            shape = -(-np.array(case.labels.shape) // factor)
            levels[-1].append(
                StoredVolume(offset, shape, index.spacing_mm * factor, index.spacing_mm * (factor - 1) / 2)
            )
            offset += int(shape.prod())
    voxels = torch.empty(offset, dtype=torch.int64, device=device)
    for case, index, case_levels in zip(cases, indices, levels, strict=True):
        fine = _stack_channels(case, index, device)
        squared = torch.cat([fine[:4].square(), fine[4:]])  # the codes are square roots of intensities
        coarse = functional.avg_pool3d(squared, _get_coarse_factor(index).tolist(), ceil_mode=True)
        coarse[:4].sqrt_()
        for volume, level in zip((fine, coarse), case_levels, strict=True):
            packed = volume.round().to(torch.uint8).permute(1, 2, 3, 0).contiguous().view(torch.int64).flatten()
            voxels[level.offset : level.offset + len(packed)] = packed
    return voxels, levels


def _get_coarse_factor(index: CaseIndex) -> Array:
    return np.where(index.spacing_mm < MAX_DOWNSAMPLED_SPACING_MM, 2, 1)


def _stack_channels(case: PackedCase, index: CaseIndex, device: str) -> Tensor:
    channels = torch.zeros(8, *case.labels.shape, device=device)
    for sequence, codes in zip(case.sequences, case.codes, strict=True):
        channels[SEQUENCES.index(sequence)] = torch.tensor(codes, device=device)
    labels = torch.tensor(case.labels, device=device)
    for bit in range(len(REGIONS)):
        channels[4 + bit] = (labels >> bit & 1) * 255
    size = ((np.array(index.brain_distance_mm.shape) - 1) * index.stride + 1).tolist()
    distance_mm = torch.tensor(index.brain_distance_mm, device=device)[None, None]
    distance_mm = functional.interpolate(distance_mm, size, mode="trilinear", align_corners=True)
    padding = [value for axis in (2, 1, 0) for value in (0, case.labels.shape[axis] - size[axis])]
    distance_mm = functional.pad(distance_mm, padding, mode="replicate")[0, 0]
    channels[7] = ((distance_mm - MIN_DISTANCE_MM) * DISTANCE_CODES_PER_MM).clamp(0, 255)
    return channels


def sample_volume(
    voxels: Tensor, offset: Tensor, shape: Tensor, affine: Tensor, spacing_mm: Tensor, reflect: Tensor, points: Tensor
) -> Tensor:
    """Return trilinear samples (batch, 8, *patch): four intensities, three region fractions and the brain distance in mm.

    `affine` (batch, 3, 4) maps `points` (batch, 3, *patch) to voxel indices. As at inference, intensities and labels
    end half a voxel beyond the outermost voxel centre. Where `reflect` (batch, 3) is set, the axis is mirrored instead.
    """
    lows, highs, fractions = [], [], []
    squared_excess_mm, inside = torch.zeros_like(points[:, 0]), torch.ones_like(points[:, 0])
    for axis in range(3):
        position = expand(affine[:, axis, 3])
        for column in range(3):
            position = position + expand(affine[:, axis, column]) * points[:, column]
        last = expand(shape[:, axis] - 1)
        period = 2 * last.clamp(min=1)
        position = torch.where(expand(reflect[:, axis]) > 0, last - (position % period - last).abs(), position)
        clamped = torch.minimum(position.clamp(min=0), last)
        inside = inside * ((position - clamped).abs() <= 0.5)
        squared_excess_mm = squared_excess_mm + ((position - clamped) * expand(spacing_mm[:, axis])).square()
        lows.append(clamped.long())
        highs.append(torch.minimum(lows[-1] + 1, last))
        fractions.append(clamped - lows[-1])
    shifts = expand(torch.arange(0, 64, 8, device=voxels.device))
    codes = torch.zeros_like(points[:, :1])
    for corner in CORNERS:
        address, weight = torch.zeros_like(lows[0]), torch.ones_like(inside)
        for axis, is_high in enumerate(corner):
            address = address * expand(shape[:, axis]) + (highs[axis] if is_high else lows[axis])
            weight = weight * (fractions[axis] if is_high else 1 - fractions[axis])
        codes = codes + ((voxels[expand(offset) + address][:, None] >> shifts) & 255).float() * weight[:, None]
    images = (codes[:, :4] / 255).square() * BRIGHTEST * inside[:, None]
    labels = codes[:, 4:7] / 255 * inside[:, None]
    distance_mm = codes[:, 7:] / DISTANCE_CODES_PER_MM + MIN_DISTANCE_MM + squared_excess_mm.sqrt()[:, None]
    return torch.cat([images, labels, distance_mm], 1)
