"""Small builders for the panel."""

from collections.abc import Callable, Sequence
from typing import Any

import ctk
import qt
import slicer

from GliomaSegUI.segments import Choice
from GliomaSegUI.spaces import Node

type Widget = Any


def section(layout: Widget, title: str, collapsed: bool = True) -> Widget:
    """A collapsible part of the panel; returns its form."""
    frame = ctk.ctkCollapsibleButton()
    frame.text = title
    form = qt.QFormLayout(frame)
    layout.addWidget(frame)
    frame.collapsed = collapsed
    return form


def row(*widgets: Widget) -> Widget:
    holder = qt.QWidget()
    layout = qt.QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


def label(text: str = "") -> Widget:
    widget = qt.QLabel()
    widget.textFormat = qt.Qt.PlainText
    widget.wordWrap = True
    widget.text = text
    return widget


def choices(titles: Sequence[str]) -> Widget:
    box = qt.QComboBox()
    box.addItems(list(titles))
    return box


def nodeBox(className: str) -> Widget:
    box = slicer.qMRMLNodeComboBox()
    box.nodeTypes = [className]
    box.noneEnabled = True
    box.addEnabled = False
    box.removeEnabled = False
    box.selectNodeUponCreation = False
    box.setMRMLScene(slicer.mrmlScene)
    return box


def showRow(form: Widget, field: Widget, visible: bool) -> None:
    field.visible = visible
    if title := form.labelForField(field):
        title.visible = visible


def askFileToWrite(title: str, name: str, filters: str) -> str:
    """The dialog itself asks before it returns an existing file."""
    return qt.QFileDialog.getSaveFileName(slicer.util.mainWindow(), title, name, filters)


class SegmentPicker:
    """A segmentation node, and all of its segments or one."""

    def __init__(self, onChange: Callable[[], None] = lambda: None) -> None:
        self.nodes, self.segments, self.onChange = nodeBox("vtkMRMLSegmentationNode"), qt.QComboBox(), onChange
        self.widget = row(self.nodes, self.segments)
        self.ids: list[str] = []
        self.watched: Node = None
        self.tags: list[int] = []
        self.nodes.connect("currentNodeChanged(vtkMRMLNode*)", self._watch)
        self.segments.connect("activated(int)", lambda _: self.onChange())

    @property
    def choice(self) -> Choice:
        node, index = self.nodes.currentNode(), self.segments.currentIndex
        return (node, self.ids[index - 1]) if node and index > 0 else node

    def choose(self, node: Node) -> None:
        self.nodes.setCurrentNode(node)

    def close(self) -> None:
        for tag in self.tags:
            self.watched.RemoveObserver(tag)
        self.tags = []

    def _watch(self, node: Node) -> None:
        self.close()
        self.watched, self.ids = node, []
        events = (
            slicer.vtkSegmentation.SegmentAdded,
            slicer.vtkSegmentation.SegmentRemoved,
            slicer.vtkSegmentation.SegmentModified,
        )
        self.tags = [node.AddObserver(event, self._list) for event in events if node]
        self._list()
        self.onChange()

    def _list(self, *_event: Any) -> None:
        chosen = self.ids[self.segments.currentIndex - 1] if self.ids and self.segments.currentIndex > 0 else None
        segmentation = self.watched and self.watched.GetSegmentation()
        self.ids = list(segmentation.GetSegmentIDs()) if segmentation else []
        self.segments.clear()
        self.segments.addItems(["All segments", *(segmentation.GetSegment(each).GetName() for each in self.ids)])
        self.segments.currentIndex = self.ids.index(chosen) + 1 if chosen in self.ids else 0


def showTable(widget: Widget, node: Node) -> None:
    widget.visible = True
    widget.columnCount, widget.rowCount = node.GetNumberOfColumns(), node.GetNumberOfRows()
    widget.setHorizontalHeaderLabels([node.GetColumnName(n) for n in range(node.GetNumberOfColumns())])
    for r in range(node.GetNumberOfRows()):
        for c in range(node.GetNumberOfColumns()):
            widget.setItem(r, c, qt.QTableWidgetItem(node.GetCellText(r, c)))
    widget.resizeColumnsToContents()


def tableWidget() -> Widget:
    widget = qt.QTableWidget()
    widget.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
    widget.visible = False
    return widget
