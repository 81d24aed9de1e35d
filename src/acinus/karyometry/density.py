"""Features of the amount of stain in each nucleus, and of its distribution of optical densities."""

import numpy as np
from scipy.special import entr

from acinus.geometry import Array
from acinus.karyometry.pixel_table import NuclearPixels, divide_or_default
from acinus.stain.optical_density import HED_DECONVOLUTION_MATRIX

OPTICAL_DENSITY_QUANTILES = {
    "min": 0,
    "p10": 0.1,
    "p25": 0.25,
    "median": 0.5,
    "p75": 0.75,
    "p90": 0.9,
    "max": 1,
}
HISTOGRAM_BIN_COUNT = 16
HISTOGRAM_BIN_WIDTH_OD = 0.1
# Exceeds every optical density that an 8-bit image can have.
MAX_OD = 4
MIN_SKEWNESS_VARIANCE = 1e-12
NORMAL_KURTOSIS = 3
# These are spelled as in the stored column names.
CHANNEL_NAMES = ("red", "green", "blue")
STAIN_NAMES = ("haematoxylin", "eosin", "dab")


def compute_optical_density_features(pixels: NuclearPixels) -> dict[str, Array]:
    """Return the optical density features of docs/features.md, with an element for each nucleus."""
    return (
        _compute_moment_features(pixels)
        | _compute_quantile_features(pixels)
        | _compute_histogram_features(pixels)
        | _compute_color_features(pixels)
    )


def _compute_moment_features(pixels: NuclearPixels) -> dict[str, Array]:
    density = pixels.optical_density
    mean = pixels.average_by_nucleus(density)
    deviations = density - pixels.broadcast_to_pixels(mean)
    squared_deviations = deviations**2
    variance = pixels.average_by_nucleus(squared_deviations)
    third_moment = pixels.average_by_nucleus(squared_deviations * deviations)
    fourth_moment = pixels.average_by_nucleus(squared_deviations * squared_deviations)
    return {
        "od_total_um2": pixels.sum_by_nucleus(density) * pixels.um_per_px**2,
        "od_mean": mean,
        "od_variance": variance,
        "od_cv": divide_or_default(np.sqrt(variance), mean),
        "od_skewness": divide_or_default(third_moment * (variance > MIN_SKEWNESS_VARIANCE), variance**1.5),
        "od_kurtosis": divide_or_default(fourth_moment, variance**2, NORMAL_KURTOSIS) - NORMAL_KURTOSIS,
    }


def _compute_quantile_features(pixels: NuclearPixels) -> dict[str, Array]:
    # Offsetting each nucleus by MAX_OD lets one sort order the pixels within every nucleus.
    sort_offsets = MAX_OD * pixels.nucleus_indices
    sorted_density = np.sort(pixels.optical_density + sort_offsets) - sort_offsets
    features = {}
    for name, quantile in OPTICAL_DENSITY_QUANTILES.items():
        positions = pixels.nucleus_offsets[:-1] + quantile * (pixels.pixel_counts - 1)
        lower = sorted_density[np.floor(positions).astype(int)]
        upper = sorted_density[np.ceil(positions).astype(int)]
        features[f"od_{name}"] = lower + (upper - lower) * (positions % 1)
    features["od_iqr"] = features["od_p75"] - features["od_p25"]
    return features


def _compute_histogram_features(pixels: NuclearPixels) -> dict[str, Array]:
    bin_indices: Array = np.minimum(pixels.optical_density / HISTOGRAM_BIN_WIDTH_OD, HISTOGRAM_BIN_COUNT - 1)
    bin_indices = pixels.nucleus_indices * HISTOGRAM_BIN_COUNT + bin_indices.astype(int)
    bin_counts = np.bincount(bin_indices, minlength=len(pixels.pixel_counts) * HISTOGRAM_BIN_COUNT)
    fractions_by_bin = bin_counts.reshape(-1, HISTOGRAM_BIN_COUNT).T / pixels.pixel_counts
    features = {"od_entropy_bits": entr(fractions_by_bin).sum(axis=0) / np.log(2)}
    for bin_index, fractions in enumerate(fractions_by_bin):
        features[f"od_bin_{bin_index:02}"] = fractions
    return features


def _compute_color_features(pixels: NuclearPixels) -> dict[str, Array]:
    features = {}
    for name, channel_density in zip(CHANNEL_NAMES, pixels.channel_optical_densities, strict=True):
        features[f"od_{name}_mean"] = pixels.average_by_nucleus(channel_density)
    for name, weights in zip(STAIN_NAMES, HED_DECONVOLUTION_MATRIX.T, strict=True):
        concentrations = np.einsum("c,cp->p", weights, pixels.channel_optical_densities)
        mean = pixels.average_by_nucleus(concentrations)
        variance = pixels.average_by_nucleus(concentrations * concentrations) - mean**2
        features[f"{name}_mean"] = mean
        features[f"{name}_sd"] = np.sqrt(np.maximum(variance, 0))
    mean_hematoxylin = features["haematoxylin_mean"]
    features["haematoxylin_total_um2"] = mean_hematoxylin * pixels.pixel_counts * pixels.um_per_px**2
    return features
