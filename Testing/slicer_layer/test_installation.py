"""What GliomaSeg needs from Slicer's Python, and what it does to it."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from samples import examples, save_dicom
from stored.snapshot import STORED_DIRECTORY

import GliomaSegLib as lib
from GliomaSegLib.libraries import package_of
from GliomaSegUI import install

OPERATIONS = [
    "lbp",
    "guided",
    "compare",
    "tryAll",
    "measure",
    "splitCore",
    "followUp",
    "carryOver",
    "report",
    "train",
    "review",
]
OPERATIONS += ["a.seg.nrrd", "a.nii.gz", "a.stl", "a.seg.dcm", "a.rt.dcm"]


def run_fresh_process(directory, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "ITK_"))}
    command = [sys.executable, Path(__file__).with_name("fresh_process.py"), *arguments]
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return json.loads((directory / "output.json").read_text())


@pytest.fixture(scope="module")
def import_effects(tmp_path_factory):
    return run_fresh_process(tmp_path_factory.mktemp("imports"))


@pytest.fixture(scope="module")
def library_records(tmp_path_factory):
    directory = tmp_path_factory.mktemp("libraries")
    save_dicom(lib.read_scan(STORED_DIRECTORY / "flair.nii.gz"), directory / "dicom")
    batch_directory = shutil.copytree(
        STORED_DIRECTORY / "batch", directory / "batch", ignore=shutil.ignore_patterns("out")
    )
    lib.batch(batch_directory / "cases.csv", "roi-svm", batch_directory / "out")
    return run_fresh_process(directory, *OPERATIONS)


def test_import_leaves_process_state_unchanged(import_effects):
    assert import_effects["after"] == import_effects["before"]


def test_telemetry_is_disabled_before_onnxruntime_loads(import_effects):
    assert import_effects["telemetry_settings"] == ["1"]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_operation_requests_libraries_before_importing_them(library_records, operation):
    assert library_records[operation]["unrequested"] == []


def test_classical_method_requests_no_library(library_records):
    assert library_records["lbp"]["requested"] == []


def test_offline_commands_list_every_requested_library(library_records):
    expected = {package_of(module) for record in library_records.values() for module in record["requested"]}
    commands = re.findall(
        r"^PythonSlicer -m pip \w+ .*pins.txt (.+)$", "".join(examples("install.md", "console")), re.M
    )
    package_lists = [set(command.split()) for command in commands]
    # pictologics has commands of its own, as it cannot be installed on macOS.
    assert [packages >= expected for packages in package_lists if packages != {"pictologics"}] == [True, True]
    assert [packages for packages in package_lists if "pictologics" in packages] == [{"pictologics"}] * 2


@pytest.mark.parametrize("action", [lambda: install.ensureLibraries(["pictologics"]), install.ensureTorch])
def test_unavailable_library_is_refused_without_installing(monkeypatch, action):
    pip_ensure = sys.modules["slicer.packaging"].pip_ensure
    pip_ensure.reset_mock()
    with monkeypatch.context() as patch:
        patch.setattr(install, "find_spec", lambda _name: None)
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(platform, "machine", lambda: "x86_64")
        with pytest.raises(lib.GliomaSegError, match="macOS x86-64"):
            action()
    pip_ensure.assert_not_called()
