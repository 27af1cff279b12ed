"""Excel workbooks (`.xlsx`) as rows of text, through openpyxl."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.libraries import require
from GliomaSegLib.limits import MAX_TEXT_BYTES

MAX_SHEET_ROWS = 1 << 20  # Excel's own limit
MAX_CELLS = 5_000_000

type NumberedCells = tuple[int, list[str]]


def read_sheets(path: Path) -> dict[str, list[NumberedCells]]:
    """Return the non-empty rows of each visible sheet by title, with their row numbers. Dates become ISO text."""
    openpyxl = require("openpyxl")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_TEXT_BYTES:
                raise GliomaSegError(
                    f"{path.name} unpacks to over the limit of {MAX_TEXT_BYTES >> 20} MB; save the list alone."
                )
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions that openpyxl does not load
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as values,
            closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
        ):
            return {
                sheet.title: _read_rows(sheet, formulas[sheet.title], path)
                for sheet in values.worksheets
                if sheet.sheet_state == "visible"
            }
    except GliomaSegError:
        raise
    except Exception as error:  # openpyxl lets through whatever its XML and ZIP parsers raise
        if isinstance(error, OSError) and error.strerror:
            raise GliomaSegError(f"Cannot read {path} ({error.strerror}); check the path.") from error
        raise GliomaSegError(
            f"{path.name} is damaged, password-protected or not an Excel workbook; save it again as .xlsx."
        ) from error


def _read_rows(value_sheet: Any, formula_sheet: Any, path: Path) -> list[NumberedCells]:
    for sheet in value_sheet, formula_sheet:
        sheet.reset_dimensions()  # some writers store a range that omits rows
    rows, cell_count = [], 0
    for number, (cells, formula_cells) in enumerate(zip(value_sheet.rows, formula_sheet.rows, strict=True), 1):
        cell_count += len(cells)
        if number > MAX_SHEET_ROWS or cell_count > MAX_CELLS:
            raise GliomaSegError(f"{path.name} is over the limit of {MAX_CELLS:,} cells a sheet; save the list alone.")
        for cell, formula in zip(cells, formula_cells, strict=True):
            if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise GliomaSegError(
                    f"Cell {formula.coordinate} of {path.name} holds a formula with no stored result; "
                    "open the workbook in a spreadsheet and save it."
                )
        if any(texts := [_format_cell(cell) for cell in cells]):
            rows.append((number, texts))
    return rows


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if type(value) in (int, float) and value.is_integer():
        # A spreadsheet stores the identifier 007 as 7 with the number format 000.
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return "" if value is None else str(value)


def write_sheet(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write `rows` as the only sheet. Numbers and dates keep their types; all else is text, and never a formula."""
    openpyxl = require("openpyxl")
    workbook = openpyxl.Workbook()
    for row_number, row in enumerate(rows, 1):
        for column_number, value in enumerate(row, 1):
            cell = workbook.active.cell(row_number, column_number)
            if value is None or isinstance(value, int | float | datetime.date):
                cell.value = value
            else:
                text = str(value).encode(errors="replace").decode()
                cell.value = openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub(" ", text)
                cell.data_type = "s"
    workbook.save(path)
