"""Training `roi-svm`."""

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

from GliomaSegLib.geometry import Array
from GliomaSegLib.method import Progress
from GliomaSegLib.methods import roi_svm
from GliomaSegLib.section import Section
from GliomaSegLib.simulate import Random, box_round, outline_round
from GliomaSegLib.training.cases import PackedCase
from GliomaSegLib.training.classical import BOX_MIX, Samples, lesions_of
from GliomaSegLib.voi import Voi


def fit(cases: list[PackedCase], random: Random, progress: Progress) -> dict[str, Array]:
    examples, paper = [], Samples(random)
    for head, lesion, truth in lesions_of(cases):
        if random.random() < 0.4:
            voi = Voi.of_section(head, Section.of_outline(outline_round(lesion, random), head.grid))
        else:
            voi = Voi.of_box(head, box_round(lesion, random, random.choice(BOX_MIX)))
        examples.append((voi, voi.window.shares(truth) > 0.5))
        paper.add(roi_svm.paper_feature(voi), examples[-1][1], voi.centrality > 0, 200)
    arrays = {"paper": paper.fit(_linear_svm)}
    scores: list[Array | None] = [None] * len(examples)
    for stage in range(roi_svm.PASSES):
        progress(stage / roi_svm.PASSES, f"Pass {stage + 1}")
        features, samples = (
            [roi_svm.feature(voi, score) for (voi, _), score in zip(examples, scores, strict=True)],
            Samples(random),
        )
        for (voi, wanted), feature in zip(examples, features, strict=True):
            # What is darker than the surroundings is settled by filling holes, not by the SVM.
            samples.add(feature, wanted, (voi.blur(wanted, 4) > 0.03) & (np.abs(feature[0] - 50) < 100), 400)
        weights = arrays[str(stage)] = samples.fit(_linear_svm)
        scores = [roi_svm.decide(voi, feature, weights) for (voi, _), feature in zip(examples, features, strict=True)]
    return arrays


def _linear_svm(intensities: Array, is_tumour: Array) -> Array:
    """C is chosen from 1e-4 to 1e3 by ten-fold cross-validation, as in the paper."""
    search = GridSearchCV(LinearSVC(dual=False), {"C": np.logspace(-4, 3, 8)}, cv=10).fit(intensities / 255, is_tumour)
    return np.append(search.best_estimator_.coef_ / 255, search.best_estimator_.intercept_).astype(np.float32)
