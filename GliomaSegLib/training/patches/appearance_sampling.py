"""Draws the parameters of a patch's skull, synthetic lesions and acquisition. Lists of four follow SEQUENCES."""

from typing import Any

import numpy as np
from numpy.random import Generator

from GliomaSegLib.geometry import Array
from GliomaSegLib.training.patches.case_index import CaseIndex
from GliomaSegLib.training.patches.config import PatchConfig

type Parameters = dict[str, Any]

MIN_THICK_SLICE_MM = 2.5
UNBOUNDED = 1e3
# Intensity ranges relative to brain tissue, as (lowest, highest).
LESION_LEVELS = ([1.2, 1.3, 0.72, 1.0], [1.9, 2.9, 1.05, 1.9])
NECROSIS_LEVELS = ([0.7, 0.45, 0.45, 1.5], [1.9, 1.0, 0.9, 2.8])
OEDEMA_LEVELS = ([1.35, 0.76, 0.74, 1.35], [2.0, 0.95, 0.94, 2.1])
FAT_LEVELS = ([0.5, 1.1, 1.2, 0.8], [2.0, 3.2, 3.0, 3.0])
DURA_LEVELS = ([0.15, 0.3, 0.2, 1.0], [0.8, 1.9, 0.6, 2.6])
SKULL_LAYERS_MM = ([1, 1, 1, 1, 1, 2, 1], [2.5, 2, 3, 3, 3, 7, 3])


def sample_log_uniform(rng: Generator, low: float, high: float, size: int | None = None) -> Any:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def sample_synthetic_lesion(rng: Generator, on_surface: bool, min_radius_mm: float) -> Parameters:
    """Return a metastasis-like or, on the brain surface, a meningioma-like lesion. `radii` is in millimetres."""
    radius_mm = sample_log_uniform(rng, max(min_radius_mm, 4 if on_surface else 0), 28 if on_surface else 15)
    is_necrotic = radius_mm > 3.5 and rng.random() < (0.12 if on_surface else 0.55)
    return {
        "radius_mm": radius_mm,
        "radii": radius_mm * rng.uniform(0.78, 1.28, 3),
        "roughness": rng.uniform(0.01, 0.14),
        "blur_mm": rng.uniform(0, 1.2),
        "texture": rng.uniform(0.01, 0.14),
        "rim_mm": rng.uniform(1.2, np.clip(radius_mm / 2, 1.3, 5)) if is_necrotic else UNBOUNDED,
        "oedema_mm": rng.uniform(1, 4 + radius_mm) * (rng.random() < 0.6),
        "level": rng.uniform(*LESION_LEVELS),
        "necrosis_level": rng.uniform(*NECROSIS_LEVELS),
        "oedema_level": rng.uniform(*OEDEMA_LEVELS),
    }


def sample_skull(rng: Generator) -> Parameters:
    fat, dura, bone, air = rng.uniform(*FAT_LEVELS), rng.uniform(*DURA_LEVELS), np.full(4, 0.12), np.zeros(4)
    marrow = fat * rng.uniform(0.1, 0.7)
    return {
        "skull_knots_mm": np.cumsum([-1, *rng.uniform(*SKULL_LAYERS_MM)]),
        "skull_levels": np.stack([air, dura, bone, marrow, bone, fat, fat, air + 0.03], 1),
        "soft_tissue_threshold": rng.uniform(0.2, 2.5),
    }


def sample_intensities(rng: Generator, config: PatchConfig, step_mm: Array) -> Parameters:
    has_strong_bias = rng.random() < config.strong_bias_probability
    has_noise = rng.random(4) < config.noise_probability
    return {
        "tumour_contrast": rng.uniform(-0.4, 0.3, 4) * (rng.random() < 0.25),
        "gamma": sample_log_uniform(rng, *config.gamma_range, 4),
        "bright_scale": sample_log_uniform(rng, *config.bright_scale_range, 4),
        "gain": sample_log_uniform(rng, *config.gain_range, 4),
        "bias_slope": rng.normal(0, 0.003 if has_strong_bias else 0.0008, (4, 3)) * step_mm,
        "bias_noise": rng.normal(0, 0.06 if has_strong_bias else 0.015, 4) * min(1, step_mm.mean() / 2),
        "noise_sigma": sample_log_uniform(rng, *config.noise_sigma_range, 4) * has_noise / max(1, step_mm.mean()),
    }


def sample_acquisition(
    rng: Generator, config: PatchConfig, host: CaseIndex, present: Array, pose: Array, step_mm: Array, has_graft: bool
) -> Parameters:
    """Return slice thickness, misregistration, sharpness and field of view. `has_graft` means that a lesion was added."""
    native_mm = host.spacing_mm.max()
    thickness_mm, thickness = np.full(4, native_mm), np.ones((4, 3))
    slice_axis = int(np.abs(pose[host.spacing_mm.argmax()]).argmax())
    is_slab_view = not host.is_slab and rng.random() < config.slab_view_probability
    if native_mm > MIN_THICK_SLICE_MM:
        if has_graft:  # the added lesion needs the host's slice thickness too
            thickness[:, slice_axis] = max(1, 0.7 * native_mm / step_mm[slice_axis])
    elif is_slab_view or rng.random() < config.thick_slice_probability:
        slice_axis = slice_axis if rng.random() < 0.7 else int(rng.integers(3))
        is_thick = rng.random(4) < ([0.85, 0.5, 0.7, 0.85] if present.sum() > 1 else 1)
        thickness_mm = np.where(is_thick, rng.uniform(*config.slice_thickness_mm), native_mm)
        thickness[:, slice_axis] = np.where(is_thick, np.maximum(1, thickness_mm / step_mm[slice_axis]), 1)
    shift = rng.normal(0, config.misregistration_sigma_mm, (4, 3)) / step_mm
    shift *= rng.random() < config.misregistration_probability
    shift[np.flatnonzero(present)[rng.integers(min(2, present.sum()))]] = 0  # the sequence that was labelled
    # Whole heads are also cut to slabs, so that the shape of a slab says nothing about its content.
    normal, limits = np.eye(3)[slice_axis], np.array([-UNBOUNDED, UNBOUNDED])
    if is_slab_view:
        limits = rng.uniform(8, 24, 2) * [-1, 1] / step_mm[slice_axis]
    elif rng.random() < config.truncated_view_probability:
        normal = rng.normal(0, 0.1, 3) + np.eye(3)[0 if rng.random() < 0.6 else rng.integers(3)] * rng.choice([-1, 1])
        limits[1] = rng.uniform(0.12, 0.47) * config.patch_size
    return {
        "thickness": thickness,
        "thickness_mm": thickness_mm[present].min(),
        "phase": rng.random((4, 3)) * (thickness > 1),
        "shift": shift,
        "sharpness": np.repeat(rng.uniform(-1, 0.7, (4, 1)) * (rng.random((4, 1)) < 0.35), 3, 1),
        "view_normal": normal,
        "view_limits": limits,
    }
