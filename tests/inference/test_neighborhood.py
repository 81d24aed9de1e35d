import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from acinus.inference.neighborhood import (
    NEIGHBORHOOD_DOWNSAMPLE_FACTORS,
    VOTE_WINDOW_CELLS,
    NeighborhoodClassifier,
)
from acinus.inference.runtime import OnnxNetwork
from acinus.training.learners.neighborhood import build_prototype_graph

CLASS_COUNT = 4
PROTOTYPES_PER_CLASS = 10


def average_blocks(channels, side_px):
    row_count, column_count = channels.shape[-2:]
    blocks = channels.reshape(-1, row_count // side_px, side_px, column_count // side_px, side_px)
    return blocks.mean(axis=(2, 4))


def extract_windows(channels, side_px, padding_mode):
    padding = (side_px // 2, side_px // 2)
    padded_channels = np.pad(channels, [(0, 0), padding, padding], padding_mode)
    return sliding_window_view(padded_channels, (side_px, side_px), axis=(1, 2))


def test_neighborhood_classifier_matches_sort_and_kd_tree():
    rng = np.random.default_rng(0)
    image = rng.normal(size=(3, 200, 132)).astype(np.float32)
    prototypes = -np.sort(-rng.normal(0, 0.6, (3, CLASS_COUNT, PROTOTYPES_PER_CLASS, 3, 9)))
    prototypes = prototypes.reshape(3, CLASS_COUNT, PROTOTYPES_PER_CLASS, 27)

    votes = 0
    for factor, level_prototypes in zip(NEIGHBORHOOD_DOWNSAMPLE_FACTORS, prototypes, strict=True):
        windows = extract_windows(average_blocks(image, factor), 3, "symmetric")
        sorted_windows = -np.sort(-windows.reshape(*windows.shape[:3], 9))
        features = sorted_windows.transpose(1, 2, 0, 3).reshape(*windows.shape[1:3], 27)
        _, prototype_indices = KDTree(level_prototypes.reshape(-1, 27)).query(features)
        class_masks = prototype_indices // PROTOTYPES_PER_CLASS == np.arange(CLASS_COUNT)[:, None, None]
        votes = votes + average_blocks(class_masks, 4 // factor) / 3
    expected = extract_windows(votes, VOTE_WINDOW_CELLS, "reflect").mean(axis=(3, 4))
    assert expected.std() > 0.02

    classifier = NeighborhoodClassifier(OnnxNetwork(build_prototype_graph(prototypes), "test"))
    assert np.abs(classifier(image) - expected).max() < 1e-3
