"""An active-set, damped Newton solver for the multinomial lasso and group lasso.

It solves a batch of problems at once, so the first axis of every array is the problem. Coefficients have the
shape (problems, groups, group size), where a group is the unit that the penalty sets to zero: one coefficient
for the lasso, and a feature's coefficients for all classes for the group lasso.
"""

from dataclasses import dataclass, replace

import numpy as np

from acinus.geometry import Array

# The largest accepted violation of the Karush-Kuhn-Tucker (KKT) conditions, relative to the penalty.
KKT_TOLERANCE = 2e-5
MAX_NEWTON_STEPS = 200
# A path ends when it explains this fraction of the deviance, because after that coefficients only grow.
MAX_DEVIANCE_EXPLAINED = 0.999
# The Hessian is singular along duplicated features, and along an equal shift of all classes' coefficients.
MIN_DAMPING = 1e-9
MIN_DAMPING_AFTER_REJECTION = 1e-4
DAMPING_FACTOR = 10
# Added to a norm, so that dividing a zero vector by its norm gives zero.
TINY_NORM = 1e-300


@dataclass(frozen=True)
class _Iterate:
    """Coefficients, and the unpenalized loss, its gradients and the probabilities that they give."""

    coefficients: Array
    loss: Array
    gradients: Array
    probabilities: Array

    def copy_problems_from(self, source: _Iterate, mask: Array) -> None:
        """Overwrite the values of the problems in the boolean `mask` with those of `source`."""
        self.coefficients[mask] = source.coefficients[mask]
        self.loss[mask] = source.loss[mask]
        self.gradients[mask] = source.gradients[mask]
        self.probabilities[mask] = source.probabilities[mask]


@dataclass(frozen=True)
class ProblemBatch:
    """Regression problems that share their samples and labels.

    Attributes:
        design: Shape (problems, 1 + features, samples): a row of ones, then the standardized features.
        targets: The one-hot class labels, of shape (classes, samples).
        weights: Shape (problems, 1, samples). Each problem's weights sum to 1.
        group_size: 1 for the lasso, and the number of classes for the group lasso.
    """

    design: Array
    targets: Array
    weights: Array
    group_size: int

    def evaluate_loss(self, coefficients: Array) -> _Iterate:
        """Compute the weighted negative log-likelihood, its gradients and the probabilities."""
        by_feature = coefficients.reshape(len(coefficients), -1, len(self.targets))
        is_used = by_feature.any(axis=(0, 2))
        logits = by_feature[:, is_used].mT @ self.design[:, is_used]
        logits -= logits.max(axis=1, keepdims=True)
        probabilities = np.exp(logits)
        normalizers = probabilities.sum(axis=1, keepdims=True)
        probabilities /= normalizers
        loss = (self.weights * self.targets * (np.log(normalizers) - logits)).sum(axis=(1, 2))
        gradients = self.design @ (self.weights * (probabilities - self.targets)).mT
        return _Iterate(coefficients, loss, gradients.reshape(coefficients.shape), probabilities)

    def compute_hessian(self, probabilities: Array, group_indices: Array) -> Array:
        """Return the Hessian of the loss for the coefficients of `group_indices` (problems, groups)."""
        problem_count = len(group_indices)
        problems = np.arange(problem_count)[:, None]
        coefficient_indices = group_indices[..., None] * self.group_size + np.arange(self.group_size)
        features, classes = np.divmod(coefficient_indices.reshape(problem_count, -1), len(self.targets))
        rows = self.design[problems, features]
        rows *= np.sqrt(self.weights * probabilities)[problems, classes]
        same_class_term = (rows @ rows.mT) * (classes[:, None] == classes[..., None])
        rows *= np.sqrt(probabilities)[problems, classes]
        return np.asarray(same_class_term - rows @ rows.mT)


