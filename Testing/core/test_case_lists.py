from pathlib import Path

import numpy as np
import pytest
from samples import ball_scan, save_scan

from GliomaSegLib import GliomaSegError, Scan
from GliomaSegLib.cohort.cases import read_cases
from GliomaSegLib.io.tables import table_text
from GliomaSegLib.notices import InputWarning


@pytest.mark.parametrize(
    "text",
    [
        "case,image,sequence\n007,scans/a.nii,flair\n",
        "\ufeffCase;Image;Sequence;\r\n007;scans\\a.nii;flair;\r\n;;;\r\n",
        'My study\t\t\n\n" CASE "\tIMAGE\tSequence\n\n007 \t"scans/a.nii"\tflair',
        'sep=;\nnotes;sequence;image;case\n"two\nlines";flair;scans/a.nii;007\n',
        "case, image, sequence\r007, scans/a.nii, flair\r",
    ],
)
def test_a_list_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    (case,) = read_cases(tmp_path / "list.csv")
    assert (case.name, case.image, case.sequence) == ("007", tmp_path / "scans" / "a.nii", "flair")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"case,scan\na,b\n", "no header row"),
        (b"case,image\n", "no rows"),
        (b"image,Image\na,b\n", "two columns"),
        (b"case,image\na,b,c\n", "Line 2"),
        ("case,image\na,b\n".encode("utf-16"), "not UTF-8"),
        (b"case,image\n" + b"a,b\n" * 100_001, "over 100,000 rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unclear_list_names_the_cause(tmp_path, data, message):
    (tmp_path / "list.csv").write_bytes(data)
    with pytest.raises(GliomaSegError, match=message):
        read_cases(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("stem", "scans", "core", "whole"), [("B21_1_", ("flair", "t1ce"), 3, 4), ("B-GLI-1-", ("t2f", "t1c"), 2, 3)]
)
def test_a_brats_folder_gives_each_sequence_its_labels(tmp_path, stem, scans, core, whole):
    scan, labels = ball_scan(), np.zeros(ball_scan().grid.shape, np.uint8)
    labels[0, 0, :4] = 1, 2, 3, 4
    for name in (*scans, "t2"):
        save_scan(scan, tmp_path / "patient" / f"{stem}{name}.nii.gz")
    save_scan(Scan(labels, scan.grid), tmp_path / "patient" / f"{stem}seg.nii.gz")
    for sequence, count in ("t1c", core), ("flair", whole):
        (case,) = read_cases(tmp_path, sequence)
        assert (case.name, case.truth(scan.grid).voxels.sum()) == (stem[:-1], count)


def test_a_bids_folder(tmp_path):
    for name in (
        "sub-1/anat/sub-1_FLAIR",
        "sub-1/anat/sub-1_T1w",
        "sub-1/anat/sub-1_ce-gad_T1w",
        "derivatives/sub-1_FLAIR",
    ):
        save_scan(ball_scan(), tmp_path / f"{name}.nii.gz")
    assert [case.image.relative_to(tmp_path) for case in read_cases(tmp_path)] == [
        Path("sub-1/anat/sub-1_FLAIR.nii.gz")
    ]
    assert [(case.name, case.patient) for case in read_cases(tmp_path, "T1-CE")] == [("sub-1_ce-gad", "sub-1")]


def test_text_stays_text_in_a_spreadsheet():
    rows = [{"a": "=1+1", "b": "@x", "c": "-2+3", "d": -2.5}]
    assert table_text(rows).splitlines()[1] == "'=1+1,'@x,'-2+3,-2.5"


def test_whole_numbers_may_have_a_decimal_point(tmp_path):
    (tmp_path / "list.csv").write_text("image,series,truth_labels\na,3.0,1.0 4.0\nb,1.2.840.0,\n")
    assert [(case.series, case.truth_labels) for case in read_cases(tmp_path / "list.csv")] == [
        ("3", (1, 4)),
        ("1.2.840.0", ()),
    ]


def test_fractional_label_is_refused(tmp_path):
    (tmp_path / "list.csv").write_text("image,truth_labels\na,1.4\n")
    with pytest.raises(GliomaSegError, match=r"Line 2 .* whole numbers"):
        read_cases(tmp_path / "list.csv")


def save_brats_case(directory, name, voxel_counts):
    """Label n has the nth of `voxel_counts`."""
    labels = np.zeros(ball_scan().grid.shape, np.uint8)
    labels[0, 0, : sum(voxel_counts)] = np.repeat(np.arange(len(voxel_counts)) + 1, voxel_counts)
    for suffix in "t2f", "t1c":
        save_scan(ball_scan(), directory / name / f"{name}-{suffix}.nii.gz")
    save_scan(Scan(labels, ball_scan().grid), directory / name / f"{name}-seg.nii.gz")


def test_visits_of_one_brats_patient_share_the_patient(tmp_path):
    names = ["BraTS-GLI-00001-000", "BraTS-GLI-00001-001", "BraTS-GLI-00002-000"]
    for name in names:
        save_brats_case(tmp_path, name, [1])
    (tmp_path / "list.csv").write_text("image\n" + "\n".join(f"{name}/{name}-t2f.nii.gz" for name in names))
    for source in tmp_path, tmp_path / "list.csv":
        assert [case.patient for case in read_cases(source)] == ["BraTS-GLI-00001"] * 2 + ["BraTS-GLI-00002"]


@pytest.mark.parametrize(("sequence", "expected"), [("t1c", [7, 3]), ("flair", [15, 3])])
def test_paediatric_2024_labels(tmp_path, sequence, expected):
    save_brats_case(tmp_path, "BraTS-PED-00001-000", [1, 2, 4, 8])
    save_brats_case(tmp_path, "BraTS-PED-00002-000", [1, 2])
    assert [case.truth(ball_scan().grid).voxels.sum() for case in read_cases(tmp_path, sequence)] == expected


def test_paediatric_2023_labels(tmp_path):
    save_brats_case(tmp_path / "BraTS2023-PED", "BraTS-PED-00001-000", [1, 2, 4])
    assert read_cases(tmp_path, "t1c")[0].truth(ball_scan().grid).voxels.sum() == 5


def test_case_without_the_sequence_is_reported(tmp_path):
    for name in "a_flair", "b_t1ce":
        save_scan(ball_scan(), tmp_path / f"{name}.nii.gz")
    with pytest.warns(InputWarning, match="no flair scan and were not used: b"):
        read_cases(tmp_path)
