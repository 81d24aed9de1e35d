import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from acinus.annotations import read_geojson
from acinus.annotations.annotation_set import AnnotationLabelReader
from acinus.annotations.rasterization import PolygonRasterizer, rasterize_geometry, rasterize_instances
from acinus.errors import AnnotationError
from acinus.geometry import Box
from tests.helpers import write_annotations

SLIDE_BOUNDS = Box.from_size(100, 100)


def make_random_polygon(rng):
    polygon = shapely.make_valid(shapely.Polygon(rng.uniform(0, 80, (9, 2))), method="structure")
    return polygon.difference(shapely.Point(rng.uniform(20, 60, 2)).buffer(7))


def compute_reference_mask(geometry, box, downsample=1):
    y, x = (np.mgrid[box.top : box.bottom, box.left : box.right] + 0.5) * downsample
    return shapely.contains_xy(geometry, x, y)


@given(st.integers(0, 10_000), st.integers(-20, 60), st.integers(-20, 60))
def test_rasterize_geometry_matches_shapely_at_pixel_centers(seed, left, top):
    geometry = make_random_polygon(np.random.default_rng(seed))
    box = Box(left, top, left + 47, top + 53)
    assert (rasterize_geometry(geometry, box) == compute_reference_mask(geometry, box)).all()


@given(st.integers(0, 10_000), st.integers(-20, 60), st.sampled_from([0.5, 1, 1.82]))
def test_rasterize_labels_gives_later_geometry_priority(seed, offset, downsample):
    rng = np.random.default_rng(seed)
    geometries = [make_random_polygon(rng) for _ in range(3)]
    values = np.uint8([7, 0, 3])
    box = Box.from_size(47, 53).translate(offset, offset)
    expected = np.zeros(box.shape, np.uint8)
    for geometry, value in zip(geometries, values, strict=True):
        expected[compute_reference_mask(geometry, box, downsample)] = value
    assert np.array_equal(PolygonRasterizer(geometries).rasterize_labels(box, values, downsample), expected)


def test_rasterize_instances_numbers_geometries_from_one():
    geometries = [shapely.box(0, 0, 2, 1), shapely.box(50, 50, 60, 60), shapely.box(1, 0, 3, 1)]
    assert rasterize_instances(geometries, Box.from_size(4, 1)).tolist() == [[1, 3, 3, 0]]


def test_label_reader_gives_priority_to_ignored_and_then_smaller_annotations(tmp_path):
    path = write_annotations(
        tmp_path / "a.geojson",
        ("Duct", shapely.box(20, 20, 30, 30)),
        ("Ignore*", shapely.box(0, 50, 100, 100)),
        ("acinar", shapely.box(10, 10, 60, 60)),
        ("Region*", shapely.box(0, 0, 100, 100)),
        (None, shapely.box(0, 0, 5, 5)),
    )
    reader = AnnotationLabelReader(read_geojson(path), {"acinar": 1, "duct": 2}, SLIDE_BOUNDS)
    assert np.bincount(reader.read_region(SLIDE_BOUNDS, 1).ravel()).tolist() == [8000, 1900, 100]
    assert np.bincount(reader.read_region(Box.from_size(50, 50), 2).ravel()).tolist() == [2000, 475, 25]
    assert reader.read_region(Box(70, 0, 100, 40), 1) is None


def test_label_reader_ranks_multipolygon_parts_separately(tmp_path):
    ducts = shapely.union(shapely.box(10, 10, 20, 20), shapely.box(40, 40, 100, 100))
    path = write_annotations(tmp_path / "a.geojson", ("duct", ducts), ("stroma", shapely.box(0, 0, 30, 30)))
    reader = AnnotationLabelReader(read_geojson(path), {"duct": 1, "stroma": 2}, SLIDE_BOUNDS)
    assert reader.read_region(SLIDE_BOUNDS, 1)[15, 15] == 1


def test_label_reader_rejects_annotation_outside_slide(tmp_path):
    path = write_annotations(
        tmp_path / "a.geojson", ("a", shapely.box(0, 0, 9, 9)), ("b", shapely.box(200, 0, 210, 10))
    )
    with pytest.raises(AnnotationError, match=r"a\.geojson: 1 of 2 outlines lie off.*'b' at \(205, 5\)"):
        AnnotationLabelReader(read_geojson(path), {"a": 1, "b": 2}, SLIDE_BOUNDS)
