"""Agreement between predicted and annotated nuclei."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from acinus.geometry import Array
from acinus.models.metrics import InstanceMetrics
from acinus.stats.metrics import compute_dice

MIN_MATCH_IOU = 0.5


def compute_instance_metrics(true_ids: Array, predicted_ids: Array) -> Array:
    """Compare two instance ID images of one shape, in which 0 is background.

    Returns:
        The aggregated Jaccard index (AJI; Kumar et al. 2017), panoptic quality, F1, foreground Dice, and
        the numbers of true and of predicted instances. Two empty images agree perfectly.
    """
    foreground_mask = (true_ids > 0) | (predicted_ids > 0)
    if not foreground_mask.any():
        return np.array([1.0, 1, 1, 1, 0, 0])
    rows = _renumber_consecutively(true_ids[foreground_mask])
    columns = _renumber_consecutively(predicted_ids[foreground_mask])
    contingency_table = sparse.coo_array((np.ones(len(rows)), (rows, columns))).tocsr()
    true_areas_px = contingency_table.sum(axis=1)[1:]
    predicted_areas_px = contingency_table.sum(axis=0)[1:]
    overlaps = contingency_table[1:, 1:].tocoo()
    intersections_px = overlaps.data
    unions_px = true_areas_px[overlaps.row] + predicted_areas_px[overlaps.col] - intersections_px
    ious = intersections_px / unions_px

    # The AJI pairs each true instance with the prediction of highest IoU, and penalizes unpaired instances.
    descending_order = np.argsort(-ious, kind="stable")
    _, first_indices = np.unique(overlaps.row[descending_order], return_index=True)
    best_pairs = descending_order[first_indices]
    unpaired_true_px = np.delete(true_areas_px, overlaps.row).sum()
    unpaired_predicted_px = np.delete(predicted_areas_px, overlaps.col[best_pairs]).sum()
    aji = intersections_px[best_pairs].sum() / (
        unions_px[best_pairs].sum() + unpaired_true_px + unpaired_predicted_px
    )

    matched_ious = ious[ious > MIN_MATCH_IOU]
    mean_instance_count = (len(true_areas_px) + len(predicted_areas_px)) / 2
    panoptic_quality = matched_ious.sum() / mean_instance_count
    f1 = len(matched_ious) / mean_instance_count
    dice = compute_dice(intersections_px.sum(), true_areas_px.sum(), predicted_areas_px.sum())
    return np.array([aji, panoptic_quality, f1, dice, len(true_areas_px), len(predicted_areas_px)])


def _renumber_consecutively(instance_ids: Array) -> Array:
    """Return each ID's rank, after a prepended 0 that reserves rank 0 for background."""
    _, ranks = np.unique(np.insert(instance_ids, 0, 0), return_inverse=True)
    return np.asarray(ranks)


def aggregate_instance_metrics(image_metrics: Sequence[Array]) -> InstanceMetrics:
    """Average the results of `compute_instance_metrics` over images, and sum their instance counts."""
    aji, panoptic_quality, f1, dice = np.mean(image_metrics, axis=0)[:4]
    true_count, predicted_count = np.sum(image_metrics, axis=0)[4:]
    return InstanceMetrics(
        aji=aji,
        pq=panoptic_quality,
        f1=f1,
        dice=dice,
        images=len(image_metrics),
        outlined=int(true_count),
        found=int(predicted_count),
    )
