"""Training `lbp`: an SVM for each pass of the growth, one for the colour, and the paper's."""

from functools import partial

import numpy as np
from sklearn.cluster import kmeans_plusplus
from sklearn.svm import LinearSVC

from GliomaSegLib.geometry import Array
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import Progress
from GliomaSegLib.methods.lbp import PASSES, Growth, apply_machine, paper_features
from GliomaSegLib.simulate import Random, main_lesions, seed_in
from GliomaSegLib.svm import gaussian_kernel
from GliomaSegLib.training.cases import PackedCase
from GliomaSegLib.training.classical import Samples
from GliomaSegLib.window import Window

CENTRES = 96
PAPER_PATCHES = 100


def fit(cases: list[PackedCase], random: Random, progress: Progress) -> dict[str, Array]:
    seeds = []
    for case in cases:
        head, truth = case.unpack()
        seeds += [
            (head, seed_in(lesion, random, edge), truth, True)
            for lesion in main_lesions(truth)
            for edge in (False, random.random() < 0.4)
        ]
        seeds.append((head, head.grid.to_ras(random.choice(case.tissue) / head.grid.spacing_mm), truth, False))
    machines, colours = {}, Samples(random)
    regions: list[Mask | None] = [None] * len(seeds)
    for stage in range(PASSES):
        progress(stage / PASSES, f"Pass {stage + 1}")
        samples = Samples(random)
        for (head, seed, truth, in_tumour), region in zip(seeds, regions, strict=True):
            growth = Growth.round(head, seed, region, stage)
            wanted = growth.window.shares(truth) > 0.5
            near = growth.candidates & (growth.blur(wanted | growth.region, 6) > 0.02)
            if in_tumour:
                samples.add_near(growth.features(), wanted, growth.window, near if stage else growth.candidates, 150)
            else:
                samples.add(growth.features(), wanted, near, 60)
        machine = machines[str(stage)] = samples.fit(partial(_gaussian_svm, random=random))
        for n, (head, seed, _, in_tumour) in enumerate(seeds):
            growth = Growth.round(head, seed, regions[n], stage)
            grown = regions[n] = growth.grow(apply_machine(machine, growth.features(), growth.candidates))
            if stage == PASSES - 1:
                colours.add(growth.summary(grown), np.array([in_tumour]), np.ones(1, bool), 1 if in_tumour else 2)
    machines["colour"] = colours.fit(partial(_gaussian_svm, random=random))
    paper = Samples(random)
    tumours = [(head, seed, truth) for head, seed, truth, in_tumour in seeds if in_tumour]
    for n in random.choice(len(tumours), PAPER_PATCHES // 5):
        head, seed, truth = tumours[n]
        window = Window.over(head, seed, 50, 1_000_000)
        image = window.image()
        paper.add_balanced(paper_features(image), window.shares(truth) > 0.5, image > 0.15, 5)
    machines["paper"] = paper.fit(partial(_gaussian_svm, random=random))
    parts = ("scaling", "centres", "weights")
    return {
        f"{name}.{part}": array
        for name, machine in machines.items()
        for part, array in zip(parts, machine, strict=True)
    }


def _gaussian_svm(samples: Array, is_tumour: Array, random: Random) -> list[Array]:
    """A reduced-set SVM: the kernel is taken at a few samples only, so that applying it stays quick."""
    scaling = np.array([samples.mean(0), np.sqrt(0.4 / samples.shape[1]) / (samples.std(0) + 1e-3)], np.float32)
    samples = (samples - scaling[0]) * scaling[1]
    centres, _ = kmeans_plusplus(samples, min(CENTRES, len(samples)), random_state=int(random.integers(1 << 31)))
    values, vectors = np.linalg.eigh(gaussian_kernel(centres, centres).astype(float))
    whitening = vectors / np.sqrt(np.maximum(values, 1e-3))
    machine = LinearSVC(dual=False, tol=1e-3).fit(gaussian_kernel(samples, centres) @ whitening, is_tumour)
    return [scaling, centres, np.append(whitening @ machine.coef_[0], machine.intercept_).astype(np.float32)]
