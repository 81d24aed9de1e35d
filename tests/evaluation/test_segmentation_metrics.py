import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from acinus.evaluation.segmentation_metrics import compute_confusion_matrix, compute_segmentation_metrics


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(2, 6))
def test_segmentation_metrics_match_scikit_learn(seed, class_count):
    rng = np.random.default_rng(seed)
    labels, noise = rng.integers(0, class_count + 1, (2, 40, 50), np.uint8)
    predictions = np.where(rng.random(labels.shape) < 0.6, labels, noise)
    result = compute_segmentation_metrics(
        compute_confusion_matrix(labels, predictions, class_count) * 0.25, list("abcdef"[:class_count])
    )

    true_labels = labels[labels > 0]
    predicted_labels = predictions[labels > 0]
    options = {"labels": range(1, class_count + 1), "average": None}
    expected = {
        "dice": metrics.f1_score(true_labels, predicted_labels, **options),
        "iou": metrics.jaccard_score(true_labels, predicted_labels, **options),
        "precision": metrics.precision_score(true_labels, predicted_labels, **options),
        "recall": metrics.recall_score(true_labels, predicted_labels, **options),
        "specificity": [
            metrics.recall_score(true_labels != label, predicted_labels != label)
            for label in options["labels"]
        ],
        "area_error": [
            (predicted_labels == label).sum() / (true_labels == label).sum() - 1
            for label in options["labels"]
        ],
    }
    for name, values in expected.items():
        assert [getattr(class_metrics, name) for class_metrics in result.classes.values()] == pytest.approx(
            values
        )
    assert result.mean_dice == pytest.approx(expected["dice"].mean())
    assert result.accuracy == pytest.approx(metrics.accuracy_score(true_labels, predicted_labels))
    assert (
        result.confusion_um2 == (metrics.confusion_matrix(true_labels, predicted_labels)[1:] * 0.25).tolist()
    )


def test_dice_is_none_for_unlabeled_class():
    result = compute_segmentation_metrics(np.array([[0, 9, 1], [0, 0, 0]], float), ["a", "b"])
    assert result.classes["b"].dice is None and result.classes["a"].specificity is None
    assert result.mean_dice == pytest.approx(18 / 19)
