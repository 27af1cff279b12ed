"""An MR volume with its geometry and its sequence."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array, Grid, reorient, resample
from GliomaSegLib.head import Head
from GliomaSegLib.identity import ScanIdentity, compute_identity
from GliomaSegLib.limits import check_voxels
from GliomaSegLib.sequences import sequence_named

CT_REFUSAL = "{} is a CT scan; GliomaSeg works on MRI, so choose a FLAIR or contrast T1 scan."


def single_component(voxels: Array, name: str) -> Array:
    """The grey values of a volume that may have been saved as RGB or RGBA."""
    if voxels.ndim == 3:
        return voxels
    grey = voxels[..., 0]
    if not all(np.array_equal(grey, other) for other in np.moveaxis(voxels, -1, 0)[1:3]) or voxels.shape[3] > 4:
        raise GliomaSegError(f"{name} is in colour or has {voxels.shape[3]} components; give one greyscale MR volume.")
    return grey


@dataclass(frozen=True, eq=False)
class Scan:
    """Voxels of any number type on a grid. `others` are further sequences of the same visit, on any grids.

    `flags` are the reader's warnings about the file. `uids` holds the digests of its DICOM UIDs, if it had any.
    """

    voxels: Array
    grid: Grid
    sequence: str = "flair"
    others: tuple["Scan", ...] = ()
    flags: tuple[str, ...] = ()
    uids: ScanIdentity = ScanIdentity()

    def __post_init__(self) -> None:
        voxels = np.asarray(self.voxels)
        if voxels.ndim != 3 or voxels.shape != self.grid.shape or not voxels.size or voxels.dtype.kind not in "biuf":
            raise GliomaSegError(
                f"The scan holds {voxels.dtype} values of shape {voxels.shape} on a grid of {self.grid.shape}; "
                "give one 3D volume of real numbers."
            )
        check_voxels(voxels.shape, "The scan")
        if voxels.dtype.kind == "f" and not np.isfinite([voxels.min(), voxels.max()]).all():
            finite = np.isfinite(voxels)  # pipelines mark the background with NaN
            voxels = np.where(finite, voxels, voxels.min(where=finite, initial=0))
        object.__setattr__(self, "voxels", voxels)
        object.__setattr__(self, "sequence", sequence_named(self.sequence))

    @property
    def sequences(self) -> tuple[str, ...]:
        return (self.sequence, *(other.sequence for other in self.others))

    @cached_property
    def identity(self) -> ScanIdentity:
        return compute_identity(self.voxels, self.grid, self.uids)

    @cached_property
    def head(self) -> Head:
        """The upright, intensity-scaled view that every method works on."""
        return Head.find(*reorient(self.voxels, self.grid))

    @cached_property
    def heads(self) -> dict[str, Head]:
        """Every sequence's head, on this scan's upright grid."""
        heads = {self.sequence: self.head}
        for other in self.others:
            head = other.head
            if not head.grid.same_as(self.head.grid):
                scaled = resample(head.scaled(), head.grid, self.head.grid, order=1)
                if not scaled.any():
                    raise GliomaSegError(
                        f"The {other.sequence} scan does not overlap the {self.sequence} scan; register them first."
                    )
                head = replace(self.head, voxels=scaled, air=0.0, tissue=1.0, padding=None)
            heads[other.sequence] = head
        return heads
