"""Applying support vector machines from their stored numbers, and the one solve that fits a least-squares SVM."""

from collections.abc import Sequence

import numpy as np

from GliomaSegLib.geometry import Array

BLOCK = 2048


def linear(weights: Array, features: Sequence[Array]) -> Array:
    """`weights` ends with the bias. Standardisation is folded into it."""
    score = np.full(features[0].shape, weights[-1], np.float32)
    for weight, feature in zip(weights[:-1].astype(np.float32), features, strict=True):
        score += weight * feature
    return score


def gaussian_kernel(samples: Array, centres: Array) -> Array:
    kernel = samples @ (2 * centres.T)
    kernel -= np.square(centres).sum(1)
    kernel -= np.square(samples).sum(1, keepdims=True)
    return np.exp(np.maximum(kernel, -40, out=kernel), out=kernel)


def gaussian(centres: Array, weights: Array, samples: Array) -> Array:
    """The decision for each row of `samples`, already scaled to the kernel's width. `weights` ends with the bias."""
    blocks = (gaussian_kernel(samples[at : at + BLOCK], centres) @ weights[:-1] for at in range(0, len(samples), BLOCK))
    return np.concatenate([np.empty(0, np.float32), *blocks]) + weights[-1]


def fit_least_squares(samples: Array, is_tumour: Array, ridge: float = 1e-3) -> Array:
    """Suykens's linear LS-SVM on standardised features, solved in the primal."""
    mean, spread = samples.mean(0, dtype=float), samples.std(0, dtype=float) + 1e-4
    standard, targets = (samples - mean) / spread, np.where(is_tumour, 1.0, -1.0)
    normal = standard.T @ standard / len(samples) + ridge * np.eye(len(mean))
    weights = np.linalg.solve(normal, standard.T @ targets / len(samples)) / spread
    return np.append(weights, targets.mean() - weights @ mean).astype(np.float32)


def spaced(where: Array, count: int) -> Array:
    """The flat indices of up to `count` true voxels, spread evenly; unlike a random draw it survives small changes."""
    indices = np.flatnonzero(where)
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(int)]


def rows(features: Sequence[Array], indices: Array) -> Array:
    """One row of features for each flat voxel index."""
    return np.stack([feature.ravel()[indices] for feature in features], 1, dtype=np.float32)
