import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from acinus.training.class_thresholds import CANDIDATE_THRESHOLDS, F1_PLATEAU_TOLERANCE, tune_class_thresholds

TRUE_CLASSES = np.repeat([0, 1], 4000)
BETA_PARAMETERS = np.array([[4, 2], [2, 4]])[TRUE_CLASSES]
FIRST_CLASS_SCORES = np.random.default_rng(0).beta(*BETA_PARAMETERS.T).astype(np.float32)
PROBABILITIES = np.stack([FIRST_CLASS_SCORES, 1 - FIRST_CLASS_SCORES])


@pytest.mark.parametrize("prevalence", [0.5, 0.05])
def test_tune_class_thresholds_maximizes_f1_at_given_prevalence(prevalence):
    prevalences = np.array([prevalence, 1 - prevalence])
    thresholds, roc_curves = tune_class_thresholds(PROBABILITIES, TRUE_CLASSES, prevalences, {0: 0.5}, [])
    is_positive = TRUE_CLASSES == 0
    f1_by_threshold = {}
    for threshold in CANDIDATE_THRESHOLDS:
        is_predicted = np.float32(threshold) <= FIRST_CLASS_SCORES
        f1_by_threshold[threshold] = f1_score(
            is_positive, is_predicted, sample_weight=prevalences[TRUE_CLASSES]
        )
    assert f1_by_threshold[thresholds[0]] >= max(f1_by_threshold.values()) - F1_PLATEAU_TOLERANCE
    assert (thresholds[0] > 0.6) == (prevalence < 0.1)
    assert roc_curves[0].auc == pytest.approx(roc_auc_score(is_positive, FIRST_CLASS_SCORES), abs=0.001)


def test_tune_class_thresholds_keeps_fixed_threshold_and_ignores_its_pixels():
    # Class 1 also scores high on the pixels of class 0, which has priority.
    probabilities = np.array([[0.9, 0.1, 0.1], [0.9, 0.4, 0.2], [0, 0, 0]], np.float32).repeat(10, axis=1)
    thresholds, roc_curves = tune_class_thresholds(
        probabilities, np.repeat([0, 1, 2], 10), np.array([0.9, 0.01, 0.09]), {0: 0.3, 1: 0.5}, [0]
    )
    assert thresholds == {0: 0.3, 1: pytest.approx(0.3, abs=0.011)}
    assert list(roc_curves) == [1]


def test_tune_class_thresholds_keeps_initial_threshold_of_absent_class():
    probabilities = np.ones((3, len(TRUE_CLASSES)), np.float32)
    thresholds, roc_curves = tune_class_thresholds(probabilities, TRUE_CLASSES, np.ones(3) / 3, {2: 0.5}, [])
    assert thresholds == {2: 0.5}
    assert roc_curves == {}
