"""Gauss-Newton fitting of an affine matrix or a displacement field between two contrast images.

A displacement field has shape (rows, columns, 2), with an x and y displacement for each cell of
`DISPLACEMENT_CELL_PX` pixels a side. The fixed image at p corresponds to the moving image at
p + displacement. Coordinates are measured from the top left corner of the first pixel.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from acinus.geometry import Array
from acinus.registration.features import apply_gaussian_blur, sum_channels
from acinus.registration.transform import build_affine_matrix
from acinus.slides.resampling import downsample_by_averaging

DISPLACEMENT_CELL_PX = 2
GAUSS_NEWTON_ITERATIONS = 6
CONJUGATE_GRADIENT_ITERATIONS = 8
OVERRELAXATION_FACTOR = 1.4
MAX_DISPLACEMENT_UPDATE_PX = 1.5
MEMBRANE_STIFFNESS = 0.05
# Added to the diagonal of the affine normal equations, as a fraction of the diagonal's mean.
AFFINE_DAMPING = 1e-3
MIN_SIMILARITY_WEIGHT = 0.05
# A warped pixel is valid if more than this fraction of it comes from inside the moving image.
MIN_VALID_COVERAGE = 0.9
# A field whose gradient is below 1 everywhere cannot fold, and fixed-point iteration inverts it.
MAX_DISPLACEMENT_GRADIENT = 0.9
SMOOTHING_SIGMA_GROWTH = 1.1
LANDMARK_WEIGHT = 1.0
NO_LANDMARKS = np.zeros((0, 4))


@dataclass(frozen=True)
class RegistrationLevel:
    """Two contrast images of the same shape, at one pyramid level.

    Attributes:
        fixed: The fixed contrast image.
        moving: The moving contrast image.
        fixed_mask: The float32 weight of each fixed pixel.
        moving_mask: A float32 image that is 1 inside the moving slide and 0 outside it.
    """

    fixed: Array
    moving: Array
    fixed_mask: Array
    moving_mask: Array

    def warp_moving(self, field: Array) -> tuple[Array, Array]:
        """Return the moving image warped by `field`, and each pixel's weight for a comparison."""
        displacements_px: Array = cv2.resize(field, self.fixed_mask.shape[::-1])
        source_px = build_pixel_center_grid(self.fixed_mask.shape, -0.5) + displacements_px
        warped = cv2.remap(self.moving, source_px, None, cv2.INTER_LINEAR)
        coverage = cv2.remap(self.moving_mask, source_px, None, cv2.INTER_LINEAR)
        return warped, self.fixed_mask * (coverage > MIN_VALID_COVERAGE)

    def create_zero_displacement_field(self) -> Array:
        """Return the identity field for this level."""
        height, width = self.fixed_mask.shape
        return np.zeros((height // DISPLACEMENT_CELL_PX, width // DISPLACEMENT_CELL_PX, 2), np.float32)

    def compute_normal_equations(self, field: Array) -> tuple[Array, Array]:
        """Return each cell's normal equations at `field`.

        Returns:
            The structure tensor (channels xx, xy and yy), and the right-hand side (channels x and y).
        """
        warped, pixel_weights = self.warp_moving(field)
        residual = self.fixed - warped
        mean_image = (self.fixed + warped) / 2
        gradient_x = cv2.Sobel(mean_image, -1, 1, 0, scale=1 / 8)
        gradient_y = cv2.Sobel(mean_image, -1, 0, 1, scale=1 / 8)
        weights = self._compute_cell_weights(warped, residual, pixel_weights)
        tensor_xx = _average_product_by_cell(gradient_x, gradient_x) * weights
        tensor_xy = _average_product_by_cell(gradient_x, gradient_y) * weights
        tensor_yy = _average_product_by_cell(gradient_y, gradient_y) * weights
        force_x = _average_product_by_cell(gradient_x, residual) * weights
        force_y = _average_product_by_cell(gradient_y, residual) * weights
        return cv2.merge([tensor_xx, tensor_xy, tensor_yy]), cv2.merge([force_x, force_y])

    def _compute_cell_weights(self, warped: Array, residual: Array, pixel_weights: Array) -> Array:
        """Return robust weights: a cell where the images differ says little about its displacement."""
        fixed_energy = _average_product_by_cell(self.fixed, self.fixed)
        moving_energy = _average_product_by_cell(warped, warped)
        residual_energy = apply_gaussian_blur(_average_product_by_cell(residual, residual), 1)
        weights = downsample_by_averaging(pixel_weights, DISPLACEMENT_CELL_PX)
        total_weight = max(weights.sum(), 1)
        weighted_energy = np.vdot(fixed_energy, weights)
        mean_energy = max(float(weighted_energy / total_weight), 1e-6)
        combined_energy = apply_gaussian_blur(fixed_energy + moving_energy, 1) + 1e-6
        similarity: Array = 1 - residual_energy / combined_energy
        weights *= similarity.clip(MIN_SIMILARITY_WEIGHT, 1) / (mean_energy + residual_energy)
        return weights


def build_pixel_center_grid(shape: tuple[int, ...], offset: float = 0) -> Array:
    """Return a float32 array of shape (height, width, 2): each pixel center's x and y, plus `offset`."""
    x = np.arange(shape[1], dtype=np.float32) + (0.5 + offset)
    y = np.arange(shape[0], dtype=np.float32) + (0.5 + offset)
    grids = np.meshgrid(x, y)
    return cv2.merge(grids)


def fit_affine(level: RegistrationLevel) -> Array:
    """Return the 3 × 3 matrix from fixed to moving pixels of `level` that best aligns its images."""
    field_shape = level.create_zero_displacement_field().shape
    cell_centers_px: Array = DISPLACEMENT_CELL_PX * build_pixel_center_grid(field_shape)
    image_center_px = cell_centers_px.mean(axis=(0, 1))
    half_side_px = max(level.fixed_mask.shape) / 2
    normalized_centers = (cell_centers_px - image_center_px) / half_side_px
    constant_term = np.ones(field_shape[:2], np.float32)
    basis: Array = np.dstack([normalized_centers, constant_term]).reshape(-1, 3)
    coefficients: Array = np.zeros((2, 3), np.float32)
    for _ in range(GAUSS_NEWTON_ITERATIONS):
        field = (basis @ coefficients.T).reshape(field_shape)
        tensor, force = level.compute_normal_equations(field)
        xx, xy, yy = (basis.T @ (basis * component[:, None]) for component in tensor.reshape(-1, 3).T)
        normal_matrix: Array = np.block([[xx, xy], [xy, yy]])
        damping = AFFINE_DAMPING * normal_matrix.trace() / 6 + 1e-9
        normal_matrix += damping * np.eye(6)
        right_side = (force.reshape(-1, 2).T @ basis).ravel()
        step: Array = np.linalg.solve(normal_matrix, right_side)
        coefficients += OVERRELAXATION_FACTOR * step.reshape(2, 3)
    gradient = coefficients[:, :2] / half_side_px
    return build_affine_matrix(np.eye(2) + gradient, coefficients[:, 2] - gradient @ image_center_px)


def fit_displacement_field(
    level: RegistrationLevel,
    field: Array,
    landmark_displacements: Array = NO_LANDMARKS,
    stiffness: float = MEMBRANE_STIFFNESS,
) -> Array:
    """Return an invertible displacement field that aligns the images of `level` better than `field`.

    Args:
        level: The images to align.
        field: The initial displacement field. It is not modified.
        landmark_displacements: Rows of x, y, dx and dy in the level's pixels, used as soft constraints.
        stiffness: The weight of the membrane energy, which penalizes the field's gradient.
    """
    row_count, column_count = field.shape[:2]
    for _ in range(GAUSS_NEWTON_ITERATIONS):
        tensor, force = level.compute_normal_equations(field)
        for x, y, *displacement in landmark_displacements:
            row = min(int(y / DISPLACEMENT_CELL_PX), row_count - 1)
            column = min(int(x / DISPLACEMENT_CELL_PX), column_count - 1)
            tensor[row, column, ::2] += LANDMARK_WEIGHT
            force[row, column] += LANDMARK_WEIGHT * (displacement - field[row, column])
        step = OVERRELAXATION_FACTOR * _solve_membrane_step(tensor, force, field, stiffness)
        field = field + step.clip(-MAX_DISPLACEMENT_UPDATE_PX, MAX_DISPLACEMENT_UPDATE_PX)
    return limit_displacement_gradient(field, DISPLACEMENT_CELL_PX)


def compute_displacement_gradient_bounds(field: Array, cell_size: float) -> Array:
    """Return an upper bound of the field's gradient in each square between four cell centers.

    `cell_size` is in the unit of the displacements.
    """
    horizontal_steps: Array = np.diff(field, axis=1)
    vertical_steps: Array = np.diff(field, axis=0)
    horizontal_squares = sum_channels(horizontal_steps**2)
    vertical_squares = sum_channels(vertical_steps**2)
    max_horizontal: Array = np.maximum(horizontal_squares[1:], horizontal_squares[:-1])
    max_vertical: Array = np.maximum(vertical_squares[:, 1:], vertical_squares[:, :-1])
    bounds: Array = np.sqrt(max_horizontal + max_vertical) / cell_size
    return bounds


def limit_displacement_gradient(field: Array, cell_size: float) -> Array:
    """Return `field` with its gradient at most `MAX_DISPLACEMENT_GRADIENT`.

    Only the surroundings of steep cells are smoothed, with a kernel that widens until none is left.
    `cell_size` is in the unit of the displacements.
    """
    sigma_cells = 1.0
    while True:
        is_steep = compute_displacement_gradient_bounds(field, cell_size) > MAX_DISPLACEMENT_GRADIENT
        if not is_steep.any():
            return field
        smooth_mask: Array = np.pad(~is_steep, (0, 1), "edge").view(np.uint8)
        distance_cells: Array = cv2.distanceTransform(smooth_mask, cv2.DIST_L2, 3)
        blend_weights = (2 - distance_cells / (1.5 * sigma_cells)).clip(0, 1)[..., None]
        field = field + blend_weights * (apply_gaussian_blur(field, sigma_cells) - field)
        sigma_cells *= SMOOTHING_SIGMA_GROWTH


def _average_product_by_cell(first: Array, second: Array) -> Array:
    """Return the channelwise dot product of two images, averaged over each displacement cell."""
    return downsample_by_averaging(sum_channels(first * second), DISPLACEMENT_CELL_PX)


def _solve_membrane_step(tensor: Array, force: Array, field: Array, stiffness: float) -> Array:
    """Solve the membrane-regularized normal equations by Jacobi-preconditioned conjugate gradients."""
    from scipy.sparse.linalg import LinearOperator, cg  # Slow to import.

    diagonal: Array = np.ascontiguousarray(tensor[..., ::2])
    off_diagonal: Array = cv2.merge([tensor[..., 1], tensor[..., 1]])
    channel_swap = np.eye(2)[::-1]
    inverse_diagonal: Array = 1 / (diagonal + np.float32(4 * stiffness)).ravel()

    def compute_membrane_force(displacements: Array) -> Array:
        return cv2.Laplacian(displacements, -1, scale=-stiffness, borderType=cv2.BORDER_REPLICATE)

    def apply_system_matrix(vector: Array) -> Array:
        displacements = vector.reshape(field.shape)
        swapped: Array = cv2.transform(displacements, channel_swap)
        product: Array = diagonal * displacements + off_diagonal * swapped
        product = product + compute_membrane_force(displacements)
        return product.ravel()

    operator_shape = (field.size, field.size)
    system = LinearOperator(operator_shape, apply_system_matrix, dtype=np.float32)
    preconditioner = LinearOperator(
        operator_shape, lambda vector: inverse_diagonal * vector, dtype=np.float32
    )
    right_side = (force - compute_membrane_force(field)).ravel()
    solution, _ = cg(system, right_side, maxiter=CONJUGATE_GRADIENT_ITERATIONS, M=preconditioner, atol=1e-9)
    step: Array = solution.reshape(field.shape)
    return step
