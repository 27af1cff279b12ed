"""Training `guided` and `unet`."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from itertools import combinations
from pathlib import Path

import numpy as np
import torch

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.method import Progress
from GliomaSegLib.models import Model
from GliomaSegLib.networks.calibration import UNCALIBRATED
from GliomaSegLib.networks.channels import INPUT_CHANNEL_COUNT, SEQUENCES
from GliomaSegLib.networks.torch_backend import Network
from GliomaSegLib.terminology import get_default_structure
from GliomaSegLib.training.array_source import ArrayBatchSource
from GliomaSegLib.training.cases import PackedCase
from GliomaSegLib.training.lessons import Lessons
from GliomaSegLib.training.loop import BatchSource, Checkpoint, Schedule, fit, get_training_device
from GliomaSegLib.training.patches.case_index import index_case
from GliomaSegLib.training.patches.config import PatchConfig
from GliomaSegLib.training.patches.source import MultisequenceSource
from GliomaSegLib.training.plan import Plan
from GliomaSegLib.training.slice_lessons import SliceLessons

UNPROMPTED_FRACTION = {"guided": 0.25, "unet": 1.0}
PATCH_CONFIG = PatchConfig()
MIN_COMPILED_PATCHES = 100_000  # compiling takes about a minute, which only a longer run on a GPU recovers
INITIAL_OUTPUT_SCALE, INITIAL_OUTPUT_BIAS = 0.05, -2.0


def fit_network(
    method: str,
    cases: list[PackedCase],
    held_out: list[PackedCase],
    plan: Plan,
    start: Model | None,
    checkpoint_path: Path,
    progress: Progress,
) -> Model:
    """Train from scratch or from `start`, resuming from `checkpoint_path` if it exists."""
    architecture = start.details["architecture"] if start else plan.architecture
    is_paper = architecture == "paper"
    if is_paper and method != "unet":
        raise GliomaSegError("Only unet has the paper's architecture; leave the architecture out.")
    if architecture == "multisequence":
        inputs, channel_count = list_sequence_subsets(cases), INPUT_CHANNEL_COUNT
    else:
        inputs, channel_count = _list_fixed_inputs(cases, is_paper)
    held_out = [case for case in held_out if case.sequences in inputs or architecture == "multisequence"]
    torch.manual_seed(plan.seed)
    network = (
        Network.load(_expand_inputs(start, channel_count)) if start else _create_network(architecture, channel_count)
    )

    steps = plan.steps or (1000 if start else 6000)
    rate = plan.rate or (1e-5 if is_paper else 1e-3 if start else 3e-3)
    schedule = Schedule(steps, plan.batch or (32 if is_paper else 8), rate, plan.seed, is_paper, plan.minutes)
    identity = hashlib.sha256(repr((method, architecture, schedule, start and start.digest)).encode())
    for case in cases:
        identity.update(case.codes.tobytes() + case.truth.tobytes())
    source = _create_source(method, architecture, cases, schedule)
    validation_schedule = replace(schedule, steps=1, batch=min(8, schedule.batch))
    validation_source = _create_source(method, architecture, held_out, validation_schedule) if held_out else None
    curve = fit(
        network, source, validation_source, schedule, Checkpoint(checkpoint_path, identity.hexdigest()), progress
    )
    details = {
        "architecture": architecture,
        "channels": channel_count,
        "steps": curve[-1]["step"],
        "rate": rate,
        "curve": curve,
        "started_from": start and start.digest,
    }
    if architecture == "multisequence":
        calibration = start.details["calibration"] if start else asdict(UNCALIBRATED)
        details |= {"patches": asdict(PATCH_CONFIG), "calibration": calibration}
    return Model(method, inputs, network.arrays(), details)


def list_sequence_subsets(cases: list[PackedCase]) -> list[list[str]]:
    """Return each subset of a case's sequences, once for each sequence in it whose region that case labels."""
    inputs = set()
    for sequences, regions in {(tuple(case.sequences), case.known_regions) for case in cases}:
        for primary in sequences:
            others = [name for name in SEQUENCES if name in sequences and name != primary]
            if get_default_structure(primary) in regions:
                inputs |= {
                    (primary, *subset) for count in range(len(others) + 1) for subset in combinations(others, count)
                }
    return sorted(map(list, inputs))


def _list_fixed_inputs(cases: list[PackedCase], is_paper: bool) -> tuple[list[list[str]], int]:
    """Return the sequence combinations and the input channel count of a network that takes a fixed number of sequences."""
    inputs = sorted(map(list, {tuple(case.sequences) for case in cases}))
    sequence_count = len(inputs[0])
    if any(len(sequences) != sequence_count for sequences in inputs):
        raise GliomaSegError(
            "This network takes further sequences only from every case; fill in or remove those columns, "
            "or use the multisequence architecture."
        )
    return inputs, (3 if sequence_count == 1 else sequence_count) if is_paper else 8 * sequence_count + 8


def _create_source(method: str, architecture: str, cases: list[PackedCase], schedule: Schedule) -> BatchSource:
    if architecture != "multisequence":
        dataset = SliceLessons(cases) if architecture == "paper" else Lessons(cases, UNPROMPTED_FRACTION[method])
        return ArrayBatchSource(dataset, schedule)
    with ThreadPoolExecutor() as executor:
        indices = list(executor.map(index_case, cases))
    device = get_training_device()
    compiled = device == "cuda" and schedule.steps * schedule.batch >= MIN_COMPILED_PATCHES
    return MultisequenceSource(cases, indices, PATCH_CONFIG, schedule.batch, schedule.seed, device, compiled)


def _create_network(architecture: str, channel_count: int) -> Network:
    network = Network(architecture, channel_count)
    if architecture == "multisequence":  # start from a low, nearly uniform probability of tumour
        weight, bias = network.layers[-1].parameters()
        weight.data *= INITIAL_OUTPUT_SCALE
        bias.data += INITIAL_OUTPUT_BIAS
    return network


def _expand_inputs(model: Model, channel_count: int) -> Model:
    """Return `model` with zero weights in its first layer for further sequences."""
    previous_count = model.details["channels"]
    if previous_count == channel_count:
        return model
    if previous_count > channel_count or model.details["architecture"] != "zoom":
        raise GliomaSegError(f"The model {model.name} takes other sequences than these cases have; train from scratch.")
    weight = model["layers.0.weight"]
    positions = [previous_count - 8] * (channel_count - previous_count)
    weight = np.insert(weight.reshape(-1, previous_count), positions, 0, axis=1).reshape(len(weight), -1)
    arrays, details = model.arrays | {"layers.0.weight": weight}, model.details | {"channels": channel_count}
    return replace(model, arrays=arrays, details=details)
