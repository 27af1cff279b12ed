"""The imaging rules of RANO 2.0 (doi:10.1200/JCO.23.01059) and RANO-BM (doi:10.1016/S1470-2045(15)70057-4).

This module sees only numbers. `CRITERIA` holds every threshold, and `RULES` every decision in order of precedence.
docs/measuring.md gives each rule's basis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.terminology import Structure

PROGRESSION, COMPLETE, PARTIAL, MINOR, STABLE = "progression", "complete", "partial", "minor", "stable"

MIN_LONGEST_MM = 10.0
MIN_SLICE_COUNT = 2
MIN_SLICE_SPACINGS = 2  # exceeds MIN_LONGEST_MM on slices over 5 mm
MIN_GAIN_MM = 5.0
MIN_NODULE_THICKNESS_MM = 5.0
MIN_VOXELS_ACROSS = 2
MIN_ENHANCING_FRACTION = 0.5
UNMEASURABLE_STRUCTURES = (Structure.NON_ENHANCING, Structure.OEDEMA, Structure.CAVITY)
# In order of preference. The whole tumour includes oedema, so it comes last, and never on T1.
T1_STRUCTURES = (Structure.ENHANCING, Structure.CORE)
FLAIR_STRUCTURES = (Structure.CORE, Structure.ENHANCING, Structure.WHOLE)
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Thresholds:
    """Changes in percent: `progression` is growth from the nadir, the others are decreases from the baseline."""

    progression: float
    partial: float
    minor: float | None = None


@dataclass(frozen=True)
class Criteria:
    """One set of response criteria.

    Attributes:
        size: The attribute of a lesion that is summed over the targets, and that selects its slice.
        bidimensional: Whether the perpendicular must be as long as the longest diameter must.
        small_new_lesions_count: Whether a new lesion that is not measurable, nor equivocal, is progression.
        non_targets_join_sum: Whether a growing non-target joins the sum. Otherwise it is judged alone.
        requires_lesion_gain: Whether progression of the targets needs one of them to gain MIN_GAIN_MM.
    """

    title: str
    size: str
    size_title: str
    size_unit: str
    bidimensional: bool
    min_perpendicular_mm: float
    max_targets: int
    by_size: Thresholds
    by_volume: Thresholds | None
    small_new_lesions_count: bool
    non_targets_join_sum: bool
    requires_lesion_gain: bool

    def is_measurable(self, longest_mm: float, perpendicular_mm: float, slice_count: int, spacing_mm: float) -> bool:
        """Return whether one slice's diameters qualify, for a lesion on `slice_count` slices `spacing_mm` apart."""
        min_longest_mm = max(MIN_LONGEST_MM, MIN_SLICE_SPACINGS * spacing_mm)
        min_perpendicular_mm = min_longest_mm if self.bidimensional else self.min_perpendicular_mm
        return (
            slice_count >= MIN_SLICE_COUNT
            and _reaches(longest_mm, min_longest_mm)
            and _reaches(perpendicular_mm, min_perpendicular_mm)
        )


CRITERIA = {
    "rano": Criteria(
        title="RANO 2.0",
        size="product_mm2",
        size_title="sum of products",
        size_unit="mm²",
        bidimensional=True,
        min_perpendicular_mm=MIN_LONGEST_MM,
        max_targets=3,
        by_size=Thresholds(progression=25, partial=50, minor=25),
        by_volume=Thresholds(progression=40, partial=65, minor=40),
        small_new_lesions_count=False,
        non_targets_join_sum=True,
        requires_lesion_gain=False,
    ),
    "rano-bm": Criteria(
        title="RANO-BM",
        size="longest_mm",
        size_title="sum of diameters",
        size_unit="mm",
        bidimensional=False,
        min_perpendicular_mm=5,
        max_targets=5,
        by_size=Thresholds(progression=20, partial=30),
        by_volume=None,
        small_new_lesions_count=True,
        non_targets_join_sum=False,
        requires_lesion_gain=True,
    ),
}


def criteria_named(name: str) -> Criteria:
    if name.lower() not in CRITERIA:
        raise GliomaSegError(f"There are no criteria '{name}'; choose {' or '.join(CRITERIA)}.")
    return CRITERIA[name.lower()]


@dataclass(frozen=True)
class LesionState:
    """One lesion at one visit; the default is an absent one. An `equivocal` lesion is under MIN_VOXELS_ACROSS."""

    volume_ml: float = 0.0
    size: float = 0.0
    longest_mm: float = 0.0
    measurable: bool = False
    equivocal: bool = False


