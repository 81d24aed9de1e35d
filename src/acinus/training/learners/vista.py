"""The learner of VISTA (Ternes et al. 2020)."""

from acinus.recipes import Recipe
from acinus.training.learners.base import LearnerSettings, SegmentationLearner
from acinus.training.learners.neural import NeuralNetworkLearner
from acinus.training.networks.unets import OneVsRestUNets


def create_learner(settings: LearnerSettings) -> SegmentationLearner:
    """Return a learner of `OneVsRestUNets`."""
    remainder_class_index = _find_remainder_class_index(settings.recipe)
    return NeuralNetworkLearner(lambda: OneVsRestUNets(settings.class_count, remainder_class_index), settings)


def _find_remainder_class_index(recipe: Recipe) -> int:
    """Return the index of the first assessed class that has no threshold, or else of the last class."""
    for class_index, tissue_class in enumerate(recipe.assessed_classes):
        if tissue_class.name not in recipe.class_threshold_order:
            return class_index
    return len(recipe.assessed_classes) - 1
