"""The chosen method's settings, built from its declaration and saved with the scene."""

from collections.abc import Callable
from typing import Any

import ctk
import qt
import slicer

from GliomaSegLib.method import Method, Setting
from GliomaSegLib.methods import NAMES, method_named
from GliomaSegUI import install
from GliomaSegUI.desk import Desk
from GliomaSegUI.spaces import Node
from GliomaSegUI.widgets import Widget, choices, nodeBox, showRow


def parameters() -> Node:
    """The scene's one node of settings."""
    scene = slicer.mrmlScene
    if not (node := scene.GetSingletonNode("GliomaSeg", "vtkMRMLScriptedModuleNode")):
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetSingletonTag("GliomaSeg")
        node.SetName("GliomaSeg")
        node.SetAttribute("ModuleName", "GliomaSeg")
        node = scene.AddNode(node)
    return node


class Options:
    def __init__(self, desk: Desk, form: Widget, onChange: Callable[[], None]) -> None:
        self.desk, self.form, self.onChange = desk, form, onChange
        self.method, self.loading = method_named(NAMES[0]), False
        declared = {setting.name: setting for name in NAMES for setting in method_named(name).settings}
        self.fields = {name: self._field(setting) for name, setting in declared.items()}
        self.model, self.gpu, self.live = (
            ctk.ctkPathLineEdit(),
            qt.QCheckBox("Use GPU"),
            qt.QCheckBox("Follow the prompts live"),
        )
        self.model.toolTip = "A model that you trained. Leave it empty for the bundled one."
        self.others = [nodeBox("vtkMRMLScalarVolumeNode") for _ in range(3)]
        form.addRow("Model file:", self.model)
        for box in self.others:
            box.toolTip = (
                "Only for a model trained on several sequences. Name the volume after its sequence, such as t1c."
            )
            form.addRow("Further scan:", box)
        form.addRow(self.gpu)
        form.addRow(self.live)
        self.model.connect("currentPathChanged(QString)", self._save)
        self.live.connect("toggled(bool)", self._save)
        self.gpu.connect("clicked()", lambda: desk.do(self._switchGpu))

    def _field(self, setting: Setting) -> Widget:
        if setting.choices:
            field = choices(setting.choices)
            field.connect("currentIndexChanged(int)", self._save)
        else:
            field = ctk.ctkSliderWidget()
            field.minimum, field.maximum = setting.limits
            field.decimals, field.singleStep = 2, 0.05
            field.connect("valueChanged(double)", self._save)
        field.toolTip = setting.help
        self.form.addRow(f"{setting.title}:", field)
        return field

    def values(self) -> dict[str, Any]:
        """Keywords for `GliomaSegLogic.segment`."""
        fields = [(each, self.fields[each.name]) for each in self.method.settings]
        settings = {each.name: field.currentText if each.choices else field.value for each, field in fields}
        model = self.model.currentPath if self.method.trainer else ""
        others = [box.currentNode() for box in self.others if model and self.method.is_network and box.currentNode()]
        return {"settings": settings, "model": model or None, "gpu": self.gpu.checked, "others": others}

    def load(self, method: Method) -> None:
        self.method, self.loading, stored = method, True, parameters()
        for setting in method.settings:
            value = stored.GetParameter(f"{method.name}.{setting.name}") or setting.default
            if setting.choices:
                self.fields[setting.name].currentText = value
            else:
                self.fields[setting.name].value = float(value)
        self.model.currentPath = stored.GetParameter(f"{method.name}.model")
        self.gpu.checked, self.live.checked = stored.GetParameter("gpu") == "yes", stored.GetParameter("live") != "no"
        self.loading = False
        self._show()

    def _show(self) -> None:
        method = self.method
        for name, field in self.fields.items():
            showRow(self.form, field, name in {setting.name for setting in method.settings})
        showRow(self.form, self.model, bool(method.trainer))
        for box in self.others:
            showRow(self.form, box, method.is_network and bool(self.model.currentPath))
        self.gpu.visible, self.live.visible = method.is_network, method.live

    def _save(self, *_value: Any) -> None:
        if self.loading:
            return
        stored, values = parameters(), self.values()
        for name, value in (values["settings"] | {"model": values["model"] or ""}).items():
            stored.SetParameter(f"{self.method.name}.{name}", str(value))
        for name, box in ("gpu", self.gpu), ("live", self.live):
            stored.SetParameter(name, "yes" if box.checked else "no")
        self._show()
        self.onChange()

    def _switchGpu(self) -> None:
        from GliomaSegLib.networks.runner import cuda_present

        wanted, self.gpu.checked = self.gpu.checked, False
        try:
            if wanted:
                install.ensureTorch()
                self.gpu.checked = cuda_present()
                self.desk.say(
                    "Networks now run on the GPU."
                    if self.gpu.checked
                    else "PyTorch finds no CUDA GPU, so the CPU is used."
                )
        finally:
            self._save()
