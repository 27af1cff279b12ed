"""What a method returns."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid
from GliomaSegLib.identity import ScanIdentity
from GliomaSegLib.mask import Mask, common_grid
from GliomaSegLib.terminology import (
    ALTERED,
    BRAIN,
    MASS,
    PARTS,
    STRUCTURES,
    YELLOW,
    Code,
    Colour,
    Structure,
    find_structure,
    get_default_structure,
    infer_structure,
    parse_structure,
)

PROVENANCE_TAG = "GliomaSeg"
LABEL_SCHEME_KEY = "label_scheme"  # in the provenance of a label map whose BraTS edition is known


@dataclass(frozen=True, eq=False)
class Segment:
    """A named mask. An unknown `structure` is inferred from `name` and `code`; `source` is the scan it was made on."""

    name: str
    mask: Mask
    colour: Colour = YELLOW
    code: Code = MASS
    label: int | None = None
    structure: Structure = Structure.UNKNOWN
    source: ScanIdentity | None = None

    def __post_init__(self) -> None:
        structure = parse_structure(self.structure)
        if structure is Structure.UNKNOWN:
            structure = infer_structure(self.name, self.code)
        object.__setattr__(self, "structure", structure)

    @classmethod
    def from_structure(cls, structure: Structure, mask: Mask, source: ScanIdentity | None = None) -> "Segment":
        """Return a segment with the standard name, colour, code and label value of `structure`."""
        definition = STRUCTURES[structure]
        return cls(definition.name, mask, definition.colour, definition.code, definition.label, structure, source)

    @classmethod
    def tumour(cls, sequence: str, mask: Mask) -> "Segment":
        """What is outlined on a sequence: the core on T1, the whole tumour with its oedema otherwise."""
        return cls.from_structure(get_default_structure(sequence), mask)

    @property
    def terminology(self) -> str:
        """The codes as Slicer's TerminologyEntry tag."""
        return (
            f"Segmentation category and type - 3D Slicer General Anatomy list~{ALTERED}~{self.code}~^^"
            f"~Anatomic codes - DICOM master list~{BRAIN}~^^"
        )


@dataclass(frozen=True, eq=False)
class Result:
    """Segments on a scan's grid. `provenance` says how they were made; `flags` are reasons to look twice."""

    segments: tuple[Segment, ...]
    grid: Grid
    provenance: dict[str, Any] = field(default_factory=dict)
    flags: tuple[str, ...] = ()

    @property
    def mask(self) -> Mask:
        """All the segments together."""
        return Mask.union([segment.mask for segment in self.segments], self.grid)

    @property
    def unclipped_mask(self) -> Mask:
        """All the segments together on their own voxels, including any part outside `grid`."""
        masks = [segment.mask for segment in self.segments]
        if len(masks) == 1:
            return masks[0]
        return Mask.union(masks, common_grid(masks)) if masks else Mask.empty(self.grid)

    @property
    def digest(self) -> str:
        """Changes when a segment is edited, renamed, added or removed."""
        digest = hashlib.sha256()
        for each in self.segments:
            mask = Mask.union([each.mask], self.grid)
            place = self.grid.nearest(mask.grid.affine[:3, 3]).tolist()
            digest.update(repr((each.name, place, mask.grid.shape)).encode() + mask.voxels.tobytes())
        return digest.hexdigest()[:32]

    @property
    def provenance_tag(self) -> str:
        """The provenance as a segment's tag, which Slicer keeps when it saves, and in which it reserves the bar."""
        return json.dumps(self.provenance).replace("|", "/")

    def array(self) -> Array:
        """All the segments together, as booleans shaped like the scan's voxels."""
        return self.mask.on(self.grid)

    def only(self, names: Sequence[str | int]) -> "Result":
        """Return the result with the segments that `names` select, or with all of them if it is empty.

        Raises:
            GliomaSegError: If a choice selects no segment; see `find_segments`.
        """
        selected = []
        for choice in [names] if isinstance(names, str) else names:
            if not (segments := self.find_segments(choice)):
                known = ", ".join(f"{segment.label} '{segment.name}'" for segment in self.segments) or "none"
                raise GliomaSegError(f"There is no segment '{choice}'; choose by name or value from: {known}.")
            selected += segments
        return replace(self, segments=tuple(each for each in self.segments if each in selected)) if selected else self

    def find_segments(self, choice: str | int) -> list[Segment]:
        """Return the segments with the name `choice`, else with that label value, else that make up that structure."""
        text = str(choice).strip().casefold()
        label_text = re.sub(r"\.0*$", "", text)  # Spreadsheets and data frames write 3 as 3.0.
        return (
            [segment for segment in self.segments if segment.name.strip().casefold() == text]
            or [segment for segment in self.segments if str(segment.label) == label_text]
            or self.find_parts(PARTS[find_structure(text) or Structure.UNKNOWN])
            or []
        )

    @property
    def defined_parts(self) -> frozenset[Structure]:
        """The elementary structures that the result covers. In a BraTS label map, an absent tumour label is empty."""
        parts = PARTS[Structure.WHOLE] if self.provenance.get(LABEL_SCHEME_KEY) else frozenset()
        return parts.union(*(PARTS[segment.structure] for segment in self.segments))

    def find_parts(self, parts: frozenset[Structure]) -> list[Segment] | None:
        """Return the segments that make up exactly the elementary structures `parts`, or None if none do."""
        inside = [each for each in self.segments if PARTS[each.structure] and PARTS[each.structure] <= parts]
        missing = parts.difference(*(PARTS[segment.structure] for segment in inside))
        is_inseparable = any(PARTS[segment.structure] & missing for segment in self.segments)
        return None if is_inseparable or not parts <= self.defined_parts else inside

    def with_flags(self, *flags: str) -> "Result":
        """Return the result with those of `flags` added that it does not have yet."""
        return replace(self, flags=tuple(dict.fromkeys((*self.flags, *flags))))

    def without_source(self) -> "Result":
        """Return the result with no record of its source scan, so that it can be used with any scan."""
        return replace(self, segments=tuple(replace(segment, source=None) for segment in self.segments))


def parse_provenance(tag: str) -> dict[str, Any]:
    try:
        return dict(json.loads(tag))
    except (TypeError, ValueError):
        return {}
