"""The panel's sections that start from a segmentation: compare, measure, follow up, report and export."""

import json
from collections.abc import Callable
from typing import Any

import qt
import slicer
import slicer.util

from GliomaSegLib.analysis.rano import CRITERIA
from GliomaSegLib.errors import GliomaSegError
from GliomaSegUI.desk import Desk
from GliomaSegUI.options import parameters
from GliomaSegUI.segments import nodeOf
from GliomaSegUI.spaces import Node
from GliomaSegUI.volumes import scanOf
from GliomaSegUI.widgets import (
    SegmentPicker,
    Widget,
    askFileToWrite,
    choices,
    label,
    row,
    section,
    showTable,
    tableWidget,
)

EXPORTS = {
    "Slicer segmentation": ".seg.nrrd",
    "NIfTI labels": ".nii.gz",
    "STL surface": ".stl",
    "DICOM SEG": ".seg.dcm",
    "RTSTRUCT": ".rt.dcm",
}


class Assessing:
    def __init__(
        self, desk: Desk, layout: Widget, prompts: Callable[[], dict[str, Any]], onResult: Callable[[Node], None]
    ) -> None:
        self.desk, self.prompts, self.onResult = desk, prompts, onResult
        self.pickers = self.subject, self.reference, self.whole, self.cavity = [SegmentPicker() for _ in range(4)]
        self.criteria, self.table = choices([each.title for each in CRITERIA.values()]), tableWidget()
        self._buildMeasuring(section(layout, "Compare and measure"))
        self._buildFollowUp(section(layout, "Follow up"))
        self._buildOutput(section(layout, "Report and export"))
        desk.volumes.connect("currentNodeChanged(vtkMRMLNode*)", self._forget)

    def _buildMeasuring(self, form: Widget) -> None:
        desk, logic, subject, reference = self.desk, self.desk.logic, self.subject, self.reference
        for title, picker in zip(
            ("Segmentation:", "Manual reference:", "FLAIR mask:", "Cavity to leave out:"), self.pickers, strict=True
        ):
            form.addRow(title, picker.widget)
        form.addRow("Criteria:", self.criteria)
        comparing = {
            "Compare": (
                "Score the segmentation against the reference.",
                lambda: logic.compare(subject.choice, reference.choice),
            ),
            "Try all methods": (
                "Rank the methods that the prompts allow.",
                lambda: logic.tryAll(desk.volume, reference.choice, **self.prompts()),
            ),
        }
        measuring = {
            "Measure": (
                "Volumes and diameters.",
                lambda: logic.measure(subject.choice, self._criteria(), self.cavity.choice),
            ),
            "Radiomics": ("IBSI features, as a table.", lambda: logic.radiomics(desk.volume, subject.choice)),
        }
        split = desk.button(
            "Split core",
            "On contrast T1: enhancing and non-enhancing parts; with a FLAIR mask, oedema too.",
            lambda: logic.splitCore(desk.volume, subject.choice, self.whole.choice),
            self.onResult,
        )
        for actions, more in (comparing, []), (measuring, [split]):
            buttons = [desk.button(text, *action, self._showAnalysis) for text, action in actions.items()]
            form.addRow(row(*buttons, *more))
        form.addRow(self.table)

    def _buildFollowUp(self, form: Widget) -> None:
        desk = self.desk
        self.date, self.listed, self.trend, self.notes = qt.QLineEdit(), label(), tableWidget(), label()
        self.date.placeholderText = "2027-01-31"
        self.reviewed = qt.QCheckBox("Reviewed")
        self.reviewed.toolTip = "You have checked this visit's mask, so its flags no longer qualify the category."
        form.addRow(
            "Scan date:",
            row(
                self.date,
                self.reviewed,
                desk.button("Add visit", "Add the chosen scan, segmentation and cavity.", self._addVisit),
            ),
        )
        form.addRow(self.listed)
        form.addRow(
            row(
                desk.button(
                    "Carry mask over",
                    "Outline the chosen scan from the latest visit's mask.",
                    self._carry,
                    self.onResult,
                ),
                desk.button(
                    "Follow up",
                    "Register, match lesions and assess.",
                    lambda: desk.logic.followUp(self.visits(), self._criteria(), reviewed=self._getReviewedDates()),
                    self._showTrend,
                ),
                desk.button("Clear visits", "Empty this list.", lambda: self._store([])),
            )
        )
        form.addRow(self.trend)
        form.addRow(self.notes)

    def _buildOutput(self, form: Widget) -> None:
        desk = self.desk
        self.patient, self.format = qt.QLineEdit(), choices(list(EXPORTS))
        self.patient.placeholderText = "left off the report if empty"
        form.addRow(
            "Patient's name:",
            row(self.patient, desk.button("Report…", "Save a printable page.", self._report, self._saved)),
        )
        form.addRow(
            "Format:", row(self.format, desk.button("Export…", "Save the segmentation.", self._export, self._saved))
        )

    def close(self) -> None:
        for picker in self.pickers:
            picker.close()

    def _forget(self, _volume: Node) -> None:
        """What was chosen for one scan must not be measured or named on the next."""
        for picker in self.pickers:
            picker.choose(None)
        self.patient.text = ""
        self.reviewed.checked = False
        self.table.visible = False

    def _showAnalysis(self, _outcome: Any) -> None:
        showTable(self.table, self.desk.logic.table)
        self.desk.showFlags()

    def _criteria(self) -> str:
        return list(CRITERIA)[self.criteria.currentIndex]

    def visits(self) -> list[tuple[Any, ...]]:
        """As stored with the scene; a visit whose scan or segmentation was removed is left out."""
        stored, visits = parameters(), []
        for n, (date, *segmentIds) in enumerate(json.loads(stored.GetParameter("visits") or "[]")):
            volume, *nodes = (stored.GetNodeReference(f"visit{n}.{part}") for part in ("volume", "mask", "cavity"))
            if volume and nodes[0]:
                visits.append(
                    (
                        date,
                        volume,
                        *(
                            (node, each) if node and each else node
                            for node, each in zip(nodes, segmentIds, strict=True)
                        ),
                    )
                )
        return visits

    def _getReviewedDates(self) -> list[str]:
        return json.loads(parameters().GetParameter("reviewedVisits") or "[]")

    def _store(self, visits: list[tuple[Any, ...]]) -> None:
        stored, facts = parameters(), []
        for n, (date, volume, *chosen) in enumerate(visits):
            nodes = [volume, *(choice and nodeOf(choice) for choice in chosen)]
            for part, node in zip(("volume", "mask", "cavity"), nodes, strict=True):
                stored.SetNodeReferenceID(f"visit{n}.{part}", node and node.GetID())
            facts.append([date, *(choice[1] if isinstance(choice, tuple) else "" for choice in chosen)])
        stored.SetParameter("visits", json.dumps(facts))
        self.restore()

    def restore(self) -> None:
        self.listed.text = "\n".join(
            f"{date}: {volume.GetName()}, {nodeOf(mask).GetName()}" for date, volume, mask, _ in self.visits()
        )
        self.trend.visible, self.notes.text = False, ""

    def _addVisit(self) -> None:
        from GliomaSegLib.analysis.dates import parse_dates

        scanOf(self.desk.volume)
        nodeOf(self.subject.choice)
        visit = (
            parse_dates([self.date.text])[0].isoformat(),
            self.desk.volume,
            self.subject.choice,
            self.cavity.choice,
        )
        reviewedDates = [date for date in self._getReviewedDates() if date != visit[0]]
        if self.reviewed.checked:
            reviewedDates.append(visit[0])
        parameters().SetParameter("reviewedVisits", json.dumps(reviewedDates))
        self._store(
            sorted([*(each for each in self.visits() if each[1] is not visit[1]), visit], key=lambda each: each[0])
        )

    def _carry(self) -> None:
        if not (earlier := [visit for visit in self.visits() if visit[1] is not self.desk.volume]):
            raise GliomaSegError("There is no earlier visit; add one, then choose the new scan.")
        self.desk.logic.carryOver(earlier[-1][1], earlier[-1][2], self.desk.volume)

    def _showTrend(self, trend: Any) -> None:
        showTable(self.trend, self.desk.logic.table)
        latest = [each for each in trend.lesions if each.date == trend.visits[-1].date]
        lesionLines = [f"Lesion {change.lesion}: {change.status}" for change in latest[:10]]
        self.notes.text = "\n".join([*trend.describe_visits(), *lesionLines, *trend.notes])
        self.desk.say("")
        slicer.modules.plots.logic().ShowChartInLayout(self.desk.logic.chart)

    def _report(self) -> None:
        volume, visits = self.desk.volume, self.visits()
        nodeOf(self.subject.choice)
        if path := askFileToWrite("Save the report", "report.html", "Web page (*.html)"):
            own = visits if len(visits) > 1 and any(visit[1] is volume for visit in visits) else []
            chosen = self.subject.choice, self.reference.choice, own, self.cavity.choice
            self.desk.logic.report(
                path,
                volume,
                *chosen,
                self._criteria(),
                self.patient.text,
                overwrite=True,
                reviewed=self._getReviewedDates(),
            )

    def _export(self) -> None:
        title, ending = list(EXPORTS.items())[self.format.currentIndex]
        nodeOf(self.subject.choice)
        if path := askFileToWrite("Export", f"tumour{ending}", f"{title} (*{ending})"):
            confirmed = path.endswith(ending)
            self.desk.logic.export(
                path if confirmed else path + ending, self.desk.volume, self.subject.choice, overwrite=confirmed
            )

    def _saved(self, path: Any) -> None:
        self.desk.showFlags(f"Saved {path}")
