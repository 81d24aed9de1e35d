"""Patch metrics against scikit-learn, and the coverage of their confidence intervals."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from acinus.evaluation.patch_metrics import compute_patch_metrics
from acinus.recipes import load_recipe, resolve_recipe_classes
from acinus.recipes.options import apply_group_options
from acinus.stats.balanced_accuracy import bootstrap_balanced_accuracy


def test_patch_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    recipe = resolve_recipe_classes(load_recipe("human-pancreas"), [])
    recipe = apply_group_options(recipe, ["tumour stroma=Malignant"])
    probabilities = rng.dirichlet(np.full(11, 0.08), 4000)
    labels = np.array([rng.choice(11, p=row) for row in probabilities])

    metrics = compute_patch_metrics(probabilities, labels, rng.integers(40, size=4000), None, True, recipe)

    assert metrics.groups["malignant"] == ["node metastasis", "adenocarcinoma", "tumour stroma"]
    group_by_class = {name: group for group, names in metrics.groups.items() for name in names}
    groups = np.array([group_by_class[name] for name in metrics.classes])
    assert [row.threshold for row in metrics.thresholds] == [0, 0.5, 0.6, 0.7, 0.8, 0.9]
    for row in metrics.thresholds:
        is_predicted = probabilities.max(axis=1) >= row.threshold
        true_labels = labels[is_predicted]
        predictions = probabilities[is_predicted].argmax(axis=1)
        expected_group_accuracy = balanced_accuracy_score(groups[true_labels], groups[predictions])
        assert row.abstained == pytest.approx(1 - is_predicted.mean())
        assert row.plain.balanced_accuracy == pytest.approx(balanced_accuracy_score(true_labels, predictions))
        assert row.grouped.balanced_accuracy == pytest.approx(expected_group_accuracy)
        assert (np.array(row.plain.confusion)[:, :-1] == confusion_matrix(true_labels, predictions)).all()
        assert np.sum(row.grouped.confusion, axis=0)[-1] == np.sum(~is_predicted)
    assert metrics.calibration_error < 0.03


def test_interval_coverage_is_nominal_by_patient_but_not_by_patch():
    rng = np.random.default_rng(1)
    patient_ids = np.repeat(np.arange(16), 60)
    labels = np.tile([0, 1], 480)
    coverage_counts = np.zeros(2)
    for _ in range(100):
        is_correct = (rng.random(960) < rng.beta(4, 1, 16)[patient_ids]).astype(float)
        for index, unit_ids in enumerate((patient_ids, np.arange(960) // 5)):
            _, low, high = bootstrap_balanced_accuracy(unit_ids, labels, is_correct, np.ones(960), rng)
            coverage_counts[index] += low <= 0.8 <= high
    assert coverage_counts[0] >= 88
    assert coverage_counts[1] < 70


@pytest.mark.parametrize(("class_count", "patient_count"), [(2, 6), (11, 10)])
def test_interval_coverage_is_nominal_with_few_patients(class_count, patient_count):
    rng = np.random.default_rng(2)
    patient_ids, labels = np.indices((patient_count, class_count)).reshape(2, -1).repeat(10, axis=1)
    coverage_count = 0
    for _ in range(100):
        sensitivities = rng.beta(4.5, 0.5, (patient_count, class_count))[patient_ids, labels]
        is_correct = (rng.random(len(labels)) < sensitivities).astype(float)
        estimate, low, high = bootstrap_balanced_accuracy(
            patient_ids, labels, is_correct, np.ones(len(labels)), rng
        )
        coverage_count += low <= 0.9 <= high
        assert low < estimate < high or estimate == 1
    assert coverage_count >= 92
