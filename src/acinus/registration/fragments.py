"""Matching each tissue fragment separately, because fragments drift apart when a section is mounted.

Coordinates are pixels at the registration resolution. Landmarks are rows of fixed x, fixed y, moving x and
moving y.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np
from scipy import ndimage

from acinus.geometry import Array, Box
from acinus.registration.features import FeaturePyramid
from acinus.registration.fragment_match import MIN_SCORE_RATIO, FragmentMatch, FragmentMatcher
from acinus.registration.fragment_pyramid import FragmentPyramid
from acinus.registration.global_search import find_rigid_candidates
from acinus.registration.landmarks import fit_landmark_affine
from acinus.registration.transform import (
    apply_affine,
    build_affine_matrix,
    compute_nearest_labels,
    interpolate_at_points,
)

# A component below either area is merged into the nearest fragment. The fraction is of the largest one.
MIN_FRAGMENT_AREA_PX = 2500
MIN_FRAGMENT_AREA_FRACTION = 0.01
MAX_FRAGMENTS = 400
# Only this many of the largest fragments are searched for over the whole moving slide.
MAX_GLOBAL_SEARCH_FRAGMENTS = 12
# After this many failures without any match, the layout of the whole slide is no longer tried.
MAX_FAILED_MATCHES = 16
MAX_MATCH_OVERLAP_FRACTION = 0.3
# An unmatched moving fragment is searched for in reverse if it has this fraction of the largest one's area.
MIN_UNMATCHED_AREA_FRACTION = 0.1
OVERLAP_SAMPLE_PIXELS = 4000
SCALE_CORRECTION_CANDIDATES = (2, 1 / 2, 1.26, 1 / 1.26, 1.59, 1 / 1.59)
# Stricter, because each scale that is tried adds a chance of a false match.
SCALE_CORRECTION_MIN_SCORE_RATIO = 1.2 * MIN_SCORE_RATIO

# Receives the completed fraction, from 0 to 1.
type ProgressCallback = Callable[[float], None]


@dataclass(frozen=True)
class FragmentedSection:
    """A section's feature image, and a label image of its fragment IDs: from 1, in descending area."""

    feature_channels: Array
    fragment_labels: Array

    @property
    def fragment_count(self) -> int:
        """The number of fragments."""
        return len(self._fragment_slices)

    def crop_fragment(self, fragment_id: int, other_section: FeaturePyramid) -> FragmentPyramid:
        """Return one fragment, prepared for matching to `other_section`."""
        slices = self._fragment_slices[fragment_id - 1]
        mask = self.fragment_labels[slices] == fragment_id
        return FragmentPyramid(self.feature_channels, mask, Box.from_slices(slices), other_section)

    @cached_property
    def _fragment_slices(self) -> list[tuple[slice, ...]]:
        return list(ndimage.find_objects(self.fragment_labels))


def label_fragments(tissue_mask: Array) -> Array:
    """Return a label image of the fragments in `tissue_mask`, numbered from 1 in descending area."""
    binary_mask = (tissue_mask > 0).view(np.uint8)
    _, component_labels = cv2.connectedComponents(binary_mask)
    return _relabel_by_area(component_labels)


def match_fragments(
    fixed: FragmentedSection, moving: FragmentedSection, landmarks: Array, report_progress: ProgressCallback
) -> tuple[Array, list[FragmentMatch | None]]:
    """Match the fixed section's fragments, splitting those that lie apart on the moving section.

    Returns:
        The final label image of the fixed fragments, and each fragment's match or None.
    """
    matches, claimed_mask = _match_each_fragment(fixed, moving, landmarks, report_progress)
    split_labels = _split_touching_fragments(fixed, moving, claimed_mask)
    if np.array_equal(split_labels, fixed.fragment_labels):
        return fixed.fragment_labels, matches
    split_section = FragmentedSection(fixed.feature_channels, _relabel_by_area(split_labels))
    split_matches, _ = _match_each_fragment(split_section, moving, landmarks, report_progress)
    if _count_matches(split_matches) > _count_matches(matches):
        return split_section.fragment_labels, split_matches
    return fixed.fragment_labels, matches


