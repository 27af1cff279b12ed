"""The mixture of training patches. It is saved in the model's header."""

from dataclasses import dataclass, field

type Range = tuple[float, float]


def _get_sequence_weights() -> dict[str, float]:
    return {
        "t1c": 35, "flair": 24, "t2": 8, "t1": 2, "flair+t1c+t1+t2": 13, "flair+t1c": 7, "t1c+t1": 2, "flair+t1c+t1": 2,
        "flair+t1c+t2": 2, "t1c+t2": 1, "flair+t2": 1, "flair+t1": 1, "t1c+t1+t2": 1, "t1+t2": 0.5, "flair+t1+t2": 0.5,
    }  # fmt: skip


@dataclass(frozen=True)
class PatchConfig:
    """Names that end in `_probability` apply to each patch; `_weights` are relative frequencies."""

    patch_size: int = 64
    correction_fraction: float = 0.3
    sequence_weights: dict[str, float] = field(default_factory=_get_sequence_weights)
    # The lesion in a patch: the host's own, one transplanted from a donor, a synthetic one, or none.
    target_weights: tuple[float, ...] = (0.7, 0.16, 0.1, 0.04)
    slab_target_weights: tuple[float, ...] = (0.92, 0.02, 0.03, 0.03)
    lesion_free_target_weights: tuple[float, ...] = (0, 0.55, 0.3, 0.15)
    # The prompt: a click seen from afar, a click seen close up, a box, or a lasso.
    prompted_probability: float = 0.58
    prompt_weights: tuple[float, ...] = (0.22, 0.42, 0.24, 0.12)
    scribble_probability: float = 0.15
    coarse_spacing_mm: Range = (1.9, 3.2)
    # Geometry.
    rotation_sigma_rad: float = 0.27
    scale_range: Range = (0.82, 1.22)
    any_orientation_probability: float = 0.2
    slab_any_orientation_probability: float = 0.45
    slab_reflection_probability: float = 0.35
    warp_probability: float = 0.7
    warp_voxels: Range = (0.3, 2.0)
    truncated_view_probability: float = 0.07
    slab_view_probability: float = 0.08
    # Appearance.
    skull_probability: float = 0.4
    remove_contrast_probability: float = 0.07
    thick_slice_probability: float = 0.28
    slice_thickness_mm: Range = (2.5, 7.0)
    misregistration_probability: float = 0.3
    misregistration_sigma_mm: float = 0.6
    strong_bias_probability: float = 0.25
    gamma_range: Range = (0.7, 1.45)
    bright_scale_range: Range = (0.55, 1.6)
    gain_range: Range = (0.86, 1.16)
    noise_probability: float = 0.45
    noise_sigma_range: Range = (0.01, 0.12)
