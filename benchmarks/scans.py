"""Made-up cases of a real scan's size, so that the speed benchmark needs no data."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk  # noqa: N813

from GliomaSegLib import Grid, Mask, Result, Scan, Segment, write_result
from GliomaSegLib.geometry import resample
from GliomaSegLib.io.images import to_image
from GliomaSegLib.io.markups import write_boxes, write_points
from GliomaSegLib.io.tables import write_table
from GliomaSegLib.phantom import phantom
from GliomaSegLib.simulate import prompts_for

USUAL, LARGE = (155, 240, 240), (350, 512, 512)


def on_grid(scan: Scan, truth: Mask, shape: tuple[int, ...]) -> tuple[Scan, Mask]:
    """The same anatomy in a field of 240×240×155 mm with that many voxels."""
    affine = np.eye(4)
    affine[:3, :3] = scan.head.grid.axes.T * np.divide(USUAL, shape)
    affine[:3, 3] = scan.grid.corners_ras().mean(0) - affine[:3, :3] @ (np.array(shape) - 1) / 2
    grid = Grid(shape, affine)
    return Scan(resample(scan.voxels, scan.grid, grid, order=1).astype(np.int16), grid, scan.sequence), Mask.union(
        [truth], grid
    )


def write_cases(folder: Path, cases: list[tuple[Scan, Mask]]) -> Path:
    folder.mkdir()
    rows = []
    for n, (scan, truth) in enumerate(cases):
        files = {"image": f"{n}.nii.gz"} | {kind: f"{n}-{kind}.mrk.json" for kind in ("seeds", "boxes")}
        prompts = prompts_for(truth, ("seeds", "boxes", "labelled"), np.random.default_rng(n))
        sitk.WriteImage(to_image(scan.voxels, scan.grid), str(folder / files["image"]))
        write_points(prompts.seeds, folder / files["seeds"])
        write_boxes(list(prompts.boxes), folder / files["boxes"])
        for kind, mask in ("truth", truth), ("labelled", prompts.labelled or truth):
            files[kind] = f"{n}-{kind}.seg.nrrd"
            write_result(Result((Segment(kind, mask),), scan.grid), folder / files[kind])
        rows.append({"case": n, "sequence": scan.sequence} | files)
    write_table(folder / "cases.csv", rows)
    return folder / "cases.csv"


def made_up(count: int) -> list[tuple[Scan, Mask]]:
    return [on_grid(made.scan, made.truth, USUAL) for made in (phantom(seed=seed) for seed in range(count))]
