"""Outline brain tumours on MRI. See docs/python.md."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, which keeps `gliomaseg --help` and Slicer's start quick.
_HOMES = {
    "errors": ("Cancelled", "GliomaSegError"),
    "notices": ("InputWarning",),
    "geometry": ("Grid",),
    "mask": ("Mask",),
    "scan": ("Scan",),
    "prompts": ("Box", "Outline", "Prompts"),
    "result": ("Result", "Segment"),
    "terminology": ("Structure",),
    "pipeline": ("segment",),
    "io.images": ("read_scan",),
    "io.markups": ("read_boxes", "read_outlines", "read_points"),
    "io.segmentations": ("read_mask", "read_result", "write_result"),
    "io.export": ("export",),
    "analysis.compare": ("compare", "differences"),
    "analysis.measure": ("measure", "measure_result"),
    "analysis.subregions": ("split_core", "split_result"),
    "analysis.radiomics": ("radiomics",),
    "analysis.registration": ("carry", "register"),
    "analysis.propagation": ("carry_result",),
    "analysis.visits": ("read_visit_list",),
    "analysis.followup": ("Visit", "follow_up"),
    "analysis.values": ("Undefined",),
    "report.case": ("write_report",),
    "evaluation.ranking": ("try_all",),
    "cohort.batch": ("batch",),
    "training.train": ("train",),
    "evaluation.evaluate": ("evaluate",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__} has no attribute {name}")


def __dir__() -> list[str]:
    return __all__
