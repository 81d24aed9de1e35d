"""Formatting of lists of slide, animal and feature names for messages."""

from collections.abc import Iterable, Sequence

from acinus.cohort.factors import compute_natural_sort_key

MAX_LISTED_NAMES = 8


def format_name_list(names: Iterable[str]) -> str:
    """Return `names` in natural order, separated by commas."""
    return ", ".join(sorted(names, key=compute_natural_sort_key))


def format_truncated_name_list(names: Sequence[str]) -> str:
    """Return the first MAX_LISTED_NAMES of `names` in natural order, and the number omitted."""
    text = format_name_list(names[:MAX_LISTED_NAMES])
    if len(names) > MAX_LISTED_NAMES:
        text += f" and {len(names) - MAX_LISTED_NAMES:,} more"
    return text
