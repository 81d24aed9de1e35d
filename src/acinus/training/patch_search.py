"""The search over encoders and learning rates for a patch model."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from acinus.geometry import Array
from acinus.models.metrics import HyperparameterTrial
from acinus.progress import Progress
from acinus.recipes.schema import PatchSettings
from acinus.training.budget import TrainingBudget
from acinus.training.learners.patch_classifier import PatchLearner
from acinus.training.samplers.patches import PatchSamples

HYPERPARAMETER_SEARCH_BUDGET_FRACTION = 0.5
MIN_EVALUATED_PATCHES = 1000
EVALUATED_PATCHES_PER_TRAINING_STEP = 8


@dataclass(frozen=True)
class Candidate:
    """An encoder and a learning rate to try. A rate of None is the encoder's default, or frozen."""

    encoder: str
    learning_rate: float | None


@dataclass(frozen=True)
class SearchResult:
    """The best candidate, its fitted and calibrated learner, and the loss of every candidate."""

    candidate: Candidate
    learner: PatchLearner
    trials: list[HyperparameterTrial]


class HyperparameterSearch:
    """A grid search over the encoders and learning rates in a recipe's patch settings."""

    def __init__(self, settings: PatchSettings, class_count: int, device: str, seed: int) -> None:
        """List the candidates and build each encoder's first learner, so that invalid names fail early."""
        self._settings = settings
        self._class_count = class_count
        self._device = device
        self._seed = seed
        learning_rates = settings.rates if settings.rates and not settings.frozen else (None,)
        self.candidates = [Candidate(*values) for values in product(settings.encoders, learning_rates)]
        self._prebuilt_learners: dict[Candidate, PatchLearner] = {}
        for encoder in settings.encoders:
            candidate = Candidate(encoder, learning_rates[0])
            self._prebuilt_learners[candidate] = self.create_learner(candidate)

    def create_learner(self, candidate: Candidate) -> PatchLearner:
        """Return an untrained learner for `candidate`."""
        if candidate in self._prebuilt_learners:
            return self._prebuilt_learners.pop(candidate)
        return PatchLearner(
            self._settings,
            candidate.encoder,
            candidate.learning_rate,
            self._class_count,
            self._device,
            self._seed,
        )

    def run(
        self, training: PatchSamples, validation: PatchSamples, budget: TrainingBudget, progress: Progress
    ) -> SearchResult:
        """Train the candidates equally long, then continue that of the lowest calibrated loss."""
        has_alternatives = len(self.candidates) > 1
        search_budget, remaining_budget = budget.split(
            HYPERPARAMETER_SEARCH_BUDGET_FRACTION if has_alternatives else 1
        )
        candidate_budget, _ = search_budget.split(1 / len(self.candidates))
        trials: list[HyperparameterTrial] = []
        validation_sample = None
        best = None
        for candidate in self.candidates:
            learner = self.create_learner(candidate)
            stage_name = f"Trying {learner.name}" if has_alternatives else "Training"
            learner.fit(training, candidate_budget, stage_name, progress)
            if validation_sample is None:
                validation_sample = subsample_by_class(validation, learner)
            loss = learner.calibrate_temperature(validation_sample) if len(validation_sample) else None
            if all((loss or 0) < (trial.loss or 0) for trial in trials):
                best = (candidate, learner)
            encoder_name = str(learner.network.encoder_name)
            trials.append(HyperparameterTrial(encoder=encoder_name, rate=learner.learning_rate, loss=loss))
        assert best is not None
        best_candidate, best_learner = best
        if has_alternatives:
            best_learner.fit(training, remaining_budget, f"Training {best_learner.name}", progress)
            best_learner.calibrate_temperature(subsample_by_class(validation, best_learner))
        return SearchResult(best_candidate, best_learner, trials)


def subsample_by_class(patches: PatchSamples, learner: PatchLearner) -> PatchSamples:
    """Return a sample for `learner` to score, in which each class has the same expected maximum count."""
    draws = np.random.default_rng(0).random(len(patches))
    class_counts = np.bincount(patches.labels)
    scaled_draws = draws * class_counts[patches.labels] * np.count_nonzero(class_counts)
    return patches.select_rows(scaled_draws < _get_max_evaluated_patches(learner))


def subsample_by_group(patches: PatchSamples, learner: PatchLearner, group_ids: Array) -> PatchSamples:
    """Return a uniform sample for `learner` to score, which keeps patches of equal `group_ids` together.

    The classes keep their proportions, because those determine the fraction of patches that abstain.
    """
    draws = np.random.default_rng(0).random(group_ids.max() + 1)[group_ids]
    max_draw = np.sort(draws)[: 2 * _get_max_evaluated_patches(learner)][-1]
    return patches.select_rows(draws <= max_draw)


def _get_max_evaluated_patches(learner: PatchLearner) -> int:
    """Return how many patches `learner` can score in a small fraction of its training time."""
    return max(MIN_EVALUATED_PATCHES, EVALUATED_PATCHES_PER_TRAINING_STEP * learner.step_count)
