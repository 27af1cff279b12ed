"""`unet`: no prompt. The whole head is searched at low resolution, then each find is checked and drawn close up."""

import numpy as np
from scipy.special import expit

from GliomaSegLib.mask import Mask
from GliomaSegLib.method import GENEROSITY, Job, Method
from GliomaSegLib.morphology import conform, parts, touching
from GliomaSegLib.networks.calibration import get_calibration
from GliomaSegLib.networks.runner import LIBRARIES, runner
from GliomaSegLib.networks.slices import axial_window, slice_inputs
from GliomaSegLib.networks.zoom import close_up, logits, reach_ras
from GliomaSegLib.result import Segment
from GliomaSegLib.window import Window

WIDEST_SEARCH_VOXELS = 128
MOST_CANDIDATES = 12
FLIPS = ((), (1,), (2,), (1, 2))


def run(job: Job) -> list[Segment]:
    mask = _slice_by_slice(job) if job.model.details.get("architecture") == "paper" else _search_and_zoom(job)
    return [Segment.tumour(job.scan.sequence, mask)]


def _search_and_zoom(job: Job) -> Mask:
    head, calibration = job.head, get_calibration(job.model)
    size_mm = np.ptp(head.span, axis=0) * head.grid.spacing_mm + 8
    voxels = np.clip(np.ceil(size_mm / calibration.search_spacing_mm / 16).astype(int) * 16, 48, WIDEST_SEARCH_VOXELS)
    search = Window.fixed(head, head.span.mean(0), np.maximum(size_mm, voxels * calibration.search_spacing_mm), voxels)
    job.progress(0.05, "Searching the head")
    rough = logits(job, search, flips=FLIPS[::3])
    labels, sizes = parts(rough > calibration.candidate_logit)
    weights_ml = np.bincount(labels.ravel(), expit(rough).ravel()) * (sizes > 0) * search.grid.voxel_mm3 / 1000
    suspects = [
        label
        for label in np.argsort(-weights_ml)[:MOST_CANDIDATES]
        if weights_ml[label] >= calibration.min_candidate_ml
    ]
    finds = []
    for n, label in enumerate(suspects):
        job.progress(0.3 + 0.7 * n / len(suspects), f"Checking find {n + 1} of {len(suspects)}")
        suspect = labels == label
        window = close_up(job, reach_ras(search, suspect), voxels=48 if n else 64)
        score = logits(job, window, flips=FLIPS[:1] if n else FLIPS)
        found = touching(score > 0, window.shares(search.lift(suspect - 0.5)) > 0.5)
        if found.any() and rough[suspect].max() >= calibration.min_peak_logit:
            finds.append((float(expit(score[found]).mean()), window.lift(conform(score, found))))
    lesions = [lesion for confidence, lesion in finds if confidence >= calibration.accept_probability]
    if finds and not lesions:
        confidence, lesion = max(finds, key=lambda find: find[0])
        if confidence >= calibration.review_probability:
            job.flags.append("The lesion is doubtful.")
            return lesion
    return Mask.union(lesions, head.grid)


def _slice_by_slice(job: Job) -> Mask:
    window, run_network = axial_window(job.head), runner(job.model, job.gpu)
    volumes = np.stack([window.image(head) for head in job.scan.heads.values()])
    score = np.empty(window.shape, np.float32)
    for slices in np.array_split(np.arange(len(score)), -(-len(score) // 4)):
        job.progress(slices[0] / len(score), f"Slice {slices[0] + 1} of {len(score)}")
        score[slices] = run_network(slice_inputs(volumes, slices))[:, 0]
    return window.lift(score + 2 * job.settings["generosity"])


METHOD = Method(
    name="unet",
    title="U-Net (automatic)",
    summary="Finds and outlines the tumour with no prompt.",
    run=run,
    settings=(GENEROSITY,),
    libraries=LIBRARIES,
    trainer="network",
)
