"""Checks that the project's dependencies resolve on macOS and Windows. It needs the package index: `run.py platforms`.

pip evaluates environment markers for the host, whatever `--platform` says. So uv resolves for the target, from metadata
alone, and `pip download --platform --no-deps` then fetches that resolution, less the libraries that Slicer bundles.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PYPROJECT_PATH = Path(__file__).resolve().parents[2] / "pyproject.toml"
SLICER_PYTHON_VERSION = "3.12"
PYTHON_VERSIONS = (SLICER_PYTHON_VERSION, "3.13")  # for 3.14, highdicom's pyjpegls has no wheel on any platform
MACOS_VERSION = "14.0"  # the oldest that Slicer 5.12 runs on


@dataclass(frozen=True)
class Target:
    """A platform, as uv and pip name it."""

    triple: str
    wheel_tag: str


MACOS_X86_64 = Target("x86_64-apple-darwin", "macosx_14_0_x86_64")
MACOS_ARM64 = Target("aarch64-apple-darwin", "macosx_14_0_arm64")
WINDOWS = Target("x86_64-pc-windows-msvc", "win_amd64")


def get_package_name(requirement):
    return canonicalize_name(Requirement(requirement).name)


def resolve_requirements(requirements, target, python_version, constraints=(), index_options=()):
    """Return the pinned wheels that `requirements` resolve to on `target`. Raise CalledProcessError if there are none."""
    with tempfile.TemporaryDirectory() as directory:
        constraints_path = Path(directory, "constraints.txt")
        constraints_path.write_text("\n".join(constraints))
        command = [
            sys.executable,
            "-m",
            "uv",
            "--quiet",
            "--system-certs",
            "--no-python-downloads",
            "pip",
            "compile",
            "-",
        ]
        command += ["--python", sys.executable, "--python-platform", target.triple, "--python-version", python_version]
        command += ["--only-binary", ":all:", "--no-annotate", "--no-header", "-c", constraints_path, *index_options]
        output_path = Path(directory, "resolved.txt")
        environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": MACOS_VERSION}
        subprocess.run(
            [*command, "-o", output_path], input="\n".join(requirements), text=True, env=environment, check=True
        )
        return output_path.read_text().split()


def download_wheels(pins, target, python_version, index_options=()):
    """Return the size in bytes of the wheels that pip downloads for `pins`. Raise CalledProcessError if one is missing."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-deps"]
        command += ["--only-binary", ":all:", "--platform", target.wheel_tag, "--python-version", python_version]
        subprocess.run([*command, "--dest", directory, *index_options, *pins], check=True)
        return sum(path.stat().st_size for path in Path(directory).iterdir())


def check_platforms(pyproject_path=PYPROJECT_PATH):
    pyproject = tomllib.loads(pyproject_path.read_text("utf-8"))
    required = pyproject["project"]["dependencies"]
    with_extras = required + [
        item for extra in pyproject["project"]["optional-dependencies"].values() for item in extra
    ]
    slicer_pins = [item for item in pyproject["dependency-groups"]["slicer"] if "==" in item]
    bundled_names = set(map(get_package_name, slicer_pins))
    for target, python_version in product((MACOS_X86_64, MACOS_ARM64, WINDOWS), PYTHON_VERSIONS):
        pins = resolve_requirements(with_extras, target, python_version)
        print(f"{target.wheel_tag}, Python {python_version}, every extra: {len(pins)} packages resolve")
    for target in MACOS_X86_64, WINDOWS:
        resolve_requirements(with_extras, target, SLICER_PYTHON_VERSION, slicer_pins)
        pins = resolve_requirements(required, target, SLICER_PYTHON_VERSION, slicer_pins)
        missing_pins = [pin for pin in pins if get_package_name(pin) not in bundled_names]
        byte_count = download_wheels(missing_pins, target, SLICER_PYTHON_VERSION)
        print(
            f"{target.wheel_tag}, Slicer's versions: pip downloaded {len(missing_pins)} wheels, {byte_count / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    check_platforms(*map(Path, sys.argv[1:]))
