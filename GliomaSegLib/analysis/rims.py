"""Separates the thin rim of a resection cavity from the nodules on it."""

import numpy as np
from scipy import ndimage

from GliomaSegLib.analysis.rano import MIN_NODULE_THICKNESS_MM, MIN_VOXELS_ACROSS
from GliomaSegLib.geometry import Grid
from GliomaSegLib.mask import Mask

CONTACT_MM = 3.0  # a cavity drawn separately need not touch its rim exactly
SURFACE_MM = 0.75  # restores the voxels of a nodule's surface that an opening rounds off


def separate_rim(lesion: Mask, cavity: Mask) -> tuple[list[Mask], Mask]:
    """Return the nodules of `lesion`, and its rim: the parts under MIN_NODULE_THICKNESS_MM thick.

    A lesion that is not within CONTACT_MM of `cavity` is returned whole, with an empty rim.
    """
    if not is_adjacent(lesion, cavity):
        return [lesion], Mask.empty(lesion.grid)
    # On thick slices a part one voxel across may be a rim cut tangentially.
    nodules = [part for part in _apply_opening(lesion).lesions() if min(part.grid.shape) >= MIN_VOXELS_ACROSS]
    return nodules, lesion.without(Mask.union(nodules, lesion.grid))


def is_adjacent(lesion: Mask, cavity: Mask) -> bool:
    """Return whether `lesion` is within CONTACT_MM of `cavity` on every axis."""
    margins = np.ceil(CONTACT_MM / lesion.grid.spacing_mm - 1e-3).astype(int)
    shift = np.eye(4)
    shift[:3, 3] = -margins
    padded = np.pad(lesion.voxels, margins[:, None].repeat(2, 1))
    nearby = cavity.on(Grid(padded.shape, lesion.grid.affine @ shift))
    return bool(nearby.any() and (ndimage.maximum_filter(padded, 2 * margins + 1) & nearby).any())


def _apply_opening(lesion: Mask) -> Mask:
    """Return the voxels that a ball of diameter MIN_NODULE_THICKNESS_MM reaches from inside `lesion`."""
    # Voxels are subdivided to about 1 mm, as the ball would otherwise fit inside one 3 mm slice.
    factors = np.maximum(1, np.ceil(lesion.grid.spacing_mm / 1.25 - 1e-3)).astype(int)
    spacing_mm, radius_mm = lesion.grid.spacing_mm / factors, MIN_NODULE_THICKNESS_MM / 2
    # Two 3 mm slices can sample a 4 mm rim, so the ball is lengthened by half of each spacing's excess over 1 mm.
    spacing_mm /= 1 + np.maximum(0, lesion.grid.spacing_mm - 1) / 2 / MIN_NODULE_THICKNESS_MM
    fine = np.pad(np.kron(lesion.voxels, np.ones(factors, bool)), 1)
    centres = ndimage.distance_transform_edt(fine, spacing_mm) > radius_mm + 1e-3
    if not centres.any():
        return Mask.empty(lesion.grid)
    opened = (ndimage.distance_transform_edt(~centres, spacing_mm) <= radius_mm + SURFACE_MM)[1:-1, 1:-1, 1:-1]
    coverage = opened.reshape(np.column_stack([lesion.grid.shape, factors]).ravel()).mean((1, 3, 5))
    return Mask(lesion.voxels & (coverage >= 0.5), lesion.grid)
