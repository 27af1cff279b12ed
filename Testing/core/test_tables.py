import datetime

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from GliomaSegLib import GliomaSegError
from GliomaSegLib.io.tables import read_table, read_unguarded_rows, write_table


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_read_workbook_converts_cells_to_text(tmp_path):
    rows = [["My study"], [], ["Case", "Image", "Date", "Series"], [7, "Müller.nii", datetime.date(2025, 9, 20), 3.0]]
    workbook = openpyxl.load_workbook(path := save_workbook(tmp_path / "a.XLSX", notes=[["text"]], cases=rows))
    workbook["cases"]["A4"].number_format = "000"
    workbook.save(path)
    assert read_table(path, ["image"]) == [
        (4, {"case": "007", "image": "Müller.nii", "date": "2025-09-20", "series": "3"})
    ]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"a": [["image"], ["x"]], "b": [["image"], ["y"]]}, "each of the sheets a, b"),
        ({"a": [["case", "image"], ["x", '=A2&".nii"']]}, "Cell B2 .* no stored result"),
    ],
)
def test_ambiguous_workbook_is_refused(tmp_path, sheets, message):
    with pytest.raises(GliomaSegError, match=message):
        read_table(save_workbook(tmp_path / "a.xlsx", **sheets), ["image"])


def test_written_workbook_keeps_text_and_numbers(tmp_path):
    write_table(tmp_path / "a.xlsx", [{"a": "=1+1", "b": "007", "c": 2.5, "d": "#N/A"}])
    cells = [(cell.value, cell.data_type) for cell in openpyxl.load_workbook(tmp_path / "a.xlsx").active[2]]
    assert cells == [("=1+1", "s"), ("007", "s"), (2.5, "n"), ("#N/A", "s")]


@pytest.mark.parametrize("name", ["a.nii.gz", "a.xls", "a.html", "a"])
def test_write_table_refuses_other_extensions(tmp_path, name):
    with pytest.raises(GliomaSegError, match="wrong ending"):
        write_table(tmp_path / name, [{"a": 1}])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "rows",
    ['b,"b.nii,\nc,c.nii,\n', 'b,b.nii,"big\nc,c.nii,"small"\n', 'b,b.nii,"big', 'b,"b.nii,\nc,c.nii",\n'],
)
def test_unclosed_quote_is_refused_with_line_number(tmp_path, rows):
    (tmp_path / "a.csv").write_text("case,image,notes\na,a.nii,\n" + rows)
    with pytest.raises(GliomaSegError, match=r"Line 3 .* quote"):
        read_table(tmp_path / "a.csv", ["image"])


def test_unclosed_quote_in_header_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text('case,"image\na,a.nii",\nb,b.nii\n')
    with pytest.raises(GliomaSegError, match=r"Line 1 .* quote"):
        read_table(tmp_path / "a.csv", ["image"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_offer_xlsx(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("image\nMüller.nii\n", encoding)
    with pytest.raises(GliomaSegError, match=r"not UTF-8.*\.xlsx"):
        read_table(tmp_path / "a.csv", ["image"])


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    st.lists(st.text('aé0.,;|"=-@ \n\t').map(str.strip), min_size=1, max_size=4),
    st.sampled_from(["a.csv", "a.tsv", "a.xlsx"]),
)
def test_text_round_trips(tmp_path_factory, notes, name):
    rows, path = [{"image": "a.nii", "notes": note} for note in notes], tmp_path_factory.mktemp("table") / name
    write_table(path, rows)
    assert read_unguarded_rows(path, ["image"])[1] == rows


def test_rows_joined_by_stray_quotes_are_refused(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text('case,image,notes\na,a.nii,"left\nb,b.nii,about 2"\n')
    with pytest.raises(GliomaSegError, match=r"Line 2 .* quote"):
        read_table(path, ["image"])
    path.write_text('case,image,notes\na,a.nii,"left\nsmall, faint, round"\n')
    assert read_table(path, ["image"])[0][1]["notes"] == "left\nsmall, faint, round"
