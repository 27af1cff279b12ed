"""Dates as people and spreadsheets write them. The result does not depend on the locale or on today's date."""

import datetime
import re
import unicodedata
from collections.abc import Sequence

from GliomaSegLib.errors import GliomaSegError

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
FILLER_WORDS = ("st", "nd", "rd", "th", "of", "the", "at", "年", "月", "日")
ORDERS = ("dmy", "mdy", "ymd")
MIN_YEAR, MAX_YEAR = 1969, 2099
MAX_LENGTH = 80
SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)
TIME = re.compile(
    r"(?<![\d:])(\d\d?(:\d\d){1,2}([.,]\d+)?(\s*[ap]\.?m\b\.?)?|\d\d?(\.\d\d)?\s*[ap]\.?m\b\.?|\d\d?h\d\d)"
    r"\s*(z|utc|gmt|[a-z]{1,2}[sd]t|cet)?\s*([+-]\d\d(:?\d\d)?(?![\d-]))?"
)
REMEDY = "write dates as 2027-01-31"


def parse_dates(texts: Sequence[str]) -> list[datetime.date]:
    """Return the dates of one column. Day, month and year may come in any usual order that fits every date.

    Raises:
        GliomaSegError: If a text is not a date, or the column can be read in two ways or in none.
    """
    readings = [[_parse_date(text, order) for order in ORDERS] for text in texts]
    for text, dates in zip(texts, readings, strict=True):
        if not any(dates):
            raise GliomaSegError(f"The date '{text[:MAX_LENGTH]}' cannot be understood; {REMEDY}.")
    columns = [[date for date in column if date] for column in zip(*readings, strict=True) if all(column)]
    if texts and not columns:
        examples = {
            tuple(map(bool, dates)): text for text, dates in zip(texts, readings, strict=True) if not all(dates)
        }
        quoted = " and ".join(f"'{text}'" for text in examples.values())
        raise GliomaSegError(f"The dates {quoted} put day, month and year in different orders; {REMEDY}.")
    for text, *candidates in zip(texts, *columns, strict=True):
        if len(distinct := dict.fromkeys(candidates)) > 1:
            raise GliomaSegError(f"The date '{text}' may be {' or '.join(map(str, distinct))}; {REMEDY}.")
    return columns[0] if columns else []


def _parse_date(text: str, order: str) -> datetime.date | None:
    """Return the date that `text` denotes, using `order` only where the text itself does not settle it."""
    if len(text) > MAX_LENGTH:
        return None
    text = unicodedata.normalize("NFKC", text).casefold().strip().lstrip("'")
    if serial := re.fullmatch(r"([3-6][0-9]{4})([.,][0-9]+)?", text):  # a spreadsheet's count of days, from 1982 on
        return SPREADSHEET_EPOCH + datetime.timedelta(int(serial[1]))
    if compact := re.fullmatch(r"([0-9]{4})([0-9]{2})([0-9]{2})([t _]?[0-9]{4}([0-9]{2})?z?)?(\.[0-9]+)?", text):
        day_first = _order_fields([text[:2], text[2:4], text[4:8]], order)
        return _build_date(compact[1], compact[2], compact[3]) or day_first
    words = re.findall(r"\d+|[^\W\d_]+", TIME.sub(" ", re.sub(r"(?<=\d)t(?=\d)", " ", text)))
    words = [word for word in words if word not in FILLER_WORDS and not _find_name(word, WEEKDAYS)]
    numbers = [word for word in words if word.isdecimal()]
    if len(words) != 3 or len(numbers) < 2:
        return None
    if len(numbers) == 3:
        return _order_fields(numbers, "ymd" if len(numbers[0]) == 4 else order)
    month = _find_name(next(word for word in words if word not in numbers), MONTHS)
    day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
    return _build_date(year, str(month), day)


def _find_name(word: str, names: Sequence[str]) -> int:
    """Return the 1-based number of the name that `word` abbreviates, or 0."""
    return next((number for number, name in enumerate(names, 1) if len(word) >= 3 and name.startswith(word)), 0)


def _order_fields(numbers: Sequence[str], order: str) -> datetime.date | None:
    return _build_date(*(numbers[order.index(letter)] for letter in "ymd"))


def _build_date(year: str, month: str, day: str) -> datetime.date | None:
    if len(year) not in (2, 4) or len(month) > 2 or len(day) > 2:
        return None
    full_year = int(year) if len(year) == 4 else MIN_YEAR + (int(year) - MIN_YEAR) % 100
    try:
        return datetime.date(full_year, int(month), int(day)) if MIN_YEAR <= full_year <= MAX_YEAR else None
    except ValueError:
        return None
