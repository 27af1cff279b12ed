"""Warnings about a whole run's input, such as an unused list column. Those about one result are its flags."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class InputWarning(UserWarning):
    """Part of the input was not used, or was read under an assumption that the user should check."""


def warn_about_input(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, InputWarning, stacklevel=3)


@contextmanager
def report_warnings(report: Callable[[str], None]) -> Iterator[None]:
    """Pass the text of each InputWarning in the block to `report`. Other warnings are shown as usual."""
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *arguments: Any, **keywords: Any) -> None:
        if issubclass(category, InputWarning):
            report(str(message))
        else:
            show_other_warning(message, category, *arguments, **keywords)

    with warnings.catch_warnings(action="always", category=InputWarning):
        warnings.showwarning = show_warning
        yield
