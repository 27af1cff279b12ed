"""A case: the files of one scan, its prompts and its truth. They come from a list, or a BraTS or BIDS directory."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from GliomaSegLib.cohort.brats import PAEDIATRIC_PATTERN, find_patient, find_scans, get_stem, infer_paediatric_scheme
from GliomaSegLib.cohort.stored_masks import place_tumour
from GliomaSegLib.errors import GliomaSegError, SourceMismatchError
from GliomaSegLib.geometry import Grid
from GliomaSegLib.io.images import existing, read_scan, suffix_of
from GliomaSegLib.io.markups import (
    BOX_TYPES,
    CURVE_TYPES,
    POINT_TYPES,
    TABLE_READERS,
    read_boxes,
    read_markups,
    read_outlines,
    read_points,
)
from GliomaSegLib.io.segmentations import read_result
from GliomaSegLib.io.tables import flag_unused_columns, parse_boolean, read_table
from GliomaSegLib.mask import Mask
from GliomaSegLib.notices import warn_about_input
from GliomaSegLib.prompts import PROMPT_KINDS, Prompts
from GliomaSegLib.result import Result
from GliomaSegLib.scan import Scan
from GliomaSegLib.sequences import sequence_named

MARKUP_READERS = {"seeds": read_points, "exclude": read_points, "boxes": read_boxes, "outlines": read_outlines}
MARKUP_TYPES = {"seeds": POINT_TYPES, "exclude": POINT_TYPES, "boxes": BOX_TYPES, "outlines": CURVE_TYPES}
PROMPT_COLUMNS = PROMPT_KINDS
FILE_COLUMNS = (*PROMPT_COLUMNS, "truth", "labels")
DESCRIPTIVE_COLUMNS = ("patient", "grade", "kind")
OPTION_COLUMNS = ("sequence", "series", "truth_labels", "ignore_source")
KNOWN_COLUMNS = ("case", "case_id", "image", *OPTION_COLUMNS, *FILE_COLUMNS, *DESCRIPTIVE_COLUMNS)


@dataclass(frozen=True)
class Case:
    """`files` maps prompt kinds, `truth` and `labels` to paths; `others` maps further sequences to their scans.

    With `ignore_source`, a mask that records another source scan is accepted.
    """

    name: str
    image: Path | None
    sequence: str
    files: dict[str, Path] = field(default_factory=dict)
    others: dict[str, Path] = field(default_factory=dict)
    series: str = ""
    patient: str = ""
    truth_labels: tuple[int, ...] = ()
    ignore_source: bool = False

    def get_sequences(self) -> tuple[str, ...]:
        """Return the standard names of the primary sequence and the further ones, without reading a scan."""
        if self.image is None:
            raise GliomaSegError("The row names no image; fill in its image column.")
        if not self.sequence:
            raise GliomaSegError("The sequence is not given; add a sequence column, or use --sequence flair or t1c.")
        return tuple(map(sequence_named, (self.sequence, *self.others)))

    def scan(self, sequences: Collection[str] | None = None) -> Scan:
        """Read the scan with its further sequences: all of them, or those in `sequences`. They are not registered."""
        primary, *further = self.get_sequences()
        assert self.image is not None
        scan = read_scan(self.image, primary, self.series)
        if self.series and suffix_of(self.image):
            flag = f"The series {self.series} was not used, as {self.image.name} is not DICOM."
            scan = replace(scan, flags=(*scan.flags, flag))
        others = tuple(
            read_scan(path, sequence)
            for sequence, path in zip(further, self.others.values(), strict=True)
            if sequences is None or sequence in sequences
        )
        return replace(scan, others=others) if others else scan

    def prompts(self, kinds: Collection[str], target: Scan | Grid) -> Prompts:
        """Read the prompts of these `kinds`. Given the scan and not just its grid, masks of other scans are refused."""
        paths = {kind: path for kind, path in self.files.items() if kind in kinds}
        values: dict[str, Any] = {}
        flags = []
        for kind, path in paths.items():
            if kind in MARKUP_READERS:
                values[kind] = MARKUP_READERS[kind](path)
                flags += self._flag_unused_markups(path)
            else:
                result = self._read_tumour(path, target, is_reference=False)
                values[kind] = result.mask
                flags += result.flags
        return Prompts(**values, flags=tuple(dict.fromkeys(flags)))

    def read_truth(self, target: Scan | Grid) -> Result:
        """Read the `truth_labels` of the reference, or else the structure that the sequence shows.

        The flags say what was left out or clipped. Given the scan, a reference of another scan is refused.
        """
        if "truth" not in self.files:
            raise GliomaSegError(f"Case {self.name} has no reference mask; fill in its truth column.")
        return self._read_tumour(self.files["truth"], target, is_reference=True)

    def truth(self, grid: Scan | Grid) -> Mask:
        """Return the mask of `read_truth`, and issue its flags as warnings."""
        result = self.read_truth(grid)
        warn_about_input(f"Case {self.name}: {flag}" for flag in result.flags)
        return result.mask

    def inputs(self) -> list[Path]:
        return [path for path in (self.image, *self.others.values(), *self.files.values()) if path]

    def _read_tumour(self, path: Path, target: Scan | Grid, is_reference: bool) -> Result:
        labels = self.truth_labels if is_reference else ()
        grid, identity = (target.grid, target.uids) if isinstance(target, Scan) else (target, None)
        stored = read_result(path, grid, ignore_source=self.ignore_source, identity=identity)
        try:
            return place_tumour(stored, target, sequence_named(self.sequence), path.name, is_reference, labels)
        except SourceMismatchError as error:  # its remedy does not name the list's column
            raise SourceMismatchError(
                f"{path.name} was made on another scan, or on this one in another position; give the scan that it was "
                "made on, or, if the two are aligned, add --ignore-source (in a list, yes under ignore_source)."
            ) from error

    def _flag_unused_markups(self, path: Path) -> list[str]:
        if path.suffix.lower() in TABLE_READERS:
            return []
        used = {name for kind, types in MARKUP_TYPES.items() if self.files.get(kind) == path for name in types}
        unused = sorted({markup.fields["type"] for markup in read_markups(path) if markup.type not in used})
        return [f"{path.name} also holds markups of type {', '.join(unused)}, which were not used."] if unused else []


def read_cases(source: str | Path, sequence: str | None = None) -> list[Case]:
    """Read a list or a directory. `sequence` serves rows that name none, and picks the scans of a directory.

    Columns and cases that are not used are reported as InputWarning.
    """
    source = existing(source).absolute()
    if source.is_dir():
        return _assign_paediatric_labels(_read_directory(source, sequence_named(sequence or "flair")))
    return _assign_paediatric_labels(_read_list(source, sequence))


def listed_path(cell: str, listing: Path) -> Path:
    """Return the path in a cell: relative to the list, with either kind of slash."""
    path = Path(cell.strip('"').replace("\\", "/").replace("\0", "\ufffd"))
    with suppress(RuntimeError):  # a name that merely starts with a tilde
        path = path.expanduser()
    return listing.parent / path


def _find_sequence(name: str) -> str | None:
    try:
        return sequence_named(name)
    except GliomaSegError:
        return None


def _read_list(path: Path, sequence: str | None) -> list[Case]:
    rows = read_table(path, ("image",))
    sequence_columns = {
        column: name for column in rows[0][1] if column.startswith("image_") and (name := _find_sequence(column[6:]))
    }
    if len(set(sequence_columns.values())) < len(sequence_columns):
        raise GliomaSegError(f"Two of the columns {', '.join(sequence_columns)} name one sequence; remove one.")
    warn_about_input(flag_unused_columns(rows, (*KNOWN_COLUMNS, *sequence_columns), path))
    cases = [_parse_row(row, line, path, sequence, sequence_columns) for line, row in rows]
    if sequence and all(_find_sequence(case.sequence) != sequence_named(sequence) for case in cases):
        warn_about_input([f"The sequence {sequence} was not used, as every row of {path.name} names its own."])
    return cases


def _parse_row(
    row: dict[str, str], line: int, path: Path, sequence: str | None, sequence_columns: dict[str, str]
) -> Case:
    image = listed_path(row["image"], path) if row["image"] else None
    files = {column: listed_path(cell, path) for column, cell in row.items() if cell and column in FILE_COLUMNS}
    others = {name: listed_path(row[column], path) for column, name in sequence_columns.items() if row[column]}
    name = row.get("case") or row.get("case_id") or (get_stem(image) if image else f"line {line}")
    patient = row.get("patient") or find_patient(name) or (image and find_patient(image.name)) or name
    labels = _parse_labels(row.get("truth_labels", ""), line, path)
    sequence = row.get("sequence") or sequence or ""
    ignore_source = parse_boolean((line, row), "ignore_source", path)
    return Case(name, image, sequence, files, others, row.get("series", ""), patient, labels, ignore_source)


def _parse_labels(cell: str, line: int, path: Path) -> tuple[int, ...]:
    matches = [re.fullmatch(r"(\d{1,9})(\.0+)?", word) for word in re.findall(r"[^\s,;+]+", cell)]
    if not all(matches):
        raise GliomaSegError(
            f"Line {line} of {path.name} has the truth_labels '{cell}'; give whole numbers, such as '1 4'."
        )
    return tuple(int(match[1]) for match in matches if match)


def _read_directory(directory: Path, sequence: str) -> list[Case]:
    return [
        Case(
            scan.name,
            scan.image,
            sequence,
            {"truth": scan.truth} if scan.truth else {},
            patient=find_patient(scan.name) or scan.name,
            truth_labels=() if PAEDIATRIC_PATTERN.search(scan.name) else scan.label_scheme.get_labels(sequence),
        )
        for scan in find_scans(directory, sequence)
    ]


def _assign_paediatric_labels(cases: Sequence[Case]) -> list[Case]:
    """Give `truth_labels` to the BraTS-PED cases that have none, as their values differ from the adults'."""
    truth_paths = {
        index: path
        for index, case in enumerate(cases)
        if not case.truth_labels and (path := case.files.get("truth")) and PAEDIATRIC_PATTERN.search(path.name)
    }
    if not truth_paths:
        return list(cases)
    scheme = infer_paediatric_scheme(list(truth_paths.values()))
    return [
        replace(case, truth_labels=scheme.get_labels(_find_sequence(case.sequence) or ""))
        if index in truth_paths
        else case
        for index, case in enumerate(cases)
    ]
