"""The platform check itself, against a local directory of empty wheels; and what an unsupported platform is told."""

import platform
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from platforms import MACOS_X86_64, PYPROJECT_PATH, WINDOWS, download_wheels, resolve_requirements

from GliomaSegLib import GliomaSegError
from GliomaSegLib.platforms import UNAVAILABLE_ON_MACOS_X86_64, check_platform_support


@pytest.fixture
def index_options(tmp_path):
    """`runtime` 2.0 has no macOS wheel. `wrapper` needs it on macOS only, which a Linux host's markers would hide."""
    for name, version, tag, requirement in [
        ("runtime", "1.0", "macosx_13_0_x86_64", ""),
        ("runtime", "2.0", "win_amd64", ""),
        ("wrapper", "1.0", "any", "Requires-Dist: runtime>=2; sys_platform == 'darwin'\n"),
    ]:
        with zipfile.ZipFile(tmp_path / f"{name}-{version}-py3-none-{tag}.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirement}"
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", metadata)
            wheel.writestr(f"{name}-{version}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: py3-none-{tag}\n")
    return ["--no-index", "--find-links", str(tmp_path)]


@pytest.mark.parametrize(("target", "expected"), [(MACOS_X86_64, "runtime==1.0"), (WINDOWS, "runtime==2.0")])
def test_resolve_requirements_selects_wheel_for_target(index_options, target, expected):
    assert resolve_requirements(["runtime"], target, "3.12", index_options=index_options) == [expected]
    assert download_wheels([expected], target, "3.12", index_options) > 0


@pytest.mark.parametrize("requirement", ["runtime>=2", "runtime>=2; sys_platform == 'darwin'", "wrapper"])
def test_resolve_requirements_fails_without_wheel_for_target(index_options, requirement, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        resolve_requirements([requirement], MACOS_X86_64, "3.12", index_options=index_options)
    assert "No solution found" in capfd.readouterr().err


def test_download_wheels_fails_without_wheel_for_target(index_options):
    with pytest.raises(subprocess.CalledProcessError):
        download_wheels(["runtime==2.0"], MACOS_X86_64, "3.12", index_options)


def test_extras_omit_exactly_the_unavailable_libraries_on_macos_x86_64():
    extras = tomllib.loads(PYPROJECT_PATH.read_text("utf-8"))["project"]["optional-dependencies"]
    requirements = [Requirement(item) for extra in extras.values() for item in extra]
    for machine, expected in ("x86_64", set(UNAVAILABLE_ON_MACOS_X86_64)), ("arm64", set()):
        environment = {"sys_platform": "darwin", "platform_machine": machine}
        assert {item.name for item in requirements if item.marker and not item.marker.evaluate(environment)} == expected


def test_check_platform_support_refuses_only_unavailable_libraries(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(sys, "platform", "linux")
    check_platform_support("torch")
    monkeypatch.setattr(sys, "platform", "darwin")
    check_platform_support("onnxruntime")
    with pytest.raises(GliomaSegError, match="no usable release for macOS x86-64"):
        check_platform_support("torch")
