"""Measured values, which may be undefined, and their forms in JSON and in tables."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import date
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Undefined:
    reason: str

    def __str__(self) -> str:
        return f"undefined ({self.reason})"


type Value = float | Undefined


def ratio(part: float, whole: float, reason: str) -> Value:
    return part / whole if whole else Undefined(reason)


def shown(title: str, digits: int = 1) -> Any:
    """A dataclass field that appears in tables."""
    return field(metadata={"title": title, "digits": digits})


def unshown(in_json: bool = True) -> Any:
    """A dataclass field that tables leave out."""
    return field(repr=in_json, compare=False)


def as_json(value: Any) -> Any:
    """Plain data. An undefined value becomes null, with its reason under "undefined"."""
    if is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value) if each.repr}
    if isinstance(value, dict):
        reasons = {key: item.reason for key, item in value.items() if isinstance(item, Undefined)}
        plain = {key: None if key in reasons else as_json(item) for key, item in value.items()}
        return plain | ({"undefined": reasons} if reasons else {})
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.isoformat() if isinstance(value, date) else value


def text_of(value: object, digits: int) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2g}" if 0 < abs(value) < 10**-digits else f"{value:.{digits}f}"
    return " ".join(value) if isinstance(value, tuple) else str(value)


def as_pairs(record: Any, omit: Collection[str] = ()) -> list[tuple[str, str]]:
    """The title and text of each shown field whose name is not in `omit`."""
    return [
        (each.metadata["title"], text_of(getattr(record, each.name), each.metadata["digits"]))
        for each in fields(record)
        if each.metadata and each.name not in omit
    ]


def as_table(records: Sequence[Any], omit: Collection[str] = ()) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each record."""
    rows = [as_pairs(record, omit) for record in records]
    return [title for row in rows[:1] for title, _ in row], [[text for _, text in row] for row in rows]


def as_rows(records: Sequence[Any]) -> list[dict[str, object]]:
    """The shown fields by name, unrounded, for a CSV file."""
    return [{each.name: getattr(record, each.name) for each in fields(record) if each.metadata} for record in records]
