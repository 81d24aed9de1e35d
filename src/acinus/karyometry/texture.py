"""Gray-level co-occurrence (Haralick et al. 1973) and run-length (Galloway 1975) features of each nucleus.

Both are summed over four directions, and use gray levels with a fixed width in optical density. A pixel's
code combines its nucleus and its gray level, so one comparison tests both. Background pixels have code 0.
"""

import numpy as np
from scipy.special import entr

from acinus.geometry import Array
from acinus.karyometry.pixel_table import NuclearPixels, divide_or_default

# A power of two, so that the gray level is the low bits of a code.
GRAY_LEVEL_COUNT = 32
GRAY_LEVEL_WIDTH_OD = 0.05
TEXTURE_DIRECTIONS = np.array([[1, 0], [0, 1], [1, 1], [-1, 1]])
GLCM_DISTANCES_PX = {"near": 1, "far": 2}
RUN_LEVEL_COUNT = GRAY_LEVEL_COUNT // 2
# The run-length matrix is summarized in bins of length and bands of run levels. The last of each is open.
RUN_LEVELS_PER_BAND = 4
DENSITY_BAND_NAMES = ("pale", "mid", "dense")
RUN_LENGTH_BIN_NAMES = ("1_2", "3_4", "5_up")
MIN_LONG_RUN_PX = 5


def compute_texture_features(pixels: NuclearPixels) -> dict[str, Array]:
    """Return the texture features of docs/features.md, with an element for each nucleus."""
    gray_levels: Array = np.minimum(pixels.optical_density / GRAY_LEVEL_WIDTH_OD, GRAY_LEVEL_COUNT - 1)
    gray_levels = gray_levels.astype(np.int32)
    codes = (pixels.nucleus_indices.astype(np.int32) + 1) * GRAY_LEVEL_COUNT + gray_levels
    code_image = pixels.scatter_to_padded_image(codes)
    features = {}
    for distance_name, distance_px in GLCM_DISTANCES_PX.items():
        glcm_features = _compute_glcm_features(
            codes,
            pixels.gather_neighbors(code_image, TEXTURE_DIRECTIONS * distance_px),
            len(pixels.instances),
        )
        for name, values in glcm_features.items():
            features[f"glcm_{distance_name}_{name}"] = values
    # Dropping the lowest bit halves the number of gray levels.
    code_image >>= 1
    for name, values in _compute_run_length_features(pixels, codes >> 1, code_image).items():
        features[f"run_{name}"] = values
    return features


