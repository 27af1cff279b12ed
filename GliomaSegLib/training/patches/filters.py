"""Separable filters and random fields on batches of cubic patches, with different parameters for each sample."""

from functools import cache

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

type Batch = dict[str, Tensor]


def expand(values: Tensor) -> Tensor:
    """Append three spatial axes of length 1."""
    return values[..., None, None, None]


def get_coordinates(patch_size: int, step: int, device: torch.device) -> Tensor:
    """Return the coordinates (3, n, n, n) of blocks of `step` voxels, in voxels from the patch centre."""
    count = patch_size // step
    ticks = (torch.arange(count, device=device) - (count - 1) / 2) * step
    return torch.stack(torch.meshgrid(ticks, ticks, ticks, indexing="ij"))


@cache
def _get_upsampling_matrix(knot_count: int, size: int, device: torch.device) -> Tensor:
    matrix = ndimage.zoom(np.eye(knot_count, dtype=np.float32), (size / knot_count, 1), order=2, mode="nearest")
    return torch.tensor(matrix, device=device)


def sample_smooth_noise(like: Tensor, channel_count: int, knot_count: int) -> Tensor:
    """Return Gaussian noise, interpolated from `knot_count` knots an axis, with the batch and patch size of `like`."""
    size = like.shape[-1]
    matrix = _get_upsampling_matrix(knot_count, size, like.device)
    noise = matrix @ (torch.randn(len(like), channel_count, *[knot_count] * 3, device=like.device) @ matrix.T)
    return (matrix @ noise.flatten(3)).unflatten(3, (size, size))


def apply_separable(volumes: Tensor, matrices: Tensor) -> Tensor:
    """Filter `volumes` (batch, channel, n, n, n) with `matrices` (batch, channel or 1, 3, n, n)."""
    shape = volumes.shape
    for axis in range(3):  # each product filters the first spatial axis and moves it to the end
        volumes = (volumes.flatten(3).transpose(2, 3) @ matrices[:, :, axis].transpose(2, 3)).view(shape)
    return volumes


def build_gaussian_matrices(sigma: Tensor, size: int) -> Tensor:
    index = torch.arange(size, device=sigma.device)
    weights = torch.exp(-0.5 * ((index[:, None] - index) / sigma[..., None, None].clamp(min=0.05)) ** 2)
    return weights / weights.sum(-1, keepdim=True)


def apply_gaussian(volumes: Tensor, sigma: Tensor) -> Tensor:
    """`sigma` is in voxels, one value for each sample."""
    return apply_separable(volumes, build_gaussian_matrices(sigma[:, None, None].expand(-1, 1, 3), volumes.shape[-1]))


def build_acquisition_matrices(thickness: Tensor, phase: Tensor, shift: Tensor, sharpness: Tensor, size: int) -> Tensor:
    """Return filters that average into slices of `thickness` voxels, interpolate back with a `shift`, and blur or sharpen."""
    index = torch.arange(size, device=thickness.device)
    centres = (torch.arange(-1, size + 1, device=thickness.device) - phase[..., None]) * thickness[..., None]
    width = thickness[..., None, None]
    average = (width / 2 + 0.5 - (centres.clamp(0, size - 1)[..., None] - index).abs()).clamp(0, 1)
    interpolation = (1 - ((index + shift[..., None])[..., None] - centres[..., None, :]).abs() / width).clamp(min=1e-9)
    matrices = functional.normalize(interpolation, 1, -1) @ functional.normalize(average, 1, -1)
    smoothed = build_gaussian_matrices(torch.full_like(thickness, 0.8), size) @ matrices
    return matrices + sharpness[..., None, None] * (matrices - smoothed)
