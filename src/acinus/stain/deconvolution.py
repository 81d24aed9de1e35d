"""Normalization by stain separation, after Macenko et al. (2009) and Vahadane et al. (2016).

Both estimate the optical density vectors of hematoxylin and eosin, which are the two rows of a stain matrix.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np

from acinus.geometry import Array
from acinus.stain.color_samples import MIN_STAINED_PIXEL_COUNT
from acinus.stain.optical_density import INTENSITY_LEVEL_COUNT, convert_to_optical_density
from acinus.stain.settings import BALANCED_BACKGROUND_LEVEL, GLASS_AI_TARGET, stain_target_to_vector

BALANCED_OPTICAL_DENSITY_LUT = convert_to_optical_density(
    np.arange(INTENSITY_LEVEL_COUNT), BALANCED_BACKGROUND_LEVEL, offset=1, max_transmittance=math.inf
)
MIN_OPTICAL_DENSITY = 0.1
ANGLE_PERCENTILES = (1, 99)
MAX_CONCENTRATION_PERCENTILE = 99
SPARSITY_PENALTY = 0.1
MAX_FACTORIZATION_PIXEL_COUNT = 4000
# Separating stain vectors that are closer than this would only amplify noise.
MAX_STAIN_VECTOR_COSINE = np.cos(np.radians(4))
MAX_CONCENTRATION_FLOOR = 0.01
# A larger gain in any direction of optical density would only amplify the noise of faint or uniform tissue.
MAX_DECONVOLUTION_GAIN = 5.0


def fit_stain_matrix(stained_pixels: Array, method: str) -> Array:
    """Fit the stain vectors, falling back to GLASS-AI's if they cannot be separated.

    Args:
        stained_pixels: White-balanced uint8 RGB, of shape (count, 3).
        method: "macenko" or "vahadane".

    Returns:
        The hematoxylin vector, the eosin vector and the two maximum concentrations, concatenated.
    """
    optical_density = BALANCED_OPTICAL_DENSITY_LUT[stained_pixels]
    stain_matrix = _fit_macenko(optical_density[optical_density.min(axis=1) >= MIN_OPTICAL_DENSITY])
    if stain_matrix is not None and method == "vahadane":
        pixel_step = math.ceil(len(optical_density) / MAX_FACTORIZATION_PIXEL_COUNT)
        stain_matrix = _fit_vahadane(optical_density[::pixel_step], stain_matrix)
    if stain_matrix is None or stain_matrix[0] @ stain_matrix[1] > MAX_STAIN_VECTOR_COSINE:
        stain_matrix = _normalize_rows(_get_stain_matrix(stain_target_to_vector(GLASS_AI_TARGET)))
    # Hematoxylin comes first. It absorbs more red light than eosin does.
    stain_matrix = stain_matrix[np.argsort(-stain_matrix[:, 0])]
    concentrations = np.linalg.pinv(stain_matrix).T @ optical_density.T
    max_concentrations = np.percentile(concentrations, MAX_CONCENTRATION_PERCENTILE, axis=1)
    return np.concatenate([stain_matrix.ravel(), np.maximum(max_concentrations, MAX_CONCENTRATION_FLOOR)])


def build_stain_matrix_transform(
    source: Array, target: Array, balance_lut: Array
) -> Callable[[Array], Array]:
    """Return a function that maps uint8 RGB from the `source` parameters to the `target` parameters.

    It applies `balance_lut` first. Background has zero optical density, so it stays white.
    """
    concentration_gains = target[6:] / source[6:]
    mixing_matrix = (np.linalg.pinv(_get_stain_matrix(source)) * concentration_gains) @ _get_stain_matrix(
        target
    )
    left_vectors, gains, right_vectors = np.linalg.svd(mixing_matrix)
    limited_matrix = (left_vectors * np.minimum(gains, MAX_DECONVOLUTION_GAIN)) @ right_vectors
    log_transmittance_matrix = -limited_matrix.T
    optical_density_lut = BALANCED_OPTICAL_DENSITY_LUT.astype(np.float32)[balance_lut]

    def transform_colors(rgb: Array) -> Array:
        optical_density = cv2.LUT(rgb, optical_density_lut)
        transmittance = cv2.exp(cv2.transform(optical_density, log_transmittance_matrix))
        return cv2.convertScaleAbs(transmittance, alpha=BALANCED_BACKGROUND_LEVEL)

    return transform_colors


def _get_stain_matrix(parameters: Array) -> Array:
    return parameters[:6].reshape(2, 3)


def _fit_macenko(optical_density: Array) -> Array | None:
    """Return the extreme directions in the principal plane of the densities, or None for too few pixels."""
    if len(optical_density) < MIN_STAINED_PIXEL_COUNT:
        return None
    _, eigenvectors = np.linalg.eigh(np.cov(optical_density.T))
    basis = eigenvectors[:, 1:].T
    # Rotate the basis to the direction of the mean, so that angles never wrap around.
    mean = basis @ optical_density.mean(axis=0)
    mean_angle = np.arctan2(mean[1], mean[0])
    rotation = np.array([[np.cos(mean_angle), np.sin(mean_angle)], [-np.sin(mean_angle), np.cos(mean_angle)]])
    basis = rotation @ basis
    x, y = basis @ optical_density.T
    angles = np.percentile(np.arctan2(y, x), ANGLE_PERCENTILES)
    directions: Array = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.asarray(directions @ basis)


def _fit_vahadane(optical_density: Array, initial_matrix: Array) -> Array:
    """Return the stain matrix of a sparse, non-negative factorization of the densities."""
    # SciPy is slow to import, and only this method needs it.
    from scipy.optimize import minimize

    pixel_count = len(optical_density)

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        norms = np.linalg.norm(parameters.reshape(2, 3), axis=1, keepdims=True)
        stain_matrix = parameters.reshape(2, 3) / norms
        correlations = stain_matrix @ optical_density.T - SPARSITY_PENALTY
        concentrations = _solve_concentrations(correlations, float(stain_matrix[0] @ stain_matrix[1]))
        loss = -0.5 * (concentrations * correlations).sum() / pixel_count
        gradient = concentrations @ concentrations.T @ stain_matrix - concentrations @ optical_density
        # The rows are normalized, so the gradient has no component along them.
        gradient -= stain_matrix * (gradient * stain_matrix).sum(axis=1, keepdims=True)
        return loss, (gradient / norms).ravel() / pixel_count

    solution = minimize(
        compute_loss_and_gradient,
        initial_matrix.ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=[(1e-6, 1)] * 6,
        options={"ftol": 1e-12, "gtol": 1e-7, "maxiter": 100},
    )
    return _normalize_rows(solution.x.reshape(2, 3))


def _solve_concentrations(correlations: Array, cosine: float) -> Array:
    """Solve the non-negative lasso for two unit stain vectors, in closed form.

    The solution uses either both stains, or only the one with the higher correlation.

    Args:
        correlations: Each stain vector's dot product with each pixel, minus the penalty; shape (2, count).
        cosine: The dot product of the two stain vectors.
    """
    two_stain_solution = (correlations - cosine * correlations[::-1]) / max(1 - cosine**2, 1e-9)
    is_first_higher = correlations[0] >= correlations[1]
    one_stain_solution = np.maximum(correlations, 0) * [is_first_higher, ~is_first_higher]
    is_feasible = (two_stain_solution >= 0).all(axis=0)
    concentrations: Array = np.where(is_feasible, two_stain_solution, one_stain_solution)
    return concentrations


def _normalize_rows(matrix: Array) -> Array:
    return np.asarray(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))
