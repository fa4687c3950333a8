"""Small linear problems, for which LAPACK's set-up would cost more than the arithmetic."""

import math

import numpy as np

from stream_lv.core.kernels import kernel


@kernel
def solve_least_squares(
    terms: np.ndarray, weights: np.ndarray, values: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """The coefficients of `terms` (k, n) that best give `values` (n,). Each one's square has a penalty."""
    size, count = terms.shape
    lower, coefficients = np.zeros((size, size)), np.zeros(size)
    weighted = np.empty(count)
    for a in range(size):  # the normal equations, their Cholesky factor and the forward solve, by rows
        right = 0.0
        for n in range(count):
            weighted[n] = terms[a, n] * weights[n]
            right += weighted[n] * values[n]
        for b in range(a + 1):
            total = penalties[a] if a == b else 0.0
            for n in range(count):
                total += weighted[n] * terms[b, n]
            for k in range(b):
                total -= lower[a, k] * lower[b, k]
            lower[a, b] = math.sqrt(total) if a == b else total / lower[b, b]
        for k in range(a):
            right -= lower[a, k] * coefficients[k]
        coefficients[a] = right / lower[a, a]
    for a in range(size - 1, -1, -1):
        for k in range(a + 1, size):
            coefficients[a] -= lower[k, a] * coefficients[k]
        coefficients[a] /= lower[a, a]
    return coefficients


@kernel
def dot(a: np.ndarray, b: np.ndarray) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
