"""The manual's examples run, and its lists are complete."""

import re
import shlex

import pytest
from samples import ROOT, examples

from GliomaSegLib.cli.arguments import COMMANDS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", ["tutorial.md", "batch.md", "python.md"])
def test_the_examples_run(gliomaseg, page):
    commands, scripts = examples(page, "sh"), examples(page, "python")
    assert commands or scripts
    if page != "tutorial.md":
        gliomaseg("demo", "--out", "demo")
    for line in "".join(commands).replace("\\\n", "").splitlines():
        name, *arguments = shlex.split(line, comments=True)
        assert name == "gliomaseg"
        gliomaseg(*arguments)
    exec("".join(scripts), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_command_is_in_the_reference():
    reference = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    assert [name for name, *_ in COMMANDS if f"|`{name}" not in reference] == []