@dataclass(frozen=True, eq=False)
class LesionHistory:
    """A lesion's state at each visit, from the baseline to the visit being assessed."""

    number: int
    states: Sequence[LesionState]

    @property
    def is_new(self) -> bool:
        """Whether the lesion is present now, and was absent at the baseline or since."""
        return self.states[-1].volume_ml > 0 and any(state.volume_ml == 0 for state in self.states)


@dataclass(frozen=True)
class Response:
    category: str
    reason: str


@dataclass(frozen=True)
class Course:
    """All that the rules see: the lesions from the baseline to the visit being assessed, which is the last.

    The nadir includes that visit, so repeating a visit changes nothing that a rule reads.
    """

    criteria: Criteria
    lesions: Sequence[LesionHistory]
    visit_count: int
    by_volume: bool = False
    non_enhancing: bool = False
    has_rim: bool = False

    @property
    def thresholds(self) -> Thresholds:
        thresholds = self.criteria.by_volume if self.by_volume else self.criteria.by_size
        if thresholds is None:
            raise GliomaSegError(f"{self.criteria.title} has no volume thresholds; assess by diameters.")
        return thresholds

    @cached_property
    def targets(self) -> list[LesionHistory]:
        """The largest lesions that are measurable at the baseline."""
        candidates = [lesion for lesion in self.lesions if lesion.states[0].measurable]
        return sorted(candidates, key=lambda lesion: -lesion.states[0].size)[: self.criteria.max_targets]

    @cached_property
    def non_targets(self) -> list[LesionHistory]:
        return [lesion for lesion in self.lesions if lesion not in self.targets and lesion.states[0].volume_ml]

    @cached_property
    def joined(self) -> list[LesionHistory]:
        """The non-targets that have joined the sum. They count at every visit, so that sums are comparable."""
        if not self.criteria.non_targets_join_sum:
            return []
        return [
            lesion
            for lesion in self.non_targets
            if any(self._joins_sum(lesion.states[:count]) for count in range(2, self.visit_count + 1))
        ]

    @cached_property
    def summed(self) -> list[LesionHistory]:
        """The lesions whose diameters are summed."""
        return self.targets + self.joined

    @cached_property
    def totals(self) -> list[float]:
        """At each visit, the volume of all lesions if `by_volume`, else the sum of the sizes of `summed`."""
        lesions = self.lesions if self.by_volume else self.summed
        return [
            sum((self.get_value(lesion.states[index]) for lesion in lesions), 0.0) for index in range(self.visit_count)
        ]

    @cached_property
    def nadir_index(self) -> int:
        return self.totals.index(min(self.totals))

    def get_value(self, state: LesionState) -> float:
        return state.volume_ml if self.by_volume else state.size

    def get_gain_mm(self, lesion: LesionHistory) -> float:
        """Return the growth of the lesion's longest diameter since the nadir."""
        return lesion.states[-1].longest_mm - lesion.states[self.nadir_index].longest_mm

    def describe_change(self, index: int) -> str:
        """Return a clause that compares the current total with that at the baseline (`index` 0) or the nadir."""
        title, unit = ("volume", "ml") if self.by_volume else (self.criteria.size_title, self.criteria.size_unit)
        current, reference, digits = self.totals[-1], self.totals[index], 2 if self.by_volume else 0
        percent = f"{100 * (current / reference - 1):+.1f}%" if reference else "up" if current else "unchanged"
        numbers = ", ".join(str(lesion.number) for lesion in self.joined if not self.by_volume)
        return (
            f"The {title}{f', with non-target lesion {numbers},' if numbers else ''} is {current:.{digits}f} {unit}, "
            f"{percent} from the {'nadir' if index else 'baseline'} of {reference:.{digits}f} {unit}"
        )

    def _joins_sum(self, states: Sequence[LesionState]) -> bool:
        has_gained = _reaches(_get_gain_from_minimum_mm(states), MIN_GAIN_MM)
        if not states[0].measurable:
            return states[-1].measurable and has_gained
        has_grown = _has_grown(states[-1].size, min(state.size for state in states), self.criteria.by_size.progression)
        return has_grown and (states[-1].measurable or has_gained)


def _reaches(value: float, threshold: float) -> bool:
    return value >= threshold - TOLERANCE


def _has_grown(value: float, nadir: float, percent: float) -> bool:
    return value > nadir + TOLERANCE and _reaches(value, nadir * (1 + percent / 100))


def _get_gain_from_minimum_mm(states: Sequence[LesionState]) -> float:
    return states[-1].longest_mm - min(state.longest_mm for state in states)


def _check_new_lesion(course: Course) -> str | None:
    for lesion in course.lesions:
        state = lesion.states[-1]
        if lesion.is_new and (state.measurable or (course.criteria.small_new_lesions_count and not state.equivocal)):
            event = "has returned" if lesion.states[0].volume_ml else "is new"
            return (
                f"Lesion {lesion.number} {event}{' and measurable' * state.measurable}, at {state.longest_mm:.0f} mm."
            )
    return None


