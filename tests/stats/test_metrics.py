import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, f1_score, roc_auc_score

from acinus.stats.metrics import (
    compute_binned_roc_curve,
    compute_class_dice,
    compute_dice,
    compute_roc_auc,
    compute_roc_curve,
)


@pytest.fixture
def scored_samples():
    """Labels, scores with many ties, and weights."""
    rng = np.random.default_rng(0)
    is_positive = rng.random(300) < 0.3
    return is_positive, (rng.integers(0, 7, 300) + 3 * is_positive) / 10, rng.random(300)


def test_compute_class_dice_matches_scikit_learn_f1():
    labels, predictions = np.random.default_rng(0).integers(0, 4, (2, 200))
    expected = f1_score(labels, predictions, average=None)
    assert compute_class_dice(confusion_matrix(labels, predictions)) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_compute_dice_is_nan_for_two_empty_sets():
    assert np.isnan(compute_dice(0, 0, 0))


def test_roc_auc_matches_scikit_learn(scored_samples):
    is_positive, scores, weights = scored_samples
    expected = roc_auc_score(is_positive, scores, sample_weight=weights)
    assert compute_roc_auc(*compute_roc_curve(is_positive, scores, weights)) == pytest.approx(expected)


def test_binned_roc_curve_matches_exact_curve_at_distinct_scores(scored_samples):
    binned_curve = compute_binned_roc_curve(*scored_samples, thresholds=np.arange(1, 10) / 10)
    exact_curve = compute_roc_curve(*scored_samples)
    assert np.array(binned_curve)[:, ::-1] == pytest.approx(np.array(exact_curve))
    assert compute_roc_auc(*binned_curve) == pytest.approx(compute_roc_auc(*exact_curve))


def test_metrics_module_does_not_import_scipy():
    program = "import sys, acinus.stats.metrics; assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
