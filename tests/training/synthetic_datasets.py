"""Small synthetic training sets."""

import cv2
import numpy as np
import shapely
from PIL import Image

from acinus.datasets.label_index import build_label_index
from acinus.datasets.segmentation import load_annotated_dataset
from acinus.progress import Progress
from acinus.stain import StainSettings
from tests.helpers import PINK_RGB, PURPLE_RGB, make_block_image, write_annotations, write_tiff

# Annotations of the two blocks of `make_block_image`.
PINK_ANNOTATION = ("pink", shapely.box(180, 120, 460, 470))
PURPLE_ANNOTATION = ("purple", shapely.box(500, 120, 620, 470))
BLOCK_ANNOTATIONS = [PINK_ANNOTATION, PURPLE_ANNOTATION]
# A region that the `sparse_dataset` fixture excludes, in full-resolution pixels.
EXCLUDED_EDGES_PX = (600, 600, 800, 800)
DUCT_FIELD_PX = 256
DUCT_COUNT = 9
DUCT_WALL_PX = 6


def build_block_label_index(directory, annotations_by_slide, animals=None, upsample_factor=1):
    """Write an annotated block image for each slide name, and return their label index at 1 µm/px."""
    for name, annotations in annotations_by_slide.items():
        write_tiff(directory / f"{name}.tif", make_block_image(upsample_factor))
        write_annotations(directory / f"{name}.geojson", *annotations)
    if animals:
        rows = [f"{name},{animal}\n" for name, animal in zip(annotations_by_slide, animals, strict=True)]
        (directory / "samples.csv").write_text("slide,animal\n" + "".join(rows))
    annotated_slides = load_annotated_dataset(directory, None, Progress()).annotated_slides
    return build_label_index(annotated_slides, {"pink": 1, "purple": 2}, 1.0, StainSettings(), 2, Progress())


def write_duct_dataset(directory, seeds):
    """Write an image and a mask for each seed, with the classes "stroma" and "wall" (of thin ducts)."""
    (directory / "images").mkdir(parents=True)
    (directory / "masks").mkdir()
    for seed in seeds:
        rng = np.random.default_rng(seed)
        mask = np.ones((DUCT_FIELD_PX, DUCT_FIELD_PX), np.uint8)
        centers = rng.integers(0, DUCT_FIELD_PX, (2, DUCT_COUNT)).T.tolist()
        radii = rng.integers(12, 40, DUCT_COUNT).tolist()
        for center, radius in zip(centers, radii, strict=True):
            cv2.circle(mask, center, radius, 2, cv2.FILLED)
            cv2.circle(mask, center, radius - DUCT_WALL_PX, 1, cv2.FILLED)
        rgb = np.array([PINK_RGB, PURPLE_RGB])[mask - 1] + rng.normal(0, 8, (*mask.shape, 1))
        write_tiff(directory / f"images/{seed}.tif", rgb.clip(0, 255).astype(np.uint8))
        Image.fromarray(mask).save(directory / f"masks/{seed}.png")
    (directory / "classes.csv").write_text("value,name\n2,wall\n1,stroma")
    return directory
