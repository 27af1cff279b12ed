"""What the commands share: printing, progress, and guarding their output."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from GliomaSegLib.analysis.values import as_json
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.io.atomic import check_free, check_not_input
from GliomaSegLib.io.images import files_of
from GliomaSegLib.io.tables import table_text
from GliomaSegLib.method import Progress
from GliomaSegLib.notices import report_warnings


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [["".join(c if c.isprintable() else " " for c in cell) for cell in row] for row in [head, *rows] if row]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_json(value: object) -> None:
    print(json.dumps(as_json(value), indent=1, allow_nan=False))


def print_csv(rows: Iterable[Mapping[str, object]], columns: Sequence[str] = ()) -> None:
    """Print a table as CSV. Standard output translates each line feed, so on Windows a CRLF would become CR CR LF."""
    print(table_text(rows, columns).replace("\r\n", "\n"), end="")


def print_flags(flags: Iterable[str]) -> None:
    for flag in flags:
        print(f"Check: {flag}", file=sys.stderr)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """It appears with the first report, so a refusal prints nothing but its sentence."""
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # no thread, so that workers can be forked
    bars: list[tqdm] = []

    def show(fraction: float, message: str) -> None:
        if not bars:
            layout = "{percentage:3.0f}%|{bar:30}| {elapsed}<{remaining} {desc}"
            bars.append(tqdm(total=1, bar_format=layout, miniters=0, mininterval=0.1 if sys.stderr.isatty() else 2))
        bars[0].set_description_str(message, refresh=False)
        bars[0].update(min(fraction, 1) - bars[0].n)

    try:
        with report_warnings(lambda message: tqdm.write(f"Check: {message}", file=sys.stderr)):  # above the bar
            yield show
    finally:
        for bar in bars:
            bar.close()


def guard_output(options: Namespace, *more_inputs: Path) -> None:
    """Refuse, before any work, an `--out` that is one of the command's inputs or is taken."""
    if options.out:
        given = [value for name, value in vars(options).items() if name != "out"]
        flat = [item for value in given for item in (value if isinstance(value, list) else [value])]
        inputs = [*(item for item in flat if isinstance(item, Path)), *more_inputs]
        parts = [part for each in inputs if options.out.exists() and each.is_file() for part in files_of(each)]
        check_not_input(options.out, inputs + parts)
        check_free(options.out, options.overwrite)


def pairs(items: Sequence[str], option: str) -> dict[str, str]:
    """Parse the NAME=VALUE arguments of a repeatable `option`. Two values for one name are refused."""
    values: dict[str, str] = {}
    for item in items:
        name, separator, value = item.partition("=")
        if not separator:
            raise GliomaSegError(f"{option} cannot be '{item}'; write it as NAME=VALUE.")
        if values.setdefault(name, value) != value:
            raise GliomaSegError(f"{option} gives two values for {name}; leave one out.")
    return values


def sequence_of(options: Namespace, recorded: str | None = None) -> str:
    """No default: a wrong guess would outline the wrong thing."""
    if not (sequence := options.sequence or recorded):
        raise GliomaSegError("The sequence is not given; add --sequence flair or --sequence t1c.")
    return sequence
