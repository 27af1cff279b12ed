"""Label values become structures, and comparisons use the same structure on both sides."""

import json

import nibabel
import numpy as np
import pytest
from samples import ROOT, ellipsoid, grid_of, head

from GliomaSegLib import GliomaSegError, Result, Scan, Segment, Structure, compare, export, read_result
from GliomaSegLib.analysis.comparable import select_comparable
from GliomaSegLib.cli.main import main
from GliomaSegLib.io.images import write_scan
from GliomaSegLib.label_schemes import has_unidentified_labels, is_scheme_flag

GRID = grid_of((30, 30, 30), (2, 2, 2))
NECROSIS, CORE, WHOLE = (ellipsoid(GRID, (0, 0, 0), radius) for radius in (6, 11, 17))
CAVITY = ellipsoid(GRID, (20, 0, 0), 7).without(WHOLE)
NESTED = ["non-enhancing", "enhancing", "oedema"]
pytestmark = pytest.mark.usefixtures("here")


def write_labels(name, values, masks=(NECROSIS, CORE, WHOLE, CAVITY)):
    """Write nested necrosis, enhancing tumour and oedema, and an adjacent cavity, with the label values `values`."""
    labels = np.select([mask.on(GRID) for mask in masks[: len(values)]], values).astype(np.int16)
    write_scan(Scan(labels, GRID), name)
    return name


def get_structures(result, values):
    return [result.only([value]).segments[0].structure for value in values]


def make_result(structure, mask, source=None):
    return Result((Segment.from_structure(structure, mask, source),), GRID)


@pytest.mark.parametrize("values", [(1, 3, 2), (1, 4, 2), (2, 1, 3)])
def test_nested_labels_are_recognised_and_keep_their_values(values):
    result = read_result(write_labels("a.nii", values))
    assert get_structures(result, values) == NESTED
    assert list(map(is_scheme_flag, result.flags)) == [True]
    export(result, "b.seg.nrrd")
    export(read_result("b.seg.nrrd"), "c.nii")
    assert np.array_equal(nibabel.load("c.nii").get_fdata(), nibabel.load("a.nii").get_fdata())


@pytest.mark.parametrize("values", [(2, 1, 4), (3, 1, 2), (2, 3, 1), (1, 3, 2, 4), (1, 2), (1, 2, 2, 4), (5, 6, 7)])
def test_ambiguous_labels_are_flagged(values):
    result = read_result(write_labels("a.nii", values))
    assert has_unidentified_labels(result)
    assert {segment.structure for segment in result.segments} == {Structure.UNKNOWN}


def test_split_core_of_first_release_exports_with_brats_values():
    result = read_result(ROOT / "Testing/stored/0.1.0/split.seg.nrrd")
    export(result, "a.nii")
    labels = nibabel.load("a.nii").get_fdata().T
    for name, value in ("Enhancing tumour", 3), ("Non-enhancing core", 1):
        assert np.array_equal(labels == value, result.only([name]).array())
        assert (labels == value).any()


def test_separate_lesions_are_not_a_scheme():
    lesions = [ellipsoid(GRID, (offset, 0, 0), 6) for offset in (-18, 0, 18)]
    result = read_result(write_labels("a.nii", (1, 2, 3), lesions))
    assert (result.flags, get_structures(result, (1, 2, 3))) == ((), ["unknown"] * 3)


def test_file_name_identifies_edition():
    result = read_result(write_labels("BraTS-GLI-02001-100-seg.nii.gz", (1, 3, 2, 4)))
    assert get_structures(result, (1, 3, 2, 4)) == [*NESTED, "cavity"]


@pytest.mark.parametrize(
    "labels",
    ["BraTS-pediatric", "2=necrosis 1.0=enhancing tumour; 4=edema,9=cavity", {2: "netc", 1: "et", 4: Structure.OEDEMA}],
)
def test_labels_parameter_sets_structures(labels):
    result = read_result(write_labels("a.nii", (2, 1, 4)), labels=labels)
    assert (get_structures(result, ("2.0", 1.0, 4)), result.flags) == (NESTED, ())


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("brats", "cannot be"),
        ("1=liver", "not known"),
        ("1=et", "no structure for segment 2"),
        ("brats-2021", "label 3"),
    ],
)
def test_invalid_labels_are_refused(labels, message):
    with pytest.raises(GliomaSegError, match=message):
        read_result(write_labels("a.nii", (1, 3, 2)), labels=labels)


