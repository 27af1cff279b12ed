"""Each lesion's volume and diameters."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from GliomaSegLib.analysis.diameters import measure_diameters
from GliomaSegLib.analysis.disease import LABEL_NAME, add_cavity, check_result, find_unidentified, get_mask, merge_flags
from GliomaSegLib.analysis.rano import (
    MIN_ENHANCING_FRACTION,
    MIN_NODULE_THICKNESS_MM,
    UNMEASURABLE_STRUCTURES,
    Criteria,
    criteria_named,
)
from GliomaSegLib.analysis.values import Undefined, Value, as_table, shown, unshown
from GliomaSegLib.geometry import Array
from GliomaSegLib.mask import Mask
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.scan import Scan
from GliomaSegLib.terminology import Structure

RIM_NOTE = "rim of the cavity"
UNIDENTIFIED_NOTE = "unknown label"
NECROTIC_NOTE = "under half of a diameter is enhancing tissue"
MIN_HIDDEN_ML = 0.5  # a ball of 10 mm


@dataclass(frozen=True)
class Lesion:
    """A `rim` is the thin part of a lesion round a cavity. `note` says why a lesion needs a second look."""

    segment: str = shown("Segment")
    number: int = shown("Lesion")
    volume_ml: float = shown("Volume (ml)", 2)
    longest_mm: float = shown("Longest (mm)")
    perpendicular_mm: float = shown("Perpendicular (mm)")
    product_mm2: float = shown("Product (mm²)", 0)
    measurable: bool = shown("Measurable")
    note: str = shown("Note")
    rim: bool = unshown()
    longest_ras: Array = unshown()
    perpendicular_ras: Array = unshown()
    mask: Mask = unshown(in_json=False)


@dataclass(frozen=True)
class Total:
    """The sums are over the segment's measurable lesions."""

    segment: str = shown("Segment")
    lesions: int = shown("Lesions")
    volume_ml: float = shown("Volume (ml)", 2)
    longest_mm: Value = shown("Longest (mm)")
    sum_of_diameters_mm: float = shown("Sum of longest (mm)")
    sum_of_products_mm2: float = shown("Sum of products (mm²)", 0)


