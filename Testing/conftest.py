import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from samples import SHARED

from GliomaSegLib.cli.main import main

# Each environment runs its own part: run.py sets up one with Slicer's libraries and one with the latest.
collect_ignore = [] if find_spec("PySide6") and find_spec("vtk") else ["slicer_layer"]


def pytest_report_header():
    return [
        "Slicer layer: " + ("left to the Python 3.12 environment" if collect_ignore else "included"),
        "real cases: " + ("included" if SHARED.is_dir() else f"not collected, as there is no {SHARED}"),
    ]


if not SHARED.is_dir():
    collect_ignore_glob = ["*real_cases*"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"A skip fails in CI: {report.longrepr}"
    return report


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path()


@pytest.fixture
def gliomaseg(here, capsys):
    """Runs a command in an empty folder and returns what it printed. With `fails`, the refusal must say that."""

    def run(*arguments, fails=None):
        status = main([*map(str, arguments), *["--debug"] * (fails is None)])
        out, err = capsys.readouterr()
        if fails is None:
            assert status == 0, err
            return out
        assert status == 1
        assert fails in err
        assert "Traceback" not in err
        assert "unexpectedly" not in err
        return err

    return run
