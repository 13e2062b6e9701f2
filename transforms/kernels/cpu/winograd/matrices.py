"""The transform matrices of Winograd's minimal filtering algorithm, by the Cook-Toom construction.

Filtering is the transpose of multiplying two polynomials, which can be done by evaluating both at some points
and at infinity, multiplying the values, and interpolating. For a patch in one dimension:

    outputs = output @ ((filter @ taps) * (input @ inputs))

The three matrices are usually written A^T, G and B^T.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from ngraph.support.dtypes import Array

POINTS = {4: (0, 1, -1), 5: (0.625, -0.625, 1.5, -1.5), 6: (0, 0.625, -0.625, 1.5, -1.5)}
"""The finite interpolation points for each number of inputs in a patch.

A point and its negative share most of their arithmetic. These points lose few digits to rounding, whereas
larger patches would lose many.
"""


class TransformMatrices(NamedTuple):
    """The matrices that transform the inputs, the filter and the products, in one dimension."""

    input: Array
    filter: Array
    output: Array


@cache
def transform_matrices(outputs: int, taps: int) -> TransformMatrices:
    """Return the matrices for F(outputs, taps), which gives that many outputs of a filter of that length."""
    points = np.array(POINTS[outputs + taps - 1])

    # Each finite point has a Lagrange polynomial. Its numerator is a row of the input transform, and its
    # denominator is folded into the filter transform, which usually runs only once.
    numerators = []
    denominators = []
    for number, point in enumerate(points):
        others = np.delete(points, number)
        numerators.append(np.append(polyfromroots(others), 0))
        denominators.append(np.prod(point - others))
    # The last row is for the point at infinity.
    numerators.append(polyfromroots(points))
    denominators.append(1)

    return TransformMatrices(
        input=np.array(numerators),
        filter=_evaluation_matrix(points, taps) / np.array(denominators)[:, None],
        output=_evaluation_matrix(points, outputs).T,
    )


def _evaluation_matrix(points: Array, coefficients: int) -> Array:
    """Return the matrix that evaluates a polynomial at each point, and then at infinity."""
    at_points = np.vander(points, coefficients, increasing=True)
    at_infinity = np.eye(coefficients)[-1]  # This selects the leading coefficient.
    return np.vstack([at_points, at_infinity])
