"""Segments a later scan from an earlier scan's result, and searches it for new lesions."""

from dataclasses import replace
from pathlib import Path

from GliomaSegLib.analysis import disease
from GliomaSegLib.analysis.measure import merge_cavities
from GliomaSegLib.analysis.registration import estimate_motion, moved
from GliomaSegLib.analysis.subregions import split_core
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import Progress, silent
from GliomaSegLib.models import Model
from GliomaSegLib.morphology import filled
from GliomaSegLib.pipeline import NOTHING_FOUND, segment
from GliomaSegLib.prompts import Prompts
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.scan import Scan
from GliomaSegLib.terminology import PARTS, Structure, get_default_structure

MAX_REDRAW_CHANGE = 0.2  # half of the volume threshold for progression
MIN_HOLE_FRACTION = 0.1
MIN_REMAINING_FRACTION = 0.1


def carry_result(
    result: Result | Mask,
    earlier: Scan,
    later: Scan,
    *,
    model: Model | str | Path | None = None,
    gpu: bool = False,
    progress: Progress = silent,
) -> Result:
    """Return the segmentation of `later`, with the structures that `result` has on `earlier`.

    `guided` (with `model`, if given) redraws each lesion, and `unet` searches for new ones, which are added and
    flagged. A cavity is moved without being redrawn.

    Raises:
        GliomaSegError: If `result` belongs to another scan, or holds a structure that cannot be drawn on `later`.
    """
    result = disease.check_result(disease.as_result(result), earlier)
    structure = _select_drawn_structure(result, earlier, later)
    cavity, tumour = merge_cavities(result), disease.get_structure_mask(result, structure)
    progress(0, "Registering the scans")
    matrix = estimate_motion(earlier, later)
    progress(0.25, "Searching for new lesions")
    detected = segment(later, "unet", gpu=gpu)
    progress(0.5, "Redrawing the lesions")
    redrawn = detected
    if tumour:
        prompt = moved(tumour, matrix).within(later.grid, "The earlier mask")
        redrawn = segment(later, "guided", Prompts(mask=prompt), model=model, gpu=gpu)
    known = redrawn.mask if tumour else Mask.empty(later.grid)
    later_cavity = Mask.union([moved(cavity, matrix)], later.grid) if cavity else None
    new_lesions, search_flags = _find_new_lesions(detected, known, tumour, earlier, matrix, gpu)
    mask = Mask.union([known, *new_lesions], later.grid)
    segments = _restore_structures(result, mask.without(later_cavity) if later_cavity else mask, later)
    flags = [flag for flag in redrawn.flags if flag != NOTHING_FOUND] + search_flags
    if not mask:
        flags.append(NOTHING_FOUND)
    if tumour:
        flags += _flag_lost_lesions(moved(tumour, matrix), mask) if mask else []
        progress(0.8, "Checking the earlier mask")
        control = segment(earlier, "guided", Prompts(mask=tumour), model=model, gpu=gpu).mask
        flags += _flag_redraw_bias(result, control, cavity, earlier)
    if structure is Structure.CORE and disease.get_mask(result, Structure.OEDEMA, Structure.WHOLE):
        flags.append("The oedema was not carried over, as it cannot be outlined on T1.")
    if later_cavity:
        segments.append(Segment.from_structure(Structure.CAVITY, later_cavity))
        flags.append("The cavity was moved, not redrawn; correct it, as it hides any tumour that grew into it.")
    progress(1, "Done")
    segments = [replace(part, source=later.identity) for part in segments]
    return disease.check_result(Result(tuple(segments), later.grid, redrawn.provenance, tuple(flags)), later)


def _select_drawn_structure(result: Result, earlier: Scan, later: Scan) -> Structure:
    if earlier.sequence != later.sequence:
        raise GliomaSegError(
            f"The earlier scan is {earlier.sequence} and the later one {later.sequence}; give scans of one sequence."
        )
    disease.check_identified(result, "The segmentation")
    structure, available = (
        get_default_structure(later.sequence),
        disease.list_structures(result, later.sequence),
    )
    if structure not in available and not (later.sequence == "t1c" and Structure.ENHANCING in available):
        raise GliomaSegError(
            f"The segmentation does not give the {disease.describe_structure(structure)}, which is what is outlined "
            f"on {later.sequence}; carry it between scans of the sequence that it was made on."
        )
    return structure


