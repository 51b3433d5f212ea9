"""How unlike any mixture of the training classes a sample's features are."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from sknondecomp._checks.columns import used_columns
from sknondecomp._checks.components import N_COMPONENTS, Components
from sknondecomp._data import FitData
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.frames import take_rows
from sknondecomp.prevalence._mixtures import mixture_weights

# So many rows are enough for a quantifier's intervals, for other uses, and of each of many classes.
ROWS, FEWER_ROWS, MIN_ROWS = 10_000, 3000, 200
POOLED_ROWS = 10  # A small class's covariance is steadied by so many rows' worth of the pooled one.
MARGIN = 2.0  # A statistic within so many standard deviations of its mean is put down to chance.


@dataclass(frozen=True, eq=False)
class ClassProfile:
    """Each class's mean and covariance, in principal components. It holds no rows."""

    components: Components
    means: np.ndarray
    covariances: np.ndarray
    sizes: np.ndarray  # These count independent rows.

    @classmethod
    def fit(cls, data: FitData, inflation: np.ndarray, *, quantifies: bool) -> Self | None:
        """Describe the classes; groups raise the variance of their means by `inflation`."""
        n_classes, rng = len(data.target.classes), np.random.default_rng(0)
        if isinstance(data.X, DatasetRows) or data.comm.size > 1 or n_classes > N_COMPONENTS:
            return None
        if sparse.issparse(data.X) and not quantifies:  # The profile would have to make it dense.
            return None
        members = (np.flatnonzero((data.y == k) & (data.weight > 0)) for k in range(n_classes))
        size = max((ROWS if quantifies else FEWER_ROWS) // n_classes, MIN_ROWS)
        rows = np.sort(np.concatenate([rng.permutation(each)[:size] for each in members]))
        X, y, weight = take_rows(data.X, rows), data.y[rows], data.weight[rows]
        components = Components.fit(
            X, used_columns(replace(data, X=X)) if data.column_kinds else None
        )
        if components is None or components.axes.shape[1] < n_classes or len({*y}) < n_classes:
            return None
        values, means, covariances, sizes = components(X), [], [], []
        assert values is not None
        for k in range(n_classes):
            # Copies of a row tell no more than one heavy row does.
            own, copy_of = np.unique(values[y == k].round(5), axis=0, return_inverse=True)
            mass = np.bincount(copy_of.ravel(), weight[y == k]) / weight[y == k].sum()
            means.append(mass @ own)
            scatter = (own - means[-1]).T * mass @ (own - means[-1])
            pooled = POOLED_ROWS / (POOLED_ROWS + len(own))
            covariances.append((1 - pooled) * scatter + pooled * np.eye(len(scatter)))
            sizes.append(1 / (mass @ mass))
        return cls(components, np.array(means), np.array(covariances), sizes / inflation)

    def dispersion(self, values: np.ndarray, prevalences: np.ndarray) -> float:
        """Return a sample's chi-squared per degree of freedom, less what chance explains.

        It is 0 where only the prevalences have changed. `values` are the sample's components.
        """
        _, copy_of, copies = np.unique(
            values.round(5), axis=0, return_inverse=True, return_counts=True
        )
        n_rows = len(values) / copies[copy_of].mean()
        fractions = np.maximum(prevalences, 1 / n_rows)
        noise = np.tensordot(fractions / n_rows + fractions**2 / self.sizes, self.covariances, 1)
        whitened = np.linalg.solve(np.linalg.cholesky(noise), np.c_[self.means.T, values.mean(0)])
        parts, whole = whitened[:, :-1], whitened[:, -1]
        freedom = len(whole) - len(self.means) + 1
        statistic = np.sum((parts @ mixture_weights(parts, whole) - whole) ** 2) / freedom
        return float(max(statistic - 1 - MARGIN * np.sqrt(2 / freedom), 0))
