import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from roifile import ROI_TYPE, ImagejRoi
from scipy import ndimage

import acinus
from acinus.annotations import read_annotations
from acinus.annotations.annotation_set import AnnotationLabelReader
from acinus.annotations.formats.xml_formats import RESULT_LAYER_TYPE
from acinus.annotations.polygons import build_polygon
from acinus.datasets.segmentation import load_annotated_dataset
from acinus.errors import AcinusError, AnnotationError
from acinus.geometry import SlidePlacement
from acinus.progress import Progress
from tests.helpers import (
    PINK_RGB,
    PUBLIC_DATA_DIRECTORY,
    make_block_image,
    read_result_layer,
    requires_public_data,
    write_annotations,
    write_tiff,
)
from tests.slides.writers import write_mrxs, write_scn

PLACEMENT = SlidePlacement(800, 600, 0.5, origin_px=(1024, 512), offset_nm=(3e6, -2e6))
RECTANGLE = np.array([(10.0, 20), (110, 20), (110, 70), (10, 70)])
REAL_ANNOTATION_DIRECTORY = PUBLIC_DATA_DIRECTORY / "annotations"


def format_region(points, region_type="Polygon", is_hole=False, vertex_tag="V"):
    vertices = "".join(f'<{vertex_tag} X="{x}" Y="{y}"/>' for x, y in points)
    attributes = f'Type="{region_type}" NegativeROA="{int(is_hole)}"'
    return f"<Region {attributes}><Vertices>{vertices}</Vertices></Region>"


def format_layer(name, *regions):
    content = f"<Regions>{''.join(regions)}</Regions>"
    return f'<Annotations><Annotation Name="{name}">{content}</Annotation></Annotations>'


def format_asap(points, name, origin_px=PLACEMENT.origin_px):
    """Return ASAP XML with decimal commas, and with its vertices in reverse order."""
    vertices = [
        f'<Coordinate Order="{index}" X="{x}" Y="{y}"/>' for index, (x, y) in enumerate(points + origin_px)
    ]
    coordinates = f"<Coordinates>{''.join(reversed(vertices))}</Coordinates>".replace(".", ",")
    annotation = f'<Annotation Type="Polygon" PartOfGroup="{name}">{coordinates}</Annotation>'
    return f"<ASAP_Annotations><Annotations>{annotation}</Annotations></ASAP_Annotations>"


def format_ndpa(points, name):
    points_nm = (points - (400, 300)) * 500 + PLACEMENT.offset_nm
    vertices = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in points_nm)
    annotation = f'<annotation type="freehand"><pointlist>{vertices}</pointlist></annotation>'
    view_state = f"<ndpviewstate><title>{name}</title>{annotation}</ndpviewstate>"
    return f'<?xml version="1.0"?>\n<annotations>{view_state}</annotations>'


def format_cytomine_wkt(points):
    return shapely.Polygon(points * (1, -1) + (0, PLACEMENT.height_px)).wkt


def format_cytomine_json(points, name):
    return json.dumps({"collection": [{"location": format_cytomine_wkt(points), "term": [name]}]})


def format_cytomine_csv(points, name):
    header = "ID;Image;Project;Term;User;Area;Perimeter;WKT "
    return f"{header}\n1;2;3;[{name}];5;6;7;{format_cytomine_wkt(points)}\n"


def format_imagescope(points, name):
    return format_layer(name, format_region(points, "0", vertex_tag="Vertex"))


def encode_halo(points, name):
    return format_layer(name, format_region(points)).encode("utf-16")


def encode_imagej_roi(points, name):
    roi = ImagejRoi.frompoints(points.astype(np.float32), name=name)
    roi.roitype = ROI_TYPE.POLYGON
    return roi.tobytes()


SERIALIZER_BY_FILE_NAME = {
    "imagescope.xml": format_imagescope,
    "halo.annotations": encode_halo,
    "asap.xml": format_asap,
    "a.ndpi.ndpa": format_ndpa,
    "cytomine.json": format_cytomine_json,
    "cytomine.csv": format_cytomine_csv,
    "imagej.roi": encode_imagej_roi,
}
FILE_NAMES = st.sampled_from(list(SERIALIZER_BY_FILE_NAME))
# A relative position in the file, the number of bytes to replace, and their replacement.
BYTE_EDITS = st.tuples(
    st.floats(0, 1),
    st.integers(0, 9),
    st.sampled_from([b"", b"\xff", b"-", b"nan", b"1e999", b"<", b'"', b"[", b"null", b"\0\0"]),
)


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_on_slide(path):
    return read_annotations(path, lambda: PLACEMENT)


def summarize_real_file(relative_path):
    """Return the area of each class, in px² or else µm², and the counts of skipped objects."""
    metadata = acinus.info(REAL_ANNOTATION_DIRECTORY / relative_path)
    areas = {
        name: summary["area_px2"] or summary["area_um2"] for name, summary in metadata["classes"].items()
    }
    return areas, metadata["skipped"]


