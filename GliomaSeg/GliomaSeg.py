"""The Slicer module. Everything else is imported on first use, so Slicer starts no slower."""

import sys
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

HERE = Path(__file__).resolve().parent
# An installed extension holds the core and the resources beside this file; a checkout, one folder up.
ROOT = HERE if (HERE / "GliomaSegLib").is_dir() else HERE.parent
if str(ROOT) not in sys.path:
    sys.path.append(str(ROOT))


class GliomaSeg(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "GliomaSeg"
        parent.categories = ["Segmentation"]
        parent.dependencies = ["Markups", "Segmentations", "Volumes"]
        parent.contributors = ["The GliomaSeg contributors"]
        parent.helpText = "Outline, measure and compare brain tumours on FLAIR and contrast T1. For research use only."
        parent.acknowledgementText = (
            "The models were trained on the TCGA-LGG and BraTS collections; see the model card."
        )
        parent.icon = qt.QIcon(str(ROOT / "Resources" / "Icons" / "GliomaSeg.png"))
        slicer.app.connect("startupCompleted()", self.registerEffect)

    def registerEffect(self) -> None:
        import qSlicerSegmentationsEditorEffectsPythonQt as effects

        effect = effects.qSlicerSegmentEditorScriptedEffect(None)
        effect.setPythonSource((HERE / "GliomaSegEffect" / "SegmentEditorGuidedEffect.py").as_posix())
        effect.self().register()


class GliomaSegWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from GliomaSegUI.panel import Panel

        super().setup()
        self.panel = Panel(self.layout)
        self.logic = __getattr__("GliomaSegLogic")()

    def enter(self) -> None:
        self.panel.enter()

    def cleanup(self) -> None:
        self.panel.close()


class GliomaSegTest(ScriptedLoadableModuleTest):
    def runTest(self, **_options: Any) -> None:
        self.test_every_method()

    def test_every_method(self) -> None:
        from GliomaSegUI.selftest import checkEveryMethod

        for line in checkEveryMethod():
            self.delayDisplay(line)


def __getattr__(name: str) -> Any:
    if name == "GliomaSegLogic":
        from GliomaSegUI.logic import GliomaSegLogic

        return GliomaSegLogic
    raise AttributeError(f"module {__name__} has no attribute {name}")
