"""Evaluation of a nuclei model on images with annotated nuclei."""

from collections.abc import Sequence

import numpy as np

from acinus.annotations.rasterization import rasterize_instances
from acinus.datasets.nucleus_instances import InstanceAnnotatedImage
from acinus.evaluation.instance_metrics import aggregate_instance_metrics, compute_instance_metrics
from acinus.geometry import Array
from acinus.inference import InferenceEngine
from acinus.karyometry.detection import detect_nucleus_polygons
from acinus.models.metrics import InstanceMetrics
from acinus.progress import Progress
from acinus.slides import open_slide
from acinus.tissue import detect_tissue
from acinus.utils.concurrency import parallel_map


def evaluate_nuclei_model(
    engine: InferenceEngine, images: Sequence[InstanceAnnotatedImage], worker_count: int, progress: Progress
) -> InstanceMetrics:
    """Evaluate the contours that `nuclei` would write, rasterized at each image's full resolution."""

    def evaluate_image(image: InstanceAnnotatedImage) -> Array:
        with open_slide(image.slide_input.path, image.slide_input.mpp) as slide:
            slide.validate_scale(engine.card.um_per_px)
            true_ids = image.read_instance_labels(slide)
            context = engine.create_context(slide, detect_tissue(slide))
            polygons_by_tile = [
                detect_nucleus_polygons(engine, context, tile) for tile in engine.plan_tiles(slide)
            ]
            predicted_ids = rasterize_instances(np.concatenate(polygons_by_tile), slide.full_bounds)
        return compute_instance_metrics(true_ids, predicted_ids)

    image_metrics = []
    for metrics in parallel_map(evaluate_image, images, worker_count):
        image_metrics.append(metrics)
        progress.update("Scoring", len(image_metrics) / len(images))
    return aggregate_instance_metrics(image_metrics)
