"""Matching one fixed tissue fragment to the moving slide, and testing whether the match is genuine.

Coordinates are pixels at the registration resolution. Landmarks are rows of fixed x, fixed y, moving x and
moving y.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from acinus.geometry import Array, Box
from acinus.registration.deformation import (
    DISPLACEMENT_CELL_PX,
    MIN_VALID_COVERAGE,
    NO_LANDMARKS,
    RegistrationLevel,
    build_pixel_center_grid,
    fit_affine,
    fit_displacement_field,
    limit_displacement_gradient,
)
from acinus.registration.features import compute_weighted_correlation
from acinus.registration.fragment_pyramid import FragmentPyramid
from acinus.registration.global_search import (
    DUPLICATE_DISTANCE_FRACTION,
    compute_transform_distance,
    find_rigid_candidates,
)
from acinus.registration.transform import apply_affine, build_translation_matrix

# Sectioning does not distort a whole fragment more than this, so such a matrix is a false match.
MAX_AFFINE_ANISOTROPY = 1.4
MAX_AFFINE_SCALE_FACTOR = 1.35
CANDIDATE_COUNT = 10
# The half side of the search window around an initial matrix, as a fraction of the crop's diagonal.
SEARCH_RADIUS_FRACTION = 0.6
SAME_FIT_DISTANCE_FRACTION = 1.25 * DUPLICATE_DISTANCE_FRACTION
AFFINE_LEVEL_COUNT = 3
SCORING_LEVEL_COUNT = 3
# A slide may hold this many sections of one block, whose centroids are at least this fraction of the
# fragment's size apart. Each of them is a correct match.
MAX_REPEATED_SECTIONS = 5
MIN_REPEATED_SECTION_DISTANCE_FRACTION = 0.7
# A match must exceed the best false match by this ratio of scores before deformation, and by this
# difference of correlations after it.
MIN_SCORE_RATIO = 1.45
MIN_CORRELATION_MARGIN = 0.06


@dataclass(frozen=True)
class FragmentMatch:
    """The transform of one fragment, and its quality.

    Attributes:
        box: The region of the fixed slide that `displacement_field` covers.
        matrix: The 3 × 3 matrix from displaced fixed pixels to moving pixels, of the whole slides.
        displacement_field: The displacements that precede `matrix`.
        correlation: The correlation of the contrast images after deformation.
        score_ratio: The score relative to the best false match. None if only landmarks support the match.
    """

    box: Box
    matrix: Array
    displacement_field: Array
    correlation: float
    score_ratio: float | None = None


class _AffineFit(NamedTuple):
    score: float
    matrix: Array


class FragmentMatcher:
    """Finds and refines the match of one fragment."""

    def __init__(self, fragment: FragmentPyramid) -> None:
        self.fragment = fragment
        # The levels that decide a match. The finer levels of a large fragment correlate only once deformed.
        finest_scoring_level = max(0, fragment.coarsest_level - SCORING_LEVEL_COUNT)
        self._scoring_levels = range(finest_scoring_level, fragment.coarsest_level)

    def find_match(
        self,
        is_unclaimed: Callable[[Array], bool] = lambda _: True,
        initial_matrix: Array | None = None,
        landmarks: Array = NO_LANDMARKS,
        min_score_ratio: float = MIN_SCORE_RATIO,
    ) -> FragmentMatch | None:
        """Return the best match, or None unless it clearly exceeds the best false match.

        An absolute threshold would not work, because deformation makes any two tissues somewhat similar.

        Args:
            is_unclaimed: Whether a matrix puts the fragment on tissue that no other fragment has matched.
            initial_matrix: The approximate transform to search around. None searches the whole moving slide.
            landmarks: The fragment's landmarks. If there are any, the match must agree with `initial_matrix`.
            min_score_ratio: The minimum ratio of the match's score to that of the best false match.

        Returns:
            A match whose field is at the finest scoring level. Pass it to `refine_match`.
        """
        fits = self._fit_candidates(initial_matrix)
        eligible_fits = [fit for fit in fits if is_unclaimed(fit.matrix)]
        if len(landmarks) and initial_matrix is not None:
            landmark_fit = _AffineFit(self._compute_score(initial_matrix), initial_matrix)
            agreeing_fits = [fit for fit in eligible_fits if self._is_same_fit(fit.matrix, initial_matrix)]
            eligible_fits = [landmark_fit, *agreeing_fits]
        if not eligible_fits:
            return None
        best_fit = max(eligible_fits, key=lambda fit: fit.score)
        false_fit = self._find_best_false_fit(fits, best_fit)
        if false_fit is None:
            return None
        score_ratio = best_fit.score / max(false_fit.score, 1)
        if score_ratio < min_score_ratio:
            return None
        match = self._fit_deformation(best_fit.matrix, landmarks)
        false_match = self._fit_deformation(false_fit.matrix, NO_LANDMARKS)
        if match.correlation - false_match.correlation >= MIN_CORRELATION_MARGIN:
            return replace(match, score_ratio=score_ratio)
        return None

    def refine_match(self, match: FragmentMatch, landmarks: Array = NO_LANDMARKS) -> FragmentMatch:
        """Return a result of `find_match` with its displacement field fitted down to level 0."""
        field = match.displacement_field
        landmark_displacements = self._compute_landmark_displacements(match.matrix, landmarks)
        for level_index in reversed(range(self._scoring_levels.start)):
            level = self.fragment.build_level(match.matrix, level_index)
            level_displacements = landmark_displacements / 2**level_index
            field = fit_displacement_field(level, _upsample_field(field), level_displacements)
        return replace(match, displacement_field=field)

    def match_from_landmarks(self, matrix: Array, landmarks: Array) -> FragmentMatch:
        """Return the match at level 0 that interpolates `landmarks`, without fitting to the images."""
        landmark_displacements = self._compute_landmark_displacements(matrix, landmarks)
        field = self._interpolate_field(landmark_displacements, 0)
        correlation = self._compute_correlation(self.fragment.build_level(matrix, 0), field, 0)
        return FragmentMatch(self.fragment.box, matrix, field, correlation)

    def _fit_candidates(self, initial_matrix: Array | None) -> list[_AffineFit]:
        """Return the plausible affine fits, in descending order of score."""
        fragment = self.fragment
        moving_features = fragment.moving.get_level(0)
        moving_bounds = Box.from_array(moving_features)
        window = moving_bounds
        if initial_matrix is not None:
            x, y = apply_affine(initial_matrix, fragment.centroid_px).round().astype(int).tolist()
            radius_px = round(SEARCH_RADIUS_FRACTION * math.hypot(*fragment.box.shape))
            window &= Box(x, y, x, y).expand(radius_px)
        window_features = moving_features[window.to_slices(moving_bounds)]
        candidates = find_rigid_candidates(
            fragment.feature_channels, fragment.mask, window_features, CANDIDATE_COUNT
        )
        window_to_slide = build_translation_matrix(window.left, window.top)
        slide_to_crop = build_translation_matrix(-fragment.box.left, -fragment.box.top)
        matrices = [window_to_slide @ candidate @ slide_to_crop for candidate in candidates]
        if initial_matrix is not None:
            matrices.append(initial_matrix)
        fits = [fit for fit in map(self._fit_affine, matrices) if fit is not None]
        return sorted(fits, key=lambda fit: -fit.score)

    def _fit_affine(self, matrix: Array) -> _AffineFit | None:
        """Improve `matrix` from coarse to fine. Return None if it distorts the fragment implausibly."""
        # Only the extra level above the scoring levels has a capture range as large as the search's error.
        coarsest_level = self.fragment.coarsest_level
        for level_index in range(coarsest_level, max(-1, coarsest_level - AFFINE_LEVEL_COUNT), -1):
            level_to_slide = self.fragment.build_level_to_slide_matrix(level_index)
            correction = fit_affine(self.fragment.build_level(matrix, level_index))
            slide_to_level: Array = np.linalg.inv(level_to_slide)
            matrix = matrix @ level_to_slide @ correction @ slide_to_level
            if not _is_plausible_affine(matrix):
                return None
        return _AffineFit(self._compute_score(matrix), matrix)

    def _find_best_false_fit(self, fits: Sequence[_AffineFit], best_fit: _AffineFit) -> _AffineFit | None:
        """Return the first of the sorted `fits` that is neither `best_fit` nor a repeated section."""
        other_fits = [fit for fit in fits if not self._is_same_fit(fit.matrix, best_fit.matrix)]
        centroid_px = self.fragment.centroid_px
        best_centroid_px = apply_affine(best_fit.matrix, centroid_px)
        min_distance_px = MIN_REPEATED_SECTION_DISTANCE_FRACTION * self.fragment.size_px
        last_rank = min(MAX_REPEATED_SECTIONS, len(other_fits))
        for rank, fit in enumerate(other_fits, 1):
            distance_px = math.dist(apply_affine(fit.matrix, centroid_px), best_centroid_px)
            if rank == last_rank or distance_px < min_distance_px:
                return fit
        return None

    def _is_same_fit(self, first: Array, second: Array) -> bool:
        box = self.fragment.box
        crop_to_slide = build_translation_matrix(box.left, box.top)
        distance = compute_transform_distance(first @ crop_to_slide, second @ crop_to_slide, box.shape)
        return distance <= SAME_FIT_DISTANCE_FRACTION

    def _compute_score(self, matrix: Array) -> float:
        """Sum, over the scoring levels, the correlation times the square root of its pixel count."""
        score = 0.0
        for level_index in self._scoring_levels:
            level = self.fragment.build_level(matrix, level_index)
            weights = self.fragment.get_interior_mask(level_index) * (level.moving_mask > MIN_VALID_COVERAGE)
            correlation = compute_weighted_correlation(level.fixed, level.moving, weights)
            score += correlation * math.sqrt(weights.sum())
        return score

    def _fit_deformation(self, matrix: Array, landmarks: Array) -> FragmentMatch:
        """Fit a displacement field over the scoring levels. The correlation is the two finest ones' mean."""
        landmark_displacements = self._compute_landmark_displacements(matrix, landmarks)
        first_level = self._scoring_levels[-1]
        field = self._interpolate_field(landmark_displacements, first_level)
        correlations = []
        for level_index in reversed(self._scoring_levels):
            if level_index != first_level:
                field = _upsample_field(field)
            level = self.fragment.build_level(matrix, level_index)
            field = fit_displacement_field(level, field, landmark_displacements / 2**level_index)
            correlations.append(self._compute_correlation(level, field, level_index))
        return FragmentMatch(self.fragment.box, matrix, field, float(np.mean(correlations[-2:])))

    def _compute_correlation(self, level: RegistrationLevel, field: Array, level_index: int) -> float:
        warped, weights = level.warp_moving(field)
        interior_weights = weights * self.fragment.get_interior_mask(level_index)
        return compute_weighted_correlation(level.fixed, warped, interior_weights)

    def _compute_landmark_displacements(self, matrix: Array, landmarks: Array) -> Array:
        """Return rows of each landmark's x and y in the crop, and the dx and dy it needs before `matrix`."""
        box = self.fragment.box
        fixed_px = landmarks[:, :2]
        crop_px = (fixed_px - box.edges[:2]).clip(0, (box.width, box.height))
        displaced_px = apply_affine(np.linalg.inv(matrix), landmarks[:, 2:])
        return np.hstack([crop_px, displaced_px - fixed_px])

    def _interpolate_field(self, landmark_displacements: Array, level_index: int) -> Array:
        """Return a smooth field at a level through `landmark_displacements`, or a zero field if empty."""
        cell_px = DISPLACEMENT_CELL_PX << level_index
        field_shape = (self.fragment.box.height // cell_px, self.fragment.box.width // cell_px)
        cell_centers_px = build_pixel_center_grid(field_shape) * cell_px
        if not len(landmark_displacements):
            return np.zeros_like(cell_centers_px)
        from scipy.interpolate import RBFInterpolator  # Slow to import.

        interpolator = RBFInterpolator(
            landmark_displacements[:, :2], landmark_displacements[:, 2:], kernel="linear", smoothing=1
        )
        displacements_px = interpolator(cell_centers_px.reshape(-1, 2))
        field = displacements_px.reshape(cell_centers_px.shape) / 2**level_index
        return limit_displacement_gradient(field.astype(np.float32), DISPLACEMENT_CELL_PX)


def _is_plausible_affine(matrix: Array) -> bool:
    max_scale, min_scale = np.linalg.svd(matrix[:2, :2], compute_uv=False).tolist()
    if max_scale > MAX_AFFINE_ANISOTROPY * min_scale:
        return False
    area_ratio = float(max_scale * min_scale)
    return MAX_AFFINE_SCALE_FACTOR**-2 < area_ratio < MAX_AFFINE_SCALE_FACTOR**2


def _upsample_field(field: Array) -> Array:
    """Return a displacement field converted to the next finer pyramid level."""
    upsampled: Array = cv2.resize(field, None, fx=2, fy=2)
    return 2 * upsampled
