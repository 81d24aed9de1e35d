"""Label masks, and the class table (classes.csv) that names their values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from acinus.annotations.annotation_set import IGNORE_CLASS_KEYS
from acinus.errors import AnnotationError, SheetError
from acinus.geometry import Array, Box
from acinus.slides import LabelImage
from acinus.slides.backends.base import RGB_CHANNEL_NAMES, compute_level_downsample
from acinus.slides.label_image import MAX_LABEL_VALUE
from acinus.tables.reader import SheetRow, read_sheet
from acinus.utils.names import normalize_name

CLASS_TABLE_COLUMNS = {
    "value": ("value", "id", "index"),
    "name": ("name", "class", "class name", "label"),
    "color": ("colour", "color", "rgb", "hex"),
    "red": ("red", "r"),
    "green": ("green", "g"),
    "blue": ("blue", "b"),
}
# Classes that have only a color get values above every gray level, so that no stray gray matches one.
FIRST_COLOR_VALUE = 256
UNLABELED_CLASS_KEYS = ("unlabelled", "unlabeled", *IGNORE_CLASS_KEYS)
UNKNOWN_LABEL = 255


@dataclass(frozen=True)
class ClassTable:
    """The content of classes.csv.

    Attributes:
        name_by_value: The class of each mask value in the table's order, or None if it means unlabeled.
        color_by_value: The RGB color of each value that has one.
        has_values: Whether the table lists values. If not, they are assigned from FIRST_COLOR_VALUE.
    """

    name_by_value: Mapping[int, str | None]
    color_by_value: Mapping[int, Sequence[int]]
    has_values: bool


@dataclass(frozen=True)
class MaskFile:
    """A mask's path, with the class table that names its values."""

    path: Path
    class_table: ClassTable
    class_table_path: Path

    def open_image(self) -> LabelImage:
        """Open the mask, so that its colors are read as the class table's values."""
        return LabelImage(
            self.path, self.class_table.color_by_value, keep_palette_indices=self.class_table.has_values
        )


class MaskLabelReader:
    """Reads a mask as a label image, with the same interface as `AnnotationLabelReader`.

    Args:
        image: The open mask. It must be as large as its slide, or smaller by an integer factor.
        mask_file: The mask's path and class table.
        label_by_class_key: The label, from 1 to 254, of each class in the table.
        slide_bounds: The slide's full-resolution bounds.
    """

    def __init__(
        self, image: LabelImage, mask_file: MaskFile, label_by_class_key: Mapping[str, int], slide_bounds: Box
    ) -> None:
        self._image = image
        self._mask_downsample = compute_level_downsample(image.bounds, slide_bounds)
        is_slightly_different = self._mask_downsample == 1 and image.bounds != slide_bounds
        if not isinstance(self._mask_downsample, int) or is_slightly_different:
            raise AnnotationError(
                f"{mask_file.path}: the mask is {image.bounds.width} × {image.bounds.height} px "
                f"but its slide is {slide_bounds.width} × {slide_bounds.height}"
            )
        self._label_by_value = np.full(MAX_LABEL_VALUE + 1, UNKNOWN_LABEL, np.uint8)
        for value, name in mask_file.class_table.name_by_value.items():
            self._label_by_value[value] = label_by_class_key[normalize_name(name)] if name else 0

    def read_region(self, box: Box, downsample: float) -> Array | None:
        """Return the uint8 labels of `box` on a grid `downsample` times coarser, or None if all are 0."""
        values = self._image.read_region(box, downsample / self._mask_downsample)
        labels = self._label_by_value.take(values)
        max_label = labels.max()
        if max_label == UNKNOWN_LABEL:
            value = values[labels == UNKNOWN_LABEL][0]
            raise AnnotationError(
                f"{self._image.path}: holds the value {value}, which classes.csv does not name"
            )
        return labels if max_label else None


def read_class_table(path: Path) -> ClassTable:
    """Read classes.csv. The value 0 is unlabeled, unless the table gives it a class other than background."""
    name_by_value: dict[int, str | None] = {}
    color_by_value: dict[int, tuple[int, ...]] = {}
    rows = read_sheet(path, CLASS_TABLE_COLUMNS, required_columns=["name"])
    has_values = any("value" in row.cells for row in rows)
    for row_index, row in enumerate(rows):
        color = _parse_color(row)
        if color is None and not has_values:
            raise SheetError(f"{row.location}: needs a value, or a colour such as #ff0000 or 255 0 0")
        value = _parse_value(row) if has_values else FIRST_COLOR_VALUE + row_index
        name = " ".join(row.cells["name"].split())
        if not name:
            raise SheetError(f"{row.location}: value {value} has no name")
        key = normalize_name(name)
        is_background = key == "background" and (value == 0 or not has_values)
        class_name = None if is_background or key in UNLABELED_CLASS_KEYS else name
        if name_by_value.setdefault(value, class_name) != class_name:
            raise SheetError(f"{row.location}: value {value} is named twice")
        if not has_values and color in color_by_value.values():
            raise SheetError(f"{row.location}: this colour is named twice")
        if color:
            color_by_value[value] = color
    if 0 not in name_by_value:
        name_by_value = {0: None} | name_by_value
    return ClassTable(name_by_value, color_by_value, has_values)


def _parse_value(row: SheetRow) -> int:
    value = row.get_number("value")
    if value is None or not value.is_integer() or not 0 <= value <= MAX_LABEL_VALUE:
        raise SheetError(
            f"{row.location}: value {row.cells['value']!r} is not a whole number from 0 to {MAX_LABEL_VALUE}"
        )
    return int(value)


def _parse_color(row: SheetRow) -> tuple[int, ...] | None:
    """Parse a hexadecimal or decimal RGB color, in one column or three. Return None if there is none."""
    text = row.get_text("color") or " ".join(row.get_text(column) or "" for column in RGB_CHANNEL_NAMES)
    if match := re.fullmatch("#?([0-9a-fA-F]{6})", text):
        return tuple(bytes.fromhex(match[1]))
    levels = tuple(map(int, re.findall("[0-9]{1,4}", text)))
    return levels if len(levels) == 3 and max(levels) <= 255 else None
