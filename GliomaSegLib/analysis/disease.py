"""Decides which segments of a result are disease, so that like is compared with like."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from GliomaSegLib.analysis.rano import FLAIR_STRUCTURES, T1_STRUCTURES
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.label_schemes import GENERIC_NAME_PATTERN, UNIDENTIFIED_FLAG, identify_labels
from GliomaSegLib.mask import Mask, common_grid
from GliomaSegLib.placement import place_on_scan
from GliomaSegLib.plausibility import IMPLAUSIBLE, flag_implausible
from GliomaSegLib.result import LABEL_SCHEME_KEY, Result, Segment
from GliomaSegLib.scan import Scan
from GliomaSegLib.terminology import PARTS, STRUCTURES, Structure, get_default_structure, parse_structure

# Each structure that can be followed, with the structures that it contains, itself included.
COMPONENTS = {
    structure: tuple(part for part in Structure if PARTS[part] and PARTS[part] <= PARTS[structure])
    for structure in (Structure.ENHANCING, Structure.CORE, Structure.WHOLE)
}
LABEL_NAME = re.compile(r"Label \d+")
TUMOUR_NAME = re.compile(r"tumou?r|lesion|glioma|metasta|nodule|mass|gtv|(?<![a-z])(mets?|gbm)(?![a-z])", re.IGNORECASE)


def as_result(segmentation: Result | Mask) -> Result:
    """Return a mask as a result with one segment of unknown structure, and a result unchanged."""
    if isinstance(segmentation, Result):
        return segmentation
    return Result((Segment.from_structure(Structure.UNKNOWN, segmentation),), segmentation.grid)


def merge_flags(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(flag for group in groups for flag in group))


def merge_masks(masks: Sequence[Mask], result: Result) -> Mask:
    """Return the union of `masks` on their own finest grid, so that no part is clipped; if none, an empty mask."""
    if len(masks) == 1:
        return masks[0]
    return Mask.union(masks, common_grid(masks) if masks else result.grid)


def get_mask(result: Result, *structures: Structure) -> Mask:
    """Return the union of the segments that have one of `structures`."""
    return merge_masks([segment.mask for segment in result.segments if segment.structure in structures], result)


def get_tumour_mask(result: Result) -> Mask:
    """Return the union of all segments but a cavity."""
    return get_mask(result, *(structure for structure in Structure if structure is not Structure.CAVITY))


def select_segments(result: Result, choices: Sequence[str | int]) -> Result:
    """Return the chosen segments, together with any cavity, which still decides what is a rim."""
    chosen = result.only(choices)
    cavities = [part for part in result.segments if part.structure is Structure.CAVITY and part not in chosen.segments]
    flags = tuple(flag for flag in result.flags if not (choices and flag == UNIDENTIFIED_FLAG))
    # A label scheme implies that absent labels are empty, which is false after a selection.
    provenance = {key: value for key, value in result.provenance.items() if not (choices and key == LABEL_SCHEME_KEY)}
    return Result((*chosen.segments, *cavities), result.grid, provenance, flags)


def merge_unknown_segments(result: Result) -> Result:
    """Return `result` with its segments of unknown structure as one tumour, for when the user chose them."""
    unknown = [segment for segment in result.segments if segment.structure is Structure.UNKNOWN]
    if not unknown:
        return result
    tumour = Segment.from_structure(Structure.UNKNOWN, get_mask(result, Structure.UNKNOWN), unknown[0].source)
    return replace(result, segments=(tumour, *(segment for segment in result.segments if segment not in unknown)))


def share_label_scheme(results: Sequence[Result]) -> list[Result]:
    """Return `results` with the one label scheme among them applied to the label maps that were not recognised.

    A map that has lost a label, such as one with only oedema left, cannot be recognised alone. A binary mask is kept.
    """
    schemes = {result.provenance.get(LABEL_SCHEME_KEY) for result in results} - {None}
    if len(schemes) != 1:
        return list(results)
    (scheme,) = schemes

    def apply_scheme(result: Result) -> Result:
        is_unread = all(
            part.structure is Structure.UNKNOWN and LABEL_NAME.fullmatch(part.name) for part in result.segments
        )
        if not is_unread or {part.label for part in result.segments} <= {1, 255}:
            return result
        return identify_labels(result, scheme).with_flags(
            f"The labels were assumed to be {scheme}, as at another visit."
        )

    return list(map(apply_scheme, results))


def check_result(result: Result, scan: Scan | None, name: str = "The segmentation") -> Result:
    """Return `result` placed on `scan`, with every flag that its geometry, its size and `scan` give.

    Raises:
        GliomaSegError: If it belongs to another scan.
    """
    if scan is not None:
        result = place_on_scan(result, scan, name)
    flags = merge_flags(result.flags, scan.flags if scan else ())
    if not any(flag.startswith(IMPLAUSIBLE) for flag in flags):
        flags = merge_flags(flags, flag_implausible(get_tumour_mask(result).trimmed(), scan))
    return replace(result, flags=flags)


def add_cavity(result: Result, cavity: Result | Mask | None, scan: Scan | None, name: str = "The cavity") -> Result:
    """Return `result` with `cavity` as a further segment. Of a file with a cavity segment, only that is taken."""
    if cavity is None:
        return result
    source = as_result(cavity)
    segments = [segment for segment in source.segments if segment.structure is Structure.CAVITY]
    if (
        not segments
        and len(source.segments) > 1
        and any(part.structure is not Structure.UNKNOWN for part in source.segments)
    ):
        raise GliomaSegError(f"{name} holds parts of a tumour and no cavity; give a mask of the cavity alone.")
    source = replace(source, segments=tuple(segments) or source.segments, flags=())
    if scan is not None:
        source = place_on_scan(source, scan, name)
    segment = Segment.from_structure(Structure.CAVITY, get_mask(source, *Structure))
    return replace(result, segments=(*result.segments, segment), flags=merge_flags(result.flags, source.flags))


def find_unidentified(segments: Sequence[Segment]) -> list[Segment]:
    """Return the segments that may or may not be tumour: they are one of several, and nothing says what they are."""
    candidates = [
        segment
        for segment in segments
        if segment.structure not in (Structure.OEDEMA, Structure.CAVITY) and segment.mask
    ]
    if len(candidates) < 2 or _are_instance_labels(candidates):
        return []
    return [part for part in candidates if part.structure is Structure.UNKNOWN and not TUMOUR_NAME.search(part.name)]


def _are_instance_labels(segments: Sequence[Segment]) -> bool:
    """Return whether `segments` have default names and no two touch, as when each lesion has its own label."""
    if not all(
        part.structure is Structure.UNKNOWN and re.fullmatch(GENERIC_NAME_PATTERN, part.name) for part in segments
    ):
        return False
    masks = [segment.mask for segment in segments]
    return len(Mask.union(masks, common_grid(masks)).lesions()) == sum(len(mask.lesions()) for mask in masks)


def check_identified(result: Result, name: str) -> None:
    """Raise GliomaSegError if `result` has a segment that may or may not be tumour."""
    if unidentified := find_unidentified(result.segments):
        names = ", ".join(f"'{segment.name}'" for segment in unidentified[:5])
        raise GliomaSegError(
            f"{name} has segments of unknown structure ({names}); say what each label is, or choose the segment."
        )


def list_structures(result: Result, sequence: str) -> set[Structure]:
    """Return the structures of COMPONENTS whose extent `result` determines, even if that is empty."""
    present = {segment.structure for segment in result.segments} - {Structure.CAVITY}
    has_scheme = LABEL_SCHEME_KEY in result.provenance and Structure.UNKNOWN not in present
    is_empty = not any(part.mask for part in result.segments if part.structure in present)
    if has_scheme or is_empty or present == {Structure.OEDEMA}:
        return set(COMPONENTS)
    is_split = Structure.NON_ENHANCING in present or {Structure.ENHANCING, Structure.OEDEMA} <= present
    structures = present & set(COMPONENTS)
    if any(segment.mask for segment in result.segments if segment.structure is Structure.UNKNOWN):
        # An unknown segment may hold enhancing tumour, so the enhancing part is not determined.
        structures = {Structure.CORE if Structure.OEDEMA in present else get_default_structure(sequence)}
    elif is_split:
        structures |= {Structure.CORE, Structure.ENHANCING}
    if Structure.OEDEMA in present:
        structures.add(Structure.WHOLE)
    return structures


def get_structure_mask(result: Result, structure: Structure) -> Mask:
    """Return the extent of `structure`, which must be among `list_structures(result, …)`."""
    return get_mask(result, *COMPONENTS[structure], Structure.UNKNOWN)


def select_common_structure(results: dict[str, Result], sequence: str, requested: str | None = None) -> Structure:
    """Return the preferred structure that all `results` determine and that is not empty in all of them.

    Args:
        results: Each visit's result, by the name that an error gives it.
        sequence: The sequence of the visits.
        requested: A structure to use in place of the preferred one.

    Raises:
        GliomaSegError: If there is no such structure, or a segment is unidentified.
    """
    for name, result in results.items():
        check_identified(result, name)
    available = {name: list_structures(result, sequence) for name, result in results.items()}
    preferred: Sequence[Structure] = T1_STRUCTURES if sequence.startswith("t1") else FLAIR_STRUCTURES
    if requested:
        preferred = [parse_structure(requested)]
        if preferred[0] not in COMPONENTS:
            raise GliomaSegError(f"The structure '{requested}' cannot be followed; choose {', '.join(COMPONENTS)}.")
    common = [structure for structure in preferred if all(structure in options for options in available.values())]
    if not common:
        descriptions = {
            " or ".join(describe_structure(structure) for structure in COMPONENTS if structure in options): name
            for name, options in reversed(available.items())
        }
        details = "; ".join(f"{name[0].lower()}{name[1:]} gives the {text}" for text, name in descriptions.items())
        expected = " or the ".join(map(describe_structure, preferred))
        raise GliomaSegError(
            f"The masks do not all give the {expected} ({details}); outline the same structure at every visit, "
            "or say what each label is."
        )
    for structure in common:
        if any(get_structure_mask(result, structure) for result in results.values()):
            if structure is Structure.WHOLE and not requested and _hold_only_oedema(results.values()):
                break
            return structure
    if not requested and _hold_only_oedema(results.values()):
        raise GliomaSegError(
            "The masks hold only oedema, which never counts; to follow it, ask for the structure 'whole'."
        )
    return common[0] if requested or get_default_structure(sequence) not in common else get_default_structure(sequence)


def _hold_only_oedema(results: Iterable[Result]) -> bool:
    present = {segment.structure for result in results for segment in result.segments if segment.mask}
    return present - {Structure.CAVITY} == {Structure.OEDEMA}


def describe_structure(structure: Structure) -> str:
    return STRUCTURES[structure].name.lower()
