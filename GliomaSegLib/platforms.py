"""Optional libraries that have no usable release on a platform. The markers in pyproject.toml say the same."""

import platform
import sys

from GliomaSegLib.errors import GliomaSegError

UNAVAILABLE_ON_MACOS_X86_64 = ("torch", "pictologics")


def check_platform_support(module: str) -> None:
    """Raise GliomaSegError if `module` cannot be installed in this Python. Slicer is x86-64 on Apple silicon too."""
    if module in UNAVAILABLE_ON_MACOS_X86_64 and (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        raise GliomaSegError(
            f"This needs {module}, which has no usable release for macOS x86-64; "
            "use the command line on Apple silicon, or Linux or Windows."
        )