def estimate_scale_correction(
    fixed: FragmentedSection, build_moving_features: Callable[[float], Array]
) -> float | None:
    """Match the largest fragment at several scales, to detect a wrong pixel size.

    Args:
        fixed: The fixed section.
        build_moving_features: Returns the moving feature image, downsampled by the factor it receives.

    Returns:
        The tissue's linear size on the moving slide relative to the fixed one, or None if no scale matches.
    """
    for scale in SCALE_CORRECTION_CANDIDATES:
        fragment = fixed.crop_fragment(1, FeaturePyramid(build_moving_features(scale)))
        match = FragmentMatcher(fragment).find_match(min_score_ratio=SCALE_CORRECTION_MIN_SCORE_RATIO)
        if match is not None:
            area_ratio = abs(float(np.linalg.det(match.matrix)))
            return scale * math.sqrt(area_ratio)
    return None


def _relabel_by_area(labels: Array) -> Array:
    """Renumber labels in descending area, and merge each small component into the nearest fragment."""
    areas_px: Array = np.bincount(labels.ravel(), minlength=2)[1:]
    largest_area_px = areas_px.max()
    min_area_px = max(MIN_FRAGMENT_AREA_PX, MIN_FRAGMENT_AREA_FRACTION * largest_area_px)
    order: Array = np.argsort(-areas_px, kind="stable")[:MAX_FRAGMENTS]
    order = order[areas_px[order] >= min(largest_area_px, min_area_px)]
    fragment_id_by_label = np.zeros(len(areas_px) + 1, np.int16)
    fragment_id_by_label[order + 1] = np.arange(1, len(order) + 1)
    nearest_fragment_ids, _ = compute_nearest_labels(fragment_id_by_label[labels])
    fragment_labels: Array = nearest_fragment_ids * (labels > 0)
    return fragment_labels


def _count_matches(matches: Sequence[FragmentMatch | None]) -> int:
    return sum(match is not None for match in matches)


def _split_touching_fragments(
    fixed: FragmentedSection, moving: FragmentedSection, claimed_mask: Array
) -> Array:
    """Return the fixed labels, with a new ID wherever an unclaimed moving fragment matches in reverse.

    Fragments that touch on the fixed slide form one component there, but may lie apart on the moving slide.
    """
    split_labels = fixed.fragment_labels.copy()
    if moving.fragment_count < 2:
        return split_labels
    areas_px: Array = np.bincount(moving.fragment_labels.ravel())
    claimed_areas_px: Array = np.bincount(moving.fragment_labels[claimed_mask], minlength=len(areas_px))
    is_unclaimed = claimed_areas_px / areas_px.clip(1) < MAX_MATCH_OVERLAP_FRACTION
    is_large = areas_px >= MIN_UNMATCHED_AREA_FRACTION * areas_px[1]
    fixed_pyramid = FeaturePyramid(fixed.feature_channels)
    for fragment_id in range(1, min(moving.fragment_count, MAX_GLOBAL_SEARCH_FRAGMENTS) + 1):
        if not (is_unclaimed[fragment_id] and is_large[fragment_id]):
            continue
        fragment = moving.crop_fragment(fragment_id, fixed_pyramid)
        match = FragmentMatcher(fragment).find_match()
        if match is not None:
            footprint = _warp_fragment_mask(fragment, match.matrix, split_labels.shape)
            split_labels[footprint & (split_labels > 0)] = split_labels.max() + 1
    return split_labels


