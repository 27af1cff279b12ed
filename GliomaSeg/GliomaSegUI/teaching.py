"""The panel's section for training on segmented scans."""

from collections.abc import Callable
from typing import Any

import qt

from GliomaSegLib.methods import NAMES, method_named
from GliomaSegUI.desk import Desk
from GliomaSegUI.options import parameters
from GliomaSegUI.segments import Choice, nodeOf
from GliomaSegUI.spaces import Node
from GliomaSegUI.volumes import scanOf
from GliomaSegUI.widgets import SegmentPicker, Widget, askFileToWrite, choices, label, row, section


class Teaching:
    def __init__(self, desk: Desk, layout: Widget, onModel: Callable[[], None]) -> None:
        self.desk, self.onModel = desk, onModel
        self.examples: dict[Node, Choice] = {}
        self.names = [name for name in NAMES if method_named(name).trainer]
        self.truth, self.listed, self.method = SegmentPicker(), label(), choices(self.names)
        self.fineTune, self.steps = qt.QCheckBox("Start from the bundled weights"), qt.QSpinBox()
        self.fineTune.checked = True
        self.steps.setRange(1, 1_000_000)
        self.steps.value = 1000
        self.networkRow = row(self.steps, self.fineTune)
        form = section(layout, "Train on your own cases")
        form.addRow("True outline:", self.truth.widget)
        form.addRow(
            row(
                desk.button("Add case", "Add the chosen scan with this outline.", self._add),
                desk.button("Clear cases", "Empty this list.", self.clear),
            )
        )
        form.addRow(self.listed)
        form.addRow("Method:", self.method)
        form.addRow("Steps:", self.networkRow)
        form.addRow(
            desk.button(
                "Train…", "Choose the same file again to resume a cancelled network.", self._train, self._trained
            )
        )
        self.method.connect(
            "currentIndexChanged(int)", lambda n: self.networkRow.setEnabled(method_named(self.names[n]).is_network)
        )

    def clear(self) -> None:
        self.examples, self.listed.text = {}, ""

    def _add(self) -> None:
        scanOf(self.desk.volume)
        nodeOf(self.truth.choice)
        self.examples[self.desk.volume] = self.truth.choice
        self.listed.text = "\n".join(
            f"{volume.GetName()}: {nodeOf(truth).GetName()}" for volume, truth in self.examples.items()
        )

    def _train(self) -> None:
        method = method_named(self.names[self.method.currentIndex])
        options = (
            {"steps": self.steps.value, "start_from": "bundled" * self.fineTune.checked} if method.is_network else {}
        )
        self.path = askFileToWrite("Save the model", f"my-{method.name}.npz", "GliomaSeg model (*.npz)")
        if self.path:
            self.desk.logic.train(list(self.examples.items()), method.name, self.path, overwrite=True, **options)

    def _trained(self, model: Any) -> None:
        parameters().SetParameter(f"{model.method}.model", self.path)
        self.onModel()
        dice = model.details["validation_dice"]
        scored = "Too few cases to hold any out." if dice is None else f"Dice on held-out patients: {dice:.3f}."
        self.desk.showFlags(f"Saved {self.path}; {model.method} now uses it. {scored}")
