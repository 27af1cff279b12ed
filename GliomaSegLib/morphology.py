"""Filters and shape operations with their sizes in millimetres."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from GliomaSegLib.geometry import Array, extent
from GliomaSegLib.window import OUTSIDE, separable

FULL = np.ones((3, 3, 3), bool)


def blur(values: Array, sigma_mm: ArrayLike, step_mm: Array) -> Array:
    """A Gaussian blur, as three matrix products: on windows this small they outrun a filter several times."""
    sigmas = np.round(np.asarray(sigma_mm) / step_mm, 2)
    matrices = [_gaussian(n, float(sigma)) for n, sigma in zip(values.shape, sigmas, strict=True)]
    return separable(matrices, values.astype(np.float32, copy=False))


@lru_cache(maxsize=256)
def _gaussian(length: int, sigma: float) -> Array:
    distance = np.abs(np.arange(length)[:, None] - np.arange(length)) / max(sigma, 1e-3)
    weights = np.exp(-0.5 * np.minimum(distance, 5) ** 2) * (distance < 4)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def denoised(values: Array, sigma_mm: float, step_mm: Array) -> Array:
    """A blur that moves no voxel by more than the noise, so that a sharp edge stays where it is."""
    change = blur(values, sigma_mm, step_mm) - values
    sizes = np.abs(change[values > 0.3][::7])
    noise = 3 * np.median(sizes) if sizes.size else 0
    return values + change.clip(-noise, noise)


def local_mean(values: Array) -> Array:
    """The mean of each voxel and its 26 neighbours."""
    return separable([_three_wide(n) for n in values.shape], values)


@lru_cache(maxsize=64)
def _three_wide(length: int) -> Array:
    return ndimage.uniform_filter1d(np.eye(length, dtype=np.float32), 3, axis=0, mode="nearest")


def mean_within(values: Array, inside: Array, sigma_mm: float, step_mm: Array) -> Array:
    """At each voxel, the nearby mean of the values `inside`; far from those, their overall mean."""
    overall = values[inside].mean() if inside.any() else np.float32(1)
    return (blur(values * inside, sigma_mm, step_mm) + 0.01 * overall) / (blur(inside, sigma_mm, step_mm) + 0.01)


def enclosure(values: Array) -> tuple[Array, Array]:
    """The brightest value met along each of the six rays from a voxel: the least of the six, and their mean.

    Both are high in the dark centre of a bright ring.
    """
    least, total = np.full_like(values, np.inf), np.zeros_like(values)
    for axis in range(3):
        lines = np.ascontiguousarray(np.moveaxis(values, axis, 0))
        for order in slice(None), slice(None, None, -1):
            peak = lines.copy()
            ray = peak[order]
            for n in range(1, len(ray)):
                np.maximum(ray[n], ray[n - 1], out=ray[n])
            np.minimum(least, np.moveaxis(peak, 0, axis), out=least)
            total += np.moveaxis(peak, 0, axis)
    return least, total / 6


def parts(mask: Array) -> tuple[Array, Array]:
    """Labels of the face-connected parts, and the size of each label, with 0 for the background's."""
    labels, count = ndimage.label(mask)
    return labels, np.bincount(labels[mask], minlength=count + 1)


def touching(mask: Array, anchor: Array) -> Array:
    """The parts of a mask that overlap the anchor."""
    labels, sizes = parts(mask)
    kept = np.zeros(len(sizes), bool)
    kept[labels[anchor & mask]] = True
    return kept[labels]


def main_parts(mask: Array, weight: Array, share: float = 1.0) -> Array:
    """The part with the most weight, and those with at least `share` of its weight."""
    labels, sizes = parts(mask)
    totals = np.bincount(labels[mask], weight[mask], len(sizes))
    return ((totals >= share * totals.max()) & (totals > 0))[labels]


def filled(mask: Array) -> Array:
    """A mask with every hole filled that is closed in a slice of any of the three planes."""
    region = extent(mask)
    result = mask.copy()
    if mask[region].size:
        outside = np.pad(~mask[region], 1, constant_values=True)
        for axis in range(3):
            in_plane = ndimage.generate_binary_structure(3, 1)
            np.moveaxis(in_plane, axis, 0)[[0, 2]] = False
            labels, count = ndimage.label(outside, in_plane)
            hole = np.ones(count + 1, bool)
            hole[np.moveaxis(labels, axis, 0)[:, 0, 0]] = False
            result[region] |= hole[labels[1:-1, 1:-1, 1:-1]]
    return result


def conform(score: Array, mask: Array, margin: float = 0.25) -> Array:
    """The score, changed only where its sign disagrees with the mask, so that the edge keeps its sub-voxel place."""
    return np.where(mask == (score > 0), score, np.where(mask, np.float32(margin), OUTSIDE / 8))
