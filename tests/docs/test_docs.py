"""The manual's links lead somewhere, and it names every flag."""

import argparse
import re
from pathlib import Path

import pytest

from onnx2c.cli import drop_in
from onnx2c.cli.main import COMMANDS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each file of the repository that the page links, with the anchor if there is one."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page.resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]
    assert broken == []


def test_the_readme_links_every_page():
    readme, *others = PAGES
    assert {page.resolve() for page in others} <= {to for to, _ in links(readme)}


def test_every_flag_is_documented():
    commands = argparse.ArgumentParser().add_subparsers()
    for command in COMMANDS:
        command.add_parser(commands)
    helps = [parser.format_help() for parser in (*commands.choices.values(), drop_in.make_parser())]
    flags = set(re.findall(r"^  (?:-\w[^,\n]*, )?(--[a-z-]+)", "\n".join(helps), re.MULTILINE))
    documented = set(re.findall(r"--[a-z-]+", "\n".join(map(prose, PAGES))))
    assert flags - documented == {"--help"}
