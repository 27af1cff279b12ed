"""Reads a list of dated scans, of one patient or many."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from GliomaSegLib.analysis.dates import parse_dates
from GliomaSegLib.analysis.disease import merge_unknown_segments, select_segments
from GliomaSegLib.analysis.followup import FollowUp, Visit, follow_up
from GliomaSegLib.cohort.cases import listed_path
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.images import read_scan
from GliomaSegLib.io.segmentations import read_result
from GliomaSegLib.io.tables import FALSE_WORDS, TRUE_WORDS, NumberedRow, flag_unused_columns, parse_boolean, read_table
from GliomaSegLib.result import Result

REQUIRED_COLUMNS = ("date", "image", "mask")
OPTIONAL_COLUMNS = ("sequence", "series", "segment", "labels", "cavity", "baseline", "reviewed", "ignore_source")
PATIENT_COLUMN = re.compile(r"(patient|subject|participant|pat|pt)_?(id|no|nr|number|name|code)?|mrn|pid")
# These identify a patient in some lists and a row in others.
GENERIC_ID_COLUMNS = ("case", "case_id", "id", "study_id", "name")
TIMEPOINT_COLUMNS = ("visit", "timepoint", "time_point")
BASELINE_WORDS = (*TRUE_WORDS, "baseline")


@dataclass(frozen=True)
class VisitRow:
    """One row of a visit list. No file is read until `load_visit`."""

    line: int
    date: datetime.date
    image: Path
    mask: Path
    cavity: Path | None
    sequence: str
    series: str
    segment: str
    labels: str
    reviewed: bool
    ignore_source: bool

    def load_visit(self) -> Visit:
        try:
            scan = read_scan(self.image, self.sequence, self.series)
            result = read_result(
                self.mask, scan.grid, labels=self.labels or None, ignore_source=self.ignore_source, identity=scan.uids
            )
            cavity = (
                read_result(self.cavity, scan.grid, ignore_source=self.ignore_source, identity=scan.uids)
                if self.cavity
                else None
            )
            return Visit(self.date, scan, self._select_segments(result), cavity, self.reviewed)
        except GliomaSegError as error:
            raise GliomaSegError(f"Line {self.line} of the list: {error}") from error

    def _select_segments(self, result: Result) -> Result:
        if not self.segment:
            return result
        is_one_name = any(segment.name.strip().casefold() == self.segment.casefold() for segment in result.segments)
        choices = [self.segment] if is_one_name else re.split(r"[;,+]", self.segment)
        return merge_unknown_segments(select_segments(result, [choice for choice in choices if choice.strip()]))


@dataclass(frozen=True)
class PatientSeries:
    """One patient's rows. `patient` is empty if the list has no such column, and `baseline` None if it names none."""

    patient: str
    rows: tuple[VisitRow, ...]
    baseline: datetime.date | None

    def assess(self, criteria: str = "rano", structure: str | None = None) -> FollowUp:
        """Read this patient's files and return their follow-up."""
        visits = [row.load_visit() for row in self.rows]
        return follow_up(visits, criteria, baseline=self.baseline, structure=structure)


@dataclass(frozen=True)
class VisitList:
    """`flags` concern the list itself, such as its unused columns."""

    patients: tuple[PatientSeries, ...]
    flags: tuple[str, ...]

    def list_files(self) -> list[Path]:
        rows = [row for series in self.patients for row in series.rows]
        return [path for row in rows for path in (row.image, row.mask, row.cavity) if path]

    def find_patient(self, image: Path) -> PatientSeries:
        """Return the only patient, or else the one who has the scan `image`."""
        if len(self.patients) == 1:
            return self.patients[0]
        matches = [
            series for series in self.patients if image.resolve() in (row.image.resolve() for row in series.rows)
        ]
        if len(matches) != 1:
            raise GliomaSegError(
                f"{len(matches)} of the list's {len(self.patients)} patients have the scan {image.name}; "
                "give a list of this patient's visits."
            )
        return matches[0]


