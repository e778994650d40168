"""Weighted ridge regression that is cheap to solve again with other sample weights."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from teaapp.array_types import FloatArray


class RidgeSolver:
    """Caches the Gram matrix of the dual or the primal problem, whichever is smaller."""

    def __init__(
        self, x: FloatArray, weights: FloatArray, penalty: float, intercept_scaling: float = 1.0
    ) -> None:
        """A larger `intercept_scaling` regularizes the intercept less."""
        self._x = np.column_stack([x, np.full(len(x), intercept_scaling)]).astype(np.float32)
        self._weights = weights
        self._penalty = penalty
        self._intercept_scaling = intercept_scaling
        self._use_dual = len(x) <= x.shape[1]
        scaled = self._x * np.sqrt(weights, dtype=np.float32)[:, None]
        self._gram = self._x @ self._x.T if self._use_dual else scaled.T @ scaled

    def solve(self, targets: FloatArray, weights: FloatArray) -> FloatArray:
        """Return coefficients of shape (feature_count + 1, target_count), the intercept last.

        A weight of zero excludes its sample.
        """
        x = self._x
        targets = targets.astype(np.float32)
        weights = weights.astype(np.float32)
        if self._use_dual:
            active = weights > 0
            dual = np.zeros_like(targets)
            dual[active] = _solve_regularized(
                self._gram[active][:, active], self._penalty / weights[active], targets[active]
            )
            solution = x.T @ dual
        else:
            weight_change = weights - self._weights.astype(np.float32)
            gram = (
                self._gram
                + (x[weight_change != 0].T * weight_change[weight_change != 0])
                @ x[weight_change != 0]
            )
            solution = _solve_regularized(gram, self._penalty, x.T @ (weights[:, None] * targets))
        solution[-1] *= self._intercept_scaling
        return solution


def _solve_regularized(
    gram: FloatArray, penalty: FloatArray | float, right_hand_side: FloatArray
) -> FloatArray:
    # float32 rounding error grows with the diagonal, and must not exceed the penalty.
    gram[np.diag_indices_from(gram)] += penalty + 1e-6 * gram.diagonal().max(initial=0)
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return cho_solve(factor, right_hand_side, check_finite=False)


def predict_linear(solution: FloatArray, x: FloatArray) -> FloatArray:
    """Apply a solution of `RidgeSolver.solve` to the rows of `x`."""
    return x @ solution[:-1] + solution[-1]
