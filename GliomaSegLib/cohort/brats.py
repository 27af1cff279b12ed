"""Cases from a directory whose NIfTI files are named as in BraTS or BIDS, and what those names imply."""

import re
from dataclasses import dataclass
from pathlib import Path

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.images import suffix_of
from GliomaSegLib.io.segmentations import read_result
from GliomaSegLib.limits import MAX_CASES
from GliomaSegLib.notices import warn_about_input
from GliomaSegLib.sequences import SPELLINGS

# From 2023, a BraTS name ends with the number of the visit, as in BraTS-GLI-00001-001.
PATIENT_PATTERN = re.compile(r"BraTS(?:-[A-Z]+)+-\d+(?=-\d)|^sub-[^\W_]+(?=_|$)", re.IGNORECASE)
PAEDIATRIC_PATTERN = re.compile(r"BraTS-PED-\d", re.IGNORECASE)
MIN_CASES_TO_RULE_OUT_2024 = 10


@dataclass(frozen=True)
class LabelScheme:
    """The label values of the tumour core and of the oedema in one edition of BraTS."""

    core: tuple[int, ...]
    oedema: int

    def get_labels(self, sequence: str) -> tuple[int, ...]:
        """Return the values of the structure that `sequence` shows."""
        return self.core if sequence.startswith("t1") else (*self.core, self.oedema)


UNTIL_2021 = LabelScheme((1, 3, 4), 2)
FROM_2023 = LabelScheme((1, 3), 2)  # 4 is the resection cavity
PAEDIATRIC_2024 = LabelScheme((1, 2, 3), 4)


@dataclass(frozen=True)
class NamedScan:
    """A scan file, with the case name and sequence in its name, and the `seg` file beside it."""

    name: str
    sequence: str
    image: Path
    truth: Path | None
    label_scheme: LabelScheme


def get_stem(path: Path) -> str:
    """Return the file name without the extension of a volume format."""
    return path.name[: -len(suffix)] if (suffix := suffix_of(path)) else path.name


def find_patient(name: str) -> str | None:
    """Return the part of a BraTS or BIDS name that all visits of the patient share."""
    match = PATIENT_PATTERN.search(name)
    return match[0] if match else None


def find_scans(directory: Path, sequence: str) -> list[NamedScan]:
    """Return the scans of `sequence` below `directory`, and warn about cases that have only other sequences."""
    all_scans = []
    for path in sorted(directory.rglob("*.[nN][iI][iI]*")):
        is_hidden = any(part.startswith(".") or part == "derivatives" for part in path.relative_to(directory).parts)
        if not is_hidden and suffix_of(path) and (scan := _parse_file_name(path)):
            all_scans.append(scan)
    scans = [scan for scan in all_scans if scan.sequence == sequence]
    if not scans:
        raise GliomaSegError(
            f"{directory} holds no {sequence} scan named as in BraTS or BIDS; give a case list instead."
        )
    if len(scans) > MAX_CASES:
        raise GliomaSegError(f"{directory} has over {MAX_CASES:,} scans; split it.")
    if skipped := sorted(set(map(_get_visit_name, all_scans)) - set(map(_get_visit_name, scans))):
        names = ", ".join(skipped[:10]) + (f" and {len(skipped) - 10} more" if len(skipped) > 10 else "")
        warn_about_input([f"These cases in {directory.name} have no {sequence} scan and were not used: {names}."])
    return scans


def infer_paediatric_scheme(truth_paths: list[Path]) -> LabelScheme:
    """Return the scheme of BraTS-PED label maps. The 2023 and 2024 editions share their names, but only 2024 has a 4."""
    if any(_has_label(path, PAEDIATRIC_2024.oedema) for path in truth_paths):
        return PAEDIATRIC_2024
    if len(truth_paths) >= MIN_CASES_TO_RULE_OUT_2024 or re.search(r"BraTS.?2023", str(truth_paths[0]), re.IGNORECASE):
        return FROM_2023
    warn_about_input(
        ["The BraTS-PED labels were read as 2024's, with a core of 1 to 3; for 2023's, list the truth_labels '1 3'."]
    )
    return PAEDIATRIC_2024


def _has_label(path: Path, label: int) -> bool:
    try:
        return any(segment.label == label for segment in read_result(path).segments)
    except (GliomaSegError, OSError):  # reported with its case, if the truth is ever needed
        return False


def _get_visit_name(scan: NamedScan) -> str:
    match = re.match(r"sub-[^_]+(_ses-[^_]+)?", scan.name)
    return match[0] if match else scan.name


def _parse_file_name(path: Path) -> NamedScan | None:
    if not (parts := re.fullmatch(r"(.+)([-_])([^-_]+)", get_stem(path))):
        return None
    name, separator, suffix = parts.groups()
    if name.startswith("sub-") and suffix == "T1w" and re.search(r"_ce-(?!none|no_|no$)", name):
        suffix = "t1c"
    sequence = next((sequence for sequence, spellings in SPELLINGS.items() if suffix.lower() in spellings), None)
    if sequence is None:
        return None
    candidates = (path.with_name(f"{name}{separator}seg{extension}") for extension in (".nii.gz", ".nii"))
    truth = next(filter(Path.exists, candidates), None)
    return NamedScan(name, sequence, path, truth, UNTIL_2021 if separator == "_" else FROM_2023)
