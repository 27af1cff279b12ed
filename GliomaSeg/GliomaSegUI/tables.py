"""Table and chart nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer
import slicer.util
import vtk

from GliomaSegLib.io.tables import guarded
from GliomaSegUI.spaces import Node


def addTable(name: str, head: Sequence[str], rows: Sequence[Sequence[str]]) -> Node:
    """Slicer saves cells as they are, so one that a spreadsheet would run is guarded here."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTableNode", slicer.mrmlScene.GenerateUniqueName(name))
    for index, title in enumerate(head):
        column, repeatCount = vtk.vtkStringArray(), head[:index].count(title)
        column.SetName(f"{title} {repeatCount + 1}" if repeatCount else title)  # VTK replaces a column of the same name
        for row in rows:
            column.InsertNextValue(guarded(row[index]))
        node.AddColumn(column)
    node.SetUseColumnTitleAsColumnHeader(True)
    return node


def addChart(trend: Any) -> Node:
    first, scene = trend.visits[0].date, slicer.mrmlScene
    table = scene.AddNewNodeByClass("vtkMRMLTableNode", scene.GenerateUniqueName("Volume over time"))
    points = np.array([((each.date - first).days, each.volume_ml) for each in trend.visits], float)
    slicer.util.updateTableFromArray(table, points, ["Days", "Volume (ml)"])
    series = scene.AddNewNodeByClass("vtkMRMLPlotSeriesNode", "Volume")
    series.SetAndObserveTableNodeID(table.GetID())
    series.SetXColumnName("Days")
    series.SetYColumnName("Volume (ml)")
    series.SetPlotType(series.PlotTypeScatter)
    chart = scene.AddNewNodeByClass("vtkMRMLPlotChartNode", table.GetName())
    chart.AddAndObservePlotSeriesNodeID(series.GetID())
    chart.SetXAxisTitle(f"Days since {first}")
    chart.SetYAxisTitle("Volume (ml)")
    return chart
