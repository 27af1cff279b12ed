"""Tables as spreadsheets save and open them: delimited UTF-8 text, or `.xlsx`."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.atomic import writing
from GliomaSegLib.io.workbooks import NumberedCells, read_sheets, write_sheet
from GliomaSegLib.limits import MAX_CASES, MAX_TEXT_BYTES

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 30
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm")
UNSUPPORTED_EXTENSIONS = (".xls", ".xlsb", ".ods", ".numbers")
OUTPUT_EXTENSIONS = (".csv", ".tsv", ".xlsx")
# pandas writes 3 as 3.0 in a column that has an empty cell.
INTEGER_COLUMNS = ("series", "segment")
TRUE_WORDS = ("yes", "y", "true", "1", "1.0", "x")
FALSE_WORDS = ("", "no", "n", "false", "0", "0.0", "-")

type NumberedRow = tuple[int, dict[str, str]]


class MissingHeaderError(GliomaSegError):
    """No row of the file names the required columns."""


@dataclass(frozen=True)
class Table:
    """`titles` maps each column's normalised name to its header text. Each row comes with its line number."""

    titles: dict[str, str]
    rows: list[NumberedRow]


def read_text(path: Path, remedy: str = "save it as UTF-8") -> str:
    """Return the text of a UTF-8 file. `remedy` ends the message for any other encoding."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise GliomaSegError(
                f"{path.name} is over the limit of {MAX_TEXT_BYTES >> 20} MB for text; check the path."
            )
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise GliomaSegError(f"{path.name} is not UTF-8 text; {remedy}.") from error
    except OSError as error:
        raise GliomaSegError(f"Cannot read {path} ({error.strerror}); check the path.") from error


def column_name(text: str) -> str:
    """Return a header's normalised name: lower case, with an underscore between words."""
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def read_table(path: Path, required: Sequence[str]) -> list[NumberedRow]:
    """Return each row's line number and its cells by column name; see `load_table`."""
    return load_table(path, required).rows


def load_table(path: Path, required: Sequence[str], keep_comments: bool = False) -> Table:
    """Return the table whose header is the first row that names all `required` columns.

    Empty rows and repeated headers are skipped, and so are comments unless `keep_comments` is set. The nth column is
    named `column_n` if it has no header.

    Raises:
        GliomaSegError: If there is no such header or no row, or if a row is malformed.
    """
    if path.suffix.lower() in UNSUPPORTED_EXTENSIONS:
        raise GliomaSegError(f"{path.name} is in a spreadsheet format that is not read; save it as .xlsx.")
    read_records = _read_workbook_records if path.suffix.lower() in WORKBOOK_EXTENSIONS else _read_text_records
    records = read_records(path, required)
    if (header := next(records, None)) is None:
        raise MissingHeaderError(
            f"{path.name} has no header row that names the columns {' and '.join(required)}; add one."
        )
    if not _is_header(header[1], required):  # it was one as a single line
        raise _make_quote_error(path, header[0])
    titles = [title.strip() for title in header[1]]
    header_names = list(map(column_name, titles))
    names = [name or f"column_{number}" for number, name in enumerate(header_names, 1)]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise GliomaSegError(f"{path.name} has two columns named '{duplicates[0]}'; remove one.")
    rows = []
    for line, cells in records:
        cells = [cell.strip() for cell in cells]
        is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
        if not any(cells) or (is_comment and not keep_comments) or list(map(column_name, cells)) == header_names:
            continue
        if any(cells[len(names) :]):
            raise GliomaSegError(
                f"Line {line} of {path.name} has more cells than the header; quote text that holds the separator."
            )
        row = dict(zip(names, [*cells, *[""] * len(names)], strict=False))
        if any("\n" in row[name] for name in required):
            raise _make_quote_error(path, line)
        row |= {name: re.sub(r"^(\d+)[.,]0+$", r"\1", row[name]) for name in INTEGER_COLUMNS if name in row}
        rows.append((line, row))
        if len(rows) > MAX_CASES:
            raise GliomaSegError(f"{path.name} has over {MAX_CASES:,} rows; split it.")
    if not rows:
        raise GliomaSegError(f"{path.name} has no rows below its header; add some.")
    return Table(dict(zip(names, titles, strict=True)), rows)