def read_visit_list(path: str | Path, sequence: str | None = None, baseline: str | None = None) -> VisitList:
    """Return the patients of a `.csv` or `.xlsx` list, in the order of their first rows.

    Args:
        path: The list; its columns are REQUIRED_COLUMNS, and optionally OPTIONAL_COLUMNS and `patient`.
        sequence: The sequence of rows that name none.
        baseline: The baseline's date in a list of one patient; it overrides the `baseline` column.
    """
    path = Path(path)
    rows = read_table(path, REQUIRED_COLUMNS)
    patient_column = _find_patient_column(rows)
    for line, cells in rows:
        for column in (*REQUIRED_COLUMNS, *filter(None, [patient_column])):
            if not cells[column]:
                hint = " ('carry' makes a mask)" if column == "mask" else ""
                raise GliomaSegError(f"Line {line} of {path.name} has no {column}; fill it in{hint}.")
    # One call, so that the visits settle the order of day and month for the baseline dates too.
    baseline_texts = [cells.get("baseline", "") for _, cells in rows]
    texts = [cells["date"] for _, cells in rows]
    texts += [text for text in (*baseline_texts, baseline or "") if text.casefold() not in BASELINE_WORDS + FALSE_WORDS]
    dates = dict(zip(texts, parse_dates(texts), strict=True))
    groups: dict[str, list[NumberedRow]] = {}
    for line, cells in rows:
        groups.setdefault(cells[patient_column] if patient_column else "", []).append((line, cells))
    if baseline and (len(groups) > 1 or baseline not in dates):
        raise GliomaSegError(f"The baseline '{baseline}' must be a date, for one patient; else add a baseline column.")
    patients = [
        PatientSeries(
            patient,
            tuple(_parse_row(line, cells, dates[cells["date"]], path, sequence) for line, cells in group),
            dates[baseline] if baseline else _find_baseline(group, dates, path),
        )
        for patient, group in groups.items()
    ]
    timepoints = [name for name in TIMEPOINT_COLUMNS if any(_is_baseline_name(cells.get(name)) for _, cells in rows)]
    known = [*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, *timepoints, patient_column]
    return VisitList(tuple(patients), tuple(flag_unused_columns(rows, known, path)))


def _find_patient_column(rows: Sequence[NumberedRow]) -> str:
    """Return the name of the column that identifies the patient, or an empty string."""
    columns = {name: [cells[name] for _, cells in rows] for name in rows[0][1]}
    names = [name for name, values in columns.items() if PATIENT_COLUMN.fullmatch(name) and any(values)]
    names += [name for name in GENERIC_ID_COLUMNS if any(columns.get(name, ())) and len(set(columns[name])) < len(rows)]
    # Of a name and an identifier, the finer one, as two patients may share a name.
    return max(names, key=lambda name: len(set(columns[name]) - {""}), default="")


def _is_baseline_name(text: str | None) -> bool:
    return (text or "").casefold() == "baseline"


def _find_baseline(rows: Sequence[NumberedRow], dates: dict[str, datetime.date], path: Path) -> datetime.date | None:
    lines = {}
    for line, cells in rows:
        text = cells.get("baseline", "")
        is_named = "baseline" not in cells and any(_is_baseline_name(cells.get(name)) for name in TIMEPOINT_COLUMNS)
        if is_named or text.casefold() in BASELINE_WORDS:
            lines[dates[cells["date"]]] = line
        elif text in dates:
            lines[dates[text]] = line
    if len(lines) > 1:
        first, second, *_ = lines.values()
        raise GliomaSegError(f"Lines {first} and {second} of {path.name} give one patient two baselines; keep one.")
    return next(iter(lines), None)


def _parse_row(line: int, cells: dict[str, str], date: datetime.date, path: Path, sequence: str | None) -> VisitRow:
    if not (row_sequence := cells.get("sequence") or sequence):
        raise GliomaSegError(f"Line {line} of {path.name} has no sequence; fill it in, or add --sequence flair or t1c.")
    return VisitRow(
        line=line,
        date=date,
        image=listed_path(cells["image"], path),
        mask=listed_path(cells["mask"], path),
        cavity=listed_path(cells["cavity"], path) if cells.get("cavity", "") not in ("", "-") else None,
        sequence=row_sequence,
        series=cells.get("series", ""),
        segment=cells.get("segment", ""),
        labels=cells.get("labels", ""),
        reviewed=parse_boolean((line, cells), "reviewed", path),
        ignore_source=parse_boolean((line, cells), "ignore_source", path),
    )