def solve_paths(batch: ProblemBatch, penalties: Array) -> Array:
    """Return the coefficients at each penalty, with shape (problems, penalties, 1 + features, classes).

    A problem advances to its next penalty as soon as it converges, without waiting for the others, and is
    removed from the batch when its path ends.
    """
    problem_count, row_count, _ = batch.design.shape
    class_count = len(batch.targets)
    state = batch.evaluate_loss(_build_intercept_only_coefficients(batch))
    paths = state.coefficients[:, None].repeat(len(penalties), 1)
    # The first groups are the intercepts.
    is_penalized = np.arange(state.coefficients.shape[1]) >= class_count // batch.group_size
    min_loss = (1 - MAX_DEVIANCE_EXPLAINED) * state.loss
    # These have an element for each problem that is still in the batch.
    problem_indices = np.arange(problem_count)
    penalty_indices = np.zeros(problem_count, int)
    step_counts = np.zeros(problem_count, int)
    damping = np.full(problem_count, MIN_DAMPING)
    while True:
        violations = _compute_kkt_violations(state, penalties[penalty_indices, None] * is_penalized)
        tolerances = KKT_TOLERANCE * penalties[penalty_indices] + 1e-8
        has_converged = (violations < tolerances) | (step_counts >= MAX_NEWTON_STEPS)
        if has_converged.any():
            paths[problem_indices, penalty_indices] = state.coefficients
            is_last = (penalty_indices == len(penalties) - 1) | (state.loss <= min_loss[problem_indices])
            is_finished = has_converged & is_last
            for index in np.flatnonzero(is_finished):
                paths[problem_indices[index], penalty_indices[index] :] = state.coefficients[index]
            if is_finished.all():
                return paths.reshape(problem_count, -1, row_count, class_count)

            previous = paths[problem_indices, np.maximum(penalty_indices - 1, 0)]
            warm_start = _extrapolate_coefficients(previous, state.coefficients, is_penalized)
            coefficients = np.where(has_converged[:, None, None], warm_start, state.coefficients)
            penalty_indices += has_converged
            step_counts[has_converged] = 0
            if is_finished.any():
                is_running = ~is_finished
                problem_indices = problem_indices[is_running]
                penalty_indices = penalty_indices[is_running]
                step_counts = step_counts[is_running]
                damping = damping[is_running]
                coefficients = coefficients[is_running]
                batch = replace(batch, design=batch.design[is_running], weights=batch.weights[is_running])
            state = batch.evaluate_loss(coefficients)
        damping = _try_newton_step(batch, state, penalties[penalty_indices, None] * is_penalized, damping)
        step_counts += 1


def _build_intercept_only_coefficients(batch: ProblemBatch) -> Array:
    problem_count, row_count, _ = batch.design.shape
    coefficients = np.zeros((problem_count, row_count, len(batch.targets)))
    coefficients[:, :1] = np.log(batch.weights @ batch.targets.T + 1e-9)
    return coefficients.reshape(problem_count, -1, batch.group_size)


def _extrapolate_coefficients(previous: Array, current: Array, is_penalized: Array) -> Array:
    """Extend the path linearly, which saves about half of the steps. A group stops at zero."""
    extrapolated: Array = 2 * current - previous
    extrapolated *= ((_compute_group_dots(extrapolated, current) > 0) | ~is_penalized)[..., None]
    return extrapolated


def _compute_kkt_violations(state: _Iterate, group_penalties: Array) -> Array:
    """Return each problem's largest violation of the optimality conditions."""
    norms = _compute_group_norms(state.coefficients)
    subgradients = state.gradients + (group_penalties / (norms + TINY_NORM))[..., None] * state.coefficients
    return np.asarray((_compute_group_norms(subgradients) - group_penalties * (norms == 0)).max(axis=1))


def _try_newton_step(batch: ProblemBatch, state: _Iterate, group_penalties: Array, damping: Array) -> Array:
    """Update `state` in place where a step does not increase the objective, and return the next damping."""
    candidate = batch.evaluate_loss(_minimize_quadratic_model(batch, state, group_penalties, damping))
    norm_changes = _compute_group_norms(candidate.coefficients) - _compute_group_norms(state.coefficients)
    is_accepted = candidate.loss + _compute_group_dots(group_penalties, norm_changes) <= state.loss + 1e-13
    state.copy_problems_from(candidate, is_accepted)
    lower_damping = np.maximum(damping / DAMPING_FACTOR, MIN_DAMPING)
    higher_damping = np.maximum(damping * DAMPING_FACTOR, MIN_DAMPING_AFTER_REJECTION)
    next_damping: Array = np.where(is_accepted, lower_damping, higher_damping)
    return next_damping


