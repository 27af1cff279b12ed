"""Finds the files that a case list names and that a run does not use."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from GliomaSegLib.cohort.cases import Case
from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.method import Method
from GliomaSegLib.models import Model
from GliomaSegLib.pipeline import select_sequences
from GliomaSegLib.prompts import PROMPT_KINDS


def flag_unused_files(
    cases: Sequence[Case], method: Method, model: Model | None, used_kinds: Collection[str]
) -> list[str]:
    """Return one flag that names the prompt and `image_…` columns which `method` leaves unused, or no flag."""
    columns = dict.fromkeys(
        kind for case in cases for kind in case.files if kind in PROMPT_KINDS and kind not in used_kinds
    )
    for case in cases:
        with suppress(GliomaSegError):  # such a case fails with its own message
            available = case.get_sequences()
            used = select_sequences(available, method, model)
            columns |= dict.fromkeys(f"image_{name}" for name in available[1:] if name not in used[1:])
    return [f"These columns were not used by {method.name}: {', '.join(columns)}."] if columns else []
