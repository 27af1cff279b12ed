"""What the manual of version 0.1.0 documents is still there. Additions pass; removals, renames and reorderings fail."""

import contextlib

import pytest
from stored.snapshot import (
    STORED_DIRECTORY,
    describe_commands,
    describe_outputs,
    find_signature_breaks,
    is_subsequence,
    load_expected,
)

import GliomaSegLib as lib

EXPECTED = load_expected("interface.json")


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("outputs")):
        return describe_outputs(STORED_DIRECTORY)


@pytest.mark.parametrize("name", EXPECTED["signatures"])
def test_function_accepts_documented_call(name):
    assert find_signature_breaks(EXPECTED["signatures"][name], getattr(lib, name)) == []


def test_train_accepts_options_as_keywords(tmp_path):
    keywords = {"seed": 1, "validation": 0, "steps": 0, "rate": 0, "batch": 0, "architecture": "zoom", "start_from": ""}
    model = lib.train(STORED_DIRECTORY / "pack.npz", "ls-svm", tmp_path / "model.npz", **keywords)
    assert model.details["seed"] == 1


def test_types_have_documented_attributes():
    result = lib.read_result(STORED_DIRECTORY / "plain.seg.nrrd")
    assert result.only(names=["Whole tumour"]).array().shape == result.grid.shape
    assert result.mask.holds(ras=[28, 12, 14])
    assert result.mask.on(grid=result.grid).sum() == result.mask.lesions()[0].voxels.sum()
    assert lib.Box.between([0, 0, 0], [2, 4, 6]).centre_ras.tolist() == [1, 2, 3]
    assert issubclass(lib.Cancelled, lib.GliomaSegError)


@pytest.mark.parametrize("name", EXPECTED["commands"])
def test_command_accepts_documented_options(name):
    expected, actual = EXPECTED["commands"][name], describe_commands()[name]
    assert actual["positional"] == expected["positional"]
    assert set(actual["required"]) <= set(expected["required"])
    for option, expected_form in expected["options"].items():
        actual_form = actual["options"][option]
        assert actual_form["takes_value"] == expected_form["takes_value"], option
        assert actual_form["repeatable"] >= expected_form["repeatable"], option
        assert not actual_form["choices"] or set(actual_form["choices"]) >= set(expected_form["choices"]), option


@pytest.mark.parametrize("name", EXPECTED["outputs"])
def test_output_has_recorded_keys_in_order(outputs, name):
    assert is_subsequence(EXPECTED["outputs"][name], outputs[name]), f"expected {EXPECTED['outputs'][name]}"


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda path, grid=None, added=None, *, overwrite=False, also_added=0: None, True),
        (lambda path, grid=None: None, False),
        (lambda file, grid=None, *, overwrite=False: None, False),
        (lambda path, added=None, grid=None, *, overwrite=False: None, False),
        (lambda path, grid, *, overwrite=False: None, False),
    ],
    ids=["added", "removed", "renamed", "reordered", "made required"],
)
def test_find_signature_breaks_allows_only_additions(function, is_compatible):
    expected = {"positional": ["path", "grid"], "keywords": ["overwrite"], "required": ["path"]}
    assert (find_signature_breaks(expected, function) == []) is is_compatible


@pytest.mark.parametrize(("actual", "expected"), [("axbc", True), ("ac", False), ("aBc", False), ("acb", False)])
def test_is_subsequence_allows_only_additions(actual, expected):
    assert is_subsequence("abc", actual) is expected
