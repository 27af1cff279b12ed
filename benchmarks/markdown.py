"""Printing a table for the manual."""

from collections.abc import Iterable, Sequence


def print_table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Rows appear as they are measured."""
    print(f"\n{title}\n\n|{'|'.join(head)}|\n|{'-|' * len(head)}", flush=True)
    for row in rows:
        print(f"|{'|'.join(f'{cell:.3f}' if isinstance(cell, float) else str(cell) for cell in row)}|", flush=True)
