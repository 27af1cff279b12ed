"""Checks that need a Python in which GliomaSeg has not been imported. `test_installation.py` runs them."""

import builtins
import importlib
import json
import logging
import os
import pkgutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from double import application
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
# What Slicer 5.12 provides, of the libraries that the project could import.
BUNDLED_MODULES = {"numpy", "scipy", "SimpleITK", "pydicom", "highdicom", "PIL", "dateutil", "packaging"}
HOST_MODULES = {"slicer", "vtk", "vtkmodules", "qt", "ctk", "GliomaSeg", "GliomaSegLib", "GliomaSegUI"}


def get_process_state():
    return {
        "environment": {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"},
        "logging": [logging.root.level, len(logging.root.handlers), logging.root.manager.disable],
        "warnings": [
            repr(warnings.showwarning),
            [repr(item) for item in warnings.filters if item[1:4:2] == (None, None) and item[2] is Warning],
        ],
        "numpy": [np.geterr(), repr(np.get_printoptions())],
        "itk": [sitk.ProcessObject.GetGlobalWarningDisplay(), sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()],
        "pydicom": [pydicom.config.settings.reading_validation_mode, pydicom.config.settings.writing_validation_mode],
        "pillow": Image.MAX_IMAGE_PIXELS,
        "hooks": [repr(sys.excepthook), sys.getrecursionlimit(), sys.getswitchinterval()],
    }


def record_import_effects():
    """Import every module that Slicer could, and run a network. Return the state before and after."""
    telemetry_settings = []

    class ImportSpy:
        def find_spec(self, name, *_arguments):
            if name.endswith("onnxruntime_pybind11_state"):
                telemetry_settings.append(os.environ.get("ORT_DISABLE_TELEMETRY"))

    sys.meta_path.insert(0, ImportSpy())
    before = get_process_state()
    logic = importlib.import_module("GliomaSeg").GliomaSegLogic()
    volume = logic.loadSample()["volume"]
    logic.prepare(volume)
    logic.export("tumour.nii.gz", volume, logic.segment(volume, seeds=[[28, 12, 14]]))
    importlib.import_module("GliomaSegLib").read_scan("tumour.nii.gz")
    for package in (
        "GliomaSegUI",
        "GliomaSegLib.io",
        "GliomaSegLib.analysis",
        "GliomaSegLib.report",
        "GliomaSegLib.cohort",
    ):
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
            importlib.import_module(f"{package}.{module.name}")
    return {"before": before, "after": get_process_state(), "telemetry_settings": telemetry_settings}


def run_operation(name):
    """Run one operation of the panel on a small scan, with freshly imported GliomaSeg modules."""
    from GliomaSeg import GliomaSegLogic

    slicer = importlib.import_module("slicer")
    logic, stored = GliomaSegLogic(), ROOT / "Testing" / "stored" / "0.1.0"
    sequence, mask_name = ("t1c", "split") if name == "splitCore" else ("flair", "plain")
    volume = slicer.modules.volumes.logic().AddArchetypeVolume(str(stored / f"{sequence}.nii.gz"), sequence)
    mask = slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(stored / f"{mask_name}.seg.nrrd"))
    visits, seeds = [(date, volume, mask) for date in ("2026-01-10", "14 June 2026")], [[28, 12, 14]]

    def open_review():
        user = application.User()
        user.panel.reviewing.folder.currentPath = "batch/out"
        for button in "Open", "Accept":
            user.press(button)
        assert user.panel.reviewing.node, user.panel.desk.status.text
        user.widget.cleanup()
        WINDOWS.append(user)

    return {
        "lbp": lambda: logic.segment(volume, "lbp", seeds=seeds),
        "guided": lambda: logic.segment(volume, seeds=seeds),
        "compare": lambda: logic.compare(mask, mask),
        "tryAll": lambda: logic.tryAll(volume, mask, seeds=seeds),
        "measure": lambda: logic.measure(mask),
        "splitCore": lambda: logic.splitCore(volume, mask),
        "followUp": lambda: logic.followUp(visits),
        "carryOver": lambda: logic.carryOver(volume, mask, volume),
        "report": lambda: logic.report("report.html", volume, mask, mask, visits),
        "train": lambda: logic.train([(volume, mask)], "ls-svm", "model.npz"),
        "review": open_review,
    }.get(name, lambda: logic.export(name, volume, mask, dicom="dicom" if name.endswith(".dcm") else None))()


def record_missing_libraries(operation_names):
    """Return, for each operation, the libraries that it asked Slicer to install and those that it imported unasked."""
    import_statement, import_module = builtins.__import__, importlib.import_module
    requested, unrequested = set(), set()

    def check_import(name, importer):
        library = name.partition(".")[0]
        is_available = library in BUNDLED_MODULES | HOST_MODULES | sys.stdlib_module_names | requested
        if importer.startswith("GliomaSeg") and not is_available:
            unrequested.add(library)

    def spy_on_statement(name, namespace=None, *arguments, **keywords):
        check_import(name, (namespace or {}).get("__name__", ""))
        return import_statement(name, namespace, *arguments, **keywords)

    def spy_on_function(name, package=None):
        check_import(name, sys._getframe(1).f_globals["__name__"])
        return import_module(name, package)

    builtins.__import__, importlib.import_module = spy_on_statement, spy_on_function
    records = {}
    for name in operation_names:
        for module_name in [module_name for module_name in sys.modules if module_name.startswith("GliomaSeg")]:
            del sys.modules[module_name]
        requested.clear()
        unrequested.clear()
        import_module("GliomaSeg")
        install = import_module("GliomaSegUI.install")
        install.ensureLibraries, install.absent = requested.update, lambda modules: set(modules) - requested
        run_operation(name)
        records[name] = {"requested": sorted(requested), "unrequested": sorted(unrequested)}
        sys.modules["slicer"].mrmlScene.Clear(0)
    return records


WINDOWS = []  # node selectors keep observing the scene

if __name__ == "__main__":
    application.boot()
    output = record_missing_libraries(sys.argv[1:]) if sys.argv[1:] else record_import_effects()
    Path("output.json").write_text(json.dumps(output))
