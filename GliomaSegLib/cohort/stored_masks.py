"""Chooses the segments of a stored segmentation that stand for the tumour on one scan."""

import re
from collections.abc import Collection
from dataclasses import replace

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Grid
from GliomaSegLib.label_schemes import UNIDENTIFIED_FLAG, is_scheme_flag
from GliomaSegLib.placement import place_on_grid, place_on_scan
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.scan import Scan
from GliomaSegLib.terminology import PARTS, STRUCTURES, Structure, get_default_structure


def place_tumour(
    stored: Result, target: Scan | Grid, sequence: str, name: str, is_reference: bool, labels: Collection[int] = ()
) -> Result:
    """Return the `labels` of `stored`, or else the structure that `sequence` shows, placed on `target`.

    The flags are about this use of the file `name`; those of the run that made it are dropped.

    Raises:
        GliomaSegError: If `is_reference` and `stored` does not identify that structure; or if `placement` refuses it.
    """
    if "method" in stored.provenance:
        stored = replace(stored, flags=())
    flags = [flag for flag in stored.flags if flag != UNIDENTIFIED_FLAG and not is_scheme_flag(flag)]
    if UNIDENTIFIED_FLAG in stored.flags and not labels:
        if is_reference and get_default_structure(sequence) is Structure.CORE:
            raise GliomaSegError(
                f"{name} holds {_describe(stored.segments)} of unknown structures, so its tumour core is not known; "
                "name the core's labels (truth_labels, --segment), such as 1 and 3 for BraTS 2023."
            )
        remedy = "; to leave out a cavity, name the labels to use (truth_labels, --segment)"
        flags.append(
            f"The labels of {name} are of unknown structures, so all count as tumour{remedy if is_reference else ''}."
        )
    stored = replace(stored, flags=tuple(flags))
    result = (
        _select_labels(stored, labels, name) if labels else select_shown_structure(stored, sequence, name, is_reference)
    )
    placed = place_on_scan(result, target, name) if isinstance(target, Scan) else place_on_grid(result, target, name)
    return replace(placed, flags=tuple(flag if name in flag else f"{name}: {flag}" for flag in placed.flags))


def _select_labels(result: Result, labels: Collection[int], name: str) -> Result:
    """Return the segments with these label values, flagged if the file has segments but none of those."""
    segments = tuple(segment for segment in result.segments if get_stored_label(segment) in labels)
    if segments or not result.segments:
        return replace(result, segments=segments)
    values = " ".join(map(str, labels))
    flag = f"{name} counts as empty, as it has none of the labels {values}; it has {_describe(result.segments)}."
    return replace(result, segments=()).with_flags(flag)


def get_stored_label(segment: Segment) -> int | None:
    """Return the value in the file. Reading renumbers a split core from 0.1.0, whose names keep the stored values."""
    match = re.fullmatch(r"Label (\d+)", segment.name)
    return int(match[1]) if match else segment.label


def select_shown_structure(result: Result, sequence: str, name: str, is_reference: bool) -> Result:
    """Return the segments of the structure that `sequence` shows, with a flag that names the others.

    Segments of unknown structure count as tumour. A prompt that has only other structures is used whole.

    Raises:
        GliomaSegError: If `is_reference`, and the segments' structures are known and are another: the whole tumour or
            oedema on T1, or only the core on other sequences.
    """
    shown = get_default_structure(sequence)
    title = STRUCTURES[shown].name.lower()
    structures = {segment.structure for segment in result.segments} - {Structure.CAVITY}
    segments = tuple(segment for segment in result.segments if PARTS[segment.structure] <= PARTS[shown])
    if is_reference and structures and Structure.UNKNOWN not in structures and result.find_parts(PARTS[shown]) is None:
        mismatch = f"{name} holds {_describe(result.segments)}, but {sequence} shows the {title}"
        if not segments or (shown is Structure.WHOLE and Structure.OEDEMA not in structures):
            raise GliomaSegError(
                f"{mismatch}; give a mask of that, or name the labels to use (truth_labels, --segment)."
            )
        if len(structures) == 1:
            result = result.with_flags(f"{mismatch}; check that it is all of that.")
    unused = [segment for segment in result.segments if segment not in segments and segment.mask]
    if not unused or not (segments or is_reference):
        return result
    flag = f"{name} also holds {_describe(unused)}, which was not used, as {sequence} shows the {title}."
    return replace(result, segments=segments).with_flags(flag)


def _describe(segments: Collection[Segment]) -> str:
    return ", ".join(
        f"'{segment.name}'" + ("" if segment.structure is Structure.UNKNOWN else f" ({segment.structure})")
        for segment in segments
    )
