"""Batches for the zoom network: windows with the prompts that a user might have given, and their corrections."""

from collections import defaultdict, deque
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from GliomaSegLib.geometry import Array
from GliomaSegLib.networks.encoding import SCOUT_MM, View, box_shares, spots, to_cells, to_voxels, window_size_mm
from GliomaSegLib.prompts import Box
from GliomaSegLib.training.augment import Cut, Planted, Random, Source, cut_view, log_uniform, random_pose, smooth_noise
from GliomaSegLib.training.cases import PackedCase, compute_case_weights

type Lesson = tuple[View, Array]

MOST_CLICKS = 7


class Lessons:
    """Draws batches. A batch's answers come back through `review`, and their errors are clicked in later batches."""

    def __init__(self, cases: list[PackedCase], unprompted_share: float) -> None:
        self.sources = [Source(case) for case in cases]
        self.chances = compute_case_weights(cases)
        self.unprompted_share = unprompted_share
        self.corrections: dict[int, deque[Lesson]] = defaultdict(deque)
        self.asked: list[Lesson] = []

    def batch(self, random: Random, size: int, progress: float) -> tuple[Array, Array, Array]:
        """Inputs, targets and voxel weights. Small windows teach more for their cost, so large ones come late."""
        voxels = 64 if random.random() < (0.35 if progress > 0.7 else 0.05) else 48
        waiting = self.corrections[voxels]
        self.asked = [waiting.popleft() for _ in range(min(len(waiting), size // 3))]
        self.asked += [self.lesson(random, voxels) for _ in range(size - len(self.asked))]
        weights = [
            1
            + (
                8 * spots(view.seeds[1:] + view.excluded, view.mirror.shape)
                if view.mask is not None
                else 0 * view.mirror
            )
            for view, _ in self.asked
        ]
        inputs = np.stack([view.channels() for view, _ in self.asked])
        return inputs, np.stack([to_cells(truth) for _, truth in self.asked]), np.stack(weights)[:, None]

    def review(self, random: Random, logits: Array) -> None:
        for n in random.permutation(len(self.asked)):
            view, truth = self.asked[n]
            waiting, clicks = self.corrections[len(truth)], len(view.seeds) + len(view.excluded)
            prompted = clicks or view.box is not None
            if prompted and view.step_mm < 2.9 and clicks < MOST_CLICKS and len(waiting) < 2 and truth.any():
                waiting.append((_corrected(random, view, to_voxels(logits[n]) > 0, truth), truth))

    def lesson(self, random: Random, voxels: int) -> Lesson:
        source = self.sources[random.choice(len(self.sources), p=self.chances)]
        if random.random() < self.unprompted_share:
            return _unprompted(random, source, voxels)
        return _prompted(random, source, voxels)


def _framed(random: Random, pose: Array, points: Array, voxels: int) -> Cut:
    """A window round the points, as an imperfect earlier pass would have chosen it."""
    low, high = points.min(0), points.max(0)
    size = window_size_mm((high - low) * np.exp(random.normal(0, 0.08, 3)), log_uniform(random, 0.95, 1.5))
    return Cut(pose, (low + high) / 2 + random.normal(0, 0.04, 3) * size, size, voxels)


def _lesion(random: Random, case: PackedCase, pose: Array) -> Array:
    spread = np.array([np.ptp(points, axis=0).sum() + 1 for points in case.lesions])
    return case.lesions[random.choice(len(spread), p=spread / spread.sum())] @ np.linalg.inv(pose).T


def _unprompted(random: Random, source: Source, voxels: int) -> Lesson:
    case, pose, kind = source.case, random_pose(random, any_way_up=False), random.random()
    if kind < 0.55:
        size = np.full(3, random.uniform(2.3, 3.2) * voxels)
        centre = np.linalg.solve(pose, case.centre_mm) + random.uniform(-1, 1, 3) * np.maximum(10, (210 - size) / 2)
        cut = Cut(pose, centre, size, voxels)
    elif kind < 0.85 and case.lesions:
        cut = _framed(random, pose, _lesion(random, case, pose), voxels)
    else:
        cut = Cut(pose, np.linalg.solve(pose, random.choice(case.tissue)), np.full(3, random.uniform(50, 110)), voxels)
    return cut_view(random, source, cut)


def _prompted(random: Random, source: Source, voxels: int) -> Lesson:
    case, pose, kind = source.case, random_pose(random, any_way_up=random.random() < 0.3), random.random()
    healthy, planted = np.linalg.solve(pose, random.choice(case.tissue)), None
    if kind < 0.05 or not case.lesions:
        cut = Cut(pose, healthy, np.full(3, random.choice([SCOUT_MM, random.uniform(40, 90)])), voxels)
        view, truth = cut_view(random, source, cut)
        return replace(view, seeds=[cut.index(healthy)]), truth
    if kind < 0.13:
        blank = random.random() < 0.2
        planted = Planted(healthy, log_uniform(random, 1.5, 25 if blank else 11) * random.uniform(0.8, 1.25, 3), blank)
        directions = random.normal(size=(200, 3))
        points = (
            healthy
            + planted.radii_mm
            * directions
            / np.linalg.norm(directions, axis=1, keepdims=True)
            * random.random((200, 1)) ** 0.3
        )
    else:
        pose = pose * (random.uniform(1.2, 2.2) if random.random() < 0.08 else 1)
        points = _lesion(random, case, pose)
    seed, cut, box, prompt = random.choice(points), _framed(random, pose, points, voxels), None, random.random()
    if prompt < 0.33:
        box = _box(random, points)
        if random.random() < 0.6:
            cut = Cut(pose, box.centre_ras, window_size_mm(np.ptp(box.corners_ras(), axis=0), room=1), voxels)
    elif prompt < 0.54:
        cut = Cut(pose, seed + random.normal(0, 3, 3), np.full(3, SCOUT_MM * random.uniform(0.85, 1.1)), voxels)
    view, truth = cut_view(random, source, cut, planted)
    if box is not None:
        view = replace(view, box=box_shares(box, cut.cells()))
    if box is None or random.random() < 0.15:
        view = replace(view, seeds=[cut.index(np.asarray(seed))])
    if prompt > 0.76:
        view, kind = replace(view, seeds=view.seeds[: random.integers(2)]), random.random()
        mask = _sloppy(random, truth) if kind < 0.3 else _second_opinion(random, view.images[0], truth)
        if kind > 0.7 and mask.any():
            # Raters disagree, so the network must also learn to follow a click against its own judgement.
            view, mask, truth = replace(view, seeds=[]), truth > 0.5, mask.astype(np.float32)
        view = _corrected(random, view, mask, truth)
    return view, truth


def _box(random: Random, points: Array) -> Box:
    """A box in the posed space that is usual, tight, loose or off-centre; now and then turned, or far too long."""
    axes = Rotation.from_rotvec(random.normal(0, 0.6, 3) * (random.random() < 0.15)).as_matrix()
    points = points @ axes.T
    least, most = [(1, 9), (-2, 3), (4, 23), (-3, 14)][random.choice(4, p=[0.5, 0.17, 0.18, 0.15])]
    spare = np.maximum(random.uniform(least, most, (2, 3)), -0.1 * np.ptp(points, axis=0)) + 1
    spare[:, random.integers(3)] += random.uniform(5, 30, 2) * (random.random() < 0.08)
    low, high = points.min(0) - spare[0], points.max(0) + spare[1]
    return Box((low + high) / 2 @ axes, high - low, axes)


def _sloppy(random: Random, truth: Array) -> Array:
    """The truth as a hurried hand or a weaker method might have drawn it."""
    blurred = ndimage.uniform_filter(truth, int(random.integers(3, 12)))
    wobble = smooth_noise(random, int(random.integers(4, 9)), len(truth)) * random.uniform(0.1, 0.4)
    return blurred + wobble * (blurred > 0.002) > random.uniform(0.25, 0.7)


def _second_opinion(random: Random, image: Array, truth: Array) -> Array:
    """The truth without its fainter part, or with some of the brighter tissue beside it."""
    inside, smooth = truth > 0.5, ndimage.uniform_filter(image, 3)
    if inside.sum() < 50:
        return inside
    uneven = smooth + smooth_noise(random, 3, len(truth)) * smooth[inside].std() * random.uniform(0, 1.2)
    if random.random() < 0.55:
        mask = inside & (uneven > np.quantile(uneven[inside], random.uniform(0.15, 0.75)))
    else:
        beside = (ndimage.uniform_filter(truth, int(random.integers(7, 17))) > 0.04) & ~inside
        mask = inside | (
            beside & (smooth > 0.6) & (uneven > np.quantile(uneven[beside | ~beside.any()], random.uniform(0.55, 0.85)))
        )
    return ndimage.uniform_filter(mask.astype(np.float32), 3) > 0.5


def _corrected(random: Random, view: View, mask: Array, truth: Array) -> View:
    """The view with a mask so far, and one more click, well inside a large error."""
    error = (truth > 0.5).astype(np.float32) - mask
    depth = ndimage.uniform_filter(error, 5) * error * (1 + 0.15 * smooth_noise(random, 6, len(truth)))
    if not depth.any():
        return replace(view, mask=mask)
    click = np.array(np.unravel_index(depth.argmax(), depth.shape))
    if error[tuple(click)] > 0:
        return replace(view, mask=mask, seeds=[*view.seeds, click])
    return replace(view, mask=mask, excluded=[*view.excluded, click])
