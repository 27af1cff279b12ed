"""How a mask differs from a reference, in patient space."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from GliomaSegLib.analysis.comparable import select_comparable as select_comparable
from GliomaSegLib.analysis.values import Undefined, Value, ratio, shown, unshown
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid, bounds
from GliomaSegLib.limits import check_lesions
from GliomaSegLib.mask import Mask, common_grid
from GliomaSegLib.morphology import FULL
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.terminology import BLUE, GREEN, RED

PENALTY_MM = 374.0
# BraTS 2023: how far a lesion is dilated, in millimetres, and the volume up to which it is ignored, in cubic millimetres.
LESION_RULES = {"glioma": (3, 50), "metastases": (1, 2)}


@dataclass(frozen=True)
class Comparison:
    dice: Value = shown("Dice", 3)
    jaccard: Value = shown("Jaccard", 3)
    precision: Value = shown("Precision", 3)
    recall: Value = shown("Recall", 3)
    hd95_mm: Value = shown("HD95 (mm)", 2)
    mean_surface_distance_mm: Value = shown("Mean surface distance (mm)", 2)
    surface_dice: Value = shown("Surface Dice", 3)
    tolerance_mm: float = shown("Surface Dice tolerance (mm)")
    result_ml: float = shown("Result (ml)", 2)
    reference_ml: float = shown("Reference (ml)", 2)
    volume_difference_ml: float = shown("Volume difference (ml)", 2)
    volume_difference_percent: Value = shown("Volume difference (%)")
    lesion_dice: float = shown("Lesion-wise Dice", 3)
    lesion_hd95_mm: float = shown("Lesion-wise HD95 (mm)", 2)
    missed_lesions: int = shown("Missed lesions")
    false_lesions: int = shown("False lesions")
    worst_slice_ras: Array | None = unshown()
    flags: tuple[str, ...] = unshown()


def _together(result: Mask, reference: Mask) -> tuple[Array, Array, Grid]:
    result, reference = result.trimmed(), reference.trimmed()
    grid = common_grid([reference, result])
    return result.on(grid), reference.on(grid), grid


def dice(result: Mask, reference: Mask) -> float:
    """Dice alone; 1 for two empty masks."""
    return _dice(*_together(result, reference)[:2])


def _dice(found: Array, wanted: Array) -> float:
    total = int(np.count_nonzero(found) + np.count_nonzero(wanted))
    return 2 * int(np.count_nonzero(found & wanted)) / total if total else 1.0


def differences(mask: Mask | Result, reference: Mask | Result) -> Result:
    """Return the agreed, missed and extra voxels. Results are reduced to masks by `select_comparable`."""
    result, reference, _ = select_comparable(mask, reference)
    found, wanted, grid = _together(result, reference)
    kinds = ("Agreed", found & wanted, GREEN), ("Missed", wanted & ~found, BLUE), ("Extra", found & ~wanted, RED)
    segments = tuple(Segment(name, Mask(voxels, grid).trimmed(), colour) for name, voxels, colour in kinds)
    return Result(segments, grid if found.size else Grid((1, 1, 1), grid.affine))


def compare(
    mask: Mask | Result, reference: Mask | Result, tolerance_mm: float = 1.0, lesions: str = "glioma"
) -> Comparison:
    """`tolerance_mm` is for surface Dice; `lesions` picks the lesion-wise rules, "glioma" or "metastases".

    Results are reduced to masks of the same structure by `select_comparable`, whose flags the comparison carries.
    """
    from GliomaSegLib.analysis.surfaces import Distances

    if not 0 <= tolerance_mm < np.inf or lesions not in LESION_RULES:
        raise GliomaSegError("The tolerance must be 0 mm or more, and the lesions glioma or metastases; correct that.")
    result, reference, flags = select_comparable(mask, reference)
    found, wanted, grid = _together(result, reference)
    ours, theirs, both = (int(np.count_nonzero(each)) for each in (found, wanted, found & wanted))
    reason = "the result is empty" if theirs else "the reference is empty" if ours else "both masks are empty"
    surface: list[Value] = [Undefined(reason)] * 3
    if ours and theirs:
        distances = Distances.between(found, wanted, grid)
        surface = [distances.percentile_mm(95), distances.mean_mm(), distances.share_within(tolerance_mm)]
    difference_ml = result.volume_ml - reference.volume_ml
    return Comparison(
        ratio(2 * both, ours + theirs, reason),
        ratio(both, ours + theirs - both, reason),
        ratio(both, ours, reason),
        ratio(both, theirs, reason),
        surface[0],
        surface[1],
        surface[2],
        float(tolerance_mm),
        result.volume_ml,
        reference.volume_ml,
        difference_ml,
        ratio(100 * difference_ml, reference.volume_ml, reason),
        *_lesion_wise(found, wanted, grid, *LESION_RULES[lesions], surface[0]),
        _worst_slice(found ^ wanted, grid),
        flags,
    )


def _worst_slice(errors: Array, grid: Grid) -> Array | None:
    """The middle of the errors on the axial slice that has most."""
    if not errors.any():
        return None
    axis = grid.axial_axis
    planes = np.moveaxis(errors, axis, 0)
    k = planes.sum((1, 2)).argmax()
    return grid.to_ras(np.insert(np.argwhere(planes[k]).mean(0), axis, k))


def _lesion_wise(
    found: Array, wanted: Array, grid: Grid, reach_mm: int, ignored_mm3: int, whole_hd95_mm: Value
) -> tuple[float, float, int, int]:
    from GliomaSegLib.analysis.surfaces import Distances

    if not found.size:
        return 1.0, 0.0, 0, 0
    zones, zone_count = ndimage.label(_dilated(wanted, np.round(reach_mm / grid.spacing_mm + 1e-3)), FULL)
    parts, part_count = ndimage.label(found, FULL)
    check_lesions(max(zone_count, part_count))
    part_regions, matched, scores, missed = ndimage.find_objects(parts), set(), [], 0
    for label, region in enumerate(ndimage.find_objects(zones), 1):
        zone = zones[region] == label
        matches = np.flatnonzero(np.bincount(parts[region][zone])[1:]) + 1
        matched |= set(matches)
        if np.count_nonzero(wanted[region] & zone) * grid.voxel_mm3 <= ignored_mm3 + 1e-6:
            continue
        if not len(matches):
            scores.append((0.0, PENALTY_MM))
            missed += 1
            continue
        region = grid.region([bounds(each) for each in (region, *(part_regions[n - 1] for n in matches))])
        ours, theirs = np.isin(parts[region], matches, kind="table"), wanted[region] & (zones[region] == label)
        if zone_count == 1 and len(matches) == part_count and isinstance(whole_hd95_mm, float):
            scores.append((_dice(ours, theirs), whole_hd95_mm))
        else:
            scores.append((_dice(ours, theirs), Distances.between(ours, theirs, grid).percentile_mm(95)))
    false = part_count - len(matched)
    mean_dice, mean_hd95 = np.mean(scores + [(0.0, PENALTY_MM)] * false or [(1.0, 0.0)], 0).tolist()
    return mean_dice, mean_hd95, missed, false


def _dilated(mask: Array, steps: Array) -> Array:
    """Dilation by the 18-neighbour element, for as many steps along each axis as make the same distance."""
    for step in range(int(steps.max())):
        moving = [axis for axis in range(3) if steps[axis] > step]
        planes = [[other for other in moving if other != axis] for axis in range(3)]
        mask = np.logical_or.reduce([_widened(mask, axes) for axes in planes])
    return mask


def _widened(mask: Array, axes: list[int]) -> Array:
    for axis in axes:
        before = np.moveaxis(mask, axis, 0)
        after = before.copy(order="K")
        after[1:] |= before[:-1]
        after[:-1] |= before[1:]
        mask = np.moveaxis(after, 0, axis)
    return mask