@given(
    FILE_NAMES,
    st.lists(st.tuples(st.integers(0, 3200), st.integers(0, 2400)), min_size=3, max_size=7, unique=True),
)
def test_read_annotations_round_trips_any_ring_in_every_format(tmp_path_factory, name, vertices):
    points = np.array(vertices) / 4
    path = tmp_path_factory.mktemp("ring") / "any.xml"
    annotations = read_on_slide(write_file(path, SERIALIZER_BY_FILE_NAME[name](points, "Tumour"))).annotations
    actual = shapely.union_all([annotation.geometry for annotation in annotations])
    assert actual.is_valid
    assert shapely.symmetric_difference(actual, build_polygon(points), grid_size=1e-6).area < 0.01
    assert {annotation.class_name for annotation in annotations} <= {"Tumour"}


@settings(max_examples=400)
@given(FILE_NAMES, st.lists(BYTE_EDITS, min_size=1, max_size=3))
def test_read_annotations_returns_valid_geometry_or_names_corrupt_file(tmp_path_factory, name, edits):
    path = write_file(tmp_path_factory.getbasetemp() / name, SERIALIZER_BY_FILE_NAME[name](RECTANGLE, "a"))
    data = bytearray(path.read_bytes())
    for position, length, replacement in edits:
        offset = int(position * len(data))
        data[offset : offset + length] = replacement
    path.write_bytes(data)
    try:
        for annotation in read_on_slide(path).annotations:
            assert annotation.geometry.is_valid
            assert annotation.geometry.area > 0
    except AcinusError as error:
        assert name in str(error)


def test_halo_reader_handles_holes_islands_ellipses_and_self_intersections(tmp_path):
    regions = [
        format_region([(0, 0), (100, 100)], "Rectangle"),
        format_region([(20, 20), (80, 80)], "Rectangle", is_hole=True),
        format_region([(40, 40), (60, 50)], "Ellipse"),
        format_region([(200, 0), (220, 20), (220, 0), (200, 20)]),
        format_region([(500, 0), (510, 10)], "Ellipse", is_hole=True),
        format_region([(0, 0), (9, 9)], "Ruler"),
        format_region([(0, 0)], "Pin"),
    ]
    path = write_file(tmp_path / "a.annotations", format_layer(" Low  grade", *regions))
    annotation_file = read_on_slide(path)
    areas = [annotation.geometry.area for annotation in annotation_file.annotations]
    assert areas == pytest.approx([6400, 50 * np.pi, 200], rel=1e-4)
    assert annotation_file.skipped_counts == {"ruler": 1, "pin": 1, "negative region on its own": 1}
    assert annotation_file.annotations[0].class_name == "Low grade"


def test_read_annotations_rejects_xml_entities(tmp_path):
    other_path = write_file(tmp_path / "other.txt", "private")
    for entity in ('"many words"', f'SYSTEM "{other_path.as_uri()}"'):
        xml = f"<!DOCTYPE x [<!ENTITY e {entity}>]>" + format_layer("&e;", format_region(RECTANGLE))
        with pytest.raises(AnnotationError, match="entities"):
            read_on_slide(write_file(tmp_path / "a.xml", xml))


def test_dataset_finds_annotations_among_unrelated_files(tmp_path):
    for stem in "abcd":
        write_tiff(tmp_path / f"{stem}.tif", make_block_image())
    write_file(tmp_path / "a.xml", format_imagescope(RECTANGLE, "Low-Grade"))
    write_file(tmp_path / "a.csv", "x,y\n1,2\n")
    write_file(tmp_path / "b.csv", format_cytomine_csv(RECTANGLE, "low grade"))
    write_file(tmp_path / "b.xml", "<Scanner/>")
    with zipfile.ZipFile(tmp_path / "c_RoiSet.zip", "w") as archive:
        archive.writestr("one.roi", encode_imagej_roi(RECTANGLE, "LOW_GRADE"))
        archive.writestr("two.roi", encode_imagej_roi(RECTANGLE + 200, "LOW_GRADE-1"))
    write_file(tmp_path / "d.xml", format_imagescope(RECTANGLE + 9, "older"))
    write_annotations(tmp_path / "d.geojson", ("lowgrade", shapely.Polygon(RECTANGLE)))
    dataset = load_annotated_dataset(tmp_path, None, Progress())
    assert [annotation_class.name for annotation_class in dataset.classes] == ["Low-Grade"]
    bounds = [slide.annotation_file.annotations[0].geometry.bounds for slide in dataset.annotated_slides]
    assert bounds == [(10, 20, 110, 70)] * 4


