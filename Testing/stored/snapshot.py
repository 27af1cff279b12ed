"""Describes results and the public interface of whichever GliomaSeg is imported, and compares them with 0.1.0's."""

import argparse
import contextlib
import csv
import inspect
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import GliomaSegLib as lib
from GliomaSegLib.cli.arguments import parser
from GliomaSegLib.cli.main import main

STORED_DIRECTORY = Path(__file__).resolve().parent / "0.1.0"


def load_expected(name):
    return json.loads((STORED_DIRECTORY / name).read_text("utf-8"))


def describe_result(result):
    return {
        "provenance": result.provenance,
        "flags": list(result.flags),
        "segments": [
            {
                "name": segment.name,
                "colour": list(segment.colour),
                "code": str(segment.code),
                "voxel_count": int(segment.mask.voxels.sum()),
                "volume_ml": segment.mask.volume_ml,
                "centroid_ras": segment.mask.grid.to_ras(np.argwhere(segment.mask.voxels)).mean(0).tolist(),
            }
            for segment in result.segments
        ],
    }


def assert_result_matches(result, expected):
    actual = describe_result(result)
    assert actual["provenance"].items() >= expected["provenance"].items()
    assert actual["flags"] == expected["flags"]
    for actual_segment, expected_segment in zip(actual["segments"], expected["segments"], strict=True):
        assert actual_segment == {key: pytest.approx(value, abs=1e-5) for key, value in expected_segment.items()}


def describe_signature(function):
    parameters = inspect.signature(function).parameters.values()
    kinds = inspect.Parameter
    named = [
        parameter for parameter in parameters if parameter.kind in (kinds.POSITIONAL_OR_KEYWORD, kinds.KEYWORD_ONLY)
    ]
    return {
        "positional": [parameter.name for parameter in named if parameter.kind is kinds.POSITIONAL_OR_KEYWORD],
        "keywords": [parameter.name for parameter in named if parameter.kind is kinds.KEYWORD_ONLY],
        "required": [parameter.name for parameter in named if parameter.default is kinds.empty],
        "has_var_keyword": any(parameter.kind is kinds.VAR_KEYWORD for parameter in parameters),
    }


def find_signature_breaks(expected, function):
    """Return the reasons why a call that fits the `expected` signature could fail on `function`."""
    actual = describe_signature(function)
    breaks = [f"{name} is required" for name in actual["required"] if name not in expected["required"]]
    if actual["positional"][: len(expected["positional"])] != expected["positional"]:
        breaks.append(f"positional parameters are {actual['positional']}; expected {expected['positional']} first")
    if not actual["has_var_keyword"]:
        accepted = actual["positional"] + actual["keywords"]
        breaks += [f"{name} is missing" for name in expected["keywords"] if name not in accepted]
    return breaks


def is_subsequence(expected, actual):
    """Return whether `actual` holds every item of `expected`, in the same order."""
    remaining = iter(actual)
    return all(item in remaining for item in expected)


def describe_commands():
    """Return each command's positional arguments, required options, and the form of every option."""
    (subparsers,) = (action for action in parser()._actions if isinstance(action, argparse._SubParsersAction))
    return {
        name: {
            "positional": [action.dest for action in command._actions if not action.option_strings],
            "required": [
                action.option_strings[-1] for action in command._actions if action.option_strings and action.required
            ],
            "options": {
                option: {
                    "takes_value": action.nargs != 0,
                    "repeatable": isinstance(action, argparse._AppendAction),
                    "choices": list(action.choices or ()),
                }
                for action in command._actions
                for option in action.option_strings
            },
        }
        for name, command in subparsers.choices.items()
    }


def list_key_paths(value, prefix=""):
    """Return the dotted path of every key in JSON data, in order of first occurrence."""
    if isinstance(value, list):
        return list(dict.fromkeys(path for item in value for path in list_key_paths(item, prefix)))
    if isinstance(value, dict):
        return [
            path for key, item in value.items() for path in (prefix + key, *list_key_paths(item, f"{prefix}{key}."))
        ]
    return []


def run_command(command_line):
    """Return the standard output of a command, which must succeed."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*command_line.split(), "--debug"]) == 0
    return output.getvalue()


def describe_outputs(stored_directory):
    """Run the commands in the working directory; return their JSON keys, CSV columns and segment names."""
    for name in "flair.nii.gz", "t1c.nii.gz", "plain.seg.nrrd", "flair-truth.seg.nrrd":
        shutil.copy(stored_directory / name, name)
    visits = [f"{date},flair.nii.gz,flair,plain.seg.nrrd\n" for date in ("2026-01-10", "2026-06-14")]
    Path("visits.csv").write_text("".join(["date,image,sequence,mask\n", *visits]))
    shutil.copy(stored_directory / "batch" / "box.mrk.json", "box.mrk.json")
    Path("cases.csv").write_text("case,image,sequence,boxes,truth\na,flair.nii.gz,flair,box.mrk.json,plain.seg.nrrd\n")
    json_commands = (
        "compare plain.seg.nrrd flair-truth.seg.nrrd --out differences.seg.nrrd",
        "measure plain.seg.nrrd --out measure.csv",
        "radiomics plain.seg.nrrd --image flair.nii.gz --out radiomics.csv",
        "followup visits.csv",
        "try-all flair.nii.gz flair-truth.seg.nrrd --sequence flair --seed 28,12,14",
    )
    outputs = {
        f"{line.split()[0]} --json": list_key_paths(json.loads(run_command(f"{line} --json"))) for line in json_commands
    }
    run_command("batch cases.csv --method roi-svm --workers 0 --out batch")
    run_command("evaluate cases.csv --method roi-svm --out evaluation")
    run_command("segment t1c.nii.gz --sequence t1c --seed 28,12,14 --out core.seg.nrrd")
    run_command("measure core.seg.nrrd --image t1c.nii.gz --enhancing --whole plain.seg.nrrd --out split.seg.nrrd")
    for name in "measure.csv", "radiomics.csv", "batch/results.csv", "evaluation/cases.csv":
        outputs[name] = next(csv.reader(Path(name).read_text("utf-8-sig").splitlines()))
    for name in "batch/a.seg.nrrd", "core.seg.nrrd", "split.seg.nrrd", "differences.seg.nrrd":
        outputs[name] = [segment.name for segment in lib.read_result(name).segments]
    return outputs
