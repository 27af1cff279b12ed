"""Training `ls-svm`: one cascade for a box alone, and one that also has a labelled slice."""

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.method import Progress
from GliomaSegLib.methods.ls_svm import BAND_MM, PASSES, Study, paper_features
from GliomaSegLib.section import Section
from GliomaSegLib.simulate import Random, box_round, largest_slice
from GliomaSegLib.svm import fit_least_squares
from GliomaSegLib.training.cases import PackedCase
from GliomaSegLib.training.classical import BOX_MIX, Samples, contour_band, lesions_of, planted


def fit(cases: list[PackedCase], random: Random, progress: Progress) -> dict[str, Array]:
    examples: dict[str, list[tuple[Study, Array]]] = {"other": [], "same": []}
    paper = Samples(random)
    for head, lesion, truth in [*lesions_of(cases), *(planted(case, random) for case in cases[::8])]:
        if lesion:
            box, section = (
                box_round(lesion, random, random.choice(BOX_MIX)),
                Section.of_mask(largest_slice(lesion), head.grid),
            )
            for study in Study.of(head, box, None), Study.of(head, box if random.random() < 0.7 else None, section):
                voi, wanted = study.voi, study.voi.window.shares(truth) > 0.5
                examples["same" if study.section else "other"].append((study, wanted))
            paper.add_balanced(
                paper_features(voi.window.image() - 1), wanted, contour_band(wanted, voi.window.step_mm, BAND_MM), 300
            )
    arrays = {"paper": paper.fit(fit_least_squares)}
    for n, (mode, studies) in enumerate(examples.items()):
        scores: list[Array | None] = [None] * len(studies)
        for stage in range(PASSES):
            progress((n * PASSES + stage) / (2 * PASSES), f"Pass {stage + 1}")
            samples = Samples(random)
            for k, (study, wanted) in enumerate(studies):
                study = Study(study.voi, study.section)  # without its features, which would fill the memory if kept
                if stage:
                    scores[k] = study.decide(study.features(scores[k]), arrays[f"{mode}{stage - 1}"])
                samples.add_near(study.features(scores[k]), wanted, study.voi.window, np.ones_like(wanted), 1000)
            arrays[f"{mode}{stage}"] = samples.fit(fit_least_squares)
    return arrays
