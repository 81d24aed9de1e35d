"""The commands, links and source paths of every documentation page are valid."""

import re

import pytest

import acinus
from acinus.cli.parser import parse_command_line
from tests.docs.markdown import REPOSITORY_ROOT, extract_commands, read_page

PAGE_PATHS = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])

for_each_page = pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)


@for_each_page
def test_page_commands_parse(page_path):
    for arguments in extract_commands(read_page(page_path)):
        command, _ = parse_command_line(arguments)
        assert command.name.split()[0] == arguments[0]


@for_each_page
def test_page_links_resolve(page_path):
    for link_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page_path)):
        target_path = page_path.parent / link_path if link_path else page_path
        assert target_path.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(target_path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_architecture_page_source_paths_exist():
    paths = re.findall(r"`([\w/]+\.py)`", read_page("docs/architecture.md"))
    roots = (REPOSITORY_ROOT, REPOSITORY_ROOT / "src/acinus")
    assert paths
    assert [path for path in paths if not any((root / path).is_file() for root in roots)] == []


def test_python_page_lists_every_public_function():
    markdown = read_page("docs/python.md")
    assert [name for name in dir(acinus) if name[0].islower() and f"`{name}(" not in markdown] == []
