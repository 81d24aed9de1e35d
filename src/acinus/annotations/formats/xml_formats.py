"""The XML annotation formats of ImageScope, HALO, ASAP and NDP.view."""

import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree

from acinus.annotations.annotation_set import AnnotationFile, RgbColor
from acinus.annotations.formats.base import read_annotation_bytes
from acinus.annotations.polygons import (
    AnnotationCollector,
    build_ellipse,
    build_polygon,
    build_rectangle,
    subtract_holes,
)
from acinus.geometry import Array

# ImageScope's region types are numbers, and HALO's are names.
POLYGON_BUILDER_BY_REGION_TYPE = {
    "0": build_polygon,
    "1": build_rectangle,
    "2": build_ellipse,
    "Polygon": build_polygon,
    "Rectangle": build_rectangle,
    "Ellipse": build_ellipse,
}
NON_AREA_REGION_TYPES = {"3": "arrow", "4": "ruler", "5": "counter"}
RESULT_LAYER_TYPE = "3"
POLYGON_BUILDER_BY_ASAP_TYPE = {
    "Polygon": build_polygon,
    "Spline": build_polygon,
    "Rectangle": build_rectangle,
}
NON_AREA_NDPA_TYPES = {"linearmeasure": "ruler", "freehand": "open line"}


def read_imagescope_xml(path: Path) -> AnnotationFile:
    """Read ImageScope or HALO. The class is the layer's name, else the region's text, else "Layer N"."""
    collector = AnnotationCollector()
    for layer_number, layer in enumerate(_read_xml(path).findall("Annotation"), 1):
        if layer.get("Type") == RESULT_LAYER_TYPE:
            collector.skipped_counts["algorithm's copy of a region"] += len(layer.findall("Regions/Region"))
        else:
            _collect_imagescope_layer(collector, layer, layer_number)
    return collector.build_file(path)


def read_asap_xml(path: Path) -> AnnotationFile:
    """Read ASAP. The class is the group. A spline is the polygon of its points, as in ASAP's own masks."""
    root = _read_xml(path)
    color_by_group = {group.get("Name"): _parse_hex_color(group.get("Color")) for group in root.iter("Group")}
    collector = AnnotationCollector()
    for element in root.iter("Annotation"):
        annotation_type = element.get("Type", "none")
        if annotation_type not in POLYGON_BUILDER_BY_ASAP_TYPE:
            collector.skipped_counts[annotation_type.lower()] += 1
            continue
        vertices = sorted(element.iter("Coordinate"), key=lambda vertex: int(vertex.get("Order", 0)))
        geometry = POLYGON_BUILDER_BY_ASAP_TYPE[annotation_type](_parse_attribute_points(vertices))
        group = element.get("PartOfGroup")
        collector.add_annotation(geometry, None if group == "None" else group, color_by_group.get(group))
    return collector.build_file(path)


def read_ndpa_xml(path: Path) -> AnnotationFile:
    """Read NDP.view. The class is the title. Coordinates are nanometers from the glass slide's center."""
    collector = AnnotationCollector()
    for view_state in _read_xml(path).findall("ndpviewstate"):
        element = view_state.find("annotation")
        if element is None:
            collector.skipped_counts["saved view"] += 1
            continue
        unit = view_state.findtext("coordformat", "nanometers")
        if unit != "nanometers":
            raise ValueError(f"its coordinates are in {unit}; expected nanometers")
        annotation_type = element.get("type", "none")
        if annotation_type == "circle":
            radius = _parse_number(element.findtext("radius"))
            center = _parse_child_points([element])
            geometry = build_ellipse(np.vstack([center - radius, center + radius]))
        elif annotation_type == "freehand" and element.findtext("closed", "1").strip() != "0":
            geometry = build_polygon(_parse_child_points(element.iter("point")))
        else:
            collector.skipped_counts[NON_AREA_NDPA_TYPES.get(annotation_type, annotation_type)] += 1
            continue
        color = _parse_hex_color(element.get("color"))
        collector.add_annotation(geometry, view_state.findtext("title"), color)
    return collector.build_file(path)


def _read_xml(path: Path) -> Element:
    root: Element = ElementTree.fromstring(read_annotation_bytes(path))
    return root


def _collect_imagescope_layer(collector: AnnotationCollector, layer: Element, layer_number: int) -> None:
    """Add the regions of `layer` to `collector`, with its negative regions subtracted."""
    geometries = []
    region_texts = []
    holes = []
    for region in layer.findall("Regions/Region"):
        region_type = "open line" if _is_true(region, "HasEndcaps") else region.get("Type", "0")
        if region_type not in POLYGON_BUILDER_BY_REGION_TYPE:
            collector.skipped_counts[NON_AREA_REGION_TYPES.get(region_type, region_type.lower())] += 1
            continue
        points = _parse_attribute_points(region.findall("Vertices/*"))
        geometry = POLYGON_BUILDER_BY_REGION_TYPE[region_type](points)
        if _is_true(region, "NegativeROA"):
            holes.append(geometry)
        else:
            geometries.append(geometry)
            region_texts.append(region.get("Text", "").strip())
    geometries, unused_hole_count = subtract_holes(geometries, holes)
    collector.skipped_counts["negative region on its own"] += unused_hole_count
    bgr = int(layer.get("LineColor") or 0)
    color = (bgr & 255, bgr >> 8 & 255, bgr >> 16 & 255) if bgr else None
    layer_name = layer.get("Name", "").strip()
    default_name = f"Layer {layer.get('Id', layer_number)}"
    for geometry, region_text in zip(geometries, region_texts, strict=True):
        collector.add_annotation(geometry, layer_name or region_text or default_name, color)


def _is_true(element: Element, attribute: str) -> bool:
    return element.get(attribute, "").lower() in ("1", "true")


def _parse_attribute_points(elements: Iterable[Element]) -> Array:
    """Return the X and Y attributes of `elements`, as an array of shape (count, 2)."""
    points = [(_parse_number(element.get("X")), _parse_number(element.get("Y"))) for element in elements]
    return np.array(points).reshape(-1, 2)


def _parse_child_points(elements: Iterable[Element]) -> Array:
    """Return the x and y children of `elements`, as an array of shape (count, 2)."""
    points = [[_parse_number(element.findtext(axis)) for axis in "xy"] for element in elements]
    return np.array(points).reshape(-1, 2)


def _parse_number(text: str | None) -> float:
    """Parse a number with either decimal separator, since these programs follow the locale. None is NaN."""
    return float((text or "nan").replace(",", "."))


def _parse_hex_color(text: str | None) -> RgbColor | None:
    if not text or not re.fullmatch("#[0-9a-fA-F]{6}", text):
        return None
    red, green, blue = bytes.fromhex(text[1:])
    return red, green, blue