def _select_active_groups(state: _Iterate, group_penalties: Array) -> tuple[Array, Array]:
    """Return the indices of each problem's active groups, padded to one length, and a mask of the real ones.

    The active set has the nonzero and unpenalized groups, and the worst violators of the KKT conditions.
    """
    is_active = (_compute_group_norms(state.coefficients) > 0) | (group_penalties == 0)
    violations = np.maximum(_compute_group_norms(state.gradients) - group_penalties, 0)
    priorities = np.where(is_active, np.inf, violations)
    # Few groups enter at a time, because most of a set of correlated features would have to leave again.
    counts = np.minimum((priorities > 0).sum(axis=1), is_active.sum(axis=1) * 9 // 8 + 4)
    group_indices = np.argsort(-priorities, axis=1, kind="stable")[:, : counts.max()]
    return group_indices, np.arange(counts.max()) < counts[:, None]


def _minimize_quadratic_model(
    batch: ProblemBatch, state: _Iterate, group_penalties: Array, damping: Array
) -> Array:
    """Return the coefficients after a Newton step in the active groups. A group that reaches zero stays."""
    group_indices, is_free = _select_active_groups(state, group_penalties)
    selection = (np.arange(len(group_indices))[:, None], group_indices)
    start = state.coefficients[selection]
    gradients = state.gradients[selection]
    group_penalties = group_penalties[selection]
    problem_count, group_count, group_size = start.shape
    norms = _compute_group_norms(start)

    # A group at zero enters in the direction of steepest descent.
    directions = np.where(norms[..., None] > 0, start, -gradients)
    directions /= _compute_group_norms(directions)[..., None] + TINY_NORM
    subgradients = gradients + group_penalties[..., None] * directions
    hessian = batch.compute_hessian(state.probabilities, group_indices)
    _add_penalty_curvature(hessian, directions, group_penalties / (norms + 1e-7), damping)

    # Move until the first group reaches zero, fix that group there, and solve again.
    solution = start.copy()
    identity = np.eye(group_count * group_size)
    pending = np.arange(problem_count)
    while len(pending):
        is_free_row = is_free[pending].repeat(group_size, axis=1)[..., None]
        # The equation of a fixed group moves it to zero.
        matrix = np.where(is_free_row, hessian[pending], identity)
        right_side = -np.where(is_free[..., None], subgradients, start)[pending]
        step = np.linalg.solve(matrix, right_side.reshape(is_free_row.shape))
        solution[pending] = (start[pending] + step.reshape(-1, group_count, group_size)) * is_free[
            pending, :, None
        ]
        signed_norms = _compute_group_dots(solution, directions)
        crosses_zero = (signed_norms < 0) & (group_penalties > 0)
        step_fractions = np.divide(norms, norms - signed_norms, out=np.ones_like(norms), where=crosses_zero)
        first_fraction = step_fractions.min(axis=1, keepdims=True)
        norms = np.maximum(norms + first_fraction * (signed_norms - norms), 0)
        is_free &= ~crosses_zero | (step_fractions > first_fraction)
        pending = np.flatnonzero(crosses_zero.any(axis=1))
    coefficients: Array = state.coefficients.copy()
    coefficients[selection] = solution
    return coefficients


def _add_penalty_curvature(hessian: Array, directions: Array, curvatures: Array, damping: Array) -> None:
    """Add the penalty's Hessian and the damping to each group's diagonal block of `hessian`, in place."""
    _, group_count, group_size = directions.shape
    identity = np.eye(group_size)
    # A norm is linear along its group's direction, and curved perpendicular to it. The 1e-12 keeps rounding
    # errors from outweighing the damping where the curvature is high.
    perpendicular = (1 + 1e-12) * identity - directions[..., None] * directions[..., None, :]
    # This einsum returns a writable view.
    blocks = np.einsum("pgkgm->pgkm", hessian.reshape(-1, group_count, group_size, group_count, group_size))
    blocks += curvatures[..., None, None] * perpendicular + damping[:, None, None, None] * identity


def _compute_group_dots(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("...k,...k", first, second))


def _compute_group_norms(coefficients: Array) -> Array:
    return np.asarray(np.sqrt(_compute_group_dots(coefficients, coefficients)))
