"""Accepting or correcting the cases of a finished batch. The batch's own files are never changed."""

from pathlib import Path

from GliomaSegLib.cohort.results_table import parse_row
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.images import read_scan
from GliomaSegLib.io.segmentations import read_record, read_result, write_result
from GliomaSegLib.io.tables import read_unguarded_rows, write_titled_table
from GliomaSegLib.placement import place_on_scan
from GliomaSegLib.report.contact_sheet import doubtful_first
from GliomaSegLib.result import Result
from GliomaSegLib.scan import Scan

VERDICT_COLUMNS = ("case", "verdict", "digest")


class Review:
    """Verdicts go to `reviewed/verdicts.csv`, and corrected masks beside it."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.verdicts_file = self.folder / "reviewed" / "verdicts.csv"
        if not (self.folder / "results.csv").is_file():
            raise GliomaSegError(f"{folder} holds no results.csv; choose the output folder of a batch.")
        rows = map(parse_row, read_unguarded_rows(self.folder / "results.csv", ("case", "status", "image"))[1])
        self.rows = doubtful_first([row for row in rows if row.status == "done" and Path(row.case).name == row.case])
        if not self.rows:
            raise GliomaSegError(f"The batch in {folder} finished no case; see its results.csv.")
        self.verdicts = {cells["case"]: (cells["verdict"], cells["digest"]) for cells in self._read_verdicts()[1]}

    def verdict(self, position: int) -> str:
        """An acceptance lapses if the batch has since made another mask."""
        verdict, digest = self.verdicts.get(self.rows[position].case, ("", ""))
        return "" if verdict == "accepted" and digest != self._read_digest(position) else verdict

    def first_open(self) -> int:
        return next((index for index in range(len(self.rows)) if not self.verdict(index)), 0)

    def caption(self, position: int) -> str:
        row = self.rows[position]
        return f"{position + 1} of {len(self.rows)}: {row.case}, {self.verdict(position) or 'not yet reviewed'}. {row.flags}"

    def load(self, position: int) -> tuple[Scan, Result]:
        """Return the case's scan and its correction, or else the batch's result. A mask of another scan is refused."""
        row, corrected = self.rows[position], self._get_path(position, "reviewed")
        scan = read_scan(row.image, row.sequence, row.series)
        path = corrected if corrected.exists() else self._get_path(position)
        return scan, place_on_scan(read_result(path), scan, path.name)

    def record(self, position: int, correction: Result | None, accept: bool) -> None:
        """Save a verdict. Any `correction` but None counts, also an empty one, which says that there is no tumour."""
        corrected = self._get_path(position, "reviewed")
        if correction is not None:
            write_result(correction, corrected, overwrite=True)
        elif not accept:
            return
        case, digest = self.rows[position].case, self._read_digest(position)
        verdict = "corrected" if corrected.exists() else "accepted"
        titles, rows = self._read_verdicts()  # again, to keep the user's notes and another reviewer's verdicts
        cells = next((cells for cells in rows if cells["case"] == case), None)
        if cells is None:
            rows.append(cells := {"case": case})
        cells.update(verdict=verdict, digest=digest)
        write_titled_table(self.verdicts_file, rows, titles)
        self.verdicts[case] = (verdict, digest)

    def _read_verdicts(self) -> tuple[dict[str, str], list[dict[str, str]]]:
        return read_unguarded_rows(self.verdicts_file, VERDICT_COLUMNS) if self.verdicts_file.exists() else ({}, [])

    def _get_path(self, position: int, subdirectory: str = "") -> Path:
        return self.folder / subdirectory / f"{self.rows[position].case}.seg.nrrd"

    def _read_digest(self, position: int) -> str:
        return read_record(self._get_path(position)).get("provenance", {}).get("batch", {}).get("digest", "")