@pytest.mark.parametrize(
    ("mode", "class_table"),
    [
        ("RGB", "name,colour\nback ground,#000000\na,#ff0000\nb,0 128 0"),
        ("P", "Name;R;G;B\na;255;0;0\nb;0;128;0"),
    ],
)
def test_mask_reader_converts_colors_to_labels(tmp_path, mode, class_table):
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    write_tiff(tmp_path / "images/a.tif", make_block_image())
    expected = np.broadcast_to(np.arange(800) // 300, (600, 800))
    palette = np.uint8([(0, 0, 0), (255, 0, 0), (0, 128, 0)])
    Image.fromarray(palette[expected]).convert(mode, palette=Image.ADAPTIVE).save(tmp_path / "masks/a.png")
    (tmp_path / "classes.csv").write_text(class_table)
    (annotated_slide,) = load_annotated_dataset(tmp_path, None, Progress()).annotated_slides
    with annotated_slide.open_with_labels({"a": 1, "b": 2}) as (slide, label_reader):
        assert (label_reader.read_region(slide.full_bounds, 1) == expected).all()


@pytest.mark.parametrize(
    ("name", "write_slide", "origin_px"),
    [("a.scn", write_scn, (1024, 512)), ("a.mrxs", write_mrxs, (512, 256))],
)
def test_annotations_align_with_pixels_on_slide_with_canvas_offset(
    tmp_path, color_model, name, write_slide, origin_px
):
    slide_path = write_slide(tmp_path / name, make_block_image(), 1)
    roi_path = write_file(tmp_path / "a.xml", format_asap(np.add(RECTANGLE, (150, 76)), "Exclude", origin_px))
    study_directory = tmp_path / "study"
    acinus.analyze(slide_path, color_model, study_directory, outlines=roi_path, lesions=["pink"], merge_um=0)
    labels = read_result_layer(study_directory, "a")
    assert (labels[98:146, 162:260] == 250).all()
    assert (labels[146:490, 162:260] == 1).all()
    with acinus.open_slide(slide_path) as slide:
        exported = read_annotations(study_directory / "a/colour/regions.geojson", lambda: slide.placement)
        label_reader = AnnotationLabelReader(exported, {"pink": 1}, slide.full_bounds)
        is_covered = label_reader.read_region(slide.full_bounds, 1) > 0
        rgb = slide.read(slide.full_bounds, 1)
    assert np.median(rgb[is_covered], axis=0) == pytest.approx(PINK_RGB, abs=3)
    assert (is_covered == ndimage.binary_fill_holes(labels == 1)).all()


def test_info_draws_annotations_on_slide_without_overwriting(tmp_path):
    write_tiff(tmp_path / "a.tif", make_block_image())
    path = write_file(tmp_path / "a.json", format_cytomine_json(RECTANGLE, "a"))
    image_path = tmp_path / "overlay.png"
    assert acinus.info(path, draw=image_path)["classes"] == {"a": {"objects": 1, "area_px2": 5000}}
    image = np.asarray(Image.open(image_path))
    assert np.ptp(image[110, 150]) > 50
    assert np.ptp(image[1390, 150]) == 0
    with pytest.raises(AcinusError, match="new file"):
        acinus.info(path, draw=image_path)


@requires_public_data
def test_real_files_have_annotations_unless_only_points():
    for path in REAL_ANNOTATION_DIRECTORY.glob("*/*"):
        areas, _ = summarize_real_file(path.relative_to(REAL_ANNOTATION_DIRECTORY))
        assert areas or "point" in path.name, path


@requires_public_data
def test_real_files_have_expected_areas_and_skipped_counts():
    areas, _ = summarize_real_file("qupath/geojson_example.json")
    assert areas == pytest.approx({"Tumor": 2_265_677_914, "Invborder": 1_545_939_628})

    areas, _ = summarize_real_file("halo/example_holes.annotations")
    assert areas["Layer 3"] == pytest.approx(73_652_712 - 7348.5)

    _, skipped_counts = summarize_real_file("halo/test_types.annotations")
    assert skipped_counts == {"ruler": 2, "pin": 1, "open line": 1}

    areas, skipped_counts = summarize_real_file("imagescope/NP015-15-14La-PLP.xml")
    assert areas == {"Layer 37335": pytest.approx(89_228_988)}
    assert skipped_counts == {"algorithm's copy of a region": 2}

    areas, skipped_counts = summarize_real_file("ndpa/1_PD43850x_Tg_Ab.ndpi.ndpa")
    assert sum(areas.values()) == pytest.approx(868_622, abs=1)
    assert skipped_counts == {"ruler": 3}


@requires_public_data
def test_real_cytomine_annotation_is_flipped_to_top_right_corner():
    path = REAL_ANNOTATION_DIRECTORY / "cytomine/extracted_user_annotations.json"
    annotation_file = read_annotations(path, lambda: SlidePlacement(56640, 39163, None))
    assert annotation_file.annotations[1].geometry.within(shapely.box(56500, 0, 56640, 100))


@requires_public_data
def test_real_imagescope_areas_match_stored_areas():
    paths = [
        *REAL_ANNOTATION_DIRECTORY.glob("imagescope/*.xml"),
        *PUBLIC_DATA_DIRECTORY.glob("nuclei-scanner/*.xml"),
    ]
    for path in paths:
        expected = 0
        for layer in ElementTree.parse(path).iter("Annotation"):
            if layer.get("Type") == RESULT_LAYER_TYPE:
                continue
            for region in layer.iter("Region"):
                sign = -1 if int(region.get("NegativeROA")) else 1
                expected += sign * float(region.get("Area"))
        actual = sum(annotation.geometry.area for annotation in read_on_slide(path).annotations)
        assert actual == pytest.approx(expected, rel=1e-3), path
