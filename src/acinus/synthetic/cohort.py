"""Writing a synthetic cohort in the layout of a user's data: slides, annotations and a sample sheet."""

import json
from pathlib import Path

import cv2
import numpy as np
import shapely
import tifffile

from acinus.geometry import Array, Box
from acinus.progress import Progress
from acinus.slides.resampling import downsample_by_averaging
from acinus.synthetic.section_generator import (
    SYNTHETIC_CLASS_NAMES,
    SyntheticSection,
    generate_synthetic_section,
)
from acinus.tables.writer import write_records_csv

DUCT_FRACTIONS_BY_GROUP = {"control": (0.06, 0.10, 0.08), "injured": (0.40, 0.55, 0.48)}
ANNOTATED_SLIDES_PER_GROUP = 2
SYNTHETIC_SLIDE_SIDE_UM = 1400
ANNOTATED_FIELD_PX = 640
FIELDS_PER_SLIDE = 3
PYRAMID_DOWNSAMPLE_FACTORS = (1, 4)
UM_PER_CM = 1e4
MIN_POLYGON_AREA_PX = 20
SIMPLIFY_TOLERANCE_PX = 0.7
PROGRESS_TASK = "Drawing synthetic slides"


def write_synthetic_cohort(directory: Path, progress: Progress) -> dict[str, dict[str, float]]:
    """Create `directory` with slides, annotations of a few fields, and `samples.csv`.

    Returns:
        The true area fraction of each class, by slide name and class name.
    """
    directory.mkdir(parents=True)
    animals = [
        (group, index, duct_fraction)
        for group, duct_fractions in DUCT_FRACTIONS_BY_GROUP.items()
        for index, duct_fraction in enumerate(duct_fractions)
    ]
    sheet_rows = []
    fractions_by_slide = {}
    for seed, (group, index, duct_fraction) in enumerate(animals):
        progress.update(PROGRESS_TASK, seed / len(animals))
        name = f"synthetic-{group}-{index + 1}"
        section = generate_synthetic_section(SYNTHETIC_SLIDE_SIDE_UM, duct_fraction, seed)
        write_synthetic_slide(directory / f"{name}.tif", section.rgb, section.um_per_px)
        if index < ANNOTATED_SLIDES_PER_GROUP:
            annotations = json.dumps(_build_field_annotations(section))
            (directory / f"{name}.geojson").write_text(annotations, encoding="utf-8")
        pixel_counts = _count_class_pixels(section.labels)
        fractions = (pixel_counts / pixel_counts.sum()).tolist()
        fractions_by_slide[name] = dict(zip(SYNTHETIC_CLASS_NAMES, fractions, strict=True))
        sheet_rows.append({"slide": f"{name}.tif", "animal": name, "group": group})
    write_records_csv(directory / "samples.csv", list(sheet_rows[0]), sheet_rows)
    progress.update(PROGRESS_TASK, 1)
    return fractions_by_slide


def write_synthetic_slide(path: Path, rgb: Array, um_per_px: float) -> None:
    """Write a tiled, JPEG-compressed TIFF pyramid with resolution tags."""
    with tifffile.TiffWriter(path) as tiff:
        for factor in PYRAMID_DOWNSAMPLE_FACTORS:
            px_per_cm = UM_PER_CM / (um_per_px * factor)
            tiff.write(
                downsample_by_averaging(rgb, factor),
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 88},
                resolution=(px_per_cm, px_per_cm),
                resolutionunit="CENTIMETER",
                subfiletype=int(factor > 1),
                description="Synthetic drawing, not real tissue",
                metadata=None,
            )


def _count_class_pixels(labels: Array) -> Array:
    return np.bincount(labels.ravel(), minlength=len(SYNTHETIC_CLASS_NAMES) + 1)[1:]


def _build_field_annotations(section: SyntheticSection) -> dict[str, object]:
    """Return QuPath GeoJSON for the `FIELDS_PER_SLIDE` fields whose rarest class has the largest area."""
    bounds = Box.from_array(section.labels)

    def count_rarest_class_pixels(field: Box) -> int:
        return int(_count_class_pixels(section.labels[field.to_slices(bounds)]).min())

    fields = sorted(bounds.iter_tiles(ANNOTATED_FIELD_PX), key=count_rarest_class_pixels)
    features = []
    for field in fields[-FIELDS_PER_SLIDE:]:
        field_labels = section.labels[field.to_slices(bounds)]
        for label, name in enumerate(SYNTHETIC_CLASS_NAMES, 1):
            for polygon in _trace_polygons(field_labels == label, field):
                geometry = shapely.geometry.mapping(polygon)
                properties = {"objectType": "annotation", "classification": {"name": name}}
                features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return {"type": "FeatureCollection", "features": features}


def _trace_polygons(mask: Array, field: Box) -> list[shapely.Polygon]:
    """Return the polygons, in slide pixels, of a boolean `mask` that shows `field`."""
    contours, hierarchy = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    origin = (field.left + 0.5, field.top + 0.5)
    rings = {index: contour[:, 0] + origin for index, contour in enumerate(contours) if len(contour) > 3}
    # An outer ring has a negative parent index.
    parent_indices = {index: hierarchy[0, index, 3] for index in rings}
    polygons = []
    for index, ring in rings.items():
        if parent_indices[index] < 0:
            holes = [rings[child] for child, parent in parent_indices.items() if parent == index]
            polygon = shapely.Polygon(ring, holes).buffer(0)
            if polygon.area > MIN_POLYGON_AREA_PX:
                polygons.append(polygon.simplify(SIMPLIFY_TOLERANCE_PX))
    return polygons
