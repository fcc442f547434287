"""A sparse regression of many targets on many features, with few examples and heavy tails."""

import numpy as np

from sbcray.values import Array

_MOST_TERMS = 8
_RIDGE = 1e-6
_LINEAR_WITHIN = 2  # in the examples' spread; beyond it, values count by their logarithm


class _Scale:
    """Takes each column to about a standard normal, smoothly, so that it can be undone."""

    def __init__(self, values: Array) -> None:
        self.positive = np.asarray(~(values <= 0).any(axis=0))
        ordered = np.sort(self._logged(values), axis=0)  # NaN comes last
        last = np.maximum(np.isfinite(ordered).sum(axis=0) - 1, 0)
        places = (np.c_[[0, 0.16, 0.5, 0.84, 1]] * last).round().astype(int)
        least, low, self.median, high, most = np.take_along_axis(ordered, places, axis=0)
        spread = np.where(high > low, high - low, most - least) / 2
        self.spread = _LINEAR_WITHIN * spread

    def applied(self, values: Array) -> Array:
        """A gap becomes the median."""
        scaled = np.arcsinh((self._logged(values) - self.median) / self.spread)
        return np.where(np.isfinite(scaled), scaled, 0)

    def undone(self, scaled: Array) -> Array:
        values = self.median + self.spread * np.sinh(scaled)
        return np.asarray(np.where(self.positive, np.exp(values), values))

    def _logged(self, values: Array) -> Array:
        logged = np.where(self.positive, np.log(values), values)
        return np.where(np.isfinite(logged), logged, np.nan)


class Regression:
    """Each target takes the feature that suits its residuals best, while one beats chance.

    Attributes:
        terms: Shaped ``(target, term)``: the features in the order of their choice.
        counts: How many terms each target has.
    """

    def __init__(self, features: Array, targets: Array) -> None:
        with np.errstate(all="ignore"):
            self._features, self._targets = _Scale(features), _Scale(targets)
            x, y = self._features.applied(features), self._targets.applied(targets)
        self._x_means, self._y_means = x.mean(axis=0), y.mean(axis=0)
        self.terms = np.zeros((y.shape[1], _MOST_TERMS), dtype=int)
        self.counts = np.zeros(y.shape[1], dtype=int)
        self._slopes = np.zeros(self.terms.shape)
        self._select((x - self._x_means).T, (y - self._y_means).T)

    def _select(self, x: Array, y: Array) -> None:
        """Both have a row for each variable."""
        directions = _unit(x)
        by_chance = (2 * np.log(len(x)) + 4) / x.shape[1]  # the best squared correlation of noise
        growing, residuals = np.arange(len(y)), y
        for term in range(_MOST_TERMS):
            squares = np.square(_unit(residuals) @ directions.T)
            gains = squares.max(axis=1) > by_chance
            growing = growing[gains]
            if not len(growing):
                break
            self.terms[growing, term] = squares[gains].argmax(axis=1)
            self.counts[growing] += 1
            chosen = x[self.terms[growing, : term + 1]]
            gram = chosen @ chosen.swapaxes(1, 2) + _RIDGE * np.eye(term + 1)
            slopes = np.linalg.solve(gram, chosen @ y[growing, :, None])
            self._slopes[growing, : term + 1] = slopes[..., 0]
            residuals = y[growing] - (slopes * chosen).sum(axis=1)

    def predict(self, features: Array) -> Array:
        """Shaped ``(example, target)``. NaN for a target that no feature speaks of."""
        with np.errstate(all="ignore"):
            x = self._features.applied(features) - self._x_means
            scaled = self._y_means + (x[:, self.terms] * self._slopes).sum(axis=2)
            return np.where(self.counts > 0, self._targets.undone(scaled), np.nan)


def _unit(rows: Array) -> Array:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9))
