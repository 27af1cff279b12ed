"""Stored models: named arrays and a JSON header in one `.npz` file. Loading one runs no code."""

import hashlib
import json
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array
from GliomaSegLib.io.atomic import writing
from GliomaSegLib.limits import MAX_MODEL_BYTES

FORMAT = 2  # format 1 has neither the multisequence architecture nor a calibration
_PACKAGE = Path(__file__).parent
# A wheel holds Resources inside the package; a checkout and Slicer hold it alongside.
RESOURCES = _PACKAGE / "Resources" if (_PACKAGE / "Resources").is_dir() else _PACKAGE.parent / "Resources"


@dataclass(frozen=True, eq=False)
class Model:
    """A method's learnt numbers. Each item of `inputs` is a set of sequences that it can work from, the outlined one first."""

    method: str
    inputs: list[list[str]]
    arrays: dict[str, Array]
    details: dict[str, Any] = field(default_factory=dict)
    name: str = "unsaved"

    @cached_property
    def digest(self) -> str:
        """Identifies the numbers, whatever the file is called."""
        digest = hashlib.sha256()
        for key in sorted(self.arrays):
            digest.update(key.encode() + self.arrays[key].tobytes())
        return digest.hexdigest()[:16]

    def serves(self, method: str) -> bool:
        """Return whether `method` can use this model. A multi-sequence network is trained with and without prompts."""
        is_multisequence = self.details.get("architecture") == "multisequence"
        return method == self.method or (is_multisequence and method in ("guided", "unet"))

    def __getitem__(self, key: str) -> Array:
        if key not in self.arrays:
            raise GliomaSegError(f"The model {self.name} is damaged ('{key}' is missing); copy or train it again.")
        return self.arrays[key]

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        header = {"gliomaseg_model": FORMAT, "method": self.method, "inputs": self.inputs, "details": self.details}
        with writing(path, overwrite) as scratch, scratch.open("wb") as file:
            np.savez(
                file, allow_pickle=False, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **self.arrays
            )


def load_model(method: str, path: str | Path | None = None) -> Model:
    """The model in `path`, or the method's bundled one. It is read again only when the file changes."""
    model = read_model(Path(path) if path else RESOURCES / "Models" / f"{method}.npz")
    if not model.serves(method):
        raise GliomaSegError(
            f"The model {model.name} is for {model.method}, not {method}; choose that method or another model."
        )
    return model


def read_model(file: Path) -> Model:
    if not file.is_file():
        raise GliomaSegError(f"The model {file} does not exist; check the path.")
    status = file.stat()
    return _read(file.resolve(), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=8)
def _read(file: Path, *_stamp: int) -> Model:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_MODEL_BYTES:
                raise ValueError("too large")
        with np.load(file, allow_pickle=False) as stored:
            arrays = dict(stored)
        header = json.loads(arrays.pop("header").tobytes())
        if header["gliomaseg_model"] > FORMAT:
            raise GliomaSegError(f"The model {file.name} was made by a newer GliomaSeg; update GliomaSeg to use it.")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("not finite")
        return Model(
            header["method"], [list(item) for item in header["inputs"]], arrays, dict(header["details"]), file.name
        )
    except (OSError, EOFError, KeyError, TypeError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise GliomaSegError(
            f"{file.name} is damaged or not a GliomaSeg model; use a file made by 'gliomaseg train'."
        ) from error
