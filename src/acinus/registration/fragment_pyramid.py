"""One fixed tissue fragment and the moving slide, at every level of an image pyramid.

Level 0 is the registration resolution. Matrices map fixed to moving pixels of whole slides at level 0.
"""

import math
from functools import cached_property

import cv2
import numpy as np

from acinus.geometry import Array, Box
from acinus.registration.deformation import DISPLACEMENT_CELL_PX, RegistrationLevel
from acinus.registration.features import FeaturePyramid, normalize_local_contrast
from acinus.registration.transform import build_translation_matrix
from acinus.slides.resampling import downsample_by_averaging

# The approximate side of a fragment at the coarsest level that scores a match.
COARSEST_FRAGMENT_SIDE_PX = 70
FRAGMENT_MARGIN_FRACTION = 0.08
MIN_FRAGMENT_MARGIN_PX = 4
EDGE_KERNEL = np.ones((9, 9), np.uint8)
MIN_INTERIOR_COVERAGE = 0.99


class FragmentPyramid:
    """A fragment cropped from the fixed feature image with a margin, and the moving slide to compare it to.

    Attributes:
        size_px: The square root of the fragment's area.
        centroid_px: The x and y of its centroid on the fixed slide.
        coarsest_level: The index of the coarsest pyramid level.
        box: The crop on the fixed slide. Its edges are on the displacement grid of every level.
        feature_channels: The feature image of `box`.
        mask: A boolean mask of the fragment in `box`.
        moving: The moving slide's feature pyramid, which all fragments share.
    """

    def __init__(self, fixed_features: Array, mask: Array, mask_box: Box, moving: FeaturePyramid) -> None:
        """Crop the fragment whose boolean `mask` covers `mask_box` of `fixed_features`."""
        self.size_px = math.sqrt(np.count_nonzero(mask))
        rows_and_columns: Array = np.argwhere(mask)
        self.centroid_px: Array = rows_and_columns.mean(axis=0)[::-1] + mask_box.edges[:2]
        self.coarsest_level = 1 + max(0, round(math.log2(self.size_px / COARSEST_FRAGMENT_SIDE_PX)))
        margin_px = math.ceil(FRAGMENT_MARGIN_FRACTION * self.size_px) + MIN_FRAGMENT_MARGIN_PX
        self.box = mask_box.expand(margin_px).align_to_grid(DISPLACEMENT_CELL_PX << self.coarsest_level)
        self.mask: Array = np.pad(mask, self._get_padding(mask_box))
        self.moving = moving

        slide_bounds = Box.from_array(fixed_features)
        on_slide_box = self.box & slide_bounds
        padding = self._get_padding(on_slide_box)
        on_slide_features = fixed_features[on_slide_box.to_slices(slide_bounds)]
        self.feature_channels: Array = np.pad(on_slide_features, [*padding, (0, 0)], "edge")
        on_slide_ones = np.ones(on_slide_box.shape, np.float32)
        self._on_slide_mask: Array = np.pad(on_slide_ones, padding)
        self._interior_masks: dict[int, Array] = {}

    def build_level(self, matrix: Array, level_index: int) -> RegistrationLevel:
        """Return the images of one level, with the moving slide warped onto `box` by `matrix`."""
        fixed_contrast, fixed_weights = self._fixed_levels[level_index]
        moving_features = self.moving.get_level(level_index)
        slide_to_level = np.linalg.inv(_build_level_matrix(level_index, 0, 0))
        level_matrix = slide_to_level @ matrix @ self.build_level_to_slide_matrix(level_index)
        # OpenCV measures coordinates from the center of the first pixel.
        centered = build_translation_matrix(-0.5, -0.5) @ level_matrix @ build_translation_matrix(0.5, 0.5)
        warp_matrix = centered[:2]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        size = fixed_weights.shape[::-1]
        warped_features = cv2.warpAffine(
            moving_features, warp_matrix, size, None, flags, cv2.BORDER_REPLICATE
        )
        moving_ones = np.ones(moving_features.shape[:2], np.float32)
        moving_mask = cv2.warpAffine(moving_ones, warp_matrix, size, None, flags)
        moving_contrast = normalize_local_contrast(warped_features)
        return RegistrationLevel(fixed_contrast, moving_contrast, fixed_weights, moving_mask)

    def build_level_to_slide_matrix(self, level_index: int) -> Array:
        """Return the matrix from the pixels of `box` at a level to the fixed slide's pixels at level 0."""
        return _build_level_matrix(level_index, self.box.left, self.box.top)

    def get_interior_mask(self, level_index: int) -> Array:
        """Return a float32 mask of the fragment without its edge, along which any two fragments correlate."""
        if level_index not in self._interior_masks:
            is_covered = self._compute_coverage(level_index) > MIN_INTERIOR_COVERAGE
            eroded = cv2.erode(is_covered.view(np.uint8), EDGE_KERNEL)
            self._interior_masks[level_index] = eroded.astype(np.float32)
        return self._interior_masks[level_index]

    @cached_property
    def _fixed_levels(self) -> list[tuple[Array, Array]]:
        """The contrast image and the pixel weights of each level."""
        fixed = FeaturePyramid(self.feature_channels)
        levels = []
        for level_index in range(self.coarsest_level + 1):
            is_fragment = self._compute_coverage(level_index) > 0
            # The fragment's edge is visible only if some background is included.
            dilated: Array = cv2.dilate(is_fragment.view(np.uint8), EDGE_KERNEL)
            weights = dilated * downsample_by_averaging(self._on_slide_mask, 2**level_index)
            levels.append((normalize_local_contrast(fixed.get_level(level_index)), weights))
        return levels

    def _compute_coverage(self, level_index: int) -> Array:
        """Return the fraction of each pixel of a level that the fragment covers."""
        return downsample_by_averaging(self.mask.astype(np.float32), 2**level_index)

    def _get_padding(self, inner: Box) -> list[tuple[int, int]]:
        """Return the `np.pad` widths that extend an image of `inner` to `box`."""
        return [
            (inner.top - self.box.top, self.box.bottom - inner.bottom),
            (inner.left - self.box.left, self.box.right - inner.right),
        ]


def _build_level_matrix(level_index: int, left: int, top: int) -> Array:
    scale = 2**level_index
    return np.array([[scale, 0, left], [0, scale, top], [0, 0, 1]], float)
