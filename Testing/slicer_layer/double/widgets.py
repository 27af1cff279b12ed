"""The CTK and Slicer widgets that the panel uses, with only the members that their headers declare."""

import slicer
from PySide6 import QtWidgets
from PySide6.QtCore import Property, Signal


def stored(kind, name, default, signal=None):
    def write(self, value):
        changed = vars(self).get(f"_{name}", default) != value
        vars(self)[f"_{name}"] = value
        if signal and changed:
            getattr(self, signal).emit(value)

    return Property(kind, lambda self: vars(self).get(f"_{name}", default), write)


class ctkCollapsibleButton(QtWidgets.QGroupBox):
    text = Property(str, lambda self: self.title(), lambda self, text: self.setTitle(text))
    collapsed = stored(bool, "collapsed", False)


class ctkSliderWidget(QtWidgets.QWidget):
    valueChanged = Signal(float)
    value = stored(float, "value", 0.0, "valueChanged")
    minimum, maximum = stored(float, "minimum", 0.0), stored(float, "maximum", 99.0)
    singleStep, decimals = stored(float, "singleStep", 1.0), stored(int, "decimals", 2)


class ctkPathLineEdit(QtWidgets.QWidget):
    Dirs = 1
    currentPathChanged = Signal(str)
    currentPath, filters = stored(str, "currentPath", "", "currentPathChanged"), stored(int, "filters", 0)


class qMRMLNodeComboBox(QtWidgets.QFrame):
    SIGNALS = ("currentNodeChanged(vtkMRMLNode*)",)
    currentNodeChanged = Signal(object)
    nodeTypes = stored("QStringList", "nodeTypes", [])
    noneEnabled, addEnabled = stored(bool, "noneEnabled", False), stored(bool, "addEnabled", True)
    removeEnabled, selectNodeUponCreation = (
        stored(bool, "removeEnabled", True),
        stored(bool, "selectNodeUponCreation", True),
    )
    _node = None

    def setMRMLScene(self, scene):
        self._label = QtWidgets.QLabel("None")
        QtWidgets.QHBoxLayout(self).addWidget(self._label)
        scene.AddObserver(
            scene.NodeRemovedEvent, lambda *_: self._node and not self._node.GetScene() and self.setCurrentNode(None)
        )

    def currentNode(self):
        return self._node

    def setCurrentNode(self, node):
        assert node is None or (node.GetScene() is slicer.mrmlScene and any(map(node.IsA, self.nodeTypes)))
        if node is not self._node:
            self._node = node
            self._label.setText(node.GetName() if node else "None")
            self.currentNodeChanged.emit(node)