@pytest.mark.parametrize("options", [["--segment", "4"], ["--reference-segment", "3"], ["--segment", "enhancing"]])
def test_compare_command_selects_same_structure_across_editions(options, capsys):
    assert (
        main(["compare", write_labels("a.nii", (1, 4, 2)), write_labels("b.nii", (1, 3, 2)), "--json", *options]) == 0
    )
    comparison = json.loads(capsys.readouterr().out)
    assert (comparison["dice"], comparison["reference_ml"]) == (1, pytest.approx(CORE.without(NECROSIS).volume_ml))


def test_compare_selects_same_value_of_unknown_labels():
    result, reference = read_result(write_labels("a.nii", (5, 6, 7))), read_result(write_labels("b.nii", (5, 6, 8)))
    assert select_comparable(result, reference, [5])[1].volume_ml == pytest.approx(NECROSIS.volume_ml)
    with pytest.raises(GliomaSegError, match="Nothing in"):
        select_comparable(result, reference, [7])


@pytest.mark.parametrize(("structure", "mask"), [(Structure.CORE, CORE), (Structure.WHOLE, WHOLE)])
def test_compare_extracts_structure_from_label_map_without_cavity(structure, mask):
    reference = read_result(write_labels("a.nii", (1, 3, 2, 4)), labels="brats-2023")
    for comparison in (
        compare(make_result(structure, mask), reference),
        compare(reference, make_result(structure, mask)),
    ):
        assert comparison.dice == 1
        assert "Label 4" in comparison.flags[0]


def test_compare_refuses_value_that_only_one_side_identifies():
    adult, paediatric = read_result(write_labels("a.nii", (1, 4, 2))), read_result(write_labels("b.nii", (2, 1, 4)))
    for result, reference in (adult, paediatric), (paediatric, adult):
        with pytest.raises(GliomaSegError, match="Nothing in"):
            select_comparable(result, reference, [4])


def test_compare_counts_absent_brats_label_as_missed():
    result = read_result(write_labels("a.nii", (1, 3)), labels="brats-2023")
    comparison = compare(result, read_result(write_labels("b.nii", (1, 3, 2))))
    assert comparison.recall == pytest.approx(CORE.volume_ml / WHOLE.volume_ml)


def test_compare_refuses_other_structure_unless_both_are_selected():
    core, whole = make_result(Structure.CORE, CORE), make_result(Structure.WHOLE, WHOLE)
    for reference in whole, make_result(Structure.CAVITY, CAVITY), read_result(write_labels("a.nii", (5, 6, 7))):
        with pytest.raises(GliomaSegError, match="but the reference is"):
            compare(core, reference)
    assert "Different structures" in select_comparable(core, whole, ["core"], ["whole"])[2][0]


def test_compare_refuses_masks_of_different_scans():
    result, reference = (make_result(Structure.WHOLE, WHOLE, head("flair", seed).scan.identity) for seed in (0, 1))
    with pytest.raises(GliomaSegError, match="another scan"):
        compare(result, reference)


def test_large_necrosis_beside_small_oedema_is_not_read_as_oedema():
    oedema = ellipsoid(GRID, (12, 0, 0), 5)
    enhancing = ellipsoid(GRID, (3, 0, 0), 6)
    result = read_result(write_labels("a.nii", (3, 1, 2), (enhancing, oedema, WHOLE)))
    assert has_unidentified_labels(result)


def test_enhancing_nodule_in_core_is_not_read_as_first_release_necrosis():
    nodule = ellipsoid(GRID, (6, 0, 0), 6)
    assert has_unidentified_labels(read_result(write_labels("a.nii", (2, 1, 3), (nodule, CORE, WHOLE))))


@pytest.mark.parametrize(
    ("values", "expected"), [((2, 3, 1), ["unknown"] * 3), ((1, 4, 2), ["unknown"] * 3), ((2, 1, 3), NESTED)]
)
def test_file_name_does_not_outweigh_nesting(values, expected):
    assert get_structures(read_result(write_labels("BraTS-GLI-00001-000.nii.gz", values)), values) == expected


def test_compare_flags_or_refuses_single_label_of_unknown_structure():
    result = read_result(write_labels("a.nii", (1, 4, 2)))
    flags = select_comparable(result, read_result(write_labels("b.nii", (1,), [WHOLE])), [4])[2]
    assert "unknown structure was compared with enhancing tumour" in flags[-1]
    with pytest.raises(GliomaSegError, match="Nothing in"):
        select_comparable(result, read_result(write_labels("c.nii", (2,), [WHOLE])), [4])
