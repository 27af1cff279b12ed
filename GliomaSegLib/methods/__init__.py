"""The methods. Each is a module that defines METHOD, and a name in this list."""

from importlib import import_module
from typing import TYPE_CHECKING

from GliomaSegLib.errors import GliomaSegError

if TYPE_CHECKING:
    from GliomaSegLib.method import Method

NAMES = (
    "guided",
    "lbp",
    "roi-svm",
    "ls-svm",
    "texture-svm",
    "unet",
)


def method_named(name: str) -> "Method":
    plain = name.strip().lower().replace("_", "-")
    if plain not in NAMES:
        raise GliomaSegError(f"There is no method '{name}'; choose one of {', '.join(NAMES)}.")
    return import_module(f"{__name__}.{plain.replace('-', '_')}").METHOD
