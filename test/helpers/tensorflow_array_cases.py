"""Cases of TensorFlow's math and array ops, each with its NumPy answer."""

import math

import numpy as np

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 7
SQUARE = np.float32([[0, 2, 1], [3, 1, 0], [1, 1, 4]])


def ints(values):
    return np.array(values, np.int32)


CASES = [
    ("FloorDiv", [np.float32([1, -1]), 0.1], {}, [10, -10]),
    ("TruncateDiv", [ints([7, -7]), 2], {}, [3, -3]),
    ("Mod", [ints([7, -7]), 3], {}, [1, -1]),
    ("DivNoNan", [np.float32([1, np.nan]), 0.0], {}, [0, 0]),
    ("Xlogy", [np.float32([0, 2]), np.float32([0, math.e])], {}, [0, 2]),
    ("Pow", [X + 0.5, -2.0], {}, (X + 0.5) ** -2),
    ("Atan2", [X, X[::-1].copy()], {}, np.arctan2(X, X[::-1])),
    ("Zeta", [np.float32([2, 2]), np.float32([1, 0.5])], {}, [math.pi**2 / 6, math.pi**2 / 2]),
    ("Digamma", [np.float32([1, 0.5])], {}, [-np.euler_gamma, -np.euler_gamma - math.log(4)]),
    ("LeftShift", [ints([1, 1]), ints([-1, 40])], {}, [1, -(2**31)]),
    ("Bitcast", [X], {"type": np.uint8}, X[..., None].view(np.uint8)),
    ("Select", [np.array([True, False]), X, -X], {}, [X[0], -X[1]]),
    ("Sum", [X, [1]], {"keep_dims": True}, X.sum(1, keepdims=True)),
    ("Mean", [ints([2**30, 2**30, 2**30 + 2]), 0], {}, 2**30),
    ("Mean", [np.ones(70000, np.float16), 0], {}, 1),
    ("Max", [X[:, :0], 1], {}, np.full((2, 4), -np.inf)),
    ("ArgMax", [np.float32([1, np.nan, 3, 3]), 0], {}, 2),
    ("CumulativeLogsumexp", [X, 2], {"reverse": True}, np.logaddexp.accumulate(X[..., ::-1], 2)[..., ::-1]),
    ("Range", [ints(9), 2, -3], {}, [9, 6, 3]),
    ("LinSpace", [1.0, 2.0, ints(5)], {}, np.linspace(1, 2, 5)),
    ("OneHot", [ints([1, -1]), 2, 5, 0], {"axis": 0}, [[0, 0], [5, 0]]),
    ("Roll", [X, ints(-5), 2], {}, np.roll(X, -5, 2)),
    ("Slice", [X, ints([1, 0, 1]), [1, -1, 2]], {}, X[1:, :, 1:3]),
    (
        "MirrorPad",
        [X[0], [[1, 3], [0, 2]]],
        {"mode": "SYMMETRIC"},
        np.pad(X[0], [[1, 3], [0, 2]], "symmetric"),
    ),
    ("MirrorPadGrad", [np.float32([1, 2, 3, 4, 5, 6]), [[2, 1]]], {"mode": "REFLECT"}, [3, 12, 6]),
    ("SpaceToBatchND", [X[:, :, 0], [2], [[1, 0]]], {}, [[0, -3], [0, 9], [-7, 1], [5, 13]]),
    (
        "SpaceToDepth",
        [X[None, :, :2, :2]],
        {"block_size": 2, "data_format": "NCHW"},
        X[:, :2, :2].transpose(1, 2, 0).reshape(1, 8, 1, 1),
    ),
    ("GatherV2", [X, ints([2, 0]), 1], {"batch_dims": 1}, [X[0, 2], X[1, 0]]),
    ("ScatterNd", [ints([[1], [1]]), [2, 3], [3]], {}, [0, 5, 0]),
    ("SegmentMax", [np.float32([-3, -2, -5]), ints([0, 0, 2])], {}, [-2, 0, -5]),
    ("UnsortedSegmentSum", [np.float32([1, 2, 4]), ints([1, -1, 1]), 3], {}, [0, 5, 0]),
    ("LowerBound", [ints([[1, 3, 3, 5]]), ints([[0, 3, 4, 9]])], {}, [[0, 1, 3, 4]]),
    ("MatrixDiagPartV3", [X[0], [0, 2], 9.0], {}, [[9, -5, 0], [-6, -1, 4], [-7, -2, 3]]),
    ("MatrixInverse", [SQUARE], {"adjoint": True}, np.linalg.inv(SQUARE.T)),
    ("MatrixTriangularSolve", [SQUARE + 1, X[0]], {}, np.linalg.solve(np.tril(SQUARE + 1), X[0])),
    ("Cholesky", [SQUARE @ SQUARE.T], {}, np.linalg.cholesky(SQUARE @ SQUARE.T)),
]
