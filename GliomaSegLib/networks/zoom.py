"""One pass of the zoom network over a window, and the choice of the next window."""

from collections.abc import Callable, Sequence

import numpy as np

from GliomaSegLib.geometry import Array, bounds, extent
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import Job
from GliomaSegLib.networks.calibration import get_calibration
from GliomaSegLib.networks.encoding import View, box_shares, to_cells, to_voxels, window_size_mm
from GliomaSegLib.networks.multisequence import predict_primary_region
from GliomaSegLib.networks.runner import runner
from GliomaSegLib.prompts import Box
from GliomaSegLib.scan import Scan
from GliomaSegLib.window import Window

CLOSE_UP_VOXELS = 64


def logits(
    job: Job,
    window: Window,
    *,
    seeds: Sequence[Array] | Array = (),
    excluded: Sequence[Array] | Array = (),
    box: Box | None = None,
    mask: Mask | None = None,
    flips: Sequence[tuple[int, ...]] = ((),),
) -> Array:
    """The network's logit for each voxel of the window, averaged over the given flips of its axes."""
    predict = predict_primary_region if job.model.details["architecture"] == "multisequence" else _predict_single_output
    scores = predict(runner(job.model, job.gpu), job.scan, window, seeds, excluded, box, mask, flips)
    thickness = np.clip(job.head.grid.spacing_mm.max() / 2 - 1, 0, 1)
    return scores + np.float32(
        2 * job.settings["generosity"] - get_calibration(job.model).thick_slice_logit * thickness
    )


def _predict_single_output(
    run_network: Callable[[Array], Array],
    scan: Scan,
    window: Window,
    seeds: Sequence[Array] | Array,
    excluded: Sequence[Array] | Array,
    box: Box | None,
    mask: Mask | None,
    flips: Sequence[tuple[int, ...]],
) -> Array:
    cells = window.halved()
    channels = View(
        np.stack([window.image(head) for head in scan.heads.values()]),
        cells.mirrored().image(),
        scan.sequence == "t1c",
        float(window.step_mm.prod() ** (1 / 3)),
        [window.grid.to_index(point) for point in seeds],
        [window.grid.to_index(point) for point in excluded],
        None if box is None else box_shares(box, cells.grid),
        None if mask is None else window.shares(mask),
    ).channels()
    return np.mean([np.flip(to_voxels(run_network(_flipped(channels, axes)[None])[0]), axes) for axes in flips], 0)


def _flipped(channels: Array, axes: tuple[int, ...]) -> Array:
    if not axes:
        return channels
    images = [to_cells(np.flip(to_voxels(cells), axes)) for cells in np.split(channels[:-8], len(channels) // 8 - 1)]
    return np.concatenate([*images, np.flip(channels[-8:], tuple(axis + 1 for axis in axes))])


def close_up(job: Job, points_ras: Array, room: float = 1.15, voxels: int = CLOSE_UP_VOXELS) -> Window:
    """The window for something that reaches to these points."""
    index = job.head.grid.to_index(points_ras)
    size = window_size_mm(np.ptp(index, axis=0) * job.head.grid.spacing_mm, room)
    return Window.fixed(job.head, (index.min(0) + index.max(0)) / 2, size, voxels)


def reach_ras(window: Window, found: Array) -> Array:
    """The corners of what was found, pushed outwards where it runs into the window's side."""
    ends = bounds(extent(found)).astype(float)
    shape = np.array(window.shape)
    ends += [np.where(ends[0] <= 0, -shape / 5, 0), np.where(ends[1] >= shape - 1, shape / 5, 0)]
    return window.grid.to_ras(ends)


def fits(window: Window, better: Window) -> bool:
    """Whether a window is so like the better one that another pass would gain nothing."""
    ratio = better.step_mm / window.step_mm
    return bool(ratio.max() < 1.2 and ratio.prod() > 0.72**3)
