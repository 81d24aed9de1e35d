"""Synthetic nuclei, and the output that an ideal network would give for them."""

import cv2
import numpy as np
from scipy import ndimage

from acinus.karyometry.instance_decoder import OFFSET_UNIT_PX, NucleusInstances

CYTOPLASM_RGB = (226, 160, 200)
CHROMATIN_RGB = (84, 44, 132)
NUCLEUS_SPACING_PX = 32


def label_instances(logits):
    """Return the 4-connected components of the positive `logits` as nuclei."""
    labels, nucleus_count = ndimage.label(logits > 0)
    instance_ids = np.arange(1, nucleus_count + 1)
    bounding_boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels)])
    centroids_px = np.array(ndimage.center_of_mass(labels > 0, labels, instance_ids))[:, ::-1] + 0.5
    return NucleusInstances(
        labels.astype(np.int32), logits.astype(np.float32), instance_ids, bounding_boxes, centroids_px
    )


def make_ellipse_logits(semi_major_px, semi_minor_px, angle_deg=0, side_px=80):
    """Return a square image of logits that are positive inside an ellipse near its center."""
    y, x = np.indices((side_px, side_px)) + 0.5 - side_px / 2 + 0.2
    cos = np.cos(np.radians(angle_deg))
    sin = np.sin(np.radians(angle_deg))
    return 10 * (1 - np.hypot((x * cos + y * sin) / semi_major_px, (y * cos - x * sin) / semi_minor_px))


def make_ideal_scores(labels):
    """Return the foreground logits and the x and y offsets for a label image, at a stride of 1."""
    y, x = np.indices(labels.shape)
    pixel_counts = np.maximum(np.bincount(labels.ravel()), 1)
    channels = [np.where(labels > 0, 4, -4)]
    for coordinates in (x, y):
        centroids = np.bincount(labels.ravel(), coordinates.ravel()) / pixel_counts
        channels.append((centroids[labels] - coordinates) * (labels > 0) / OFFSET_UNIT_PX)
    return np.array(channels, np.float32)


def make_nuclei_image(row_count=12, column_count=16, radius_px=7, seed=0):
    """Return a synthetic RGB image for 0.5 µm/px with a jittered grid of nuclei, and its label image."""
    rng = np.random.default_rng(seed)
    labels = np.zeros((NUCLEUS_SPACING_PX * row_count, NUCLEUS_SPACING_PX * column_count), np.int32)
    for instance_id, (row, column) in enumerate(np.ndindex(row_count, column_count), 1):
        center = NUCLEUS_SPACING_PX * (np.array([column, row]) + 0.5) + rng.uniform(-3, 3, 2)
        axes = 2 * radius_px * rng.uniform(0.85, 1.15, 2)
        cv2.ellipse(labels, (center.tolist(), axes.tolist(), rng.uniform(0, 180)), instance_id, cv2.FILLED)
    rgb = np.where(labels[..., None] > 0, CHROMATIN_RGB, CYTOPLASM_RGB) + rng.normal(
        0, 14, (*labels.shape, 1)
    )
    rgb = cv2.GaussianBlur(rgb, (5, 5), 0.8).clip(0, 255).astype(np.uint8)
    # A strip of slide background provides the white point.
    rgb[:4] = 242
    return rgb, labels
