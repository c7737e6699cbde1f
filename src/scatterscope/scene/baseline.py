"""The smooth light under a target: vignetting, or the profile of a beam."""

import numpy as np


class Baseline:
    """The polynomial surface through the `clear` pixels of a map."""

    def __init__(self, clear: np.ndarray, degree: int) -> None:
        self.rows, self.columns = (
            np.polynomial.legendre.legvander(np.linspace(-1, 1, side), degree)
            for side in clear.shape
        )
        self.terms = np.add.outer(range(degree + 1), range(degree + 1)) <= degree
        # Some thousands of pixels fix a polynomial as well as millions do.
        self.pixels = np.argwhere(clear)[:: max(1, clear.sum() // 20_000) | 1].T
        design = self.rows[self.pixels[0], :, None] * self.columns[self.pixels[1], None, :]
        self.solver = np.linalg.pinv(design[:, self.terms], rcond=1e-4)

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        coefficients = np.zeros(maps.shape[:-2] + self.terms.shape)
        coefficients[..., self.terms] = maps[..., self.pixels[0], self.pixels[1]] @ self.solver.T
        return self.rows @ coefficients @ self.columns.T
