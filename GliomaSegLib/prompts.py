"""What the user tells a method, in patient coordinates (RAS millimetres)."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import CORNERS, Array, Grid
from GliomaSegLib.limits import MAX_PROMPTS
from GliomaSegLib.mask import Mask

PROMPT_KINDS = ("seeds", "exclude", "boxes", "outlines", "labelled", "mask")


def _points(values: ArrayLike, name: str) -> Array:
    try:
        points = np.array(values, float, ndmin=2)
        if points.size == 0:
            return np.empty((0, 3))
        if points.shape[1:] == (3,) and np.isfinite(points).all():
            return points
    except (TypeError, ValueError):
        pass
    raise GliomaSegError(f"The {name} cannot be understood; give three finite numbers (R, A, S) for each.")


@dataclass(frozen=True, eq=False)
class Box:
    """A box that may be turned: `size_mm` is along the rows of `axes`."""

    centre_ras: Array
    size_mm: Array
    axes: Array = field(default_factory=lambda: np.eye(3))

    def __post_init__(self) -> None:
        centre, size, axes = (
            _points(values, "box's coordinates") for values in (self.centre_ras, self.size_mm, self.axes)
        )
        if len(centre) != 1 or len(size) != 1 or len(axes) != 3 or abs(np.linalg.det(axes)) < 1e-9:
            raise GliomaSegError("A box needs one centre, one size and three separate axes; draw it again.")
        lengths = np.linalg.norm(axes, axis=1)
        object.__setattr__(self, "centre_ras", centre[0])
        object.__setattr__(self, "size_mm", np.abs(size[0]) * lengths)
        object.__setattr__(self, "axes", axes / lengths[:, None])

    @classmethod
    def between(cls, corner_ras: ArrayLike, opposite_ras: ArrayLike) -> "Box":
        corners = _points([corner_ras, opposite_ras], "box's corners")  # type: ignore[arg-type]
        return cls(corners.mean(0), corners[1] - corners[0])

    def spanning(self, axis: int, first_ras: ArrayLike, last_ras: ArrayLike, spare_mm: float = 0) -> "Box":
        """The same rectangle, reaching along `axis` from the slice through one point to the slice through another."""
        ends = (np.array([first_ras, last_ras]) - self.centre_ras) @ np.linalg.inv(self.axes)[:, axis]
        size = self.size_mm.copy()
        size[axis] = np.ptp(ends) + 2 * spare_mm
        return Box(self.centre_ras + ends.mean() * self.axes[axis], size, self.axes)

    def corners_ras(self) -> Array:
        return self.centre_ras + (CORNERS * self.size_mm / 2) @ self.axes

    def offsets_mm(self, grid: Grid) -> list[Array]:
        """Every voxel's coordinates along the box's axes, from its centre."""
        return [grid.along(normal, -normal @ self.centre_ras) for normal in np.linalg.inv(self.axes).T]

    def depth_mm(self, grid: Grid) -> Array:
        """How far inside the box each voxel lies; negative outside."""
        halves = (self.size_mm / 2 + 1e-3).astype(np.float32)
        a, b, c = (half - np.abs(offset) for half, offset in zip(halves, self.offsets_mm(grid), strict=True))
        return np.minimum(np.minimum(a, b), c)


@dataclass(frozen=True, eq=False)
class Outline:
    """A closed curve round a lesion on one slice, of any orientation."""

    points_ras: Array

    def __post_init__(self) -> None:
        points = _points(self.points_ras, "outline's points")
        if len(points) < 3 or np.linalg.svd(points - points.mean(0), compute_uv=False)[1] < 0.5:
            raise GliomaSegError("An outline encloses nothing; give it at least three points round the tumour.")
        object.__setattr__(self, "points_ras", points)

    def frame(self) -> Box:
        """The flat box round the curve; its third axis is the slice's normal."""
        middle = self.points_ras.mean(0)
        axes = np.linalg.svd(self.points_ras - middle, full_matrices=False)[2]
        local = (self.points_ras - middle) @ axes.T
        return Box(middle + (local.min(0) + local.max(0)) / 2 @ axes, np.ptp(local, axis=0), axes)


@dataclass(frozen=True, eq=False)
class Prompts:
    """`seeds` are "tumour" clicks and `exclude` "not tumour" clicks; `labelled` is one slice, `mask` a segment to refine.

    `flags` are the reader's warnings about the prompt files; they pass to the result.
    """

    seeds: Array = field(default_factory=lambda: np.empty((0, 3)))
    exclude: Array = field(default_factory=lambda: np.empty((0, 3)))
    boxes: Sequence[Box] = ()
    outlines: Sequence[Outline] = ()
    labelled: Mask | None = None
    mask: Mask | None = None
    flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "seeds", _points(self.seeds, "seeds"))
        object.__setattr__(self, "exclude", _points(self.exclude, "'not tumour' points"))
        count = len(self.seeds) + len(self.exclude) + len(self.boxes) + len(self.outlines)
        if count > MAX_PROMPTS:
            raise GliomaSegError(f"There are {count} prompts, over the limit of {MAX_PROMPTS}; use fewer.")

    def given(self) -> set[str]:
        listed = {kind for kind in ("seeds", "exclude", "boxes", "outlines") if len(getattr(self, kind))}
        return listed | {kind for kind in ("labelled", "mask") if getattr(self, kind) is not None}

    def select(self, kinds: Collection[str]) -> "Prompts":
        """Return only the prompts of these `kinds`."""
        return Prompts(**{kind: getattr(self, kind) for kind in kinds}, flags=self.flags)

    def check(self, grid: Grid) -> None:
        """Refuse, by name, the first prompt that misses the scan or marks nothing."""
        remedy = "place it on the scan, and check that its coordinates are RAS or LPS as stated"
        for name, points in ("Seed", self.seeds), ("'Not tumour' point", self.exclude):
            for n, point in enumerate(points, 1):
                if not grid.contains(point):
                    raise GliomaSegError(
                        f"{name} {n} at RAS {point.round(1).tolist()} lies outside the scan; {remedy}."
                    )
        clashes = (grid.nearest(self.seeds)[:, None] == grid.nearest(self.exclude)).all(-1)
        for seed, excluded in np.argwhere(clashes)[:1] + 1:
            raise GliomaSegError(f"Seed {seed} and 'not tumour' point {excluded} are on the same voxel; remove one.")
        for n, box in enumerate(self.boxes, 1):
            if np.sort(box.size_mm)[1] < 1:
                raise GliomaSegError(f"Box {n} is empty; draw it round the tumour.")
        for name, boxes in ("Box", self.boxes), ("Outline", [outline.frame() for outline in self.outlines]):
            for n, box in enumerate(boxes, 1):
                if not grid.contains(box.centre_ras):
                    raise GliomaSegError(f"{name} {n} lies mostly outside the scan; {remedy}.")
        if self.labelled is not None and not self.labelled:
            raise GliomaSegError("The labelled slice is empty; paint the tumour on one slice.")
        for name, mask in ("labelled slice", self.labelled), ("mask to refine", self.mask):
            if mask:
                mask.within(grid, f"The {name}")
