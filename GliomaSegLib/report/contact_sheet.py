"""A batch at a glance, with the doubtful cases first."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from GliomaSegLib.cohort.task import Row
from GliomaSegLib.report.page import Html, tag, write_page


def doubtful_first(rows: Sequence[Row]) -> list[Row]:
    """Failures, then flagged cases, then the rest from the faintest lesion to the clearest."""
    return sorted(rows, key=lambda row: (row.status == "done", not row.flags, row.contrast or 0))


def write_contact_sheet(path: Path, title: str, rows: Sequence[Row], private_paths: Iterable[Path]) -> None:
    """Write the page. It is meant to be shared, so messages name `private_paths` without their directories."""
    failed, flagged = sum(row.status != "done" for row in rows), sum(bool(row.flags) for row in rows)
    summary = (
        f"{len(rows)} cases: {failed} failed and {flagged} are flagged. Those come first, then the faintest lesions."
    )
    directories = {
        f"{directory}{os.sep}"
        for private_path in private_paths
        for directory in (private_path, *private_path.parents)
        if directory.name
    }
    cards = [_make_card(row, _remove_directories(row.message, directories)) for row in doubtful_first(rows)]
    write_page(path, title, [tag("p", summary), tag("div", *cards, class_="cards")], overwrite=True)


def _remove_directories(message: str, directories: set[str]) -> str:
    if os.sep in message:
        for directory in sorted((name for name in directories if name in message), key=len, reverse=True):
            message = message.replace(directory, "")
    return message


def _make_card(row: Row, message: str) -> Html:
    note = tag("div", f"{row.flags} {message}".strip(), class_="flag")
    if row.status != "done":
        return tag("figure", tag("figcaption", tag("b", row.case), note))
    picture = tag("img", src=f"review/{quote(row.case)}.jpg", alt=row.case, loading="lazy", width="240", height="240")
    volume = "" if row.volume_ml is None else f" {row.volume_ml:.1f} ml"
    return tag("figure", picture, tag("figcaption", tag("b", row.case), volume, note))