def _find_new_lesions(
    detected: Result, known: Mask, earlier_mask: Mask, earlier: Scan, matrix: Array, gpu: bool
) -> tuple[list[Mask], list[str]]:
    """Return the detections that `known` lacks, except those that the user left out of `earlier_mask`."""
    candidates = [lesion for lesion in detected.mask.lesions() if not _overlaps(lesion, known)]
    if not candidates:
        return [], []
    previous, previous_detections = moved(earlier_mask, matrix), moved(segment(earlier, "unet", gpu=gpu).mask, matrix)
    lesions, flags = [], []
    for lesion in candidates:
        description = _describe_lesion(lesion)
        if _overlaps(lesion, previous):
            lesions.append(lesion)
        elif _overlaps(lesion, previous_detections):
            flags.append(
                f"A possible lesion of {description} was not added, as the earlier mask omits it too; check it."
            )
        else:
            lesions.append(lesion)
            flags.append(f"A new lesion of {description} was found and added; check it.")
    return lesions, [*flags, *(flag for flag in detected.flags if lesions)]


def _flag_lost_lesions(previous: Mask, current: Mask) -> list[str]:
    """Return a flag for each lesion of `previous` of which `current` has under MIN_REMAINING_FRACTION by volume."""
    flags, current_lesions = [], current.lesions()
    for lesion in previous.without_specks().lesions():
        extent = Mask(filled(lesion.voxels), lesion.grid)
        remaining_ml = sum(part.volume_ml for part in current_lesions if _overlaps(extent, part))
        if remaining_ml < MIN_REMAINING_FRACTION * lesion.volume_ml:
            flags.append(
                f"Only {remaining_ml:.2f} ml was found of the earlier lesion of {_describe_lesion(lesion)}; "
                "check that it was not missed."
            )
    return flags


def _describe_lesion(lesion: Mask) -> str:
    position = ", ".join(f"{value:.0f}" for value in lesion.grid.corners_ras().mean(0))
    return f"{lesion.volume_ml:.2f} ml at RAS {position}"


def _overlaps(lesion: Mask, other: Mask) -> bool:
    return bool((other.on(lesion.grid) & lesion.voxels).any())


def _restore_structures(template: Result, mask: Mask, scan: Scan) -> list[Segment]:
    """Return `mask`, an outline by `guided` on `scan`, as the structures that `template` has."""
    parts = [part for part in template.segments if part.structure is not Structure.CAVITY]
    structures = {part.structure for part in parts}
    if scan.sequence == "t1c" and structures & PARTS[Structure.CORE]:
        split = split_core(scan, mask)
        return split[:1] if structures == {Structure.ENHANCING} else split
    if len(parts) != 1 or structures == {Structure.OEDEMA}:
        return [Segment.tumour(scan.sequence, mask)]
    if scan.sequence == "t1c" and _is_hollow(parts[0].mask):  # its author left the necrotic centre out
        mask = split_core(scan, mask)[0].mask
    return [replace(parts[0], mask=mask)]


def _is_hollow(mask: Mask) -> bool:
    voxels = mask.trimmed().voxels
    return bool(mask) and (filled(voxels) & ~voxels).sum() > MIN_HOLE_FRACTION * voxels.sum()


def _flag_redraw_bias(result: Result, control: Mask, cavity: Mask | None, earlier: Scan) -> list[str]:
    """Return a flag if `control`, the redrawing on the earlier scan itself, would already read as a change."""
    segments = _restore_structures(result, control.without(cavity) if cavity else control, earlier)
    structure = segments[0].structure if segments[0].structure in disease.COMPONENTS else Structure.WHOLE
    original = disease.get_structure_mask(result, structure)
    original_ml = (original.without(cavity) if cavity else original).volume_ml
    change = segments[0].mask.volume_ml / original_ml - 1 if original_ml else 0
    if abs(change) <= MAX_REDRAW_CHANGE:
        return []
    return [
        f"Redrawing the earlier mask on its own scan changes its volume by {change:+.0%}, so a change of that size "
        "may not be real; correct the outline."
    ]
