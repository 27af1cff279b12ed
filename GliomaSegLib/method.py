"""How a method declares itself. The panel and the command line are built from these declarations."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.models import Model
from GliomaSegLib.prompts import Prompts
from GliomaSegLib.result import Segment
from GliomaSegLib.scan import Scan
from GliomaSegLib.sequences import BUNDLED

type Progress = Callable[[float, str], None]

WANTED = {
    "seeds": "a seed inside the tumour",
    "boxes": "a box round the tumour",
    "outlines": "an outline on its largest slice",
    "labelled": "one labelled slice",
    "mask": "a segment to refine",
}


def silent(_fraction: float, _message: str) -> None:
    """The progress callback of a caller who does not watch."""


def within(progress: Progress, start: float, end: float) -> Progress:
    """The callback for a part of a job."""
    return lambda fraction, message: progress(start + fraction * (end - start), message)


@dataclass(frozen=True)
class Setting:
    """A number within `limits`, or one of `choices`."""

    name: str
    title: str
    default: float | str
    help: str
    limits: tuple[float, float] = (0, 0)
    choices: tuple[str, ...] = ()

    @property
    def allowed(self) -> str:
        return " or ".join(self.choices) or "a number from {:g} to {:g}".format(*self.limits)

    def parse(self, value: object) -> float | str:
        text = str(value).strip().lower()
        try:
            if text in self.choices:
                return text
            if not self.choices and self.limits[0] <= float(text) <= self.limits[1]:
                return float(text)
        except ValueError:
            pass
        raise GliomaSegError(f"The setting {self.name} cannot be '{value}'; give {self.allowed}.")


RECIPE = Setting(
    "recipe",
    "Recipe",
    "improved",
    "The paper's recipe as written is for comparison only.",
    choices=("improved", "paper"),
)
GENEROSITY = Setting("generosity", "Generosity", 0.0, "Above 0 the outline takes in more; below 0, less.", (-1, 1))


@dataclass(frozen=True)
class Job:
    """Everything that one run of a method is given. A method adds to `flags` what the user should check."""

    scan: Scan
    prompts: Prompts
    settings: Mapping[str, Any]
    stored: Model | None
    gpu: bool = False
    progress: Progress = silent
    flags: list[str] = field(default_factory=list)

    @property
    def head(self) -> Head:
        return self.scan.head

    @property
    def model(self) -> Model:
        assert self.stored is not None, "the method declares no trainer, so it has no model"
        return self.stored

    def weights(self, name: int | str) -> Array:
        """One of the model's arrays for the scan's sequence."""
        return self.model[f"{self.scan.sequence}.{name}"]

    @property
    def as_published(self) -> bool:
        return self.settings.get("recipe") == "paper"


@dataclass(frozen=True)
class Method:
    """`needs` lists prompts of which any one will do. A method with a stored model names its module in `training`."""

    name: str
    title: str
    summary: str
    run: Callable[[Job], list[Segment]]
    needs: tuple[str, ...] = ()
    accepts: tuple[str, ...] = ()
    settings: tuple[Setting, ...] = ()
    sequences: tuple[str, ...] = BUNDLED
    libraries: tuple[str, ...] = ()
    trainer: str | None = None
    live: bool = False

    @property
    def prompts(self) -> tuple[str, ...]:
        return self.needs + self.accepts

    @property
    def is_network(self) -> bool:
        return "onnxruntime" in self.libraries

    def missing(self, given: Collection[str]) -> str | None:
        """What the user must still add, if anything."""
        if not self.needs or any(kind in given for kind in self.needs):
            return None
        return f"{self.name} has no prompt yet; add {' or '.join(WANTED[kind] for kind in self.needs)}."

    def resolve(self, settings: Mapping[str, object] | None) -> dict[str, Any]:
        """Every setting's value, checked, with the defaults filled in."""
        known, settings = {setting.name: setting for setting in self.settings}, settings or {}
        for name in settings.keys() - known.keys():
            raise GliomaSegError(f"{self.name} has no setting '{name}'; use one of: {', '.join(known)}.")
        return {name: setting.parse(settings.get(name, setting.default)) for name, setting in known.items()}
