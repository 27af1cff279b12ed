"""Flags a mask that cannot be a tumour. Every limit lies beyond all reference masks of the training lists."""

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.mask import Mask
from GliomaSegLib.scan import Scan

# Each comment gives the largest value among those 704 masks.
MAX_VOLUME_ML = 450.0  # 412
MAX_HEAD_FRACTION = 0.35  # 0.30
MAX_BACKGROUND_FRACTION = 0.5  # 0.03
MAX_WIDTH_MM = 130.0  # 113
MIN_HEAD_ML = 100.0  # less is a crop, in which a tumour may fill any fraction
BACKGROUND_LEVEL, TISSUE_LEVEL = 0.05, 0.35  # in `Head.scaled` units
SAMPLE_SPACING_MM = 5.0
MIN_SAMPLE_COUNT = 2000
IMPLAUSIBLE = "The mask is implausible for a tumour"


def flag_implausible(mask: Mask, scan: Scan | None = None) -> list[str]:
    """Return one flag if `mask` is too large or too wide for a tumour, or lies outside the head; else no flag.

    The checks against the head need `scan`, on which `mask` must already be placed.
    """
    if not mask:
        return []
    reason = _check_size(mask) or (scan is not None and _check_against_head(mask, scan))
    return [f"{IMPLAUSIBLE}: {reason}; check the mask, its prompts and the sequence."] if reason else []


def _check_size(mask: Mask) -> str | None:
    if (volume_ml := mask.volume_ml) > MAX_VOLUME_ML:
        return f"its volume is {volume_ml:.0f} ml, over {MAX_VOLUME_ML:.0f} ml"
    if _get_width_mm(mask) <= MAX_WIDTH_MM:  # the usual case, which needs no labelling
        return None
    try:
        width_mm = max(map(_get_width_mm, mask.lesions()))
    except GliomaSegError:
        return "it consists of thousands of separate parts"
    return f"one part is {width_mm:.0f} mm or more across on two axes" if width_mm > MAX_WIDTH_MM else None


def _get_width_mm(mask: Mask) -> float:
    """Return the second longest side of the mask's grid. A tumour may be long, but is not as wide as the head too."""
    return float(np.sort(mask.grid.shape * mask.grid.spacing_mm)[1])


def _check_against_head(mask: Mask, scan: Scan) -> str | None:
    head = scan.head
    strides = np.maximum(1, np.round(SAMPLE_SPACING_MM / head.grid.spacing_mm)).astype(int)
    if (fraction := _compute_background_fraction(mask, head)) > MAX_BACKGROUND_FRACTION:
        return f"{fraction:.0%} of it lies in the background"
    tissue_count = np.count_nonzero(head.scaled(tuple(slice(None, None, stride) for stride in strides)) > TISSUE_LEVEL)
    head_ml = tissue_count * strides.prod() * head.grid.voxel_mm3 / 1000
    if head_ml > MIN_HEAD_ML and (fraction := mask.volume_ml / head_ml) > MAX_HEAD_FRACTION:
        return f"it fills {min(fraction, 1):.0%} of the head"
    return None


def sample_intensities(head: Head, mask: Mask) -> Array:
    """Return the `Head.scaled` values at the voxels of `mask`, or at a regular subset of those of a large mask."""
    stride = max(1, int((np.count_nonzero(mask.voxels) / MIN_SAMPLE_COUNT) ** (1 / 3)))
    indices = head.grid.nearest(mask.grid.to_ras(np.argwhere(mask.voxels[::stride, ::stride, ::stride]) * stride))
    return head.scaled(tuple(indices[((indices >= 0) & (indices < head.grid.shape)).all(1)].T))


def _compute_background_fraction(mask: Mask, head: Head) -> float:
    values = sample_intensities(head, mask)
    return float(np.mean(values < BACKGROUND_LEVEL)) if values.size else 0.0
