"""Labelled scans as the networks train on them: small, upright, eight-bit, and able to travel in one file."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import UPRIGHT_AXES, Array, Grid
from GliomaSegLib.head import BRIGHTEST, Head
from GliomaSegLib.io.atomic import writing
from GliomaSegLib.mask import Mask
from GliomaSegLib.networks.channels import REGIONS
from GliomaSegLib.scan import Scan
from GliomaSegLib.terminology import get_default_structure

PACK_FORMAT = 2  # format 1 has no regions and no groups
TUMOUR_FREE_WEIGHT = 2.0  # such scans are few, and they alone show that a head may hold no tumour
HEADER_FIELDS = ("patient", "sequences", "spacing_mm", "centre_mm", "labelled_regions", "group")
ARRAY_FIELDS = ("codes", "truth", "region_labels")
LEVELS = (np.linspace(0, 1, 256) ** 2 * BRIGHTEST).astype(np.float32)  # finest near the brain's intensity


@dataclass(frozen=True, eq=False)
class PackedCase:
    """`codes` index LEVELS, a volume for each sequence; `truth` is each voxel's share of tumour, 0 to 255.

    `region_labels` has one bit for each of REGIONS, of which `labelled_regions` are valid. Without it, `truth` is the
    one labelled region. `group` names the list that the case came from; training balances the groups.
    """

    patient: str
    sequences: list[str]
    spacing_mm: list[float]
    centre_mm: list[float]
    codes: Array
    truth: Array
    region_labels: Array | None = None
    labelled_regions: Sequence[str] = ()
    group: str = ""

    @classmethod
    def pack(
        cls, patient: str, scan: Scan, truth: Mask, finest_mm: float = 0.9, regions: Mapping[str, Mask] | None = None
    ) -> "PackedCase":
        """Crop a case to its head, on voxels no finer than `finest_mm`. `regions` maps names of REGIONS to masks."""
        regions = regions or {}
        head = scan.head
        region = head.grid.region(head.span, margin_mm=8)
        grid = head.grid.crop(region)
        volumes = [*(each.scaled(region) for each in scan.heads.values()), truth.on(grid).astype(np.float32)]
        volumes += [mask.on(grid).astype(np.float32) for mask in regions.values()]
        factor = np.maximum(1, finest_mm / grid.spacing_mm)
        if factor.max() > 1:
            shape = tuple(np.ceil(grid.shape / factor).astype(int))
            smooth = (ndimage.gaussian_filter(volume, (factor - 1) / 2) for volume in volumes)
            volumes = [ndimage.affine_transform(volume, factor, output_shape=shape, order=1) for volume in smooth]
        images, (shares, *region_shares) = volumes[: len(scan.heads)], volumes[len(scan.heads) :]
        region_labels = np.zeros(shares.shape, np.uint8)
        for name, fractions in zip(regions, region_shares, strict=True):
            region_labels |= (fractions > 0.5).astype(np.uint8) << REGIONS.index(name)
        centre = (head.centre - [part.start for part in region]) * grid.spacing_mm
        codes = np.round(np.sqrt(np.stack(images) / BRIGHTEST) * 255).astype(np.uint8)
        spacing = grid.spacing_mm * factor
        truth_codes = np.round(shares * 255).astype(np.uint8)
        return cls(
            patient,
            list(scan.heads),
            spacing.tolist(),
            centre.tolist(),
            codes,
            truth_codes,
            region_labels if regions else None,
            tuple(regions),
        )

    @cached_property
    def known_regions(self) -> tuple[str, ...]:
        """The REGIONS that are labelled. A case with an empty truth and no other labels is free of tumour."""
        if self.region_labels is not None:
            return tuple(self.labelled_regions)
        return (get_default_structure(self.sequences[0]),) if self.truth.any() else REGIONS

    @cached_property
    def labels(self) -> Array:
        """One bit for each of REGIONS. A voxel of the core is also a voxel of the whole tumour."""
        if self.region_labels is not None:
            return self.region_labels
        return (self.truth > 127) * np.uint8(0b011 if get_default_structure(self.sequences[0]) == "core" else 0b001)

    def get_region(self, name: str) -> Array:
        """Return the boolean mask of one of REGIONS; it is empty if the region is not labelled."""
        return (self.labels & (name in self.known_regions) << REGIONS.index(name)) > 0

    def unpack(self) -> tuple[Head, Mask]:
        """The first sequence and the truth, in a patient space of their own."""
        affine = np.eye(4)
        affine[:3, :3] = UPRIGHT_AXES.T * self.spacing_mm
        grid = Grid(self.truth.shape, affine)
        span = np.array([np.zeros(3), np.array(grid.shape) - 1])
        head = Head(LEVELS[self.codes[0]], grid, 0.0, 1.0, None, np.array(self.centre_mm) / self.spacing_mm, span)
        return head, Mask(self.truth > 127, grid).trimmed()

    def scan(self) -> Scan:
        grid = self.unpack()[0].grid
        first, *others = (
            Scan(LEVELS[codes], grid, name) for codes, name in zip(self.codes, self.sequences, strict=True)
        )
        return replace(first, others=tuple(others))

    @cached_property
    def lesions(self) -> list[Array]:
        """Points spread through each lesion, in millimetres; specks beside a much larger lesion are left out."""
        labels, _ = ndimage.label(self.truth > 127, np.ones((3, 3, 3)))
        sizes = np.bincount(labels.ravel())[1:]
        kept = np.flatnonzero(sizes >= 0.05 * sizes.max(initial=0)) + 1
        random = np.random.default_rng(0)
        return [random.permutation(np.argwhere(labels == label))[:4000] * self.spacing_mm for label in kept]

    @cached_property
    def tissue(self) -> Array:
        """Points in healthy brain, or in the head if there is little of that, in millimetres."""
        values = LEVELS[self.codes[0, ::2, ::3, ::3]]
        healthy = ndimage.minimum_filter((values > 0.6) & (self.truth[::2, ::3, ::3] == 0), (1, 3, 3))
        points = np.argwhere(healthy if healthy.any() else values > 0) * (2, 3, 3) * self.spacing_mm
        return np.random.default_rng(0).permutation(points)[:4000]

    @cached_property
    def outside_mm(self) -> Array | None:
        """For a scan without skull, the distance from the brain on every third voxel, with 10 more on each side."""
        values = LEVELS[self.codes[0, ::3, ::3, ::3]]
        if ((values > 0.01) & (values < 0.15)).mean() > 0.04:
            return None
        step = 3 * np.array(self.spacing_mm)
        hull = ndimage.gaussian_filter(np.pad(values > 0.05, 10).astype(np.float32), 5 / step) > 0.4
        distance = ndimage.distance_transform_edt(~hull, step) - ndimage.distance_transform_edt(hull, step)
        return ndimage.gaussian_filter(distance, 1).astype(np.float32)


def compute_case_weights(cases: Sequence[PackedCase]) -> Array:
    """Return each case's sampling probability.

    A group is weighted by the square root of its patient count, so that a small list is not lost beside a large one.
    Its patients are weighted equally, however many scans each has.
    """
    scan_counts = defaultdict[str, Counter[str]](Counter)
    for case in cases:
        scan_counts[case.group][case.patient] += 1
    weights = np.array([len(scan_counts[case.group]) ** -0.5 / scan_counts[case.group][case.patient] for case in cases])
    weights *= [1 if case.truth.any() else TUMOUR_FREE_WEIGHT for case in cases]
    return weights / weights.sum()


def write_pack(cases: list[PackedCase], path: Path, overwrite: bool = False) -> None:
    facts = [[getattr(case, name) for name in HEADER_FIELDS] for case in cases]
    arrays = {
        f"{name}{index}": getattr(case, name)
        for index, case in enumerate(cases)
        for name in ARRAY_FIELDS
        if getattr(case, name) is not None
    }
    header = np.frombuffer(json.dumps({"gliomaseg_pack": PACK_FORMAT, "cases": facts}).encode(), np.uint8)
    with writing(path, overwrite) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, header=header, **arrays)


def read_pack(path: Path) -> list[PackedCase]:
    try:
        with np.load(path, allow_pickle=False) as stored:
            header = json.loads(stored["header"].tobytes())
            if header["gliomaseg_pack"] > PACK_FORMAT:
                raise GliomaSegError(f"{path.name} was packed by a newer GliomaSeg; update GliomaSeg to use it.")
            return [
                PackedCase(
                    **dict(zip(HEADER_FIELDS, facts, strict=False)),
                    **{name: stored[f"{name}{index}"] for name in ARRAY_FIELDS if f"{name}{index}" in stored},
                )
                for index, facts in enumerate(header["cases"])
            ]
    except GliomaSegError:
        raise
    except Exception as error:
        raise GliomaSegError(
            f"{path.name} is damaged or not a pack of cases; make it with 'gliomaseg pack'."
        ) from error
