"""One case of a batch. Its output records what it was made from, so no journal is needed to resume."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from GliomaSegLib.cohort.cases import Case
from GliomaSegLib.errors import GliomaSegError, explain
from GliomaSegLib.io.atomic import writing
from GliomaSegLib.io.images import existing, files_of
from GliomaSegLib.io.segmentations import read_record, read_result, write_result
from GliomaSegLib.methods import method_named
from GliomaSegLib.pipeline import model_for, provenance, segment, select_sequences
from GliomaSegLib.report.pictures import thumbnail
from GliomaSegLib.sequences import sequence_named

# The keys of a result's provenance that its fingerprint covers, in that order.
RECIPE_KEYS = ("method", "settings", "model", "version")

type Record = dict[str, Any]


class ForeignOutputError(GliomaSegError):
    """A case's output exists, and is not a batch's unedited result."""


@dataclass(frozen=True)
class Row:
    """A line of `results.csv`. `contrast` is the mask's brightness over its surroundings'; a low one is doubtful."""

    case: str
    status: str
    volume_ml: float | None = None
    contrast: float | None = None
    flags: str = ""
    message: str = ""
    output: str = ""
    image: str = ""
    sequence: str = ""
    series: str = ""

    @classmethod
    def of(cls, case: Case, status: str, **values: Any) -> "Row":
        return cls(case.name, status, image=str(case.image or ""), sequence=case.sequence, series=case.series, **values)


@dataclass(frozen=True)
class Task:
    """What is the same for every case; it is sent to the workers."""

    method: str
    out: Path
    settings: dict[str, Any]
    model: Path | None
    gpu: bool
    overwrite: bool

    def output(self, case: Case) -> Path:
        return self.out / f"{case.name}.seg.nrrd"

    def __call__(self, case: Case) -> Row:
        try:
            return self.make_row(case, self._process_case(case))
        except ForeignOutputError as error:
            return Row.of(case, "failed", message=str(error))
        except Exception as error:  # one case must never end the batch
            return self.make_failed_row(case, explain(error))

    def make_row(self, case: Case, record: Record) -> Row:
        summary = record["provenance"]["batch"]
        return Row.of(
            case,
            "done",
            volume_ml=summary["volume_ml"],
            contrast=summary["contrast"],
            flags=" ".join(record["flags"]),
            output=self.output(case).name,
        )

    def make_failed_row(self, case: Case, message: str) -> Row:
        if self.output(case).exists():
            message += " The file of that name in the output directory is not from this run."
        return Row.of(case, "failed", message=message)

    def read_batch_record(self, case: Case) -> Record | None:
        """Return the header record of the case's output, or None unless a batch wrote one."""
        record = read_record(self.output(case)) if self.output(case).is_file() else {}
        return record if "batch" in record.get("provenance", {}) else None

    def find_recipe_conflict(self, case: Case, record: Record) -> str | None:
        """Return how the recorded result's method, sequence, settings or model differs from this task's, if it does.

        The bundled model of another version of GliomaSeg counts as the bundled model.
        """
        stored, current = record["provenance"], self._get_recipe()
        if stored["method"] != current["method"]:
            return f"the method {stored['method']}"
        if stored["sequence"] != sequence_named(case.sequence):
            return f"the sequence {stored['sequence']}"
        for name, value in stored["settings"].items():
            if current["settings"].get(name) != value:
                return f"the setting {name}={value}"
        if stored["model"] and stored["model"]["digest"] != current["model"]["digest"]:
            is_bundled = self.model is None and stored["model"]["name"] == current["model"]["name"]
            if not (is_bundled and stored["version"] != current["version"]):
                return f"another model ({stored['model']['name']})"
        return None

    def _get_recipe(self) -> dict[str, Any]:
        method = method_named(self.method)
        return provenance(method, self.settings, model_for(method, self.model))

    def _process_case(self, case: Case) -> Record:
        method, output = method_named(self.method), self.output(case)
        sequences = select_sequences(case.get_sequences(), method, model_for(method, self.model))
        case = replace(case, files={kind: path for kind, path in case.files.items() if kind in method.prompts})
        file_digests = _hash_inputs(case)
        if output.exists() and not self.overwrite:
            record = self.read_batch_record(case)
            if record is None or record["provenance"]["batch"]["digest"] != read_result(output).digest:
                raise ForeignOutputError(
                    f"{output.name} already exists and was edited or made elsewhere; move it, or use --overwrite."
                )
            stored = record["provenance"]
            if stored["batch"]["inputs"] == _compute_fingerprint(case, stored, file_digests):
                return record
        scan = case.scan(sequences[1:])
        prompts = case.prompts(method.prompts, scan)
        result = segment(scan, self.method, prompts, settings=self.settings, model=self.model, gpu=self.gpu)
        picture, contrast = thumbnail(scan, result)
        with writing(self.out / "review" / f"{case.name}.jpg", overwrite=True) as temporary_path:
            picture.save(temporary_path, quality=85)
        summary = {
            "inputs": _compute_fingerprint(case, result.provenance, file_digests),
            "digest": result.digest,
            "volume_ml": result.mask.volume_ml,
            "contrast": contrast,
        }
        result = replace(result, provenance=result.provenance | {"batch": summary})
        write_result(result, output, overwrite=True)
        return {"provenance": result.provenance, "flags": result.flags}


def _hash_inputs(case: Case) -> bytes:
    digests = []
    for path in case.inputs():
        for file in files_of(existing(path)):
            with file.open("rb") as stream:
                digests.append(hashlib.file_digest(stream, "sha256").digest())
    return b"".join(digests)


def _compute_fingerprint(case: Case, result_provenance: dict[str, Any], file_digests: bytes) -> str:
    """Return a digest that changes with the contents of the inputs, not with their names or dates. Outputs store it."""
    recipe = {key: result_provenance[key] for key in RECIPE_KEYS}
    description = json.dumps([recipe, case.sequence, case.series, list(case.others), list(case.files)])
    return hashlib.sha256(description.encode() + file_digests).hexdigest()[:32]
