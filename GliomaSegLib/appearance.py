"""Whether a scan looks like the sequence that it is said to be. The limits were set on the training lists."""

from weakref import WeakKeyDictionary

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.morphology import blur
from GliomaSegLib.scan import Scan
from GliomaSegLib.sequences import TITLES
from GliomaSegLib.window import Window

T1_BELOW, FLAIR_ABOVE = 0.15, 0.42
_looks: WeakKeyDictionary[Head, str | None] = WeakKeyDictionary()


def sequence_flags(scan: Scan) -> list[str]:
    if scan.head not in _looks:
        _looks[scan.head] = looks_like(scan.head)
    look = _looks[scan.head]
    if look is None or scan.sequence.startswith(look):
        return []
    return [f"The scan looks like {TITLES[look]}, not {TITLES[scan.sequence]}; check the sequence."]


def looks_like(head: Head) -> str | None:
    """Cortex is darker than white matter on T1 and brighter on FLAIR and T2; on T2 the fluid is bright too."""
    above_ventricles = head.centre + np.array([15, 0, 0]) / head.grid.spacing_mm
    window = Window.fixed(head, above_ventricles, [48, 120, 96], [10, 80, 64])
    image = window.image()

    def in_plane(values: Array, sigma_mm: float) -> Array:
        return blur(values, (0, sigma_mm, sigma_mm), window.step_mm)

    brain, capped = (image > 0.6) & (image < 1.35), np.minimum(image, 1.35)
    solid = brain & (in_plane(brain, 1) > 0.95)
    if solid.mean() < 0.05:
        return None
    excess = (image - in_plane(image * brain, 8) / (in_plane(brain, 8) + 1e-3))[solid]
    unevenness = in_plane(np.square(capped - in_plane(capped, 2)), 3)[solid]
    even, uneven = np.quantile(unevenness, [0.25, 0.6])
    if uneven < 1.3 * even or even < 1e-7:  # no anatomy to judge by
        return None
    cortex = (np.median(excess[unevenness >= uneven]) - np.median(excess[unevenness <= even])) / excess.std()
    inside = image[image > 0.1]
    score = cortex + 1.38 * np.sqrt(np.mean(inside > 1.25))
    if score > FLAIR_ABOVE and np.mean(inside < 0.6) < 0.003 and np.mean(inside > 1.25) > 0.1:
        return "t2"
    return "t1" if score < T1_BELOW else "flair" if score > FLAIR_ABOVE else None
