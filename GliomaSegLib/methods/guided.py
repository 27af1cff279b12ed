"""`guided`: a small 3D network that follows clicks and boxes.

The mask is built in steps: the mask to refine, each box, each seed, then each "not tumour" click. So it depends
only on the prompts, however they were edited, and a new click reuses the steps before it.
"""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from GliomaSegLib.geometry import Array
from GliomaSegLib.head import Head
from GliomaSegLib.limits import MAX_PROMPTS
from GliomaSegLib.mask import Mask
from GliomaSegLib.method import GENEROSITY, Job, Method
from GliomaSegLib.morphology import blur, conform, main_parts, touching
from GliomaSegLib.networks.encoding import SCOUT_MM, squared_distance
from GliomaSegLib.networks.runner import LIBRARIES
from GliomaSegLib.networks.zoom import close_up, fits, logits, reach_ras
from GliomaSegLib.prompts import Box
from GliomaSegLib.result import Segment
from GliomaSegLib.voi import with_depth
from GliomaSegLib.window import Window

NEW_LESION_MM = 12.0
CORRECTION_MM = 30.0
BOX_SLACK_MM = 8.0
SPOT_MM = 1.5
SPECK_ML = 0.01
REMEMBERED_STEPS = 32
CORRECTION_VOXELS = 48
SATELLITE_MM = 4.0

type State = tuple[Mask, tuple[str, ...]]
_remembered: WeakKeyDictionary[Head, dict[tuple, State]] = WeakKeyDictionary()


def run(job: Job) -> list[Segment]:
    prompts, grid = job.prompts, job.head.grid
    start = Mask.union([prompts.mask] if prompts.mask else [], grid)
    steps: list[tuple[bytes, Callable[[Mask], State]]] = [
        *((box.corners_ras().tobytes(), partial(_box, job, n)) for n, box in enumerate(prompts.boxes)),
        *((b"+" + point.tobytes(), partial(_seed, job, n)) for n, point in enumerate(prompts.seeds)),
        *((b"-" + point.tobytes(), partial(_exclude, job, n)) for n, point in enumerate(prompts.exclude)),
    ]
    if prompts.given() == {"mask"}:
        steps.append((b"redraw", partial(_redraw, job)))
    memory = _remembered.setdefault(job.head, {})
    key: tuple = (
        job.model.digest,
        job.gpu,
        *job.settings.values(),
        start.voxels.tobytes(),
        start.grid.corners_ras().tobytes(),
    )
    mask = start
    for n, (name, step) in enumerate(steps):
        job.progress(n / len(steps), f"Prompt {n + 1} of {len(steps)}")
        key += (name,)
        mask, flags = memory[key] = memory.pop(key) if key in memory else step(mask)
        job.flags.extend(flags)
        if len(memory) > REMEMBERED_STEPS:
            del memory[next(iter(memory))]
    return [Segment.tumour(job.scan.sequence, mask)]


def _redraw(job: Job, mask: Mask) -> State:
    """With no click to follow, each lesion of the mask is drawn afresh, starting from its own place and size."""
    redrawn, flags = Mask.empty(job.head.grid), list[str]()
    for n, lesion in enumerate(mask.lesions()[:MAX_PROMPTS]):
        seed = lesion.deepest()[1]
        if not redrawn.holds(seed) and (n == 0 or lesion.volume_ml >= SPECK_ML):
            window = close_up(job, lesion.grid.corners_ras(), room=1.3)
            window, score = _zoom_in(job, window, partial(_at_seed, job, seed, known=lesion), seed)
            redrawn = Mask.union([redrawn, window.lift(score)], job.head.grid)
            flags += [f"No lesion was recognised in part {n + 1} of the mask."] * (not (score > 0).any())
    return redrawn, tuple(flags)


def _box(job: Job, n: int, mask: Mask) -> State:
    box = with_depth(job.head, job.prompts.boxes[n])
    window, score = _zoom_in(job, close_up(job, box.corners_ras(), room=1), partial(_in_box, job, box))
    flags: tuple[str, ...] = ()
    if not (score > 0).any():  # the user says that there is something, so a click in the middle gets a second look
        window = close_up(job, box.corners_ras(), room=1)
        score = np.minimum(_at_seed(job, box.centre_ras, window), box.depth_mm(window.grid))
        flags = (f"{'The lesion is doubtful' if (score > 0).any() else 'No lesion was recognised'} in box {n + 1}.",)
    return Mask.union([mask, window.lift(score)], job.head.grid), flags


def _in_box(job: Job, box: Box, window: Window) -> Array:
    depth = box.depth_mm(window.grid)
    # A box may cut a little off the lesion, but a turned box must not reach a neighbour in its bounds' corner.
    score = np.minimum(logits(job, window, box=box), depth + np.float32(BOX_SLACK_MM))
    found = score > 0
    central = main_parts(found, np.maximum(depth, 0), share=0.002)
    return conform(score, central & ~_mostly_outside(found, depth))


def _mostly_outside(found: Array, depth_mm: Array) -> Array:
    return found & ~main_parts(found, np.where(depth_mm > 0, 1.0, -1.0), share=0)


