"""Importing a library that a user may not have."""

import os
from importlib import import_module
from types import ModuleType

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.platforms import check_platform_support

PACKAGES = {"sklearn": "scikit-learn", "skimage": "scikit-image", "dask.distributed": "dask[distributed]"}


def package_of(module: str) -> str:
    return PACKAGES.get(module, module)


def require(module: str) -> ModuleType:
    """Import `module`, or raise GliomaSegError that says how to install it."""
    if module == "onnxruntime":
        # On loading, it stores a device identifier and queues an event, before any API call could prevent that.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        return import_module(module)
    except Exception as error:  # a broken binary raises anything
        check_platform_support(module)
        package = package_of(module)
        raise GliomaSegError(
            f"The library {package} cannot be loaded ({error}); install it: pip install '{package}'."
        ) from error
