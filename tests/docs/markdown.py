"""Extraction of commands and code blocks from the documentation."""

import re
import shlex
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def read_page(relative_path):
    return (REPOSITORY_ROOT / relative_path).read_text(encoding="utf-8")


def extract_code_blocks(markdown, language):
    return re.findall(rf"```{language}\n(.*?)```", markdown, re.DOTALL)


def extract_commands(markdown):
    """Return the arguments of each `acinus` command in the shell blocks of `markdown`."""
    lines = "\n".join(extract_code_blocks(markdown, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("acinus ")]
