import json

import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import acinus
from acinus.annotations import read_geojson
from acinus.errors import AnnotationError
from tests.helpers import PUBLIC_DATA_DIRECTORY, requires_public_data, write_annotations

SQUARE = {"type": "Polygon", "coordinates": [[[0, 0], [10, 0], [10, 10], [0, 10], [0, 0]]]}
JSON_KEYS = st.sampled_from(
    ["type", "features", "geometry", "geometries", "coordinates", "properties", "classification"]
)
JSON_SCALARS = (
    st.none() | st.floats() | st.integers() | st.sampled_from(["Polygon", "GeometryCollection", "LineString"])
)
JSON_VALUES = st.recursive(
    JSON_SCALARS,
    lambda children: st.lists(children, max_size=5) | st.dictionaries(JSON_KEYS, children),
    max_leaves=25,
)


def get_area_by_class(metadata):
    return {name: summary["area_px2"] for name, summary in metadata["classes"].items()}


@pytest.mark.parametrize(
    "classification", [{"name": "A: b", "colorRGB": -3670016}, {"names": ["A", "b"], "color": [200, 0, 0]}]
)
def test_read_geojson_parses_old_and_new_classifications(tmp_path, classification):
    feature = {"geometry": SQUARE, "properties": {"classification": classification}}
    (tmp_path / "a.json").write_text(json.dumps([feature]))
    (annotation,) = read_geojson(tmp_path / "a.json").annotations
    assert (annotation.class_name, annotation.color) == ("A: b", (200, 0, 0))


def test_read_geojson_keeps_strokes_and_self_intersections_but_skips_rulers_and_points(tmp_path):
    path = write_annotations(
        tmp_path / "a.geojson",
        ("bow tie", shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)])),
        ("stroke", shapely.LineString([(0, 0), (50, 0), (100, 0)])),
        ("ruler", shapely.LineString([(0, 0), (50, 0)])),
        ("point", shapely.Point(3, 3)),
    )
    metadata = acinus.info(path)
    assert get_area_by_class(metadata) == pytest.approx({"bow tie": 50, "stroke": 413}, abs=0.5)
    assert metadata["skipped"] == {"LineString": 1, "Point": 1}


@given(JSON_VALUES, st.sampled_from(["root", "coordinates", "properties", "classification"]))
def test_read_geojson_returns_valid_geometry_or_names_file_for_any_json(tmp_path_factory, value, location):
    content_by_location = {
        "root": value,
        "coordinates": {"type": "Polygon", "coordinates": value},
        "properties": {"geometry": SQUARE, "properties": value},
        "classification": {
            "geometry": SQUARE,
            "properties": {"classification": {"name": value, "color": value}},
        },
    }
    path = tmp_path_factory.getbasetemp() / "random.geojson"
    path.write_text(json.dumps(content_by_location[location]))
    try:
        assert all(annotation.geometry.is_valid for annotation in read_geojson(path).annotations)
    except AnnotationError as error:
        assert "random.geojson" in str(error)


@pytest.mark.parametrize("text", ["", '{"type": "Feat', "[" * 100_000], ids=["empty", "truncated", "nested"])
def test_read_geojson_rejects_invalid_json(tmp_path, text):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(AnnotationError, match=r"a\.geojson"):
        read_geojson(tmp_path / "a.geojson")


@requires_public_data
@pytest.mark.parametrize(
    ("name", "expected_areas"),
    [
        ("geojson_example.json", {"Tumor": 2_265_677_914, "Invborder": 1_545_939_628}),
        ("TD_01_verysmall_mIF.geojson", {"class_1": 90_855, "class_2": 57_909}),
        ("holed.geojson", {"unclassified": 7_827_735}),
        ("polygon.geojson", {"unclassified": 54_694_790}),
    ],
)
def test_real_qupath_file_has_expected_areas(name, expected_areas):
    metadata = acinus.info(PUBLIC_DATA_DIRECTORY / "annotations/qupath" / name)
    assert get_area_by_class(metadata) == pytest.approx(expected_areas, rel=1e-5)
