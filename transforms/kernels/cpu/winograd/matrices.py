"""The matrices of Winograd's minimal filtering, by Cook and Toom's construction.

A few outputs of a short filter are a product of polynomials, which is taken at some points and at infinity:

    outputs = after @ ((of_filter @ taps) * (of_input @ inputs))
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from ngraph.support.dtypes import Array

POINTS = {4: (0, 1, -1), 5: (0.625, -0.625, 1.5, -1.5), 6: (0, 0.625, -0.625, 1.5, -1.5)}
"""By the number of inputs. Opposite points share their work. These lose few digits; more would lose many."""


class Form(NamedTuple):
    of_input: Array
    of_filter: Array
    after: Array


@cache
def form(outputs: int, taps: int) -> Form:
    size = outputs + taps - 1
    points = np.array(POINTS[size])
    others = [np.delete(points, i) for i in range(len(points))]
    of_input = np.array([*([*polyfromroots(rest), 0] for rest in others), polyfromroots(points)])
    scales = np.array([*(np.prod(point - rest) for point, rest in zip(points, others, strict=True)), 1])

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return Form(of_input, powers(taps) / scales[:, None], powers(outputs).T)
