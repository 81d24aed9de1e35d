import json

import numpy as np
import pytest
import shapely
from hypothesis import example, given
from hypothesis import strategies as st

from acinus.annotations import read_geojson
from acinus.annotations.annotation_set import Annotation, AnnotationLabelReader
from acinus.annotations.editor import AnnotationEditor
from acinus.errors import EditConflictError
from acinus.geometry import Box
from acinus.utils.backup import BackupWriter
from tests.helpers import write_annotations

SLIDE_BOUNDS = Box.from_size(60, 60)
LABEL_BY_CLASS = {"a": 1, "b": 2}
POLYLINES = st.lists(st.tuples(st.floats(5, 55), st.floats(5, 55)), min_size=2, max_size=4)
# A class name, or None to erase; a polyline; and a radius in pixels.
STROKES = st.tuples(st.sampled_from([None, "a", "b"]), POLYLINES, st.floats(1, 5))


def create_editor(directory):
    return AnnotationEditor(directory / "slide.geojson", BackupWriter(directory / "backups"))


def read_labels(editor):
    reader = AnnotationLabelReader(read_geojson(editor.path), LABEL_BY_CLASS, SLIDE_BOUNDS)
    labels = reader.read_region(SLIDE_BOUNDS, 1)
    return np.zeros(SLIDE_BOUNDS.shape) if labels is None else labels


def get_area_by_class(editor):
    annotations = editor.get_annotation_file().annotations
    return {annotation.class_name: annotation.geometry.area for annotation in annotations}


def apply_stroke(editor, geometry, class_name):
    if class_name is None:
        return editor.erase_region(geometry, erase_rois=False)
    return editor.paint_stroke(Annotation(geometry, class_name))


@given(st.lists(STROKES, min_size=1, max_size=6))
# These leave identical fragments of the nested polygons "a" and "b".
@example(strokes=[(None, [(5, 52), (28, 5)], 1), (None, [(5, 16), (28, 20), (13, 29)], 1)])
def test_strokes_match_raster_painting_and_revert_in_reverse_order(tmp_path_factory, strokes):
    editor = create_editor(tmp_path_factory.mktemp("editor"))
    write_annotations(editor.path, ("a", shapely.box(10, 10, 50, 50)), ("b", shapely.box(20, 20, 30, 30)))
    expected = read_labels(editor)
    is_far_from_boundary = np.ones(SLIDE_BOUNDS.shape, bool)
    centers = shapely.points(np.stack(np.meshgrid(np.arange(60), np.arange(60)), axis=-1) + 0.5)
    history = []
    for class_name, points, radius in strokes:
        geometry = shapely.LineString(points).buffer(radius)
        previous_labels = read_labels(editor)
        history.append((apply_stroke(editor, geometry, class_name), previous_labels))
        expected[shapely.contains(geometry, centers)] = LABEL_BY_CLASS.get(class_name, 0)
        is_far_from_boundary &= shapely.distance(geometry.boundary, centers) > 0.5
    assert (read_labels(editor) == expected)[is_far_from_boundary].all()
    features = json.loads(editor.path.read_text())["features"]
    assert all(shapely.from_geojson(json.dumps(feature)).is_valid for feature in features)
    for edit, previous_labels in reversed(history):
        editor.revert_edit(edit.edit_id)
        assert (read_labels(editor) == previous_labels).all()


@pytest.mark.parametrize("class_name", [None, "b"])
def test_stroke_preserves_priority_of_overlap_outside_it(tmp_path, class_name):
    editor = create_editor(tmp_path)
    write_annotations(editor.path, ("a", shapely.box(0, 0, 40, 40)), ("b", shapely.box(30, 0, 60, 40)))
    expected = read_labels(editor)
    expected[:40, :25] = LABEL_BY_CLASS.get(class_name, 0)
    apply_stroke(editor, shapely.box(0, 0, 25, 40), class_name)
    assert (read_labels(editor) == expected).all()


def test_erase_keeps_nested_polygons_without_holes_if_priority_is_unchanged(tmp_path):
    editor = create_editor(tmp_path)
    write_annotations(editor.path, ("a", shapely.box(0, 0, 40, 40)), ("b", shapely.box(20, 20, 30, 30)))
    editor.erase_region(shapely.box(0, 0, 10, 40), erase_rois=False)
    assert get_area_by_class(editor) == {"a": 1200, "b": 100}


def test_editor_backs_up_external_content_once_and_preserves_its_properties(tmp_path):
    editor = create_editor(tmp_path)
    square = json.loads(shapely.to_geojson(shapely.box(0, 0, 20, 20)))
    point = {"type": "Point", "coordinates": [5, 5]}
    features = [
        {"type": "Feature", "geometry": point, "properties": {"name": "pin"}},
        {"type": "Feature", "geometry": square, "properties": {"objectType": "cell", "classification": "a"}},
        {
            "type": "Feature",
            "id": "x",
            "geometry": square,
            "properties": {"classification": "a", "name": "n"},
        },
    ]
    original_text = json.dumps(features, indent=1)
    editor.path.write_text(original_text)
    for left in (10, 15):
        editor.paint_stroke(Annotation(shapely.box(left, 0, 30, 20), "b"))
    assert [path.read_text() for path in tmp_path.glob("backups/slide*")] == [original_text]
    *unchanged, clipped, added = json.loads(editor.path.read_text())["features"]
    assert unchanged == features[:2]
    assert clipped | {"geometry": square} == features[2]
    assert [shapely.geometry.shape(feature["geometry"]).area for feature in (clipped, added)] == [200, 400]

    write_annotations(editor.path, ("b", shapely.box(40, 40, 50, 50)))
    editor.paint_stroke(Annotation(shapely.box(0, 0, 5, 5), "a"))
    assert len(list(tmp_path.glob("backups/slide*"))) == 2
    assert np.count_nonzero(read_labels(editor)) == 125


def test_roi_and_class_strokes_are_independent(tmp_path):
    editor = create_editor(tmp_path)
    for class_name, side_px in (("Include", 50), ("a", 30), ("Exclude", 10)):
        editor.paint_stroke(Annotation(shapely.box(0, 0, side_px, side_px), class_name))
    editor.erase_region(shapely.box(0, 0, 5, 5), erase_rois=False)
    assert get_area_by_class(editor) == {"Include": 2500, "a": 875, "Exclude": 100}


def test_revert_edit_rejects_region_changed_by_later_stroke(tmp_path):
    editor = create_editor(tmp_path)
    editor.paint_stroke(Annotation(shapely.box(10, 10, 20, 20), "a"))
    edit = editor.erase_region(shapely.box(0, 0, 30, 30), erase_rois=False)
    editor.paint_stroke(Annotation(shapely.box(5, 5, 25, 25), "b"))
    with pytest.raises(EditConflictError):
        editor.revert_edit(edit.edit_id)
