"""Set up whatever is needed, inside the checkout, and run the product or its checks. Needs only Python.

python run.py demo --out demo   any `gliomaseg` command
python run.py test              all the tests; further arguments go to pytest
python run.py lint              ruff and mypy
python run.py platforms         check that the dependencies resolve on macOS and Windows
python run.py benchmark         our speed beside the peers'
"""

import os
import shutil
import subprocess
import sys
import venv
from ctypes.util import find_library
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
LATEST, SLICERS = (ROOT / ".python-version").read_text().strip(), "3.12"
EXTRAS = ["--extra", "radiomics", "--extra", "cluster", "--group", "test"]
# Every other test also runs on Slicer's Python and library versions.
LATEST_ONLY_TESTS = ["Testing/commands", "Testing/project", "Testing/stored/test_interface.py"]
MESA = "libegl1 libegl-mesa0 libgl1-mesa-dri libgl1 libxkbcommon0 libdbus-1-3 libfontconfig1"


def program(environment: Path, name: str) -> str:
    return str(environment / ("Scripts" if os.name == "nt" else "bin") / name)


def uv(*arguments: str, check: bool = True) -> bool:
    """uv finds or fetches each Python, and installs quickly."""
    if not shutil.which(program(HOME / "uv", "uv")):
        venv.create(HOME / "uv", with_pip=True)
        subprocess.run([program(HOME / "uv", "python"), "-m", "pip", "install", "--quiet", "uv"], check=True)
    command = [program(HOME / "uv", "uv"), "--quiet", "--system-certs", *arguments]
    return subprocess.run(command, cwd=ROOT, check=check).returncode == 0


def environment(name: str, version: str, *wanted: str, required: bool = True) -> str | None:
    """The Python of an environment that holds the checkout and the wanted extras."""
    folder = HOME / name
    python, stamp = program(folder, "python"), folder / "made-from"
    recipe = f"{version} {wanted}\n{(ROOT / 'pyproject.toml').read_text('utf-8')}"
    if not (stamp.exists() and stamp.read_text("utf-8") == recipe):
        print(f"Setting up {folder} with Python {version}", file=sys.stderr)
        # pyenv hides every version but the selected one from the PATH.
        hidden = sorted(
            Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(f"versions/{version}.*/bin/python")
        )
        made = uv("venv", "--clear", "--python", str(hidden[-1]) if hidden else version, str(folder), check=required)
        if not (
            made
            and uv("pip", "install", "--python", python, "-r", "pyproject.toml", "-e", ".", *wanted, check=required)
        ):
            return None
        stamp.write_text(recipe, "utf-8")
    return python


def call(python: str | None, *arguments: str, cwd: Path | None = ROOT) -> int:
    assert python
    return subprocess.run([python, *arguments], cwd=cwd, check=False).returncode


def latest() -> str | None:
    return environment("latest", LATEST, *EXTRAS, "--extra", "torch", "--group", "lint")


def slicers() -> str | None:
    return environment("slicer", SLICERS, *EXTRAS, "--group", "slicer", required=False)


def test(arguments: list[str]) -> int:
    """The core and the command line on the latest libraries; the core and the Slicer layer on Slicer's."""
    statuses = [call(latest(), "-m", "pytest", *arguments)]
    if sys.platform == "linux" and not find_library("EGL_mesa"):
        skipped = f"its views need Mesa (apt-get install {MESA})"
    elif python := slicers():
        statuses.append(call(python, "-m", "pytest", *(f"--ignore={path}" for path in LATEST_ONLY_TESTS), *arguments))
        skipped = ""
    else:
        skipped = f"Python {SLICERS} with slicer-core could not be set up"
    if skipped:
        print(f"SKIPPED Testing/slicer_layer, and Testing/core and Testing/stored on Python {SLICERS}: {skipped}.")
        statuses.append(int(bool(os.environ.get("CI"))))
    nothing_selected = 5
    return int(any(status not in (0, nothing_selected) for status in statuses) or 0 not in statuses)


def lint() -> int:
    python = latest()
    return max(call(python, "-m", *command) for command in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]))


def benchmark(arguments: list[str]) -> int:
    python = environment("peers", LATEST, "--extra", "torch", "--extra", "radiomics", "--group", "peers")
    return call(python, "-m", "benchmarks.speed", "--slicer-python", slicers() or "", *arguments)


def main(arguments: list[str]) -> int:
    match arguments:
        case ["test", *rest]:
            return test(rest)
        case ["lint"]:
            return lint()
        case ["platforms"]:
            return call(latest(), "Testing/project/platforms.py")
        case ["benchmark", *rest]:
            return benchmark(rest)
    full = arguments[:1] in (["train"], ["radiomics"]) or any(
        each.startswith(("--gpu", "--scheduler")) for each in arguments
    )
    return call(latest() if full else environment("plain", LATEST), "-m", "GliomaSegLib", *arguments, cwd=None)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
