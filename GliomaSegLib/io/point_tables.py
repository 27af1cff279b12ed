"""Slicer's two tabular point formats: `.fcsv`, and the control point table that it exports as `.csv`."""

import re
from collections.abc import Sequence
from pathlib import Path

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.tables import MissingHeaderError, load_table, read_text, split_records

MAX_COORDINATE = 1e7
FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatednodeid".split(",")  # noqa: SIM905
# After its declared columns, Slicer writes the position status and an auto-created bit.
FCSV_TRAILING_CELLS = 2
FCSV_IS_PLACED = {"": True, "0": False, "1": False, "2": True, "3": False}
TABLE_IS_PLACED = {"": True, "1": True, "true": True, "0": False, "false": False}

type PointList = tuple[str, list[list[float]]]


def parse_numbers(cells: object, count: int, location: str) -> list[float]:
    """Return `cells` as `count` finite numbers, or raise GliomaSegError that starts with `location`."""
    try:
        if isinstance(cells, list) and len(cells) == count:
            numbers = [float(str(cell).replace(",", ".").replace("−", "-")) for cell in cells]
            if all(abs(number) < MAX_COORDINATE for number in numbers):
                return numbers
    except ValueError:
        pass
    raise GliomaSegError(f"{location} is {str(cells)[:80]}; give {count} numbers.")


def read_point_table(path: Path) -> PointList:
    """Return the coordinate system that the columns name, and the placed points in it."""
    message = f"{path.name} must have either the columns l, p and s or r, a and s; export it from Slicer's Markups."
    try:
        table = load_table(path, ("s",))
    except MissingHeaderError as error:
        raise GliomaSegError(message) from error
    systems = [system for system in ("lps", "ras") if set(system) <= table.titles.keys()]
    if len(systems) != 1:
        raise GliomaSegError(message)
    points = [
        _parse_position([row[axis] for axis in systems[0]], line, path)
        for line, row in table.rows
        if _is_placed(row.get("defined", ""), TABLE_IS_PLACED, line, path)
    ]
    return systems[0], points


def read_fcsv(path: Path) -> PointList:
    """Return the declared coordinate system, and the placed points in it. The `# columns` line locates x, y and z."""
    lines = read_text(path).split("\n")
    comments = {index: line for index, line in enumerate(lines) if re.match(r'[\s,;"]*#(?![^\s,;]*[,;\t]-?\d)', line)}
    header = "\n".join(comments.values())
    systems = {system.upper() for system in re.findall(r"CoordinateSystem\s*=\s*(\w+)", header, re.IGNORECASE)}
    if len(systems) != 1:
        raise GliomaSegError(
            f"{path.name} does not say once whether it is in LPS or RAS; give it the line '# CoordinateSystem = LPS' or RAS."
        )
    columns = _find_columns(comments, path)
    points = []
    for index in range(min(comments), len(lines)):
        text = lines[index]
        if index in comments or not text.strip(' \t,;"'):
            continue
        separator = max(";\t,", key=lambda separator: min(text.count(separator), 3))
        line, cells = next(split_records([text], separator, path, index + 1))
        cells = [cell.strip() for cell in cells] + [""] * (len(columns) + 1)
        if any(cells[len(columns) + FCSV_TRAILING_CELLS :]):
            raise GliomaSegError(
                f"Line {line} of {path.name} has more cells than its columns; quote text that holds '{separator}'."
            )
        if columns != FCSV_COLUMNS or _is_placed(cells[len(columns)], FCSV_IS_PLACED, line, path):
            points.append(_parse_position([cells[columns.index(axis)] for axis in "xyz"], line, path))
    for index, text in enumerate(lines[: min(comments)]):  # titles may precede the header, but points may not
        if re.match(r"[^,;\t]*([,;\t]-?[\d.]+){3}", text):
            raise GliomaSegError(f"Line {index + 1} of {path.name} is a point above the header; move it below.")
    return systems.pop(), points


def _find_columns(comments: dict[int, str], path: Path) -> list[str]:
    for index, comment in comments.items():
        if match := re.search(r"#\s*columns\s*=(.*)", comment, re.IGNORECASE):
            columns = [name.strip(' "') for name in re.split(r"[,;\t]", match[1].lower().rstrip(' ,;\t"'))]
            if any(columns.count(axis) != 1 for axis in "xyz"):
                raise GliomaSegError(f"Line {index + 1} of {path.name} does not name x, y and z once each; correct it.")
            return columns
    return FCSV_COLUMNS


def _is_placed(cell: str, statuses: dict[str, bool], line: int, path: Path) -> bool:
    status = re.sub(r"[.,]0+$", "", cell.lower())
    if status not in statuses:
        raise GliomaSegError(
            f"Line {line} of {path.name} has the position status '{cell}'; give one of {', '.join(filter(None, statuses))}."
        )
    return statuses[status]


def _parse_position(cells: Sequence[str], line: int, path: Path) -> list[float]:
    return parse_numbers(list(cells), 3, f"The position on line {line} of {path.name}")
