"""The failures that a user can act on."""


class GliomaSegError(Exception):
    """A refusal in one sentence: the cause, then the remedy."""


class SourceMismatchError(GliomaSegError):
    """A segmentation was made on a scan other than the one that it is used with."""


class Cancelled(GliomaSegError):  # noqa: N818
    """The user stopped the run; raise it from a progress callback."""

    def __init__(self, message: str = "Cancelled; nothing was changed.") -> None:
        super().__init__(message)


def explain(error: BaseException) -> str:
    """One sentence for any failure."""
    if isinstance(error, GliomaSegError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory; close other programs, or crop the scan."
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename} ({error.strerror}); check the path and its permissions."
    return (
        f"GliomaSeg failed unexpectedly ({type(error).__name__}: {' '.join(str(error).split())}); please report this."
    )
