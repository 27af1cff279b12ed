"""Choosing the back end for a network."""

from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.geometry import Array
from GliomaSegLib.libraries import require
from GliomaSegLib.models import Model

LIBRARIES = ("onnxruntime", "onnx")


def cuda_present() -> bool:
    return find_spec("torch") is not None and require("torch").cuda.is_available()


@lru_cache(maxsize=3)
def runner(model: Model, gpu: bool) -> Callable[[Array], Array]:
    """A function from a batch to its logits, kept warm for the next call."""
    on_gpu = gpu and cuda_present()
    backend = require(f"GliomaSegLib.networks.{'torch' if on_gpu else 'onnx'}_backend")
    try:
        return backend.torch_runner(model, "cuda") if on_gpu else backend.onnx_runner(model)
    except (KeyError, TypeError, ValueError) as error:
        raise GliomaSegError(
            f"The model {model.name} is damaged (its layers do not fit); copy or train it again."
        ) from error
