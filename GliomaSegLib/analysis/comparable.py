"""Selects the same structure from a segmentation and its reference, so that like is compared with like."""

from collections.abc import Sequence
from dataclasses import replace

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.label_schemes import UNIDENTIFIED_FLAG, has_unidentified_labels
from GliomaSegLib.mask import Mask
from GliomaSegLib.placement import adopt_geometry, check_source
from GliomaSegLib.result import LABEL_SCHEME_KEY, Result, Segment
from GliomaSegLib.terminology import PARTS, STRUCTURES, Structure

type Names = Sequence[str | int]
type Parts = frozenset[Structure]

CAVITY = PARTS[Structure.CAVITY]
REMEDY = (
    "choose both with --segment and --reference-segment, or identify the labels with --labels or --reference-labels"
)
UNKNOWN_STRUCTURE_FLAG = f"A mask of unknown structure was compared with {{}}; if that is wrong, {REMEDY}."
BINARY_VALUES = (1, 255)


def select_comparable(
    result: Result | Mask, reference: Result | Mask, segments: Names = (), reference_segments: Names = ()
) -> tuple[Mask, Mask, tuple[str, ...]]:
    """Return masks of one structure from `result` and `reference`, and the flags of both and of the selection.

    A selection on one side applies to the other too. Without any, the tumour structures that both define are compared.
    Selections on both sides are taken as given, and so is a Mask.

    Raises:
        GliomaSegError: If the two were made on different scans, or do not have the structure in common.
    """
    if isinstance(result, Mask) and isinstance(reference, Mask):
        return result, reference, ()
    left, right = (
        each if isinstance(each, Result) else Result((Segment("", each),), each.grid) for each in (result, reference)
    )
    left = adopt_geometry(left, right.grid)
    right = adopt_geometry(right, left.grid)
    flags = [*left.flags, *right.flags]
    for source in {segment.source for segment in right.segments if segment.source}:
        flags += check_source(left.segments, source, "Compared with its reference, the segmentation")
    if segments and reference_segments:
        left, right = left.only(segments), right.only(reference_segments)
        if (parts := _get_parts(left.segments)) and _get_parts(right.segments) not in (None, parts):
            flags.append(f"Different structures were compared: {_describe(left)} with {_describe(right)}.")
    elif segments:
        flags += _flag_unmatched(left, left.only(segments), right)
        left = left.only(segments)
        right = _select_counterpart(left, right, segments)
    elif reference_segments:
        flags += _flag_unmatched(right, right.only(reference_segments), left)
        right = right.only(reference_segments)
        left = _select_counterpart(right, left, reference_segments)
    else:
        selected = _select_common(left, right)
        omitted = [
            each.name
            for each in left.segments + right.segments
            if each.mask and not any(each in side.segments for side in selected)
        ]
        if omitted:
            flags.append(f"Only {_describe(selected[0])} was compared; left out: {', '.join(dict.fromkeys(omitted))}.")
        left, right = selected
        known = [side for side in selected if _get_parts(side.segments)]
        if len(known) == 1 and len(known[0].segments) > 1:
            flags.append(UNKNOWN_STRUCTURE_FLAG.format(_describe(known[0])))
    return left.unclipped_mask, right.unclipped_mask, tuple(dict.fromkeys(flags))


def _select_counterpart(selected: Result, other: Result, names: Names) -> Result:
    """Return the segments of `other` that correspond to `selected`, which `names` chose."""
    parts = _get_parts(selected.segments)
    if parts and (segments := other.find_parts(parts)) is not None:
        return replace(other, segments=tuple(segments))
    if not (parts and other.defined_parts):
        if len(other.segments) <= 1 and not _has_other_value(other, selected):
            return other
        # A value of unknown structure need not mean what it means in a recognised scheme, as 4 shows.
        is_guess = (
            has_unidentified_labels(other) if parts else other.defined_parts and UNIDENTIFIED_FLAG in selected.flags
        )
        if not is_guess and all(other.find_segments(name) for name in names):
            return other.only(names)
    raise GliomaSegError(f"Nothing in {_describe(other)} corresponds to {_describe(selected)}; {REMEDY}.")


def _has_other_value(other: Result, selected: Result) -> bool:
    """Return whether `other` is a label map with one value that neither `selected` nor a binary mask has."""
    expected = {*BINARY_VALUES, *(segment.label for segment in selected.segments)}
    return any(each.name == f"Label {each.label}" and each.label not in expected for each in other.segments)


def _flag_unmatched(whole: Result, selected: Result, other: Result) -> list[str]:
    """Return a flag if a part of `whole` is compared with a mask that has nothing to show that it is the same part."""
    names = {segment.name for segment in selected.segments}
    is_unmatched = any(each.structure is Structure.UNKNOWN and each.name not in names for each in other.segments)
    is_part = len(selected.segments) < len(whole.segments)
    return (
        [UNKNOWN_STRUCTURE_FLAG.format(_describe(selected))]
        if is_part and len(other.segments) == 1 and is_unmatched
        else []
    )


def _select_common(left: Result, right: Result) -> tuple[Result, Result]:
    sides = [_exclude_cavity(side) for side in (left, right)]
    defined = [_get_defined_parts(side) for side in sides]
    if defined[0] and defined[1]:
        common = defined[0] & defined[1]
        common = common - CAVITY or common
        selections = [side.find_parts(common) if side.segments else [] for side in sides]
        if common and selections[0] is not None and selections[1] is not None:
            return replace(left, segments=tuple(selections[0])), replace(right, segments=tuple(selections[1]))
    else:
        # A side with unknown segments is taken whole, unless it evidently holds more than the other side's structure.
        parts, other = (defined[0], sides[1]) if defined[0] else (defined[1], sides[0])
        is_subregion = bool(parts) and not PARTS[Structure.WHOLE] <= parts
        if parts != CAVITY and not (is_subregion and (has_unidentified_labels(other) or other.defined_parts - parts)):
            return sides[0], sides[1]
    raise GliomaSegError(f"The segmentation is {_describe(left)} but the reference is {_describe(right)}; {REMEDY}.")


def _exclude_cavity(result: Result) -> Result:
    """Return `result` without its cavity, unless that is all it defines."""
    segments = tuple(segment for segment in result.segments if segment.structure is not Structure.CAVITY)
    return replace(result, segments=segments) if segments or result.provenance.get(LABEL_SCHEME_KEY) else result


def _get_defined_parts(result: Result) -> Parts:
    """Return the parts that `result` defines; none if a segment is unknown. An empty result has its sequence's."""
    if not result.segments and (sequence := result.provenance.get("sequence")):
        return PARTS[Segment.tumour(str(sequence), result.mask).structure]
    return result.defined_parts if _get_parts(result.segments) is not None else frozenset()


def _get_parts(segments: Sequence[Segment]) -> Parts | None:
    """Return the elementary structures of `segments`, or None if that of any is unknown."""
    parts = [PARTS[segment.structure] for segment in segments]
    return frozenset[Structure]().union(*parts) if all(parts) else None


def _describe(result: Result) -> str:
    names = (
        f"'{each.name}'" if each.structure is Structure.UNKNOWN else STRUCTURES[each.structure].name.lower()
        for each in result.segments
    )
    return " + ".join(dict.fromkeys(names)) or "an empty mask"
