"""The timings that need Slicer's libraries, as JSON: python -m benchmarks.in_slicer grow|panel LIST"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813
import slicer

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "GliomaSeg"), str(ROOT / "Testing" / "slicer_layer")]


def timed(action: Callable[[], Any]) -> float:
    start = perf_counter()
    action()
    return perf_counter() - start


def grow(listing: Path) -> dict[str, float]:
    """Grow from seeds with a seed and a box's faces, on the Segment Editor's crop. Start-up is not counted."""
    from GliomaSegLib.cohort.cases import read_cases
    from GliomaSegLib.geometry import Grid, bounds
    from GliomaSegLib.io.images import read_volume, to_image
    from GliomaSegLib.networks.encoding import squared_distance
    from GliomaSegUI.spaces import imageContents, orientedImage

    def one(case: Any, folder: str) -> None:
        volume = read_volume(case.image)
        grid, prompts = volume.grid, case.prompts(["seeds", "boxes"], volume.grid)
        strokes_reach = bounds(
            grid.region(grid.to_index(np.concatenate([box.corners_ras() for box in prompts.boxes])), grid.spacing_mm)
        )
        region = grid.region(strokes_reach, np.maximum(3, np.ptp(strokes_reach, axis=0) // 10) * grid.spacing_mm)
        crop: Grid = grid.crop(region)
        depth = np.max([box.depth_mm(crop) for box in prompts.boxes], 0)
        strokes = 2 * ((depth < 0) & (depth >= -crop.spacing_mm.max())).astype(np.int16)
        for seed in prompts.seeds:
            strokes[squared_distance(crop.to_index(seed), crop.shape, crop.spacing_mm) <= 9] = 1
        grower = slicer.vtkImageGrowCutSegment()
        grower.SetIntensityVolume(orientedImage(volume.voxels[region], crop))
        grower.SetSeedLabelVolume(orientedImage(strokes, crop))
        grower.Update()
        grown = slicer.vtkOrientedImageData()
        grown.ShallowCopy(grower.GetOutput())
        labels = np.zeros(grid.shape, np.uint8)
        labels[region] = imageContents(grown)[0] == 1
        assert labels.any()
        sitk.WriteImage(to_image(labels, grid), f"{folder}/out.nrrd", True, 1)

    with TemporaryDirectory() as folder:
        return {"seconds": float(np.mean([timed(lambda case=case: one(case, folder)) for case in read_cases(listing)]))}  # type: ignore[misc]


def panel(listing: Path) -> dict[str, float]:
    """From a placed point, or a press, to the updated node, through the real panel on a stand-in for PythonQt."""
    from double import application

    application.boot()
    times: dict[str, list[float]] = {"Importing the module": [timed(lambda: __import__("GliomaSeg"))]}
    from GliomaSegLib import Result, Segment
    from GliomaSegLib.cohort.cases import read_cases
    from GliomaSegLib.simulate import correction
    from GliomaSegUI.segments import fill, maskOf, newSegmentation
    from GliomaSegUI.volumes import addVolume

    user = application.User()
    outlining = user.panel.outlining

    def note(name: str, action: Callable[..., Any], *arguments: Any) -> None:
        times.setdefault(name, []).append(timed(lambda: (action(*arguments), user.wait())))

    for case in read_cases(listing)[:6]:
        scan = case.scan()
        volume, truth = addVolume(scan, "flair"), case.truth(scan.grid)
        user.choose(volume)
        for button in "Tumour point", "Not tumour":
            user.press(button)
        points = {kind: outlining.placing.nodes(kind)[0] for kind in ("seeds", "exclude")}
        note("First click", points["seeds"].AddControlPointWorld, case.prompts(["seeds"], scan.grid).seeds[0].tolist())
        for _ in range(3):
            if click := correction(maskOf(outlining.result), truth, scan.grid):
                note("Correction click", points[click[0]].AddControlPointWorld, click[1].tolist())
        user.panel.assessing.reference.choose(
            fill(newSegmentation("truth", volume), Result((Segment("truth", truth),), scan.grid))
        )
        for button in "Compare", "Measure":
            note(button, user.press, button)
        slicer.mrmlScene.Clear(0)
    return {name: float(np.median(each)) for name, each in times.items()}


if __name__ == "__main__":
    print(json.dumps({"grow": grow, "panel": panel}[sys.argv[1]](Path(sys.argv[2]))))
