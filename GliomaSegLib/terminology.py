"""The structures that a segment can represent, with their coded concepts, display names and label values."""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from GliomaSegLib.errors import GliomaSegError

type Colour = tuple[float, float, float]

YELLOW: Colour = (0.95, 0.8, 0.15)
ORANGE: Colour = (0.95, 0.5, 0.15)
RED: Colour = (0.9, 0.15, 0.15)
GREEN: Colour = (0.2, 0.75, 0.3)
BLUE: Colour = (0.25, 0.55, 1.0)
PURPLE: Colour = (0.75, 0.45, 0.95)
PALETTE = (YELLOW, BLUE, ORANGE, GREEN, RED, PURPLE)


@dataclass(frozen=True)
class Code:
    """A coded concept. Two codes are equal if `scheme` and `value` are; `meaning` is display text."""

    value: str
    meaning: str = field(compare=False)
    scheme: str = "SCT"

    def __str__(self) -> str:
        return f"{self.scheme}^{self.value}^{self.meaning}"

    @classmethod
    def from_terminology(cls, entry: str) -> "Code":
        """Return the type code of a Slicer TerminologyEntry tag, or MASS if it has none."""
        parts = [*entry.split("~"), "", ""][2].split("^")
        return cls(parts[1], parts[2], parts[0]) if len(parts) == 3 and parts[1] else MASS


ALTERED = Code("49755003", "Morphologically Altered Structure")
BRAIN = Code("12738006", "Brain")
MASS = Code("4147007", "Mass")
NEOPLASM = Code("108369006", "Neoplasm")
NECROSIS = Code("6574001", "Necrosis")
OEDEMA = Code("79654002", "Edema")
ENHANCING = Code("C113842", "Enhancing Lesion", "NCIt")
CAVITY = Code("2483006", "Cavity")


class Structure(StrEnum):
    """What a segment represents. The values are stored in files and scenes."""

    WHOLE = "whole"
    CORE = "core"
    ENHANCING = "enhancing"
    NON_ENHANCING = "non-enhancing"
    OEDEMA = "oedema"
    CAVITY = "cavity"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class StructureDefinition:
    """`label` is the BraTS value (2023 onward). `aliases` are lower-case names without separators."""

    name: str
    colour: Colour
    code: Code
    label: int | None
    aliases: tuple[str, ...]


STRUCTURES = {
    Structure.WHOLE: StructureDefinition("Whole tumour", YELLOW, MASS, None, ("whole", "wholetumor", "wt")),
    Structure.CORE: StructureDefinition("Tumour core", ORANGE, MASS, None, ("core", "tumorcore", "tc")),
    Structure.ENHANCING: StructureDefinition(
        "Enhancing tumour", RED, ENHANCING, 3, ("enhancing", "enhancingtumor", "enhancinglesion", "enhancingcore", "et")
    ),
    Structure.NON_ENHANCING: StructureDefinition(
        "Non-enhancing core",
        BLUE,
        NEOPLASM,
        1,
        ("nonenhancing", "nonenhancingcore", "nonenhancingtumorcore", "necrosis", "necroticcore", "ncr", "netc"),
    ),
    Structure.OEDEMA: StructureDefinition("Oedema", GREEN, OEDEMA, 2, ("edema", "peritumoraledema", "ed", "snfh")),
    Structure.CAVITY: StructureDefinition(
        "Resection cavity", PURPLE, CAVITY, 4, ("cavity", "resectioncavity", "surgicalcavity", "rc")
    ),
    Structure.UNKNOWN: StructureDefinition("Tumour", YELLOW, MASS, None, ("unknown",)),
}
# The elementary structures that each structure consists of.
PARTS = {structure: frozenset({structure}) for structure in Structure} | {
    Structure.WHOLE: frozenset({Structure.ENHANCING, Structure.NON_ENHANCING, Structure.OEDEMA}),
    Structure.CORE: frozenset({Structure.ENHANCING, Structure.NON_ENHANCING}),
    Structure.UNKNOWN: frozenset(),
}
# MASS and NEOPLASM are generic, so they imply no structure.
STRUCTURE_BY_CODE = {
    ENHANCING: Structure.ENHANCING,
    NECROSIS: Structure.NON_ENHANCING,
    OEDEMA: Structure.OEDEMA,
    CAVITY: Structure.CAVITY,
}


def find_structure(name: str) -> Structure | None:
    """Return the structure that `name` denotes, ignoring letter case, separators and British or US spelling."""
    key = re.sub(r"[\W_]", "", name.casefold()).replace("tumour", "tumor").replace("oedema", "edema")
    return next((structure for structure, definition in STRUCTURES.items() if key in definition.aliases), None)


def parse_structure(name: str) -> Structure:
    """Return the structure that `name` denotes, or raise GliomaSegError."""
    structure = find_structure(name)
    if structure is None:
        raise GliomaSegError(f"The structure '{name}' is not known; use one of: {', '.join(Structure)}.")
    return structure


def infer_structure(name: str, code: Code, stored: str = "") -> Structure:
    """Return the structure that a segment's `name` denotes, else its `code`, else the `stored` value."""
    return find_structure(name) or STRUCTURE_BY_CODE.get(code) or find_structure(stored) or Structure.UNKNOWN


def get_default_structure(sequence: str) -> Structure:
    """Return the structure that is segmented on `sequence`: the core on T1, else the whole tumour."""
    return Structure.CORE if sequence.startswith("t1") else Structure.WHOLE