@dataclass(frozen=True)
class Measurements:
    """`volume_ml` counts a voxel once, however many segments hold it, and never a cavity."""

    volume_ml: float
    criteria: str
    segments: list[Total]
    lesions: list[Lesion]
    flags: tuple[str, ...] = ()

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The lesions, and below them the total."""
        head = [each.metadata["title"] for each in fields(Lesion) if each.metadata]
        return head, [*as_table(self.lesions)[1], ["Total", "", f"{self.volume_ml:.2f}", *[""] * (len(head) - 3)]]


def measure(segments: Sequence[Segment], criteria: str = "rano", leave_out: Mask | None = None) -> Measurements:
    """Measure each segment separately by `criteria`, "rano" or "rano-bm".

    `leave_out` and any cavity segment are subtracted from every segment, and the rim round them is not measurable.
    """
    if not segments:
        return Measurements(0.0, criteria_named(criteria).title, [], [])
    return measure_result(Result(tuple(segments), segments[0].mask.grid), criteria, leave_out)


def measure_result(
    result: Result, criteria: str = "rano", cavity: Result | Mask | None = None, scan: Scan | None = None
) -> Measurements:
    """Measure like `measure`, and keep the flags of `result`. With `scan`, refuse masks that belong to another scan."""
    rules, totals, lesions = criteria_named(criteria), [], []
    result = add_cavity(check_result(result, scan), cavity, scan)
    cavity_mask = merge_cavities(result)
    unidentified = [segment for segment in find_unidentified(result.segments) if LABEL_NAME.fullmatch(segment.name)]
    volume_ml, counted = 0.0, list[Mask]()
    for segment in result.segments:
        if segment.structure is Structure.CAVITY:
            continue
        mask = segment.mask.without(cavity_mask) if cavity_mask else segment.mask
        segment_lesions = measure_lesions(segment, rules, cavity_mask)
        if segment in unidentified:
            segment_lesions = [replace(lesion, measurable=False, note=UNIDENTIFIED_NOTE) for lesion in segment_lesions]
        lesions += segment_lesions
        totals.append(_summarise_segment(segment.name, mask, segment_lesions))
        for earlier in counted:
            mask = mask.without(earlier)
        counted.append(mask)
        volume_ml += mask.volume_ml
    flags = flag_necrotic_lesions(lesions)
    flags += [flag for segment in result.segments for flag in flag_tumour_in_cavity(segment, cavity_mask)]
    if unidentified:
        names = ", ".join(segment.name for segment in unidentified[:10])
        flags.append(
            f"The structure of {names} is unknown, so none is measurable; say what each label is (--labels), or choose one."
        )
    if cavity_mask and not totals:
        flags.append("The segmentation holds only a cavity, which is never measured.")
    return Measurements(volume_ml, rules.title, totals, lesions, merge_flags(result.flags, flags))


def merge_cavities(result: Result) -> Mask | None:
    """Return the union of the cavity segments of `result`, or None if there is none or all are empty."""
    return get_mask(result, Structure.CAVITY) or None


def measure_lesions(segment: Segment, rules: Criteria, cavity: Mask | None) -> list[Lesion]:
    """Return the lesions of `segment` outside `cavity`, largest first, and then each rim."""
    is_disease = segment.structure not in UNMEASURABLE_STRUCTURES
    parts, rims = (segment.mask.without(cavity) if cavity else segment.mask).lesions(), []
    if cavity and is_disease:
        from GliomaSegLib.analysis.rims import separate_rim

        separated = [separate_rim(part, cavity) for part in parts]
        parts = sorted((nodule for nodules, _ in separated for nodule in nodules), key=lambda part: -part.volume_ml)
        rims = [rim for _, rim in separated if rim]
    lesions = []
    for number, part in enumerate([*parts, *rims], 1):
        is_rim = number > len(parts)
        lines = measure_diameters(part, rules, None if is_rim else cavity)
        measurable = lines.measurable and is_disease and not is_rim
        is_necrotic = (
            measurable and segment.structure is not Structure.WHOLE and lines.tissue_fraction < MIN_ENHANCING_FRACTION
        )
        lesions.append(
            Lesion(
                segment=segment.name,
                number=number,
                volume_ml=part.volume_ml,
                longest_mm=lines.longest_mm,
                perpendicular_mm=lines.perpendicular_mm,
                product_mm2=lines.longest_mm * lines.perpendicular_mm,
                measurable=measurable,
                note=RIM_NOTE if is_rim else NECROTIC_NOTE if is_necrotic else "",
                rim=is_rim,
                longest_ras=lines.longest,
                perpendicular_ras=lines.perpendicular,
                mask=part,
            )
        )
    return lesions


def flag_necrotic_lesions(lesions: Sequence[Lesion]) -> list[str]:
    return [
        f"In the {lesion.longest_mm:.0f} mm lesion {NECROTIC_NOTE}; if its centre is a cavity, mark the cavity."
        for lesion in lesions
        if lesion.note == NECROTIC_NOTE
    ]


def flag_tumour_in_cavity(segment: Segment, cavity: Mask | None) -> list[str]:
    """Return a flag if `cavity` hides a nodule of `segment`. A mask that covers most of the cavity merely encloses it."""
    if not cavity or segment.structure in UNMEASURABLE_STRUCTURES:
        return []
    hidden = Mask(segment.mask.voxels & cavity.on(segment.mask.grid), segment.mask.grid).trimmed()
    if not MIN_HIDDEN_ML <= hidden.volume_ml < cavity.volume_ml / 2 or hidden.deepest()[0] < MIN_NODULE_THICKNESS_MM:
        return []
    return [
        f"{hidden.volume_ml:.2f} ml of the mask lies inside the cavity and was not measured; "
        "if it is tumour, correct the cavity."
    ]


def _summarise_segment(name: str, mask: Mask, lesions: list[Lesion]) -> Total:
    longest: Value = max(lesion.longest_mm for lesion in lesions) if lesions else Undefined("the segment is empty")
    sizes = [(lesion.longest_mm, lesion.product_mm2) for lesion in lesions if lesion.measurable]
    return Total(name, len(lesions), mask.volume_ml, longest, *np.sum([(0, 0), *sizes], 0, float).tolist())
