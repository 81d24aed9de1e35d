"""Coordinate transforms between two sections, and the file that stores them.

Points are arrays of shape (point_count, 2) with x and y. The transform classes work in µm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from scipy import ndimage

from acinus.errors import RegistrationError, translate_read_errors
from acinus.geometry import Array

INVERSION_TOLERANCE_UM = 0.01
MAX_INVERSION_ITERATIONS = 150
# A point is transformed to the fixed slide only if it lands within the larger of these distances from its
# fragment's tissue. The fraction is of the fragment's longer side.
MAX_TISSUE_DISTANCE_UM = 300
MAX_TISSUE_DISTANCE_FRACTION = 0.1


def apply_affine(matrix: Array, points: Array) -> Array:
    """Return `points` transformed by a 3 × 3 affine matrix."""
    transformed: Array = points @ matrix[:2, :2].T + matrix[:2, 2]
    return transformed


def build_affine_matrix(linear_part: Array, translation: Array) -> Array:
    """Return the 3 × 3 matrix that applies a 2 × 2 `linear_part` and then adds `translation`."""
    matrix = np.eye(3)
    matrix[:2, :2] = linear_part
    matrix[:2, 2] = translation
    return matrix


def build_translation_matrix(x: float, y: float) -> Array:
    """Return the 3 × 3 matrix of a translation."""
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def interpolate_at_points(image: Array, points_px: Array, order: int = 1) -> Array:
    """Return the values of a single-channel image at `points_px`. Its border is replicated.

    Args:
        image: A two-dimensional array. Its dtype is that of the result.
        points_px: Rows of x and y, measured from the image's top left corner.
        order: 0 for the nearest pixel, or 1 for bilinear interpolation.
    """
    rows_and_columns = (points_px - 0.5).T[::-1]
    values: Array = ndimage.map_coordinates(
        image, rows_and_columns, order=order, mode="nearest", prefilter=False
    )
    return values


def compute_nearest_labels(labels: Array) -> tuple[Array, Array]:
    """Return, for each pixel, the nearest nonzero value of `labels` and its distance in pixels."""
    background_mask = (labels == 0).view(np.uint8)
    distances_px, nearest_pixel_ids = cv2.distanceTransformWithLabels(
        background_mask, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    # OpenCV numbers the labeled pixels from 1, in row-major order.
    label_by_pixel_id: Array = np.r_[0, labels[labels != 0]].astype(labels.dtype)
    pixel_ids = np.asarray(nearest_pixel_ids, np.int32)
    return label_by_pixel_id[pixel_ids], distances_px


@dataclass(frozen=True)
class FragmentTransform:
    """The transform of one tissue fragment: a fixed point is displaced, and then `matrix` is applied.

    Attributes:
        matrix: A 3 × 3 affine matrix to the moving slide.
        origin_um: The x and y of the top left corner of `displacement_field` on the fixed slide.
        displacement_field: An array of shape (rows, columns, 2), with x and y displacements in µm.
        cell_um: The side of one cell of `displacement_field`.
    """

    matrix: Array
    origin_um: Array
    displacement_field: Array
    cell_um: float

    @property
    def size_um(self) -> Array:
        """The width and height of the region that the displacement field covers."""
        size_um: Array = np.multiply(self.displacement_field.shape[1::-1], self.cell_um)
        return size_um

    def interpolate_displacements(self, fixed_um: Array) -> Array:
        """Return the displacement in µm at each fixed point."""
        cell_coordinates = (fixed_um - self.origin_um) / self.cell_um
        x_displacements = interpolate_at_points(self.displacement_field[..., 0], cell_coordinates)
        y_displacements = interpolate_at_points(self.displacement_field[..., 1], cell_coordinates)
        return np.column_stack([x_displacements, y_displacements])

    def compute_jacobian_determinants(self, fixed_um: Array) -> Array:
        """Return the area ratio at each fixed point that is due to the displacement field alone."""
        differences = []
        for step_um in self.cell_um * np.eye(2):
            forward = self.interpolate_displacements(fixed_um + step_um)
            backward = self.interpolate_displacements(fixed_um - step_um)
            differences.append(forward - backward + 2 * step_um)
        jacobians: Array = np.stack(differences, axis=2) / (2 * self.cell_um)
        determinants: Array = np.linalg.det(jacobians)
        return determinants

    def to_moving(self, fixed_um: Array) -> Array:
        """Transform points from the fixed slide to the moving slide."""
        return apply_affine(self.matrix, fixed_um + self.interpolate_displacements(fixed_um))

    def to_fixed(self, moving_um: Array) -> Array:
        """Invert `to_moving` by fixed-point iteration."""
        displaced_um = apply_affine(np.linalg.inv(self.matrix), moving_um)
        fixed_um = displaced_um.copy()
        unconverged: Array = np.arange(len(displaced_um))
        for _ in range(MAX_INVERSION_ITERATIONS):
            if not len(unconverged):
                break
            previous_um = fixed_um[unconverged]
            fixed_um[unconverged] = displaced_um[unconverged] - self.interpolate_displacements(previous_um)
            change_um: Array = np.abs(fixed_um[unconverged] - previous_um)
            unconverged = unconverged[change_um.max(axis=1) > INVERSION_TOLERANCE_UM]
        return fixed_um


@dataclass(frozen=True)
class PiecewiseTransform:
    """The transform of a whole slide, with a separate transform for each matched fragment.

    Attributes:
        fragments: The transforms, in the order of their fragment IDs, which start at 1.
        fragment_labels: A label image of the fixed slide: the fragment ID, 0 for background, or -1 for
            unmatched tissue.
        cell_um: The pixel size of `fragment_labels`, and the cell size of every displacement field.
    """

    fragments: Sequence[FragmentTransform]
    fragment_labels: Array
    cell_um: float

    def to_moving(self, fixed_um: Array) -> Array:
        """Transform each point with its nearest fragment. The result is NaN if that is unmatched."""
        moving_um = np.full(fixed_um.shape, np.nan)
        fragment_ids, _ = self.find_nearest_fragments(fixed_um)
        for fragment_id in np.unique(fragment_ids[fragment_ids > 0]).tolist():
            is_in_fragment = fragment_ids == fragment_id
            moving_um[is_in_fragment] = self.fragments[fragment_id - 1].to_moving(fixed_um[is_in_fragment])
        return moving_um

    def to_fixed(self, moving_um: Array) -> Array:
        """Transform each point with the fragment that puts it nearest to that fragment's own tissue.

        The result is NaN if no fragment puts it near. Tissue that exists only on the moving slide would
        otherwise land on the fixed slide's background.
        """
        fixed_um = np.full(moving_um.shape, np.nan)
        best_distances_um = np.full(len(moving_um), np.inf)
        for fragment_id, fragment in enumerate(self.fragments, 1):
            candidate_indices = _find_points_near_fragment(fragment, moving_um)
            candidates_um = fragment.to_fixed(moving_um[candidate_indices])
            nearest_ids, distances_um = self.find_nearest_fragments(candidates_um)
            longer_side_um = fragment.size_um.max()
            max_distance_um = max(MAX_TISSUE_DISTANCE_UM, MAX_TISSUE_DISTANCE_FRACTION * longer_side_um)
            is_near_tissue = (nearest_ids == fragment_id) & (distances_um <= max_distance_um)
            is_better = is_near_tissue & (distances_um < best_distances_um[candidate_indices])
            improved_indices = candidate_indices[is_better]
            fixed_um[improved_indices] = candidates_um[is_better]
            best_distances_um[improved_indices] = distances_um[is_better]
        return fixed_um

    def find_nearest_fragments(self, fixed_um: Array) -> tuple[Array, Array]:
        """Return the fragment ID (-1 if unmatched) of the tissue nearest to each point, and its distance."""
        cell_coordinates = fixed_um / self.cell_um
        overshoot = cell_coordinates - cell_coordinates.clip(0, self.fragment_labels.shape[::-1])
        distances_to_slide: Array = np.hypot(overshoot[:, 0], overshoot[:, 1])
        nearest_labels, distance_map = self._nearest_labels_and_distances
        fragment_ids = interpolate_at_points(nearest_labels, cell_coordinates, order=0)
        distances_on_slide = interpolate_at_points(distance_map, cell_coordinates, order=0)
        return fragment_ids, (distances_on_slide + distances_to_slide) * self.cell_um

    @cached_property
    def _nearest_labels_and_distances(self) -> tuple[Array, Array]:
        return compute_nearest_labels(self.fragment_labels)

    def save(self, path: Path) -> None:
        """Write an .npz file. Its keys are a stored format."""
        arrays = {"owners": self.fragment_labels, "cell_um": np.array(self.cell_um)}
        for fragment_id, fragment in enumerate(self.fragments, 1):
            arrays[f"matrix_{fragment_id}"] = fragment.matrix
            arrays[f"corner_{fragment_id}"] = fragment.origin_um
            arrays[f"field_{fragment_id}"] = fragment.displacement_field
        np.savez_compressed(path, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote, or raise `RegistrationError`."""
        with (
            translate_read_errors(path, RegistrationError, "register these slides again"),
            np.load(path, allow_pickle=False) as arrays,
        ):
            fragment_labels = arrays["owners"]
            cell_um = float(arrays["cell_um"])
            fragments = [
                FragmentTransform(
                    matrix=arrays[f"matrix_{fragment_id}"],
                    origin_um=arrays[f"corner_{fragment_id}"],
                    displacement_field=arrays[f"field_{fragment_id}"],
                    cell_um=cell_um,
                )
                for fragment_id in range(1, int(fragment_labels.max()) + 1)
            ]
        return cls(fragments, fragment_labels, cell_um)


def _find_points_near_fragment(fragment: FragmentTransform, moving_um: Array) -> Array:
    """Return the indices of the points that the inverse matrix alone puts near the fragment's bounds."""
    approximate_um = apply_affine(np.linalg.inv(fragment.matrix), moving_um)
    before_um = fragment.origin_um - approximate_um
    after_um = approximate_um - fragment.origin_um - fragment.size_um
    outside_um: Array = np.maximum(before_um, after_um)
    margin_um = MAX_TISSUE_DISTANCE_UM + fragment.size_um.max() / 2
    return np.flatnonzero(outside_um.max(axis=1) < margin_um)