def read_unguarded_rows(path: Path, required: Sequence[str]) -> tuple[dict[str, str], list[dict[str, str]]]:
    """Return the titles and rows of a table that `write_table` wrote, without its guards against formulas.

    A comment is a row too, so that it is kept when the table is written again.
    """
    table = load_table(path, required, keep_comments=True)
    titles, *rows = (
        {name: unguarded(text) for name, text in cells.items()}
        for cells in (table.titles, *(row for _, row in table.rows))
    )
    return titles, rows


def flag_unused_columns(rows: Sequence[NumberedRow], known: Collection[str], path: Path) -> list[str]:
    """Return one flag that names the columns of `rows` that hold a value and are not `known`, or no flag."""
    unused = dict.fromkeys(name for _, row in rows for name, cell in row.items() if cell and name not in known)
    if not unused:
        return []
    return [f"These columns of {path.name} are not known and were not used: {', '.join(unused)}."]


def parse_boolean(row: NumberedRow, column: str, path: Path) -> bool:
    """Return the yes or no in `column`. An empty or absent cell is False; other text raises GliomaSegError."""
    line, cells = row
    text = cells.get(column, "")
    if text.casefold() not in TRUE_WORDS + FALSE_WORDS:
        raise GliomaSegError(f"Line {line} of {path.name} has '{text}' under {column}; write yes, or nothing.")
    return text.casefold() in TRUE_WORDS


def _is_header(cells: Sequence[str], required: Sequence[str]) -> bool:
    return set(required) <= set(map(column_name, cells))


def _read_workbook_records(path: Path, required: Sequence[str]) -> Iterator[NumberedCells]:
    """Yield the header and the later rows of the one sheet that has such a header, all of one width."""
    tables = {}
    for title, rows in read_sheets(path).items():
        starts = [index for index, (_, cells) in enumerate(rows[:MAX_TITLE_ROWS]) if _is_header(cells, required)]
        if starts:
            tables[title] = rows[starts[0] :]
    if len(tables) > 1:
        raise GliomaSegError(f"{path.name} has a list on each of the sheets {', '.join(tables)}; hide all but one.")
    for rows in tables.values():
        width = max(len(cells) for _, cells in rows)
        yield from ((number, cells + [""] * (width - len(cells))) for number, cells in rows)


def _read_text_records(path: Path, required: Sequence[str]) -> Iterator[NumberedCells]:
    """Yield the header and the later records, with the separator that makes the header."""
    lines = read_text(path, "in a spreadsheet, save it as .xlsx or as 'CSV UTF-8'").split("\n")
    if header := _find_header(lines, required):
        index, separator = header
        yield from split_records(lines[index:], separator, path, index + 1)


def _find_header(lines: Sequence[str], required: Sequence[str]) -> tuple[int, str] | None:
    """Return the index and the separator of the first line that names all `required` columns."""
    for index, line in enumerate(lines[:MAX_TITLE_ROWS]):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
            if _is_header(cells, required):
                return index, separator
    return None


