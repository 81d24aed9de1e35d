"""The learner of GLASS-AI (Lockhart et al. 2023)."""

from acinus.training.learners.base import LearnerSettings, SegmentationLearner
from acinus.training.learners.neural import NeuralNetworkLearner
from acinus.training.networks.deeplab import DeepLabV3Plus


def create_learner(settings: LearnerSettings) -> SegmentationLearner:
    """Return a learner of a `DeepLabV3Plus`."""
    return NeuralNetworkLearner(lambda: DeepLabV3Plus(settings.class_count), settings)
