"""Evaluation of a patch model on a patch dataset."""

from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from acinus.datasets.patch_extraction import PatchExtractor, PatchLocation
from acinus.datasets.patches import (
    TEST_SPLIT,
    TRAIN_SPLIT,
    VALIDATION_SPLIT,
    PatchDataset,
    load_patch_dataset,
)
from acinus.datasets.patient_split import PatientSplits, get_patient_keys, read_stored_splits
from acinus.errors import AnnotationError
from acinus.evaluation.patch_metrics import compute_patch_metrics
from acinus.evaluation.segmentation_evaluation import warn_if_slides_in_training_set
from acinus.geometry import Array
from acinus.inference.patches import PatchInferenceEngine
from acinus.models import Model
from acinus.models.metrics import PatchMetrics
from acinus.progress import Progress
from acinus.recipes import build_label_by_class
from acinus.utils.concurrency import parallel_map

EVALUATION_PATCHES_PER_CHUNK = 128
ALL_SPLITS = "all"


def evaluate_patch_model(
    model: Model,
    data_path: Path,
    mpp: float | None,
    overlap: int,
    split: str | None,
    worker_count: int,
    progress: Progress,
) -> PatchMetrics:
    """Classify a dataset's patches and return the metrics. `acinus.evaluate` describes the parameters."""
    dataset = load_patch_dataset(data_path, mpp, progress)
    engine = PatchInferenceEngine.from_model(model)
    card = model.card
    patient_keys, has_patients = get_patient_keys(dataset.sources)
    if split is None and any(source.split == TEST_SPLIT for source in dataset.sources):
        progress.note("Only the test folder is scored; `split` chooses another")
        split = TEST_SPLIT
    if split not in (None, ALL_SPLITS):
        dataset, patient_keys = _select_split(dataset, patient_keys, split, model.folder)
        if not dataset.sources:
            raise AnnotationError(
                f"{data_path}: no patient is in the split {split!r}", parameter="split", value=split
            )
    if has_patients or dataset.has_image_level_labels:
        _warn_if_patients_in_training_set(model, set(patient_keys), progress)
    else:
        warn_if_slides_in_training_set(
            model, [source.slide_input.path for source in dataset.sources], progress
        )

    assert card.window_px
    label_by_class = build_label_by_class(engine.recipe, dataset.classes)
    extractor = PatchExtractor(
        dataset.sources, label_by_class, card.um_per_px, card.window_px, overlap, progress
    )

    def classify_chunk(chunk: tuple[tuple[PatchLocation, Array], ...]) -> tuple[Array, Array]:
        locations, patches = zip(*chunk, strict=True)
        sources_and_labels = np.array([(location.source_index, location.label) for location in locations])
        return sources_and_labels, engine.predict_probabilities(np.array(patches))

    chunks = batched(extractor.iter_patches(), EVALUATION_PATCHES_PER_CHUNK, strict=False)
    chunk_results = list(parallel_map(classify_chunk, chunks, worker_count))
    if not chunk_results:
        reason = extractor.errors[0] if extractor.errors else "none is half labelled, and mostly as one class"
        raise AnnotationError(f"{data_path}: gives no patch of {card.patch_size_um:g} µm: {reason}")
    source_indices, labels = np.concatenate([sources_and_labels for sources_and_labels, _ in chunk_results]).T
    probabilities = np.concatenate([chunk_probabilities for _, chunk_probabilities in chunk_results])
    image_ids = source_indices if dataset.has_image_level_labels else None
    patch_patients = np.array(patient_keys)[source_indices]
    metrics = compute_patch_metrics(
        probabilities, labels, patch_patients, image_ids, has_patients, engine.recipe
    )
    return metrics.model_copy(update={"unreadable": tuple(extractor.errors)})


def _select_split(
    dataset: PatchDataset, patient_keys: list[str], split: str | None, model_directory: Path
) -> tuple[PatchDataset, list[str]]:
    """Return the sources whose patients are in `split`, and their patient keys."""
    split_by_patient = PatientSplits.read(dataset, model_directory).split_by_patient
    indices = [index for index, patient in enumerate(patient_keys) if split_by_patient.get(patient) == split]
    selected_sources = [dataset.sources[index] for index in indices]
    return replace(dataset, sources=selected_sources), [patient_keys[index] for index in indices]


def _warn_if_patients_in_training_set(model: Model, patient_keys: set[str], progress: Progress) -> None:
    used_splits = {TRAIN_SPLIT, VALIDATION_SPLIT}
    if model.card.patch_validation:
        used_splits.update(model.card.patch_validation.then_learnt)
    split_by_patient = read_stored_splits(model.folder)
    used_count = sum(split_by_patient.get(patient) in used_splits for patient in patient_keys)
    if used_count:
        progress.warn(
            f"{used_count:,} of these {len(patient_keys):,} patients or images have names that the model "
            "learnt from or was tuned on, so the scores may flatter it"
        )
