import shutil
import subprocess
import sys
import zipfile

import pytest
from samples import ROOT

# Stands in for Slicer's build: like the real macro, it copies each listed file to its path below one folder.
SLICER_CONFIG = """
file(TOUCH ${CMAKE_BINARY_DIR}/nothing.cmake)
foreach(name Slicer_USE_FILE Slicer_EXTENSION_GENERATE_CONFIG Slicer_EXTENSION_CPACK)
  set(${name} ${CMAKE_BINARY_DIR}/nothing.cmake)
endforeach()
set(BUILD_TESTING ON)
function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MY WITH_GENERIC_TESTS NAME "SCRIPTS;RESOURCES" ${ARGN})
  foreach(file ${MY_SCRIPTS} ${MY_RESOURCES})
    configure_file(${file} ${CMAKE_BINARY_DIR}/modules/${file} COPYONLY)
  endforeach()
endfunction()
function(slicer_add_python_unittest)
  message(STATUS "registered ${ARGN}")
endfunction()
"""


def sources(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.suffix in (".py", ".npz", ".png")}


def runs_the_demo(folder, tmp_path):
    code = f"import sys; sys.path.insert(0, {str(folder)!r}); from GliomaSegLib.cli.main import main"
    code += "; main(['demo', '--out', 'demo']); from GliomaSegLib.models import RESOURCES; print(RESOURCES)"
    done = subprocess.run([sys.executable, "-I", "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    return (tmp_path / "demo" / "outlines.png").exists() and done.stdout.splitlines()[-1].startswith(str(folder))


def test_cmake_installs_every_file_that_the_extension_needs(tmp_path):
    if not shutil.which("cmake"):
        pytest.skip("needs CMake on the PATH")
    (tmp_path / "SlicerConfig.cmake").write_text(SLICER_CONFIG)
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DSlicer_DIR={tmp_path}"]
    assert (
        "registered SCRIPT;GliomaSeg.py" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    )
    installed = tmp_path / "build" / "modules"
    beside = {f"{name}/{file}" for name in ("GliomaSegLib", "Resources") for file in sources(ROOT / name)}
    assert sources(installed) == sources(ROOT / "GliomaSeg") | beside
    assert [file.name for file in installed.glob("*.py")] == ["GliomaSeg.py"]  # Slicer loads any other as a module
    assert runs_the_demo(installed, tmp_path)


def test_the_wheel_holds_the_models_and_runs_alone(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 40e6
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert "gliomaseg = GliomaSegLib.cli.main:main" in next(tmp_path.rglob("entry_points.txt")).read_text()
    assert runs_the_demo(tmp_path / "site", tmp_path)
