"""Getting a missing library, after asking."""

from collections.abc import Iterable
from importlib import import_module, invalidate_caches, metadata
from importlib.util import find_spec
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory

from GliomaSegLib.errors import GliomaSegError
from GliomaSegLib.libraries import package_of
from GliomaSegLib.platforms import check_platform_support


def absent(modules: Iterable[str]) -> list[str]:
    return [module for module in dict.fromkeys(modules) if find_spec(module) is None]


def ensureLibraries(modules: Iterable[str]) -> None:
    """Everything already installed is pinned, so none of Slicer's own libraries is upgraded."""
    if not (absentModules := absent(modules)):
        return
    for module in absentModules:
        check_platform_support(module)
    packages = list(map(package_of, absentModules))
    pins = {each.name.lower(): each.version for each in reversed(list(metadata.distributions())) if each.name}
    with TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text("".join(f"{name}=={version}\n" for name, version in pins.items()))
        try:
            import_module("slicer.packaging").pip_ensure(packages, constraints=constraints, requester="GliomaSeg")
        except (RuntimeError, CalledProcessError) as error:
            raise GliomaSegError(
                f"This needs {' and '.join(packages)}, not yet installed; try again and accept the installation, "
                "or see the manual's steps for a machine without a network."
            ) from error
    invalidate_caches()


def ensureTorch() -> None:
    if not absent(["torch"]):
        return
    check_platform_support("torch")
    if absent(["PyTorchUtils"]):
        raise GliomaSegError(
            "This needs PyTorch; install the PyTorch extension from the Extensions Manager and restart Slicer."
        )
    if import_module("PyTorchUtils").PyTorchUtilsLogic().installTorch(askConfirmation=True) is None:
        raise GliomaSegError("This needs PyTorch, not yet installed; try again and accept the installation.")
