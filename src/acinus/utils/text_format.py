"""Formatting of numbers, lists and file names for reports and messages."""

import math
import re

from anyascii import anyascii

from acinus.utils.names import escape_reserved_name

MIN_DISPLAYED_P_VALUE = 0.0001
# Smaller p-values get four decimals, so that one near 0.05 shows which side it is on.
PRECISE_P_VALUE_THRESHOLD = 0.06
# The smallest magnitude that rounds to 100 at three significant figures.
MIN_INTEGER_MAGNITUDE = 99.95
MAX_SLUG_LENGTH = 80


def slugify(title: str) -> str:
    """Convert `title` to a file stem of lowercase ASCII words joined by hyphens."""
    words = re.findall(r"[a-z0-9]+", anyascii(title).lower())
    return escape_reserved_name("-".join(words)[:MAX_SLUG_LENGTH])


def format_report_number(value: float | None) -> str:
    """Format `value` with three significant figures, or all its integer digits. None and NaN give ""."""
    if value is None or not math.isfinite(value):
        return ""
    if not value:
        return "0"
    text = f"{value:,.0f}" if abs(value) >= MIN_INTEGER_MAGNITUDE else f"{value:#.3g}"
    return text.replace("-", "\N{MINUS SIGN}")


def format_with_interval(value: float, lower_bound: float | None, upper_bound: float | None) -> str:
    """Format `value`, followed by its interval in parentheses if both bounds are finite."""
    value_text = format_report_number(value)
    lower_text = format_report_number(lower_bound)
    upper_text = format_report_number(upper_bound)
    if lower_text and upper_text:
        return f"{value_text} ({lower_text} to {upper_text})"
    return value_text


def format_p_value(p_value: float, include_prefix: bool = False) -> str:
    """Format `p_value` as "0.0312", or with `include_prefix` as "p = 0.0312". NaN gives ""."""
    if math.isnan(p_value):
        return ""
    if p_value < MIN_DISPLAYED_P_VALUE:
        text = f"< {MIN_DISPLAYED_P_VALUE}"
        return f"p {text}" if include_prefix else text
    text = f"{p_value:.4f}" if p_value < PRECISE_P_VALUE_THRESHOLD else f"{p_value:.2f}"
    return f"p = {text}" if include_prefix else text


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with a plural "s" unless `count` is 1."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def join_with_and(items: list[str]) -> str:
    """Join `items` as "a, b and c"."""
    leading_text = ", ".join(items[:-1])
    return " and ".join(text for text in (leading_text, *items[-1:]) if text)
