"""Splitting a tumour into its enhancing part, the rest of its core, and oedema."""

from dataclasses import replace

import numpy as np

from GliomaSegLib.analysis import disease
from GliomaSegLib.analysis.rano import T1_STRUCTURES
from GliomaSegLib.appearance import sequence_flags
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.mask import Mask
from GliomaSegLib.morphology import blur, filled, mean_within
from GliomaSegLib.placement import place_on_scan
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.scan import Scan
from GliomaSegLib.terminology import Structure
from GliomaSegLib.voi import TISSUE_LEVEL, level
from GliomaSegLib.window import Window

MOST_VOXELS = 2_000_000
# A core enhances if a tenth of it is a little brighter than the brain, or a small part is much brighter.
LEAST_ENHANCEMENT, CLEAR_NODULE = 1.08, 1.4
MIN_CORE_COVERAGE = 0.5
UNVERIFIED_POSITION = (
    "The FLAIR mask was not registered, so the oedema is misplaced if the head moved; "
    "give the FLAIR scan (--whole-image)."
)


def split_core(
    scan: Scan | None, core: Mask, whole: Mask | None = None, whole_scan: Scan | None = None
) -> list[Segment]:
    """Return the enhancing and non-enhancing parts of `core` on the contrast T1 `scan`, and with `whole` the oedema.

    `whole` is the FLAIR mask of the same visit. It is registered to `scan` if `whole_scan`, the FLAIR scan, is given.

    Raises:
        GliomaSegError: If `scan` is not contrast T1, or `whole` does not cover most of `core`.
    """
    scan = _require_contrast_t1(scan)
    placed = core.within(scan.grid)
    enhancing = Mask.union([_enhancing(scan, lesion) for lesion in placed.lesions()], scan.grid)
    masks = {Structure.ENHANCING: enhancing, Structure.NON_ENHANCING: placed.without(enhancing)}
    if whole is not None:
        masks[Structure.OEDEMA] = _align_whole(whole, whole_scan, placed, scan).without(placed)
    return [Segment.from_structure(structure, mask, scan.identity) for structure, mask in masks.items()]


def split_result(
    result: Result, scan: Scan | None, whole: Result | Mask | None = None, whole_scan: Scan | None = None
) -> Result:
    """Return `result` with its core split by `split_core`. Its cavity is kept, and its oedema unless `whole` is given.

    `whole_scan` defaults to a FLAIR scan among `scan.others`. Without one, the position of `whole` is flagged as
    unverified.

    Raises:
        GliomaSegError: Also if a mask belongs to another scan, or `result` is not a tumour core.
    """
    scan = _require_contrast_t1(scan)
    recorded_sequence = result.provenance.get("sequence", "t1c")
    if recorded_sequence != "t1c" or not disease.list_structures(result, "t1c") & set(T1_STRUCTURES):
        raise GliomaSegError(
            "The mask is a whole tumour or was not made on contrast T1, so it has no enhancing part to find; "
            "give the tumour core on contrast T1."
        )
    disease.check_identified(result, "The segmentation")
    result = disease.check_result(result, scan)
    flags = [*result.flags, *sequence_flags(scan)]
    whole_mask = None
    if whole is not None:
        whole = disease.as_result(whole)
        whole_scan = whole_scan or next((other for other in scan.others if other.sequence == "flair"), None)
        sources = [segment.source for segment in whole.segments]
        if whole_scan is not None:
            whole = place_on_scan(whole, whole_scan, "The FLAIR mask")
        elif not all(source and source.content == scan.identity.content for source in sources):
            flags.append(UNVERIFIED_POSITION)
        whole_mask = disease.get_tumour_mask(whole)
        flags += [f"FLAIR mask: {flag}" for flag in whole.flags]
    core, cavity = disease.get_structure_mask(result, Structure.CORE), disease.get_mask(result, Structure.CAVITY)
    parts = split_core(scan, core.without(cavity) if cavity else core, whole_mask, whole_scan)
    if cavity:
        parts = [replace(part, mask=part.mask.without(cavity)) for part in parts]
    kept = (Structure.CAVITY, Structure.OEDEMA, Structure.WHOLE) if whole is None else (Structure.CAVITY,)
    parts += [segment for segment in result.segments if segment.structure in kept]
    return replace(result, segments=tuple(parts), grid=scan.grid, flags=disease.merge_flags(flags))


def _require_contrast_t1(scan: Scan | None) -> Scan:
    if scan is None or scan.sequence != "t1c":
        raise GliomaSegError(
            "The enhancing part is found on contrast T1; give that scan (--image, with --sequence t1c)."
        )
    return scan


def _align_whole(whole: Mask, whole_scan: Scan | None, core: Mask, scan: Scan) -> Mask:
    """Return `whole` on the grid of `scan`. The whole tumour contains the core, which shows a gross misalignment."""
    if whole_scan is not None:
        from GliomaSegLib.analysis.registration import estimate_motion, moved

        whole = moved(whole, estimate_motion(whole_scan, scan))
    placed = whole.within(scan.grid, "The FLAIR mask")
    if core and placed:
        # Holes are filled, as a FLAIR mask may leave out a dark centre, or hold only the oedema.
        coverage = Mask(filled(placed.voxels), placed.grid).on(core.grid)[core.voxels].mean()
        if coverage < MIN_CORE_COVERAGE:
            remedy = (
                "check both masks" if whole_scan else "give the FLAIR scan (--whole-image) so that it is registered"
            )
            raise GliomaSegError(f"The FLAIR mask covers only {coverage:.0%} of the core; {remedy}.")
    return placed


def _enhancing(scan: Scan, lesion: Mask) -> Mask:
    """A threshold a little above the surrounding brain. It is lower along the rim, where enhancement is thin."""
    window = Window.over(scan.head, lesion.grid.corners_ras(), 8, MOST_VOXELS)
    shares, step = window.shares(lesion), window.step_mm
    inside, image = shares >= min(0.5, shares.max()), blur(window.image(), 0.6, step)
    depth = blur(inside, 2, step)
    brain = level(image, (depth > 0.02) & ~inside & (image > TISSUE_LEVEL), 0.5)
    peak = level(image, inside, 0.9)
    if peak < LEAST_ENHANCEMENT * brain and level(image, inside, 0.995) < CLEAR_NODULE * brain:
        return Mask.empty(scan.grid)
    contrast = max(peak - brain, 0)
    threshold = 0.96 * brain + 0.22 * contrast + 0.14 * (mean_within(image, inside, 4, step) - brain)
    threshold -= (0.37 * contrast + 0.09) * (1 - depth)
    bright = window.lift((image - threshold).astype(np.float32))
    return Mask(lesion.voxels & bright.on(lesion.grid), lesion.grid)
