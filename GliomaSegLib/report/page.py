"""Building a page that holds everything it shows. Any string is escaped unless it is `Html`."""

import base64
import re
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from GliomaSegLib import __version__
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.atomic import writing

GENERATOR = '<meta name="generator" content="GliomaSeg">'
RESEARCH_USE = "For research use only. This is not a medical device; check every outline before relying on it."
STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; color: #1b1f24; max-width: 1050px; margin: 1.5em auto; padding: 0 1em }
h1 { font-size: 1.6em; margin-bottom: .2em } h2 { font-size: 1.15em; border-bottom: 1px solid #ccd; margin-top: 1.4em }
table { border-collapse: collapse; margin: .6em 0 } th { background: #eef1f5 }
th, td { padding: .2em .7em; border: 1px solid #d5d9e0; text-align: left; overflow-wrap: break-word }
img { max-width: 100% } figure { margin: .5em 0 } figure, tr { break-inside: avoid } h2, h3 { break-after: avoid }
.cards { display: flex; flex-wrap: wrap; gap: 0 1em } .cards figure { width: 240px; overflow-wrap: anywhere }
.date { white-space: nowrap } .flag { color: #a31515 } footer { margin-top: 2em; color: #555 }
@media print { body { margin: 0; font-size: 10pt } * { print-color-adjust: exact } }
"""


class Html(str):
    """Markup that is already safe."""


def tag(name: str, /, *children: object, **attributes: str) -> Html:
    opening = name + "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    inner = "".join(child if isinstance(child, Html) else escape(str(child)) for child in children)
    return Html(f"<{opening}>" if name == "img" else f"<{opening}>{inner}</{name}>")


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    lines = [tag("tr", *map(_build_cell, row)) for row in rows]
    return tag("table", *[tag("tr", *(tag("th", cell) for cell in head))] * bool(head), *lines)


def _build_cell(value: object) -> Html:
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", str(value))
    return tag("td", value, class_="date") if is_date else tag("td", value)


def figure(png: bytes, caption: str) -> Html:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return tag("figure", tag("img", src=source, alt=caption), tag("figcaption", caption))


def check_page_extension(path: Path) -> None:
    """Raise GliomaSegError unless `path` names an HTML file, in any letter case."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise GliomaSegError(f"{path.name} has the wrong ending; end it with .html.")


def write_page(path: Path, title: str, parts: Iterable[Html], overwrite: bool = False) -> None:
    check_page_extension(path)
    policy = "default-src 'none'; img-src data: file: 'self'; style-src 'unsafe-inline'"
    body = tag("body", tag("h1", title), *parts, tag("footer", f"GliomaSeg {__version__}. {RESEARCH_USE}"))
    with writing(path, overwrite) as scratch:
        scratch.write_text(
            f'<!doctype html><html lang="en"><head><meta charset="utf-8">{GENERATOR}'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">{tag("title", title)}'
            f'<meta name="viewport" content="width=device-width"><style>{STYLE}</style></head>{body}</html>',
            "utf-8",
            errors="replace",
        )