def _match_each_fragment(
    fixed: FragmentedSection, moving: FragmentedSection, landmarks: Array, report_progress: ProgressCallback
) -> tuple[list[FragmentMatch | None], Array]:
    """Match the fragments in turn, those with landmarks first. No two can claim the same moving tissue.

    Returns:
        Each fragment's match or None, and a boolean mask of the claimed pixels of the moving slide.
    """
    fragment_count = fixed.fragment_count
    moving_pyramid = FeaturePyramid(moving.feature_channels)
    claimed_mask = np.zeros(moving.fragment_labels.shape, bool)
    nearest_labels, _ = compute_nearest_labels(fixed.fragment_labels)
    landmark_fragment_ids = interpolate_at_points(nearest_labels, landmarks[:, :2], order=0)
    layout_matrices = []
    if fragment_count > 1:
        tissue_mask = fixed.fragment_labels > 0
        layout_matrices = find_rigid_candidates(
            fixed.feature_channels, tissue_mask, moving.feature_channels, 1
        )

    matches: list[FragmentMatch | None] = [None] * fragment_count
    matched_centroids_and_matrices: list[tuple[Array, Array]] = []
    fragment_ids = sorted(
        range(1, fragment_count + 1), key=lambda fragment_id: fragment_id not in landmark_fragment_ids
    )
    for completed_count, fragment_id in enumerate(fragment_ids):
        report_progress(completed_count / fragment_count)
        fragment = fixed.crop_fragment(fragment_id, moving_pyramid)
        is_unclaimed = partial(_is_unclaimed, claimed_mask, _sample_fragment_pixels(fragment))
        fragment_landmarks = landmarks[landmark_fragment_ids == fragment_id]
        match: FragmentMatch | None
        if len(fragment_landmarks):
            match = _match_with_landmarks(fragment, is_unclaimed, fragment_landmarks)
        else:
            initial_matrices: list[Array | None] = []
            if matched_centroids_and_matrices:
                initial_matrices.append(_get_neighbor_matrix(fragment, matched_centroids_and_matrices))
            elif completed_count < MAX_FAILED_MATCHES:
                initial_matrices.extend(layout_matrices)
            if fragment_id <= MAX_GLOBAL_SEARCH_FRAGMENTS:
                initial_matrices.append(None)
            match = _match_from_initial_matrices(fragment, is_unclaimed, initial_matrices)
        matches[fragment_id - 1] = match
        if match is not None:
            matched_centroids_and_matrices.append((fragment.centroid_px, match.matrix))
            claimed_mask |= _warp_fragment_mask(fragment, match.matrix, claimed_mask.shape)
    return matches, claimed_mask


def _match_with_landmarks(
    fragment: FragmentPyramid, is_unclaimed: Callable[[Array], bool], landmarks: Array
) -> FragmentMatch:
    """Fit the images near the landmarks' transform. If the images do not confirm it, use it alone."""
    matcher = FragmentMatcher(fragment)
    landmark_matrix = fit_landmark_affine(landmarks, fragment.size_px)
    match = matcher.find_match(is_unclaimed, landmark_matrix, landmarks)
    if match is None:
        return matcher.match_from_landmarks(landmark_matrix, landmarks)
    return matcher.refine_match(match, landmarks)


def _match_from_initial_matrices(
    fragment: FragmentPyramid, is_unclaimed: Callable[[Array], bool], initial_matrices: Sequence[Array | None]
) -> FragmentMatch | None:
    """Return the first match near any of `initial_matrices`, where None means the whole moving slide."""
    matcher = FragmentMatcher(fragment)
    for initial_matrix in initial_matrices:
        match = matcher.find_match(is_unclaimed, initial_matrix)
        if match is not None:
            return matcher.refine_match(match)
    return None


def _get_neighbor_matrix(
    fragment: FragmentPyramid, centroids_and_matrices: Sequence[tuple[Array, Array]]
) -> Array:
    """Return the matrix of the nearest matched fragment. Most fragments move with their neighbor."""
    _, matrix = min(centroids_and_matrices, key=lambda pair: math.dist(pair[0], fragment.centroid_px))
    return matrix


def _sample_fragment_pixels(fragment: FragmentPyramid) -> Array:
    """Return the x and y on the slide of at most about `OVERLAP_SAMPLE_PIXELS` pixels of the fragment."""
    stride = 1 + round(fragment.size_px**2) // OVERLAP_SAMPLE_PIXELS
    rows_and_columns: Array = np.argwhere(fragment.mask)
    points_px: Array = rows_and_columns[::stride, ::-1] + fragment.box.edges[:2]
    return points_px


def _is_unclaimed(claimed_mask: Array, fragment_points_px: Array, matrix: Array) -> bool:
    moving_points_px = apply_affine(matrix, fragment_points_px)
    is_claimed = interpolate_at_points(claimed_mask.view(np.uint8), moving_points_px, order=0)
    return bool(is_claimed.mean() < MAX_MATCH_OVERLAP_FRACTION)


def _warp_fragment_mask(fragment: FragmentPyramid, matrix: Array, shape: tuple[int, ...]) -> Array:
    """Return a boolean mask of `shape` with the pixels of the other slide that the fragment covers."""
    origin_px = apply_affine(matrix, np.array(fragment.box.edges[:2]))
    warp_matrix = build_affine_matrix(matrix[:2, :2], origin_px)[:2]
    mask = fragment.mask.view(np.uint8)
    warped: Array = cv2.warpAffine(mask, warp_matrix, shape[::-1], flags=cv2.INTER_NEAREST)
    return warped > 0