def _count_level_pairs(codes: Array, neighbor_codes: Array) -> tuple[Array, Array, Array, Array]:
    """List the nonzero entries in the upper triangle of each nucleus's symmetric co-occurrence matrix.

    Returns:
        For each entry: the nucleus index, the lower gray level, the level difference and the pair count.
    """
    keys = np.minimum(codes, neighbor_codes) * GRAY_LEVEL_COUNT + np.abs(codes - neighbor_codes)
    # Pairs that are not within one nucleus get key 0.
    keys *= (codes ^ neighbor_codes) < GRAY_LEVEL_COUNT
    unique_keys, pair_counts = np.unique(keys.compress(keys.ravel() > 0), return_counts=True)
    entries = unique_keys.astype(int)
    nucleus_indices = entries // GRAY_LEVEL_COUNT**2 - 1
    lower_levels = (entries // GRAY_LEVEL_COUNT) & (GRAY_LEVEL_COUNT - 1)
    level_differences = entries & (GRAY_LEVEL_COUNT - 1)
    return nucleus_indices, lower_levels, level_differences, pair_counts


def _compute_glcm_features(codes: Array, neighbor_codes: Array, nucleus_count: int) -> dict[str, Array]:
    """Return Haralick features, given each pixel's code and its neighbors', of shape (directions, pixels)."""
    nucleus_indices, lower_levels, level_differences, pair_counts = _count_level_pairs(codes, neighbor_codes)
    pair_fractions = pair_counts / np.bincount(nucleus_indices, pair_counts)[nucleus_indices]
    # An entry off the diagonal represents two elements of the full matrix.
    probabilities = pair_fractions / (1 + (level_differences > 0))
    max_probabilities = np.zeros(nucleus_count)
    np.maximum.at(max_probabilities, nucleus_indices, probabilities)

    def compute_histograms(bin_indices: Array, bin_count: int) -> Array:
        flat_bins = nucleus_indices * bin_count + bin_indices
        histograms = np.bincount(flat_bins, pair_fractions, nucleus_count * bin_count)
        return histograms.reshape(nucleus_count, bin_count)

    sum_histograms = compute_histograms(2 * lower_levels + level_differences, 2 * GRAY_LEVEL_COUNT)
    difference_histograms = compute_histograms(level_differences, GRAY_LEVEL_COUNT)
    sum_values = np.arange(2 * GRAY_LEVEL_COUNT)
    difference_values = np.arange(GRAY_LEVEL_COUNT)
    sum_deviations = sum_values - _compute_weighted_sums(sum_histograms, sum_values)[:, None]
    sum_variance_terms = sum_histograms * sum_deviations**2
    sum_variance = sum_variance_terms.sum(axis=1)
    contrast = _compute_weighted_sums(difference_histograms, difference_values**2)
    entropy_terms = -pair_fractions * np.log(probabilities)
    return {
        "asm": np.bincount(nucleus_indices, pair_fractions * probabilities, nucleus_count),
        "contrast": contrast,
        "dissimilarity": _compute_weighted_sums(difference_histograms, difference_values),
        "homogeneity": _compute_weighted_sums(difference_histograms, 1 / (1 + difference_values**2)),
        "correlation": divide_or_default(sum_variance - contrast, sum_variance + contrast, 1),
        "variance": (sum_variance + contrast) / 4,
        "entropy": np.bincount(nucleus_indices, entropy_terms, nucleus_count),
        "sum_entropy": entr(sum_histograms).sum(axis=1),
        "difference_entropy": entr(difference_histograms).sum(axis=1),
        "cluster_shade": _compute_weighted_sums(sum_variance_terms, sum_deviations),
        "cluster_prominence": _compute_weighted_sums(sum_variance_terms, sum_deviations**2),
        "max_probability": max_probabilities,
    }


def _count_runs(pixels: NuclearPixels, codes: Array, code_image: Array) -> tuple[Array, list[Array]]:
    """Count the runs of at least 1, 2, 3... pixels, by extending all runs one pixel per iteration.

    Returns:
        The counts as an array of shape (nuclei, lengths), and for each length up to MIN_LONG_RUN_PX as an
        array of shape (nuclei, RUN_LEVEL_COUNT).
    """
    starts_by_direction = [
        np.flatnonzero(previous_codes != codes)
        for previous_codes in pixels.gather_neighbors(code_image, -TEXTURE_DIRECTIONS)
    ]
    direction_steps = TEXTURE_DIRECTIONS @ [1, pixels.row_pitch]
    index_steps = np.repeat(direction_steps, [len(starts) for starts in starts_by_direction])
    run_starts = np.concatenate(starts_by_direction)
    end_indices = pixels.padded_indices[run_starts]
    run_codes = codes[run_starts]
    code_count = (len(pixels.instances) + 1) * RUN_LEVEL_COUNT
    counts_by_length = []
    level_counts_by_length: list[Array] = []
    while len(end_indices) or len(level_counts_by_length) < MIN_LONG_RUN_PX:
        level_counts = np.bincount(run_codes, minlength=code_count).reshape(-1, RUN_LEVEL_COUNT)[1:]
        counts_by_length.append(level_counts.sum(axis=1))
        if len(level_counts_by_length) < MIN_LONG_RUN_PX:
            level_counts_by_length.append(level_counts)
        end_indices += index_steps
        continuing_runs = np.flatnonzero(code_image.take(end_indices) == run_codes)
        end_indices = end_indices[continuing_runs]
        index_steps = index_steps[continuing_runs]
        run_codes = run_codes[continuing_runs]
    return np.column_stack(counts_by_length), level_counts_by_length


def _compute_run_length_features(pixels: NuclearPixels, codes: Array, code_image: Array) -> dict[str, Array]:
    """Return each nucleus's run-length features (Galloway 1975), by name.

    Args:
        pixels: The pixels of all nuclei in a tile.
        codes: For each of those pixels, its 1-based nucleus number times RUN_LEVEL_COUNT, plus its quantized
            optical density. A run is a line of equal codes, so it cannot leave its nucleus.
        code_image: The same codes as a padded tile.
    """
    # Column n of `cumulative_counts` counts the runs longer than n pixels, so differences give exact lengths.
    cumulative_counts, level_counts_by_length = _count_runs(pixels, codes, code_image)
    # The counts by level of runs with at least 1, 3 and 5 pixels are the edges of the three length bins.
    at_least_1, _, at_least_3, _, at_least_5 = level_counts_by_length
    run_counts = cumulative_counts[:, :1]
    length_fractions = -np.diff(cumulative_counts, append=0) / run_counts
    level_fractions = at_least_1 / run_counts
    lengths = np.arange(1, cumulative_counts.shape[1] + 1)
    levels = np.arange(1, RUN_LEVEL_COUNT + 1)
    features = {
        "short_emphasis": _compute_weighted_sums(length_fractions, 1 / lengths**2),
        "long_emphasis": _compute_weighted_sums(length_fractions, lengths**2),
        "level_nonuniformity": _compute_weighted_sums(level_fractions, level_fractions),
        "length_nonuniformity": _compute_weighted_sums(length_fractions, length_fractions),
        "percentage": 100 / _compute_weighted_sums(length_fractions, lengths),
        "low_emphasis": _compute_weighted_sums(level_fractions, 1 / levels**2),
        "high_emphasis": _compute_weighted_sums(level_fractions, levels**2),
    }
    counts_by_bin = np.array([at_least_1 - at_least_3, at_least_3 - at_least_5, at_least_5])
    band_starts = RUN_LEVELS_PER_BAND * np.arange(len(DENSITY_BAND_NAMES))
    band_fractions = np.add.reduceat(counts_by_bin, band_starts, axis=2) / run_counts
    for band_index, band_name in enumerate(DENSITY_BAND_NAMES):
        for bin_index, bin_name in enumerate(RUN_LENGTH_BIN_NAMES):
            features[f"{band_name}_{bin_name}"] = band_fractions[bin_index, :, band_index]
    return features


def _compute_weighted_sums(weights: Array, values: Array) -> Array:
    """Return the sum of `weights * values` along the last axis."""
    return np.asarray(np.einsum("...i,...i", weights, values))