def _seed(job: Job, n: int, mask: Mask) -> State:
    seeds = job.prompts.seeds[: n + 1]
    seed = seeds[-1]
    if mask.holds(seed):
        return mask, ()
    if _near(job.head, mask, seed):
        return _correct(job, mask, seeds, seeds[:0]), ()
    scout = Window.fixed(job.head, job.head.grid.to_index(seed), SCOUT_MM, 48)
    window, score = _zoom_in(job, scout, partial(_at_seed, job, seed), seed)
    lesion = window.lift(score)
    flags = () if lesion else (f"No lesion was recognised at seed {n + 1}; only the clicked spot is marked.",)
    marks = [] if lesion.holds(seed) else [_spot(job.head, seed, SPOT_MM)]
    return Mask.union([mask, lesion, *marks], job.head.grid), flags


def _at_seed(job: Job, seed: Array, window: Window, known: Mask | None = None) -> Array:
    score = logits(job, window, seeds=[seed])
    anchor = _distance_mm(window, seed) <= 2 + window.step_mm.max()
    found = touching(score > 0, anchor | (window.shares(known) > 0.5) if known else anchor)
    return conform(score, touching(score > 0, found | (blur(found, SATELLITE_MM, window.step_mm) > 0.02)))


def _zoom_in(
    job: Job, window: Window, look: Callable[[Window], Array], seed: Array | None = None
) -> tuple[Window, Array]:
    """Look through ever better windows, until one fits what it shows."""
    score = look(window)
    for _ in range(2):
        points = [*(reach_ras(window, score > 0) if (score > 0).any() else []), *([] if seed is None else [seed])]
        if not points or fits(window, better := close_up(job, np.array(points))):
            break
        window, score = better, look(better)
    return window, score


def _exclude(job: Job, n: int, mask: Mask) -> State:
    excluded = job.prompts.exclude[: n + 1]
    return (_correct(job, mask, job.prompts.seeds, excluded) if mask.holds(excluded[-1]) else mask), ()


def _correct(job: Job, mask: Mask, seeds: Array, excluded: Array) -> Mask:
    """Obey the last click. A seed only adds and a "not tumour" click only removes, and only what adjoins it."""
    adding, grid = not len(excluded), job.head.grid
    click = seeds[-1] if adding else excluded[-1]
    scout = Window.fixed(job.head, grid.to_index(click), 2 * SCOUT_MM, 64)
    lesion = touching(scout.shares(mask) > 0.02, _distance_mm(scout, click) < NEW_LESION_MM + 5)
    corners = [*(reach_ras(scout, lesion) if lesion.any() else []), click - 8, click + 8]
    window = close_up(job, np.array(corners), room=1.05, voxels=CORRECTION_VOXELS)
    sign = np.float32(1 if adding else -1)
    wanted = sign * logits(job, window, seeds=seeds, excluded=excluded, mask=mask)
    distance = _distance_mm(window, click)
    at_click = distance <= distance.min() + 1e-3
    wanted += max(0, 1 - wanted[at_click].min()) * np.exp(-0.5 * (distance / 2.5) ** 2)
    change = touching((wanted > 0) & (sign * (window.shares(mask) - 0.5) < 0.4), at_click)
    bulk = touching(blur(change, 2.5, window.step_mm) > 0.75, distance < CORRECTION_MM)
    # Beyond the click's reach, only a solid mass changes, not a thin skin along the edge.
    change &= (distance < CORRECTION_MM) | (blur(bulk, 3, window.step_mm) > 0.03)
    allowed = blur(change, 1, np.ones(3)) > 0.1
    changed = Mask.union([window.lift(conform(wanted, allowed & (wanted > 0))), _spot(job.head, click, 0)], grid)
    if adding:
        return Mask.union([mask, changed], grid)
    kept = Mask.union([_spot(job.head, seed, 0) for seed in seeds], grid)
    return Mask(mask.voxels & ~(changed.on(mask.grid) & ~kept.on(mask.grid)), mask.grid).trimmed()


def _near(head: Head, mask: Mask, point: Array) -> bool:
    ball = _spot(head, point, NEW_LESION_MM)
    return bool((mask.on(ball.grid) & ball.voxels).any())


def _spot(head: Head, point: Array, radius_mm: float) -> Mask:
    """A ball round the clicked voxel."""
    voxel = head.grid.nearest(point)
    region = head.grid.region(voxel, radius_mm)
    grid = head.grid.crop(region)
    inside = (
        squared_distance(voxel - [part.start for part in region], grid.shape, grid.spacing_mm) <= radius_mm**2 + 1e-3
    )
    return Mask(inside, grid)


def _distance_mm(window: Window, point: Array) -> Array:
    return np.sqrt(squared_distance(window.grid.to_index(point), window.shape, window.step_mm))


METHOD = Method(
    name="guided",
    title="Guided (click or box)",
    summary="Click the tumour or draw a box; click again to correct.",
    run=run,
    needs=("seeds", "boxes", "mask"),
    accepts=("exclude",),
    settings=(GENEROSITY,),
    libraries=LIBRARIES,
    trainer="network",
    live=True,
)
