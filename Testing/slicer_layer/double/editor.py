"""The host of a scripted Segment Editor effect, backed by Slicer's real editor logic."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import slicer
from PySide6 import QtWidgets

from double.pythonqt import unwrap

Logic = slicer.vtkSlicerSegmentEditorLogic
registered = []


class AbstractScriptedSegmentEditorEffect:
    def __init__(self, scriptedEffect):
        self.scriptedEffect = scriptedEffect

    def register(self):
        registered.append(self.scriptedEffect)

    def xyToRas(self, xy, viewWidget):
        return list(viewWidget.node.GetXYToRAS().MultiplyPoint([*xy, 0, 1])[:3])


class ScriptedEffect:
    __slots__ = ("editor", "form", "frame", "logic", "name", "perSegment", "python", "title")
    NotConfirmed, ConfirmedWithoutDialog, ConfirmedWithDialog = range(3)
    ModificationModeAdd, ModificationModeRemove = Logic.ModificationModeAdd, Logic.ModificationModeRemove

    def __init__(self, _parent):
        self.frame = QtWidgets.QWidget()
        self.form = QtWidgets.QFormLayout(self.frame)

    def setPythonSource(self, path):
        assert "\\" not in path
        self.python = runpy.run_path(path)[Path(path).stem](self)

    def self(self):
        return self.python

    def open(self, volume, segmentation, segmentId):
        """What the editor widget does when the effect is chosen."""
        self.editor, self.logic = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentEditorNode"), Logic()
        self.logic.SetMRMLApplicationLogic(slicer.app.applicationLogic())
        self.logic.SetMRMLScene(slicer.mrmlScene)
        self.logic.SetSegmentEditorNode(self.editor)
        self.logic.SetSegmentationHistory(slicer.vtkSegmentationHistory())
        self.logic.SetSegmentationNode(segmentation)
        self.logic.SetSourceVolumeNode(volume)
        self.logic.SetCurrentSegmentID(segmentId)
        self.python.setupOptionsFrame()
        self.python.activate()

    def parameterSetNode(self):
        return self.editor

    def addLabeledOptionsWidget(self, title, widget):
        self.form.addRow(title, unwrap(widget))

    def addOptionsWidget(self, widget):
        self.form.addRow(unwrap(widget))

    def confirmCurrentSegmentVisible(self):
        return self.ConfirmedWithoutDialog

    def saveStateForUndo(self):
        self.logic.SaveStateForUndo()

    def defaultModifierLabelmap(self):
        self.logic.ResetModifierLabelmapToDefault()
        return self.logic.GetModifierLabelmap()

    def modifySelectedSegmentByLabelmap(self, labelmap, mode):
        node, segmentId = self.editor.GetSegmentationNode(), self.editor.GetSelectedSegmentID()
        self.logic.ModifySegmentByLabelmap(node, segmentId, labelmap, mode, self.perSegment, False)


effects = SimpleNamespace(qSlicerSegmentEditorScriptedEffect=ScriptedEffect)
