"""Normalization of user-entered names for comparison, and portable file names."""

import csv
import re
import unicodedata
from collections.abc import Container

# Windows reserves these names for devices, with any suffix.
WINDOWS_RESERVED_NAME_PATTERN = re.compile(
    r"^(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[0-9¹²³])(?= *(?:\.|$))", re.IGNORECASE
)


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case, spacing, hyphens or underscores.

    A trailing hyphen is significant, since "Ki67-" is not "Ki67".
    """
    return re.sub(r"[\s_]+|-(?=.)", "", unicodedata.normalize("NFKC", name).strip().casefold())


def split_names(text: str) -> list[str]:
    """Split `text` at commas and line breaks. A name that contains a comma must be in double quotes."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name for row in rows for name in row]


def normalize_file_name(name: str) -> str:
    """Return a key that is equal for names that macOS or Windows would store as the same file."""
    return unicodedata.normalize("NFC", name).casefold()


def make_unique_name(base_name: str, used_keys: Container[str]) -> str:
    """Append "-2", "-3" and so on to `base_name` if its `normalize_file_name` key is in `used_keys`."""
    name = base_name
    suffix_number = 1
    while normalize_file_name(name) in used_keys:
        suffix_number += 1
        name = f"{base_name}-{suffix_number}"
    return name


def normalize_cell_value(value: str) -> str:
    """Return a key that is equal for table cells that differ only in case or spacing.

    Signs are significant, since "+/-" is not "+/+". So are leading zeros, and a space between two digits.
    """
    single_spaced = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    return re.sub(r"(?<!\d) | (?!\d)", "", single_spaced)


def format_grade_name(lesion_name: str, grade: int) -> str:
    """Return the name of one grade of a lesion type, such as "grade 2 tumour"."""
    return f"grade {grade} {lesion_name}"


def escape_reserved_name(name: str) -> str:
    """Append an underscore to the stem of `name` if Windows reserves it for a device."""
    return WINDOWS_RESERVED_NAME_PATTERN.sub(r"\g<0>_", name)


def sanitize_directory_name(name: str) -> str:
    """Convert `name` to a non-hidden directory name that is valid on every operating system."""
    valid_name = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", name).strip(". ")
    return escape_reserved_name(valid_name) or "_"
