"""Boots a real scene, and puts the missing modules in place."""

import os
import sys
import unittest
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")

import slicer
import slicer.util
from PySide6 import QtCore, QtWidgets

from double import editor, pythonqt, widgets

MODULE_FOLDER = Path(__file__).resolve().parents[3] / "GliomaSeg"
qt_application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])


class Application(QtCore.QObject):
    startupCompleted = QtCore.Signal()

    def __init__(self, logic):
        super().__init__()
        self.logic = logic

    def applicationLogic(self):
        return self.logic


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        pass


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        print(message)


def boot(folder=MODULE_FOLDER):
    scene, logic = slicer.vtkMRMLScene(), slicer.vtkSlicerApplicationLogic()
    slicer.mrmlScene, slicer.modules, slicer.app = scene, SimpleNamespace(), pythonqt.wrap(Application(logic))
    logic.SetMRMLScene(scene)
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
    kinds = {
        "Colors": slicer.vtkMRMLColorLogic,
        "Volumes": slicer.vtkSlicerVolumesLogic,
        "Markups": slicer.vtkSlicerMarkupsLogic,
        "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
    }
    for name, kind in kinds.items():
        module = kind()
        module.SetMRMLApplicationLogic(logic)
        logic.SetModuleLogic(name, module)
        module.SetMRMLScene(scene)
        setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda module=module: module))
    plots = Mock(["ShowChartInLayout"])
    slicer.modules.plots = SimpleNamespace(logic=lambda: plots)
    slicer.qMRMLNodeComboBox = pythonqt.Class(widgets.qMRMLNodeComboBox)
    slicer.qSlicerSegmentEditorAbstractEffect = editor.ScriptedEffect
    # These need the main window. Each keeps the real function's signature.
    for name in "setSliceViewerLayers", "resetThreeDViews", "selectModule", "getModuleWidget", "mainWindow":
        setattr(slicer.util, name, unittest.mock.create_autospec(getattr(slicer.util, name)))
    slicer.util.WaitCursor = nullcontext
    bases = ScriptedLoadableModule, ScriptedLoadableModuleWidget, ScriptedLoadableModuleTest
    ctk = widgets.ctkCollapsibleButton, widgets.ctkSliderWidget, widgets.ctkPathLineEdit
    sys.modules.update(
        {
            "qt": pythonqt.Module(),
            "ctk": SimpleNamespace(**{each.__name__: pythonqt.Class(each) for each in ctk}),
            "slicer.ScriptedLoadableModule": SimpleNamespace(**{each.__name__: each for each in bases}),
            "slicer.packaging": Mock(["pip_ensure"]),
            "SegmentEditorEffects": editor,
            "qSlicerSegmentationsEditorEffectsPythonQt": editor.effects,
        }
    )
    sys.path.insert(0, str(folder))


class User:
    """Works the panel through its visible, enabled controls."""

    def __init__(self):
        from GliomaSeg import GliomaSegWidget

        self.window = QtWidgets.QWidget()
        QtWidgets.QVBoxLayout(self.window)
        self.widget = GliomaSegWidget(pythonqt.wrap(self.window))
        self.widget.setup()
        self.window.show()
        self.panel = self.widget.panel

    def wait(self):
        quiet = 0
        while quiet < 3:
            qt_application.processEvents()
            quiet = 0 if self.panel.desk.background.busy else quiet + 1
        errors, pythonqt.slot_errors[:] = pythonqt.slot_errors[:], []
        for error in errors:
            raise error

    def buttons(self):
        return {each.text(): each for each in self.window.findChildren(QtWidgets.QAbstractButton) if each.isVisible()}

    def press(self, text, wait=True):
        assert self.buttons()[text].isEnabled()
        self.buttons()[text].click()
        if wait:
            self.wait()

    def select(self, box, text):
        box = pythonqt.unwrap(box)
        box.setCurrentIndex(box.findText(text, QtCore.Qt.MatchFlag.MatchStartsWith))
        assert box.currentIndex() >= 0
        box.activated.emit(box.currentIndex())
        self.wait()

    def choose(self, volume):
        self.panel.desk.volumes.setCurrentNode(volume)
        self.wait()

    def sees(self, text):
        return any(text in each.text() for each in self.window.findChildren(QtWidgets.QLabel) if each.isVisible())
