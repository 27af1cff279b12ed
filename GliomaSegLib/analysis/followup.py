"""One patient over time: which lesions changed, and the imaging part of a RANO assessment."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from GliomaSegLib.analysis import disease
from GliomaSegLib.analysis.measure import (
    Lesion,
    flag_necrotic_lesions,
    flag_tumour_in_cavity,
    measure_lesions,
    merge_cavities,
)
from GliomaSegLib.analysis.rano import (
    MIN_VOXELS_ACROSS,
    Course,
    Criteria,
    LesionHistory,
    LesionState,
    assess_response,
    criteria_named,
)
from GliomaSegLib.analysis.registration import estimate_motion
from GliomaSegLib.analysis.tracking import LesionGraph, Track
from GliomaSegLib.analysis.values import Undefined, Value, ratio, shown, unshown
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array
from GliomaSegLib.identity import ScanIdentity
from GliomaSegLib.label_schemes import is_scheme_flag
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import Progress, silent
from GliomaSegLib.plausibility import IMPLAUSIBLE
from GliomaSegLib.result import Result, Segment
from GliomaSegLib.scan import Scan
from GliomaSegLib.terminology import Structure

UNCHANGED_PERCENT = 10
BASELINE = "baseline"
TEXT_FIELDS = ("reason_by_diameters", "reason_by_volume", "flags")
NOTES = (
    "This is the imaging part of the assessment, not the response: that also needs the clinical status, steroid use "
    "and, after radiotherapy, a confirming scan.",
    "The bundled models saw only scans from before surgery. Check outlines near a cavity, and mark the cavity to leave it out.",
)


@dataclass(frozen=True)
class Visit:
    """One dated scan. A `Result` as `mask` brings its structures, source scan and flags; a `Mask` has none.

    `reviewed` states that a person checked the mask, so that its flags no longer qualify the category.
    """

    date: datetime.date
    scan: Scan
    mask: Result | Mask
    cavity: Result | Mask | None = None
    reviewed: bool = False


@dataclass(frozen=True)
class Change:
    """Lesions that merge or split are followed as one."""

    date: datetime.date = shown("Date")
    lesion: int = shown("Lesion")
    status: str = shown("Since the last scan")
    volume_ml: float = shown("Volume (ml)", 2)
    change_percent: Value = shown("Change (%)", 0)


@dataclass(frozen=True)
class Assessment:
    """`size` is the targets' sum: of diameter products in mm² for RANO 2.0, of longest diameters in mm for RANO-BM.

    `volume_ml` excludes a cavity and its rim, whose volume is `rim_volume_ml`.
    """

    date: datetime.date = shown("Date")
    volume_ml: float = shown("Volume (ml)", 2)
    volume_from_baseline_percent: Value = shown("From baseline (%)", 0)
    volume_from_nadir_percent: Value = shown("From nadir (%)", 0)
    size: float = shown("Targets' sum", 0)
    size_from_baseline_percent: Value = shown("From baseline (%)", 0)
    size_from_nadir_percent: Value = shown("From nadir (%)", 0)
    by_diameters: str | Undefined = shown("Imaging, by diameters")
    by_volume: str | Undefined = shown("Imaging, by volume")
    reason_by_diameters: str = shown("Reason, by diameters")
    reason_by_volume: str = shown("Reason, by volume")
    flags: tuple[str, ...] = shown("Flags")
    rim_volume_ml: float = unshown()
    to_baseline: Array = unshown()

    def list_categories(self) -> list[tuple[str, str, str]]:
        """Return the basis, category and reason of each category, or of only one if the reasons are the same."""
        rows = [
            (basis, "no category" if isinstance(category, Undefined) else category, reason)
            for basis, category, reason in (
                ("diameters", self.by_diameters, self.reason_by_diameters),
                ("volume", self.by_volume, self.reason_by_volume),
            )
        ]
        if rows[0][1:] == rows[1][1:]:
            return [("diameters and volume", *rows[0][1:])]
        return rows[:1] if isinstance(self.by_volume, Undefined) else rows


@dataclass(frozen=True)
class FollowUp:
    """`structure` is what was measured at every visit, and `baseline` the date that responses refer to."""

    criteria: str
    visits: list[Assessment]
    lesions: list[Change]
    notes: tuple[str, ...]
    structure: Structure
    baseline: datetime.date
    scan_identities: tuple[ScanIdentity, ...] = field(repr=False, compare=False)

    def describe_visits(self) -> list[str]:
        """Return a line of text for each category with its reason, and for each flag."""
        lines = []
        for visit in self.visits:
            lines += [f"{visit.date}, by {basis}: {name}. {reason}" for basis, name, reason in visit.list_categories()]
            lines += [f"{visit.date}, check: {flag}" for flag in visit.flags]
        return lines


@dataclass(frozen=True)
class _MeasuredVisit:
    date: datetime.date
    lesions: list[Lesion]
    rim_volume_ml: float
    flags: tuple[str, ...]
    reviewed: bool
    to_baseline: Array

    @property
    def exclusion(self) -> str | None:
        """Why the mask supports no category and cannot be a nadir, or None if it can."""
        if self.reviewed or not self.flags:
            return None
        if any(flag.startswith(IMPLAUSIBLE) for flag in self.flags):
            return "the mask is implausible"
        return None if self.lesions or self.rim_volume_ml else "the mask is empty and flagged"


def follow_up(
    visits: Sequence[Visit],
    criteria: str = "rano",
    progress: Progress = silent,
    *,
    baseline: datetime.date | None = None,
    structure: str | None = None,
) -> FollowUp:
    """Assess one patient's visits. Each mask is measured on its own grid; registration only matches lesions.

    Args:
        visits: Two or more visits of one sequence, in any order.
        criteria: "rano" or "rano-bm".
        progress: Called before each visit; it may raise `Cancelled`.
        baseline: The date of the baseline visit; by default the earliest. Earlier visits get no category.
        structure: "enhancing", "core" or "whole"; by default the preferred one that every visit has.

    Raises:
        GliomaSegError: If a mask belongs to another scan, or the visits have no structure in common.
    """
    rules, visits = criteria_named(criteria), sorted(visits, key=lambda visit: visit.date)
    baseline_index = _find_baseline(visits, baseline)
    sequence = visits[0].scan.sequence
    if any(visit.scan.sequence != sequence for visit in visits):
        raise GliomaSegError(
            "The scans are of different sequences, whose volumes cannot be compared; follow each alone."
        )
    labelled = disease.share_label_scheme([disease.as_result(visit.mask) for visit in visits])
    results = {
        f"The mask of {visit.date}": _check_visit(visit, result) for visit, result in zip(visits, labelled, strict=True)
    }
    followed = disease.select_common_structure(results, sequence, structure)
    measured = _measure_visits(visits, list(results.values()), followed, rules, baseline_index, progress)
    cavities = list(map(merge_cavities, results.values()))
    # Beside a cavity the core includes the rim, which would join separate nodules.
    cores = [
        disease.get_structure_mask(result, Structure.CORE) if followed is Structure.ENHANCING and not cavity else None
        for result, cavity in zip(results.values(), cavities, strict=True)
    ]
    graph = LesionGraph(
        [visit.lesions for visit in measured], [visit.to_baseline for visit in measured], cores, cavities
    )
    tracks = graph.build_tracks(range(len(visits)))
    non_enhancing = not sequence.startswith("t1") and followed is not Structure.ENHANCING
    assessor = _Assessor(measured, graph, tracks, rules, baseline_index, non_enhancing)
    scheme_notes = [flag for result in results.values() for flag in result.flags if is_scheme_flag(flag)]
    return FollowUp(
        criteria=rules.title,
        visits=[assessor.assess_visit(index) for index in range(len(visits))],
        lesions=_list_changes(measured, tracks, rules, baseline_index),
        notes=disease.merge_flags(NOTES, [_describe_scope(followed, list(results.values()))], scheme_notes),
        structure=followed,
        baseline=visits[baseline_index].date,
        scan_identities=tuple(visit.scan.identity for visit in visits),
    )


def _find_baseline(visits: Sequence[Visit], baseline: datetime.date | None) -> int:
    dates = [visit.date for visit in visits]
    if len(set(dates)) < max(2, len(dates)):
        raise GliomaSegError("A follow-up needs two or more scans, each with a date of its own; add or correct them.")
    if baseline is not None and baseline not in dates:
        raise GliomaSegError(f"No visit has the baseline's date, {baseline}; choose from {', '.join(map(str, dates))}.")
    return 0 if baseline is None else dates.index(baseline)


def _check_visit(visit: Visit, result: Result) -> Result:
    result = disease.check_result(result, visit.scan, f"The mask of {visit.date}")
    return disease.add_cavity(result, visit.cavity, visit.scan, f"The cavity of {visit.date}")


def _measure_visits(
    visits: Sequence[Visit],
    results: Sequence[Result],
    structure: Structure,
    rules: Criteria,
    baseline_index: int,
    progress: Progress,
) -> list[_MeasuredVisit]:
    cavities, measured = list(map(merge_cavities, results)), []
    is_named = [_has_structure(result, disease.COMPONENTS[Structure.WHOLE]) for result in results]
    for index, (visit, result) in enumerate(zip(visits, results, strict=True)):
        progress(index / len(visits), f"Scan {index + 1} of {len(visits)}")
        segment = Segment.from_structure(structure, disease.get_structure_mask(result, structure))
        parts = measure_lesions(segment, rules, cavities[index])
        lesions, flags = [part for part in parts if not part.rim], flag_necrotic_lesions(parts)
        flags += flag_tumour_in_cavity(segment, cavities[index])
        if lesions and not cavities[index] and any(cavities[:index]):
            flags.append("No cavity is marked, though an earlier visit has one; a rim would be measured as a lesion.")
        if any(is_named) and _has_structure(result, [Structure.UNKNOWN]):
            flags.append(
                f"The mask's structure is unknown; it was taken as the {disease.describe_structure(structure)}."
            )
        try:
            to_baseline = estimate_motion(visit.scan, visits[baseline_index].scan)
        except GliomaSegError as error:
            raise GliomaSegError(
                f"The scan of {visit.date} cannot be registered to the baseline; check that they show the same head."
            ) from error
        rim_volume_ml = sum((part.volume_ml for part in parts if part.rim), 0.0)
        all_flags = disease.merge_flags((flag for flag in result.flags if not is_scheme_flag(flag)), flags)
        measured.append(_MeasuredVisit(visit.date, lesions, rim_volume_ml, all_flags, visit.reviewed, to_baseline))
    return measured


def _has_structure(result: Result, structures: Sequence[Structure]) -> bool:
    return any(segment.mask for segment in result.segments if segment.structure in structures)


def _describe_scope(structure: Structure, results: Sequence[Result]) -> str:
    if not any(_has_structure(result, disease.COMPONENTS[Structure.WHOLE]) for result in results):
        return "The masks do not name their structure, and were measured as given."
    oedema = "which includes" if structure is Structure.WHOLE else "without"
    return f"Every visit was measured on the {disease.describe_structure(structure)}, {oedema} any oedema."


class _Assessor:
    """Applies the rules to each visit, using only the visits from the baseline up to that one."""

    def __init__(
        self,
        visits: Sequence[_MeasuredVisit],
        graph: LesionGraph,
        tracks: Sequence[Track],
        rules: Criteria,
        baseline_index: int,
        non_enhancing: bool,
    ) -> None:
        self.visits, self.graph, self.rules = visits, graph, rules
        self.baseline_index, self.non_enhancing = baseline_index, non_enhancing
        self.numbers = {id(part): number for number, track in enumerate(tracks, 1) for parts in track for part in parts}

    def assess_visit(self, index: int) -> Assessment:
        visit = self.visits[index]
        between = [earlier for earlier in range(self.baseline_index + 1, index) if not self.visits[earlier].exclusion]
        indices = list(dict.fromkeys([self.baseline_index, *between, index]))
        histories = [
            LesionHistory(
                self.numbers[id(next(part for parts in track for part in parts))],
                [_get_state(parts, self.rules) for parts in track],
            )
            for track in self.graph.build_tracks(indices)
        ]
        by_size = Course(self.rules, histories, len(indices), False, self.non_enhancing, visit.rim_volume_ml > 0)
        by_volume = replace(by_size, by_volume=True)
        (size_category, size_reason), (volume_category, volume_reason) = (
            self._categorise(course, indices) for course in (by_size, by_volume)
        )
        return Assessment(
            visit.date,
            *_get_trend(by_volume.totals),
            *_get_trend(by_size.totals),
            size_category,
            volume_category,
            size_reason,
            volume_reason,
            visit.flags,
            visit.rim_volume_ml,
            visit.to_baseline,
        )

    def _categorise(self, course: Course, indices: Sequence[int]) -> tuple[str | Undefined, str]:
        visit, baseline = self.visits[indices[-1]], self.visits[self.baseline_index]
        if course.by_volume and self.rules.by_volume is None:
            return Undefined(
                f"{self.rules.title} has no volume thresholds"
            ), f"{self.rules.title} has no volume thresholds."
        if visit is baseline:
            numbers = ", ".join(str(lesion.number) for lesion in course.targets)
            return BASELINE, f"Target lesions: {numbers}." if numbers else "No lesion is measurable."
        if indices[-1] < self.baseline_index:
            return Undefined("before the baseline"), f"The scan precedes the baseline of {baseline.date}."
        for excluded, subject in (visit, ""), (baseline, "at the baseline "):
            if excluded.exclusion:
                reason = f"Not evaluable, as {subject}{excluded.exclusion}: {' '.join(excluded.flags)}"
                return Undefined(subject + excluded.exclusion), f"{reason} Correct it, or mark that visit as reviewed."
        response = assess_response(course)
        references = [self.visits[index] for index in sorted({indices[0], indices[course.nadir_index], indices[-1]})]
        caveats = [
            f" Provisional, as the mask of {reference.date} is flagged: {' '.join(reference.flags)}"
            for reference in references
            if reference.flags and not reference.reviewed
        ]
        return response.category, response.reason + "".join(caveats)


def _get_state(parts: Sequence[Lesion], rules: Criteria) -> LesionState:
    """Each fragment of a lesion would add a whole diameter, so only measurable parts are summed, or else the largest."""
    if not parts:
        return LesionState()
    counted = [part for part in parts if part.measurable] or parts[:1]
    return LesionState(
        volume_ml=sum(part.volume_ml for part in parts),
        size=sum(getattr(part, rules.size) for part in counted),
        longest_mm=sum(part.longest_mm for part in counted),
        measurable=counted[0].measurable,
        equivocal=all(np.min(part.mask.grid.shape) < MIN_VOXELS_ACROSS for part in parts),
    )


def _get_percent(value: float, reference: float) -> Value:
    return ratio(100 * (value - reference), reference, "there was nothing to compare with")


def _get_trend(totals: Sequence[float]) -> tuple[float, Value, Value]:
    return totals[-1], _get_percent(totals[-1], totals[0]), _get_percent(totals[-1], min(totals[:-1] or totals))


def _list_changes(
    visits: Sequence[_MeasuredVisit], tracks: Sequence[Track], rules: Criteria, baseline_index: int
) -> list[Change]:
    changes = []
    for number, track in enumerate(tracks, 1):
        previous_ml = 0.0
        for index, (visit, parts) in enumerate(zip(visits, track, strict=True)):
            state = _get_state(parts, rules)
            percent = _get_percent(state.volume_ml, previous_ml) if index else Undefined("first scan")
            if not parts:
                status = "not found" if visit.exclusion else "gone"
            elif index == baseline_index:
                status = BASELINE
            elif isinstance(percent, Undefined):
                status = "before the baseline" if not index else "equivocal" if state.equivocal else "new"
            else:
                status = "unchanged" if abs(percent) < UNCHANGED_PERCENT else "grown" if percent > 0 else "shrunk"
            if previous_ml or parts:
                changes.append(Change(visit.date, number, status, state.volume_ml, percent))
            if not visit.exclusion:
                previous_ml = state.volume_ml
    return sorted(changes, key=lambda change: change.date)
