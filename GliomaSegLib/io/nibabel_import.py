"""Imports nibabel, optionally without the pydicom import that takes two thirds of its start-up time."""

import sys
from importlib import import_module
from types import ModuleType

_is_fast_import_enabled = False


def enable_fast_import() -> None:
    """Let `import_nibabel` skip pydicom.

    nibabel then cannot decode DICOM header extensions anywhere in the process. GliomaSeg never needs them, but its
    host might, so only a process that GliomaSeg owns may call this.
    """
    global _is_fast_import_enabled  # noqa: PLW0603
    _is_fast_import_enabled = True


def import_nibabel() -> ModuleType:
    """Return the nibabel module. A later `import pydicom` is unaffected."""
    if not _is_fast_import_enabled or "pydicom" in sys.modules or "nibabel" in sys.modules:
        return import_module("nibabel")
    sys.modules["pydicom"] = None  # type: ignore[assignment]  # `import pydicom` now raises ImportError.
    try:
        return import_module("nibabel")
    finally:
        del sys.modules["pydicom"]
