"""A batch's `results.csv`, which users annotate and later runs update."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path

from GliomaSegLib.cohort.task import Row
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.atomic import check_free, writing
from GliomaSegLib.io.tables import MissingHeaderError, read_unguarded_rows, write_titled_table

COLUMNS = [column.name for column in fields(Row)]
NUMERIC_COLUMNS = ("volume_ml", "contrast")
REQUIRED_COLUMNS = ("case", "status", "output")

type Cells = Mapping[str, object]
type RowKey = tuple[str, int]


class ResultsTable:
    """Merges three ways: the rows as last written (the baseline), as the user left them, and as they are now."""

    def __init__(self, directory: Path, overwrite: bool = False) -> None:
        self.path = directory / "results.csv"
        self.baseline_path = directory / "review" / "results.json"
        self.overwrite = overwrite

    def read_cells(self) -> tuple[dict[str, str], Sequence[Cells]]:
        """Return the header text by column name, and the rows; nothing if there is no table yet.

        Raises:
            GliomaSegError: If the file is not a readable table of results, unless `overwrite` is set.
        """
        if self.path.is_file():
            try:
                return read_unguarded_rows(self.path, REQUIRED_COLUMNS)
            except MissingHeaderError:
                pass
            except GliomaSegError:
                if not self.overwrite:
                    raise
        check_free(self.path, self.overwrite)
        return {}, []

    def ensure_baseline(self, recorded_rows: Sequence[Row]) -> None:
        """Store `recorded_rows`, which describe the existing outputs, as the baseline of a table that has none.

        An output does not record its scan's path, so the table's own `image` cell is the baseline for that column.
        """
        if self.path.exists() and not self.baseline_path.exists():
            previous = _index_rows(self.read_cells()[1])
            self._write_baseline(
                {**cells, "image": previous.get(key, {}).get("image", cells["image"])}
                for key, cells in _index_rows(map(asdict, recorded_rows)).items()
            )

    def update(self, rows: Sequence[Row]) -> list[Row]:
        """Write `rows`, keeping the user's columns, rows and edits. Return the finished rows of other lists.

        If the batch has changed a cell that the user edited, the user's text moves to the column `edited_<name>`.
        """
        titles, table_rows = self.read_cells()
        previous, baseline = _index_rows(table_rows), _index_rows(self._read_baseline())
        current = _index_rows(map(asdict, rows))
        merged = [_merge_row(cells, previous.pop(key, {}), baseline.get(key)) for key, cells in current.items()]
        other_rows = {key: cells for key, cells in previous.items() if not _is_plain_failure(cells, baseline.get(key))}
        merged += other_rows.values()
        write_titled_table(self.path, merged, titles)
        self._write_baseline([*current.values(), *(baseline[key] for key in other_rows if key in baseline)])
        return [row for row in map(parse_row, other_rows.values()) if row.status == "done"]

    def _read_baseline(self) -> list[Cells]:
        try:
            return [dict(cells) for cells in json.loads(self.baseline_path.read_bytes())]
        except (OSError, TypeError, ValueError):
            return []

    def _write_baseline(self, rows: Iterable[Cells]) -> None:
        with writing(self.baseline_path, overwrite=True) as temporary_path:
            temporary_path.write_text(json.dumps(list(rows)))


def parse_row(cells: Cells) -> Row:
    """Return the row that `cells` hold. The name comes from the output's, as a spreadsheet saves 007 as 7."""
    texts = {name: str(cells.get(name) or "") for name in COLUMNS} | {"case": _get_case_name(cells)}
    volume_ml, contrast = (_parse_number(texts.pop(name)) for name in NUMERIC_COLUMNS)
    return Row(volume_ml=volume_ml, contrast=contrast, **texts)


def _get_case_name(cells: Cells) -> str:
    output = str(cells.get("output") or "")
    return output.removesuffix(".seg.nrrd") if output.endswith(".seg.nrrd") else str(cells.get("case") or "")


def _index_rows(rows: Iterable[Cells]) -> dict[RowKey, Cells]:
    """Key each row by its case name and its occurrence, as a list may repeat a name."""
    counts, indexed = Counter[str](), {}
    for cells in rows:
        name = _get_case_name(cells)
        counts[name] += 1
        indexed[name, counts[name]] = cells
    return indexed


def _merge_row(current: Cells, previous: Cells, baseline: Cells | None) -> Cells:
    merged = {**previous, **current}
    if baseline is None or (baseline["status"], previous.get("status")) == ("done", "failed"):
        return merged  # no record of what the batch wrote in that row, so edits cannot be told from it
    for name in _find_edited_columns(previous, baseline):
        if _are_equivalent(current[name], baseline.get(name)):
            merged[name] = previous[name]
        elif previous[name] and not _are_equivalent(current[name], previous[name]):
            merged[f"edited_{name}"] = "; ".join(map(str, filter(None, [merged.get(f"edited_{name}"), previous[name]])))
    return merged


def _find_edited_columns(previous: Cells, baseline: Cells) -> list[str]:
    return [name for name in COLUMNS if name in previous and not _are_equivalent(previous[name], baseline.get(name))]


def _is_plain_failure(cells: Cells, baseline: Cells | None) -> bool:
    """Return whether the row is a failure that holds nothing of the user's."""
    has_user_cells = any(cell for name, cell in cells.items() if name not in COLUMNS)
    return (
        cells["status"] == "failed" and not has_user_cells and not (baseline and _find_edited_columns(cells, baseline))
    )


def _are_equivalent(first: object, second: object) -> bool:
    """Compare cells, allowing for the rounding and the decimal comma of a spreadsheet that saved them."""
    texts = ["" if cell is None else str(cell).strip() for cell in (first, second)]
    left, right = map(_parse_number, texts)
    return texts[0] == texts[1] if left is None or right is None else math.isclose(left, right, rel_tol=1e-6)


def _parse_number(text: str) -> float | None:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
