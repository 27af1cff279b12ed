"""`roi-svm`: a linear SVM on the intensity inside a rough ROI (ISMRM abstract 3517)."""

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import GENEROSITY, RECIPE, Job, Method
from GliomaSegLib.prompts import Box
from GliomaSegLib.result import Segment
from GliomaSegLib.section import Section
from GliomaSegLib.svm import linear
from GliomaSegLib.voi import Voi

PASSES = 3


def run(job: Job) -> list[Segment]:
    head, lesions = job.head, []
    prompts: list[Box | Section] = [
        *job.prompts.boxes,
        *(Section.of_outline(outline, head.grid) for outline in job.prompts.outlines),
    ]
    for n, prompt in enumerate(prompts):
        job.progress(n / len(prompts), f"Lesion {n + 1} of {len(prompts)}")
        voi = Voi.of_section(head, prompt) if isinstance(prompt, Section) else Voi.of_box(head, prompt)
        if job.as_published:
            inside = voi.depth_mm > 0
            if isinstance(prompt, Section):
                inside &= prompt.locate(voi.window.grid)[1] > 0
            score = np.where(inside, linear(job.weights("paper"), paper_feature(voi)), -1)
        else:
            score = None
            for stage in range(PASSES):
                score = decide(voi, feature(voi, score), job.weights(stage), job.settings["generosity"] * (stage > 0))
        assert score is not None
        lesions.append(voi.window.lift(score))
    return [Segment.tumour(job.scan.sequence, Mask.union(lesions, head.grid))]


def feature(voi: Voi, previous: Array | None) -> list[Array]:
    """Intensity, with 0 for the surroundings and 255 for the tumour as the last pass found it."""
    return [255 * voi.dimmed(None if previous is None else previous > 0)]


def decide(voi: Voi, features: list[Array], weights: Array, generosity: float = 0) -> Array:
    return voi.tidy(linear(weights, features) + np.float32(generosity / 2))


def paper_feature(voi: Voi) -> list[Array]:
    """Intensity from 0 to 255 between the scan's darkest and brightest voxel."""
    head = voi.window.head
    return [voi.window.image() * np.float32(255 * (head.tissue - head.air) / (float(head.voxels.max()) - head.air))]


METHOD = Method(
    name="roi-svm",
    title="ROI SVM (box or outline)",
    summary="Draw a box round the tumour, or a rough outline on its largest slice.",
    run=run,
    needs=("boxes", "outlines"),
    settings=(GENEROSITY, RECIPE),
    trainer="roi_svm",
)
