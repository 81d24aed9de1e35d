"""Thresholding the channels of a fluorescence section, and comparing its masks with the H&E slide's map."""

from pathlib import Path
from typing import Any

from acinus.batch.job import JobContext
from acinus.immuno import agreement, overlay
from acinus.immuno.fluorescence import FluorescenceSegmenter
from acinus.immuno.label_export import validate_training_mask_directory
from acinus.immuno.stained_section import StainedSection
from acinus.study.marker_records import MarkerSettings


def measure_fluorescence(
    section: StainedSection, settings: MarkerSettings, labels_directory: Path | None, context: JobContext
) -> dict[str, Any]:
    """Write a section's masks and overlay, and return its fields of `MarkerRecord`.

    Raises:
        AnnotationError: If the masks could not later be exported to `labels_directory`.
    """
    output_directory = context.staging_directory
    segmenter = FluorescenceSegmenter(section.image, settings, context.worker_count)
    marker_names = segmenter.marker_names
    for warning in segmenter.warnings:
        section.add_warning(warning, context)
    if section.registration:
        map_result = section.registration.map_result
        alignment = section.registration.alignment
        if labels_directory:
            validate_training_mask_directory(labels_directory, alignment.fixed.slide.path, marker_names)
        areas = agreement.measure_marker_agreement(
            output_directory, segmenter, map_result, alignment.transform, context.worker_count
        )
        mapped_names = agreement.get_class_values_by_marker(map_result.recipe, marker_names)
        if unmapped_names := [name for name in marker_names if name not in mapped_names]:
            section.add_warning(
                f"the map has no class or group for {', '.join(unmapped_names)}; make one with `groups`",
                context,
            )
        overlay.write_fluorescence_overlay(
            output_directory, alignment.fixed, segmenter, section.path.name, map_result
        )
    else:
        areas = agreement.measure_marker_areas(output_directory, segmenter, context.worker_count)
        overlay.write_fluorescence_overlay(
            output_directory, section.image, segmenter, section.path.name, None
        )

    thresholds = {}
    for name, rule, threshold in zip(
        marker_names, segmenter.threshold_rules, segmenter.thresholds, strict=True
    ):
        rule_name = rule if isinstance(rule, str) else "given"
        thresholds[name] = (rule_name, float(threshold.levels.min()), float(threshold.levels.max()))
    return {"stains": areas, "thresholds": thresholds}