def split_records(lines: Sequence[str], separator: str, path: Path, first_line: int) -> Iterator[NumberedCells]:
    """Yield each record's first line number and cells. The first of `lines` is the header.

    Raises:
        GliomaSegError: If a quote is not closed, or if two stray quotes join lines that are each a whole row.
    """
    # The extra line makes a quote that is still open at the end span two lines, like any other.
    terminated = [f"{line}\n" for line in (*lines, "")]
    reader, start = csv.reader(terminated, delimiter=separator, skipinitialspace=True), 0
    separator_pattern = re.compile(f"{re.escape(separator)}(?! )")  # in prose, a space follows
    try:
        for cells in reader:
            if reader.line_num > start + 1:  # one-line records may have padding after a quote, which `strict` refuses
                next(csv.reader(terminated[start : reader.line_num], reader.dialect, strict=True))
                header_count, *counts = (
                    len(separator_pattern.findall(terminated[index])) for index in (0, start, reader.line_num - 1)
                )
                if 1 < header_count <= min(counts):  # one separator is no evidence of a row
                    raise _make_quote_error(path, first_line + start)
            yield first_line + start, cells
            start = reader.line_num
    except csv.Error as error:
        raise _make_quote_error(path, first_line + start) from error


def _make_quote_error(path: Path, line: int) -> GliomaSegError:
    return GliomaSegError(
        f"Line {line} of {path.name} has a cell that runs past the end of the line; close or remove its quote."
    )


def check_table_extension(path: Path) -> None:
    """Raise GliomaSegError unless `write_table` can write the format that `path` names."""
    if path.suffix.lower() not in OUTPUT_EXTENSIONS:
        raise GliomaSegError(f"{path.name} has the wrong ending for a table; end it with .csv, .tsv or .xlsx.")


def table_text(rows: Iterable[Mapping[str, object]], columns: Sequence[str] = (), separator: str = ",") -> str:
    """Return delimited text with CRLF line endings; print it with `cli.terminal.print_csv`."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(map(_format_cell, row) for row in _tabulate(rows, columns))
    return text.getvalue()


def write_table(
    path: Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str] = (), overwrite: bool = False
) -> None:
    """Write `.csv`, `.tsv` or `.xlsx`, by the extension of `path`. `columns` defaults to every key of `rows`."""
    check_table_extension(path)
    extension = path.suffix.lower()
    with writing(path, overwrite) as temporary_path:
        if extension == ".xlsx":
            write_sheet(temporary_path, _tabulate(rows, columns))
        else:
            text = table_text(rows, columns, "\t" if extension == ".tsv" else ",")
            temporary_path.write_text(text, "utf-8", errors="replace", newline="")


def write_titled_table(path: Path, rows: Sequence[Mapping[str, object]], titles: Mapping[str, str]) -> None:
    """Replace the CSV file that `titles` were read from, keeping its title lines, column order and header text."""
    lines = read_text(path).split("\n") if titles else []
    header_index, _ = _find_header(lines, [name for name, title in titles.items() if column_name(title)]) or (0, "")
    # Excel's "sep=" line declares the separator, which is now a comma.
    preamble = "".join(f"{line}\r\n" for line in lines[:header_index] if not line.lstrip('"').startswith("sep="))
    names = list(dict.fromkeys([*titles, *(name for row in rows for name in row)]))
    header = {name: titles.get(name) or name for name in names}
    titled_rows = [{header[name]: cell for name, cell in row.items()} for row in rows]
    with writing(path, overwrite=True) as temporary_path:
        text = preamble + table_text(titled_rows, list(header.values()))
        temporary_path.write_text(text, "utf-8", errors="replace", newline="")


def _tabulate(rows: Iterable[Mapping[str, object]], columns: Sequence[str]) -> list[Sequence[object]]:
    rows = list(rows)
    columns = columns or list({name: None for row in rows for name in row})
    return [columns, *([row.get(name) for name in columns] for row in rows)]


def guarded(text: str) -> str:
    """Return `text` with an apostrophe in front if a spreadsheet would run it as a formula; not a negative number."""
    return f"'{text}" if FORMULA.match(text) and not re.fullmatch(r"-[\d.]+(e-?\d+)?", text) else text


def unguarded(text: str) -> str:
    """Invert `guarded`."""
    return text[1:] if text.startswith("'") and FORMULA.match(text, 1) else text


def _format_cell(value: object) -> object:
    return f"{value:.8g}" if isinstance(value, float) else guarded(value) if isinstance(value, str) else value