def _check_non_target_growth(course: Course) -> str | None:
    if course.criteria.non_targets_join_sum:
        return None
    percent = course.criteria.by_size.progression
    for lesion in course.non_targets:
        state, gain_mm = lesion.states[-1], _get_gain_from_minimum_mm(lesion.states)
        nadir_mm = state.longest_mm - gain_mm
        if state.measurable and _reaches(gain_mm, MIN_GAIN_MM) and _has_grown(state.longest_mm, nadir_mm, percent):
            return (
                f"Non-target lesion {lesion.number} grew from {nadir_mm:.0f} to {state.longest_mm:.0f} mm; "
                f"{percent:g}% and {MIN_GAIN_MM:g} mm are unequivocal progression."
            )
    return None


def _explain_discounted_growth(course: Course) -> str | None:
    """Return why growth of the total past the threshold is not progression, or None if it is."""
    counted_total = 0.0
    for lesion in course.lesions if course.by_volume else course.summed:
        value, nadir_value = (course.get_value(lesion.states[index]) for index in (-1, course.nadir_index))
        has_gained = lesion in course.summed and _reaches(course.get_gain_mm(lesion), MIN_GAIN_MM)
        counted_total += value if lesion.states[-1].measurable or has_gained else min(value, nadir_value)
    if not _has_grown(counted_total, min(course.totals), course.thresholds.progression):
        return "it depends on lesions too small to measure"
    if course.criteria.requires_lesion_gain and not _reaches(max(map(course.get_gain_mm, course.summed)), MIN_GAIN_MM):
        return f"no lesion gained {MIN_GAIN_MM:g} mm"
    return None


def _exceeds_nadir(course: Course) -> bool:
    return bool(course.summed) and _has_grown(course.totals[-1], min(course.totals), course.thresholds.progression)


def _check_total_growth(course: Course) -> str | None:
    if not _exceeds_nadir(course) or _explain_discounted_growth(course):
        return None
    return f"{course.describe_change(course.nadir_index)}; progression starts at +{course.thresholds.progression:g}%."


def _check_no_target(course: Course) -> str | None:
    if course.targets:
        return None
    return "No lesion was measurable at the baseline, so no response can be shown, and nothing counts as progression."


def _check_disappearance(course: Course) -> str | None:
    if course.has_rim or any(lesion.states[-1].volume_ml for lesion in course.lesions):
        return None
    return "No lesion is left."


def _check_decrease(course: Course, percent: float | None, category: str) -> str | None:
    if percent is None or not _reaches(100 * (1 - course.totals[-1] / course.totals[0]), percent):
        return None
    remainder = "" if course.totals[-1] else " Disease outside the sum remains."
    return f"{course.describe_change(0)}; a {category} response starts at -{percent:g}%.{remainder}"


def _check_partial(course: Course) -> str | None:
    return _check_decrease(course, course.thresholds.partial, PARTIAL)


def _check_minor(course: Course) -> str | None:
    return _check_decrease(course, course.thresholds.minor, MINOR) if course.non_enhancing else None


# The first rule that returns a reason decides. If none does, the disease is stable.
RULES: tuple[tuple[str, Callable[[Course], str | None]], ...] = (
    (PROGRESSION, _check_new_lesion),
    (PROGRESSION, _check_non_target_growth),
    (PROGRESSION, _check_total_growth),
    (STABLE, _check_no_target),
    (COMPLETE, _check_disappearance),
    (PARTIAL, _check_partial),
    (MINOR, _check_minor),
)


def assess_response(course: Course) -> Response:
    """Return the imaging category of the last visit of `course`, with its reason in words."""
    for category, check in RULES:
        if reason := check(course):
            return Response(category, reason if category == PROGRESSION else reason + _describe_discounted(course))
    reason = f"{course.describe_change(0)}, which is neither a response nor progression."
    return Response(STABLE, reason + _describe_discounted(course))


def _describe_discounted(course: Course) -> str:
    """Return a sentence for each finding that resembles progression and does not count."""
    sentences = []
    if _exceeds_nadir(course):
        sentences.append(f" Growth from the nadir does not count, as {_explain_discounted_growth(course)}.")
    if numbers := [str(lesion.number) for lesion in course.lesions if lesion.is_new]:
        status = "equivocal" if course.criteria.small_new_lesions_count else "not measurable"
        sentences.append(f" New, but {status}: lesion {', '.join(numbers[:10])}{' and more' * (len(numbers) > 10)}.")
    return "".join(sentences)
