"""Determines which structure each value of a label map represents.

The BraTS editions reuse the values 1 to 4 for different structures, so the values alone identify none. A scheme is
accepted only if the labels are nested as it predicts: oedema outside, then enhancing tumour, then necrosis.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.mask import common_grid
from GliomaSegLib.result import LABEL_SCHEME_KEY, Result, Segment
from GliomaSegLib.terminology import STRUCTURES, Structure, parse_structure

type Labels = str | Mapping[int, str] | Mapping[str, str]

ENHANCING, NON_ENHANCING, OEDEMA = Structure.ENHANCING, Structure.NON_ENHANCING, Structure.OEDEMA


@dataclass(frozen=True)
class LabelScheme:
    """`file_pattern` matches the file names under which that edition was published."""

    title: str
    structures: dict[int, Structure]
    file_pattern: str


SCHEMES = {
    "brats-2023": LabelScheme(
        "BraTS 2023",
        {1: NON_ENHANCING, 2: OEDEMA, 3: ENHANCING, 4: Structure.CAVITY},
        r"BraTS-(GLI|SSA|MEN|MET|GoAT)-\d{5}",
    ),
    "brats-2021": LabelScheme(
        "BraTS 2017 to 2021", {1: NON_ENHANCING, 2: OEDEMA, 4: ENHANCING}, r"BraTS_?(20)?(17|18|19|20|21)_"
    ),
    # No file pattern: the paediatric editions of 2023 and 2024 share their file names but not their values.
    "brats-paediatric": LabelScheme(
        "paediatric BraTS 2024", {1: ENHANCING, 2: NON_ENHANCING, 3: NON_ENHANCING, 4: OEDEMA}, r"(?!)"
    ),
}
PAEDIATRIC_FILE_PATTERN = r"BraTS-PED-"
# Version 0.1.0 exported a split core to NIfTI with these values.
LEGACY_STRUCTURES = {1: ENHANCING, 2: NON_ENHANCING, 3: OEDEMA}

# The default names of imported labels, here and in Slicer.
GENERIC_NAME_PATTERN = r"(?:Label|Segment)[ _]\d+"
SCHEME_FLAG_PREFIX = "The labels were read as "
UNIDENTIFIED_FLAG = (
    "The labels touch each other, but their structures are unknown, so any oedema, necrosis or cavity among them "
    "counts as tumour; identify them with --labels (such as 1=necrosis,2=oedema,3=enhancing)."
)
# Labels that share less of their surface than this are separate lesions.
MIN_CONTACT_FRACTION = 0.2
# The outermost label must hold at least this fraction of the tumour's outer surface.
MIN_OUTER_FRACTION = 0.5


def identify_labels(result: Result, labels: Labels | None = None, file_name: str = "") -> Result:
    """Return `result` with the structure of each label set, where it is given or can be recognised safely.

    Segment names and label values do not change. A recognised scheme and an unidentified one are both flagged.

    Args:
        labels: A key of SCHEMES, a mapping from values or names to structures, or text such as "1=necrosis,2=oedema".
        file_name: The name of the file that `result` was read from; BraTS's own names identify their edition.

    Raises:
        GliomaSegError: If `labels` is malformed or does not fit `result`.
    """
    if labels:
        return _apply_labels(result, labels)
    segments = result.segments
    if not segments or not all(map(_is_unidentified, segments)):
        return result
    values = {segment.label for segment in segments}
    contacts = _measure_contacts(segments) if 1 < len(segments) == len(values) <= 8 else {}
    named_key = next((key for key in SCHEMES if re.search(SCHEMES[key].file_pattern, file_name, re.IGNORECASE)), None)
    if named_key and _fits_scheme(values, contacts, SCHEMES[named_key]):
        return _flag_structures(_apply_labels(result, named_key), SCHEMES[named_key].title)
    if all(area[0] >= (1 - MIN_CONTACT_FRACTION) * sum(area.values()) for area in contacts.values()):
        return result
    if not re.search(PAEDIATRIC_FILE_PATTERN, file_name, re.IGNORECASE):
        if values == {1, 2, 3} and _is_nested(contacts, 2, 3, 1, min_enclosed_fraction=0.3):
            return _flag_structures(_apply_labels(result, "brats-2023"), SCHEMES["brats-2023"].title)
        if values == {1, 2, 4} and not named_key and _is_nested(contacts, 2, 4, 1):
            return _flag_structures(_apply_labels(result, "brats-2021"), SCHEMES["brats-2021"].title)
        # Stricter, since maps numbered from the inside out look the same if their enhancing tumour lies in the core.
        if values == {1, 2, 3} and _is_nested(contacts, 3, 1, 2, min_enclosed_fraction=0.9):
            return _flag_structures(_apply_labels(result, LEGACY_STRUCTURES), "a split core from GliomaSeg 0.1.0")
    return result.with_flags(UNIDENTIFIED_FLAG)


def has_unidentified_labels(result: Result) -> bool:
    """Return whether `result` has several segments that are parts of one tumour, but of unknown structure."""
    return UNIDENTIFIED_FLAG in result.flags and sum(map(_is_unidentified, result.segments)) > 1


def is_scheme_flag(flag: str) -> bool:
    """Return whether `flag` only states which label scheme was recognised."""
    return flag.startswith(SCHEME_FLAG_PREFIX)


def _is_unidentified(segment: Segment) -> bool:
    return segment.structure is Structure.UNKNOWN and bool(re.fullmatch(GENERIC_NAME_PATTERN, segment.name))


def _fits_scheme(values: set[int | None], contacts: dict[int, dict[int, float]], scheme: LabelScheme) -> bool:
    """Return whether a map that has the file name of `scheme` can have its labels too.

    Files derived from a case keep its name: binary masks, with only the value 1, and renumbered maps, in which
    another label than oedema is outermost, or the supposed cavity encloses the necrosis.
    """
    if not {1} != values <= scheme.structures.keys():
        return False
    return len(contacts) != 3 or not any(
        _is_nested(contacts, outer, middle, inner)
        for outer, middle, inner in permutations(contacts)
        if scheme.structures[outer] is not OEDEMA or scheme.structures[middle] is Structure.CAVITY
    )


def _apply_labels(result: Result, labels: Labels) -> Result:
    provenance = {key: value for key, value in result.provenance.items() if key != LABEL_SCHEME_KEY}
    structures: dict[Segment, Structure] = {}
    scheme_key = labels.strip().casefold().replace("pediatric", "paediatric") if isinstance(labels, str) else ""
    if scheme := SCHEMES.get(scheme_key):
        provenance[LABEL_SCHEME_KEY] = scheme_key
        for segment in result.segments:
            if segment.label not in scheme.structures:
                raise GliomaSegError(
                    f"The label {segment.label} is not part of {scheme.title}; choose another scheme, or give each "
                    "label as VALUE=STRUCTURE."
                )
            structures[segment] = scheme.structures[segment.label]
    else:
        # One mapping serves a whole cohort, so it may name values that this file lacks.
        for choice, name in (_parse_labels(labels) if isinstance(labels, str) else labels).items():
            structures |= dict.fromkeys(result.find_segments(choice), parse_structure(name))
        omitted = [each for each in result.segments if each not in structures and each.structure is Structure.UNKNOWN]
        if omitted:
            raise GliomaSegError(
                f"The labels give no structure for segment {omitted[0].label} '{omitted[0].name}'; add it, as "
                f"{omitted[0].label}=unknown if need be."
            )
    segments = tuple(_set_structure(each, structures[each]) if each in structures else each for each in result.segments)
    flags = tuple(flag for flag in result.flags if flag != UNIDENTIFIED_FLAG and not is_scheme_flag(flag))
    return Result(segments, result.grid, provenance, flags)


def _parse_labels(text: str) -> dict[str, str]:
    items = re.split(r"[,;]|\s+(?=[0-9.]+\s*=)", text.strip())
    pairs = [[part.strip() for part in item.split("=")] for item in items if item.strip()]
    if any(len(pair) != 2 for pair in pairs) or len(dict(map(tuple, pairs))) != len(pairs):  # type: ignore[arg-type]
        raise GliomaSegError(
            f"The labels cannot be '{text}'; give {', '.join(SCHEMES)}, or each value once, as in 1=necrosis,2=oedema."
        )
    return {choice: name for choice, name in pairs}  # noqa: C416


def _set_structure(segment: Segment, structure: Structure) -> Segment:
    definition = STRUCTURES[structure]
    colour = segment.colour if structure is Structure.UNKNOWN else definition.colour
    return replace(segment, structure=structure, code=definition.code, colour=colour)


def _flag_structures(result: Result, title: str) -> Result:
    meanings = ", ".join(f"{each.label} {STRUCTURES[each.structure].name.lower()}" for each in result.segments)
    return result.with_flags(f"{SCHEME_FLAG_PREFIX}{title} ({meanings}); if that is wrong, give --labels.")


def _measure_contacts(segments: Sequence[Segment]) -> dict[int, dict[int, float]]:
    """Return, for each label value, the area in mm² that it shares with each other value; 0 is the background."""
    grid = common_grid([segment.mask for segment in segments])
    indices = np.zeros(np.add(grid.shape, 2), np.uint8)
    for index, segment in enumerate(segments, 1):
        indices[1:-1, 1:-1, 1:-1][segment.mask.on(grid)] = index
    count = len(segments) + 1
    areas = np.zeros((count, count))
    for axis in range(3):
        planes = np.moveaxis(indices, axis, 0)
        is_face = planes[1:] != planes[:-1]
        pairs = np.bincount(planes[1:][is_face] * count + planes[:-1][is_face], minlength=count**2)
        areas += pairs.reshape(count, count) * grid.voxel_mm3 / grid.spacing_mm[axis]
    values = [0, *(segment.label or 0 for segment in segments)]
    rows = (areas + areas.T)[1:].tolist()
    return {value: dict(zip(values, row, strict=True)) for value, row in zip(values[1:], rows, strict=True)}


def _is_nested(
    contacts: dict[int, dict[int, float]], outer: int, middle: int, inner: int, min_enclosed_fraction: float = 0.5
) -> bool:
    """Return whether `outer` forms most of the outer surface, and `middle` lies between it and `inner`.

    `inner` must share `min_enclosed_fraction` of its surface with `middle`, which a cavity in its place would not.
    """
    middle_exposure, inner_exposure = (
        (contacts[value][0] + contacts[value][outer]) / max(sum(contacts[value].values()), 1e-9)
        for value in (middle, inner)
    )
    return (
        contacts[outer][0] >= MIN_OUTER_FRACTION * sum(areas[0] for areas in contacts.values())
        and contacts[inner][middle] > min_enclosed_fraction * sum(contacts[inner].values())
        and middle_exposure > inner_exposure
    )
