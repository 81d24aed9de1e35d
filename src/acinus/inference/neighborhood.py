"""The classifier of Eisses et al. (2014): sorted 3 × 3 neighborhoods, nearest prototypes, and a vote."""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np

from acinus.geometry import Array, Box
from acinus.inference.runtime import OnnxNetwork

# These constants are part of the model format.
NEIGHBORHOOD_DOWNSAMPLE_FACTORS = (1, 2, 4)
NEIGHBORHOOD_STRIDE_PX = NEIGHBORHOOD_DOWNSAMPLE_FACTORS[-1]
VOTE_WINDOW_CELLS = 7
NEIGHBORHOOD_HALO_PX = (VOTE_WINDOW_CELLS // 2 + 2) * NEIGHBORHOOD_STRIDE_PX
NEIGHBORHOOD_PIXEL_COUNT = 9
NEIGHBORHOOD_FEATURE_COUNT = 3 * NEIGHBORHOOD_PIXEL_COUNT

# Small enough for a batch's features, and then its distances, to stay in the CPU cache.
SORT_BATCH_PIXEL_COUNT = 16384
DISTANCE_BATCH_PIXEL_COUNT = 2048


def _iter_sorting_comparators(value_count: int) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of Batcher's odd-even merge sort, which sorts all pixels' values at once."""
    run_length = 1
    while run_length < value_count:
        gap = run_length
        while gap:
            for index in range(value_count - gap):
                is_lower_partner = (index - gap % run_length) // gap % 2 == 0
                is_same_merge = index // (2 * run_length) == (index + gap) // (2 * run_length)
                if is_lower_partner and is_same_merge:
                    yield index, index + gap
            gap //= 2
        run_length *= 2


SORTING_NETWORK_COMPARATORS = tuple(_iter_sorting_comparators(NEIGHBORHOOD_PIXEL_COUNT))


def build_padded_pyramid(image: Array) -> list[Array]:
    """Return a channels-first image at each downsample factor, with a reflected border of one pixel."""
    levels = []
    for factor in NEIGHBORHOOD_DOWNSAMPLE_FACTORS:
        channels = [
            cv2.copyMakeBorder(_downsample_channel(channel, factor), 1, 1, 1, 1, cv2.BORDER_REFLECT)
            for channel in image
        ]
        levels.append(np.stack(channels))
    return levels


def extract_neighborhood_features(padded_image: Array) -> Array:
    """Return each pixel's 3 × 3 neighborhood in each channel, sorted in descending order.

    Args:
        padded_image: An array of shape (3, rows + 2, columns + 2), from `build_padded_pyramid`.

    Returns:
        An array of shape (NEIGHBORHOOD_FEATURE_COUNT, rows × columns).
    """
    row_count, column_count = (size_px - 2 for size_px in padded_image.shape[1:])
    values = [
        padded_image[:, y : y + row_count, x : x + column_count] for y, x in product(range(3), repeat=2)
    ]
    for max_index, min_index in SORTING_NETWORK_COMPARATORS:
        pair = (values[max_index], values[min_index])
        values[max_index] = np.maximum(*pair)
        values[min_index] = np.minimum(*pair)
    return np.stack(values, axis=1).reshape(NEIGHBORHOOD_FEATURE_COUNT, -1)


class NeighborhoodClassifier:
    """A forward function that classifies each pixel by its nearest prototype, at every pyramid level."""

    def __init__(self, prototype_network: OnnxNetwork) -> None:
        """Wrap a network that scores the similarity of features to each class's nearest prototype."""
        self._prototype_network = prototype_network

    def __call__(self, image: Array) -> Array:
        """Return each class's fraction of the votes around each cell of NEIGHBORHOOD_STRIDE_PX pixels."""
        votes = sum(
            self._compute_level_votes(level, padded_image)
            for level, padded_image in enumerate(build_padded_pyramid(image))
        )
        window_size = (VOTE_WINDOW_CELLS, VOTE_WINDOW_CELLS)
        window_votes = np.stack([cv2.blur(class_votes, window_size) for class_votes in np.asarray(votes)])
        window_votes /= len(NEIGHBORHOOD_DOWNSAMPLE_FACTORS)
        return window_votes

    def _compute_level_votes(self, level: int, padded_image: Array) -> Array:
        """Return each class's fraction of the pixels in each output cell, at one pyramid level."""
        row_count, column_count = (size_px - 2 for size_px in padded_image.shape[1:])
        nearest_classes = np.empty((row_count, column_count), np.uint8)
        class_count = 0
        strip_height_px = max(1, SORT_BATCH_PIXEL_COUNT // column_count)
        for strip in Box.from_size(column_count, row_count).iter_tiles(column_count, strip_height_px):
            features = extract_neighborhood_features(padded_image[:, strip.top : strip.bottom + 2])
            similarities = self._compute_similarities(level, features)
            nearest_classes[strip.top : strip.bottom] = similarities.argmax(axis=1).reshape(strip.shape)
            class_count = similarities.shape[1]
        cell_px = NEIGHBORHOOD_STRIDE_PX // NEIGHBORHOOD_DOWNSAMPLE_FACTORS[level]
        class_votes = [
            _downsample_channel((nearest_classes == class_index).astype(np.float32), cell_px)
            for class_index in range(class_count)
        ]
        return np.stack(class_votes)

    def _compute_similarities(self, level: int, features: Array) -> Array:
        """Return an array of shape (pixels, classes), given one column of `features` per pixel."""
        batch_similarities = []
        for start in range(0, features.shape[1], DISTANCE_BATCH_PIXEL_COUNT):
            batch = features[:, start : start + DISTANCE_BATCH_PIXEL_COUNT].copy()
            batch_similarities.append(self._prototype_network.run_session(batch, np.array(level)))
        return np.vstack(batch_similarities)


def _downsample_channel(channel: Array, factor: int) -> Array:
    return cv2.resize(channel, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
