from datetime import date

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from GliomaSegLib import GliomaSegError, read_visit_list
from GliomaSegLib.analysis.dates import parse_dates

SPELLINGS = (
    "2025-09-20|2025/9/20|20250920|20.09.2025|9/20/2025|20 Sept 2025|20 Sept. 2025|September 20th, 2025|20-SEP-25|"
    "20Sep2025|45920|45920.0|45920.396|20250920.0|20250920093000|20092025|2025-09-20T09:30:00|2025-09-20 09:30|"
    "2025-09-20T09:30:00.5+02:00|2025-09-20T09:30:00Z|9/20/25 9:30 AM|Sat, 20 Sep 2025 09:30:00 GMT|20 Sep '25|"
    "Saturday the 20th of September 2025 at 9am|Sat Sep 20 09:30:00 2025|2025-Sep-20|2025年9月20日|20. 9. 2025|'2025-09-20"
)


@pytest.mark.parametrize("text", SPELLINGS.split("|"))
def test_parse_dates_reads_spelling(text):
    assert parse_dates([text]) == [date(2025, 9, 20)]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/02/2026", "03/06/2026"], "may be 2026-02-01 or 2026-01-02"),
        (["25-12-20", "26-03-05"], "may be 2020-12-25 or 2025-12-20"),
        (["25/06/2026", "06/26/2026"], "different orders"),
        (["March 2026"], "cannot be understood"),
        (["2026-02-30"], "cannot be understood"),
        (["2026-25-03"], "cannot be understood"),
        (["0026-03-14"], "cannot be understood"),
    ],
)
def test_parse_dates_rejects_ambiguous_or_invalid_text(texts, message):
    with pytest.raises(GliomaSegError, match=message):
        parse_dates(texts)


def test_column_settles_order_of_day_and_month():
    assert parse_dates(["01/02/2026", "25/06/2026"])[0] == date(2026, 2, 1)
    assert parse_dates(["01/02/26", "6/25/26"])[0] == date(2026, 1, 2)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.dates(date(1990, 1, 1), date(2060, 1, 1)), min_size=1, max_size=3),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%y-%m-%d", "%d.%m.%y %H:%M", "%Y%m%d", "%m-%d-%Y %I:%M %p"]),
)
def test_parse_dates_never_returns_another_date(dates, pattern):
    try:
        parsed, message = parse_dates([day.strftime(pattern) for day in dates]), ""
    except GliomaSegError as error:
        parsed, message = None, str(error)
    assert parsed == dates or "may be" in message


def read_list(directory, header, *rows, **options):
    path = directory / "visits.csv"
    path.write_text("\n".join([f"{header},image,mask", *(f"{row},scan.nii,mask.nii" for row in rows)]))
    return read_visit_list(path, "t1c", **options)


@pytest.mark.parametrize("column", ["patient", "Patient ID", "PatientID", "Subject", "MRN", "case"])
def test_rows_are_grouped_by_patient(tmp_path, column):
    visit_list = read_list(tmp_path, f"{column},date", "b,2026-01-01", "a,2026-01-01", "b,2026-02-01", "a,2026-03-01")
    months = {series.patient: [row.date.month for row in series.rows] for series in visit_list.patients}
    assert (months, visit_list.flags) == ({"b": [1, 2], "a": [1, 3]}, ())


@pytest.mark.parametrize(
    ("column", "first", "second", "options"),
    [
        ("baseline", "", "yes", {}),
        ("baseline", "1 Feb 2026", "1 Feb 2026", {}),
        ("timepoint", "pre-op", "Baseline", {}),
        ("baseline", "yes", "", {"baseline": "2026-02-01"}),
    ],
)
def test_list_names_its_baseline(tmp_path, column, first, second, options):
    visit_list = read_list(tmp_path, f"date,{column}", f"2026-01-01,{first}", f"2026-02-01,{second}", **options)
    assert visit_list.patients[0].baseline == date(2026, 2, 1)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (("patient,date", "a,2026-01-01", ",2026-02-01"), "Line 3 of visits.csv has no patient"),
        (("date,baseline", "2026-01-01,x", "2026-02-01,x"), "Lines 2 and 3 .* two baselines"),
        (("date,reviewed", "2026-01-01,maybe"), "'maybe' under reviewed"),
    ],
)
def test_malformed_list_is_rejected(tmp_path, lines, message):
    with pytest.raises(GliomaSegError, match=message):
        read_list(tmp_path, *lines)


def test_unused_column_is_reported(tmp_path):
    (flag,) = read_list(tmp_path, "date,cavty", "2026-01-01,cavity.nii").flags
    assert "cavty" in flag


def test_workbook_date_cells_are_read(tmp_path):
    workbook = openpyxl.Workbook()
    for row in ["Date", "Image", "Mask", "Baseline"], [date(2026, 2, 1), "a.nii", "b.nii", True]:
        workbook.active.append(row)
    workbook.save(tmp_path / "visits.xlsx")
    (series,) = read_visit_list(tmp_path / "visits.xlsx", "t1c").patients
    assert series.rows[0].date == series.baseline == date(2026, 2, 1)
