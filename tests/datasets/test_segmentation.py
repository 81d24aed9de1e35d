import json

import numpy as np
import pytest
import shapely
from PIL import Image

from acinus.datasets.segmentation import load_annotated_dataset
from acinus.errors import AcinusError, AnnotationError
from acinus.progress import Progress
from tests.helpers import make_block_image, write_annotations, write_tiff

MASK = np.random.default_rng(0).choice(np.array([0, 7, 3], np.uint8), (600, 800))
LABEL_BY_CLASS = {"tumour": 1, "stroma": 2}
EXPECTED_LABELS = np.select([MASK == 7, MASK == 3], [1, 2])


@pytest.fixture
def dataset_directory(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "masks").mkdir()
    write_tiff(tmp_path / "images/a.tif", make_block_image())
    (tmp_path / "classes.csv").write_text("value,name\n7,Tumour\n0,background\n3,stroma\n")
    return tmp_path


def read_dataset_labels(data_path, downsample=1):
    (annotated_slide,) = load_annotated_dataset(data_path, None, Progress()).annotated_slides
    with annotated_slide.open_with_labels(LABEL_BY_CLASS) as (slide, labels):
        return labels.read_region(slide.bounds(downsample), downsample)


@pytest.mark.parametrize("mask_format", ["grey", "palette", "rgb", "16-bit", "tiled"])
def test_mask_labels_follow_class_table_order(dataset_directory, mask_format):
    if mask_format == "tiled":
        write_tiff(dataset_directory / "masks/a.tif", MASK)
    else:
        image = Image.fromarray(
            {"rgb": np.dstack([MASK] * 3), "16-bit": MASK.astype(np.uint16)}.get(mask_format, MASK)
        )
        if mask_format == "palette":
            image.putpalette(list(range(255, 0, -1)))
        image.save(dataset_directory / "masks/a.png")
    assert [
        annotation_class.name
        for annotation_class in load_annotated_dataset(dataset_directory, None, Progress()).classes
    ] == [
        "Tumour",
        "stroma",
    ]
    assert (read_dataset_labels(dataset_directory) == EXPECTED_LABELS).all()
    assert (read_dataset_labels(dataset_directory, 4) == EXPECTED_LABELS[2::4, 2::4]).all()


def test_mask_downsampled_by_integer_factor_is_upsampled(dataset_directory):
    Image.fromarray(MASK[:150, :200]).save(dataset_directory / "masks/a.png")
    assert (
        read_dataset_labels(dataset_directory) == EXPECTED_LABELS[:150, :200].repeat(4, 0).repeat(4, 1)
    ).all()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (MASK[:, :799], "799 × 600 px but its slide is 800 × 600"),
        (MASK[:400, :533], "533 × 400"),
        (np.full_like(MASK, 9), "value 9"),
        (make_block_image(), "colour image"),
    ],
)
def test_invalid_mask_raises(dataset_directory, mask, message):
    Image.fromarray(mask).save(dataset_directory / "masks/a.png")
    with pytest.raises(AcinusError, match=message):
        read_dataset_labels(dataset_directory)


def test_class_names_ignore_case_and_separators(tmp_path, caplog):
    square = shapely.box(0, 0, 9, 9)
    for stem, names in {"a": ["Low grade", "Ki67-"], "b": ["low_grade ", "LOW-GRADE", "Ki67"]}.items():
        write_tiff(tmp_path / f"{stem}.ome.tif", make_block_image())
        write_annotations(tmp_path / f"{stem}.geojson", *((name, square) for name in names))
    write_annotations(tmp_path / "lost.geojson", ("x", square))
    classes = load_annotated_dataset(tmp_path, None, Progress()).classes
    assert [annotation_class.name for annotation_class in classes] == ["Ki67", "Ki67-", "Low grade"]
    assert "lost.geojson: not used" in caplog.text


def test_annotation_file_matching_two_slides_raises(tmp_path):
    write_annotations(tmp_path / "a.geojson", ("x", shapely.box(0, 0, 9, 9)))
    for name in ("a.tif", "a.svs"):
        write_tiff(tmp_path / name, make_block_image())
    with pytest.raises(AnnotationError, match="two slides have this stem"):
        load_annotated_dataset(tmp_path, None, Progress())


def test_classes_exclude_object_names_cells_and_scanner_metadata(tmp_path):
    square = shapely.geometry.mapping(shapely.box(0, 0, 9, 9))
    properties_by_stem = {
        "a": [
            {"classification": {"name": "duct"}},
            {"objectType": "cell", "classification": {"name": "Positive"}},
        ],
        "b": [{"name": "ROI 1"}],
    }
    for stem, properties_list in properties_by_stem.items():
        write_tiff(tmp_path / f"{stem}.tif", make_block_image())
        (tmp_path / f"{stem}.json").write_text(
            json.dumps(
                [
                    {"geometry": square, "properties": feature_properties}
                    for feature_properties in properties_list
                ]
            )
        )
    write_tiff(tmp_path / "c.tif", make_block_image())
    (tmp_path / "c.json").write_text('{"scanner": "any"}')
    assert [
        annotation_class.name
        for annotation_class in load_annotated_dataset(tmp_path, None, Progress()).classes
    ] == ["duct"]
    assert [
        annotation_class.name
        for annotation_class in load_annotated_dataset(tmp_path / "b.tif", None, Progress()).classes
    ] == ["ROI 1"]
