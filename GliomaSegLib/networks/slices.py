"""What the paper's 2D U-Net sees: axial slices of 256×256 pixels over the head."""

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.window import Window

PIXELS = 256
FIELD_MM = 240.0
THINNEST_MM = 2.0


def axial_window(head: Head) -> Window:
    spacing, slices = head.grid.spacing_mm[0], np.ptp(head.span[:, 0]) + 1
    count = max(1, round(slices * spacing / max(spacing, THINNEST_MM)))
    return Window.fixed(head, head.span.mean(0), [slices * spacing, FIELD_MM, FIELD_MM], [count, PIXELS, PIXELS])


def slice_inputs(volumes: Array, slices: Array) -> Array:
    """A channel for each sequence; a lone sequence fills the paper's three with neighbouring slices."""
    if len(volumes) > 1:
        return volumes[:, slices].swapaxes(0, 1) - 1
    return volumes[0, np.clip(slices[:, None] + [-1, 0, 1], 0, volumes.shape[1] - 1)] - 1
