"""Exporting registered fluorescent masks as training labels for their H&E slides."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from acinus.annotations.masks import read_class_table
from acinus.class_maps.layers import is_acinus_layer_file
from acinus.errors import AnnotationError
from acinus.slides import get_slide_stem
from acinus.study.file_names import MARKER_MASKS_FILE
from acinus.tables.reader import find_sheet
from acinus.tables.writer import Table, write_table_csv
from acinus.utils.filesystem import write_atomically

CLASS_TABLE_STEM = "classes"


def validate_training_mask_directory(
    labels_directory: Path, slide_path: Path, marker_names: Sequence[str]
) -> None:
    """Raise `AnnotationError` if the directory has other classes, or a mask of the slide from elsewhere."""
    table_path = find_sheet(labels_directory, CLASS_TABLE_STEM)
    expected_name_by_value = {0: None} | dict(enumerate(marker_names, 1))
    if table_path and read_class_table(table_path).name_by_value != expected_name_by_value:
        raise AnnotationError(
            f"{table_path}: names other classes than {', '.join(marker_names)}; "
            "choose another folder for `labels`",
            parameter="labels",
            value=labels_directory,
        )
    mask_path = _get_mask_path(labels_directory, slide_path)
    if mask_path.exists() and not is_acinus_layer_file(mask_path):
        raise AnnotationError(
            f"{mask_path}: would be overwritten; choose another folder for `labels`",
            parameter="labels",
            value=labels_directory,
        )


def write_training_mask(
    labels_directory: Path, slide_path: Path, marker_names: Sequence[str], result_directory: Path
) -> None:
    """Copy the marker mask in `result_directory` as the mask of `slide_path`, and add a class table."""
    mask_path = _get_mask_path(labels_directory, slide_path)
    mask_path.parent.mkdir(parents=True, exist_ok=True)
    if not find_sheet(labels_directory, CLASS_TABLE_STEM):
        class_table = Table(["value", "name"], enumerate(marker_names, 1))
        write_table_csv(labels_directory / f"{CLASS_TABLE_STEM}.csv", class_table)
    with write_atomically(mask_path) as temporary_path:
        shutil.copyfile(result_directory / MARKER_MASKS_FILE, temporary_path)


def _get_mask_path(labels_directory: Path, slide_path: Path) -> Path:
    return labels_directory / "masks" / f"{get_slide_stem(slide_path)}.ome.tif"
