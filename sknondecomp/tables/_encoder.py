"""From a raw table to the numbers that a network takes."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, QuantileTransformer
from sklearn.utils import check_array, gen_batches

from sknondecomp._storage import VersionedState, stored_as
from sknondecomp._validation import take_rows
from sknondecomp.tables._columns import is_frame, read_columns
from sknondecomp.tables._parsing import Reading, choose_reading, read

WIDE = 512  # sparse input with more columns stays sparse
SPARSE_SLOTS = 2**16  # rarer columns share slots with the common ones
SAMPLE_ROWS = 30_000
ONE_HOT_LEVELS = 32
N_QUANTILES = 101
DAY = 86_400


def check_table(X: Any) -> Any:
    """Return a frame as it is, and anything else as a 2-D array or CSR, uncopied."""
    if hasattr(X, "collect_schema") and not hasattr(X, "shape"):
        raise TypeError("X is a lazy frame. Call X.collect() first.")
    if type(X[0] if isinstance(X, list) and X else X) is dict:
        raise ValueError("X holds dicts. Make a frame of them, as in pandas.DataFrame([row]).")
    if is_frame(X):
        if 0 in X.shape:
            check_array(np.empty(X.shape))  # for scikit-learn's message
        return X
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # or the numbers would become text too
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)


def _dense(block: Any) -> np.ndarray:
    return np.asarray(block.toarray() if sparse.issparse(block) else block, np.float64)


def _is_numeric(X: Any) -> bool:
    return not is_frame(X) and X.dtype.kind in "biuf"


@stored_as("sknondecomp.tables")
class TableEncoder(VersionedState):
    """The preprocessing of a fitted network estimator, found in its `encoder_`.

    It never sees the labels. Its output has, in this order, scaled continuous
    columns; centred flags for two-valued columns, gaps and common levels; and a code
    for each column with many levels. Wide sparse input is only scaled.

    Parameters
    ----------
    X : array, frame or sparse matrix
        The training rows.
    codes : bool, default=True
        Whether the network can embed the codes. If not, rare levels are dropped.
    keep_constant : bool, default=False
        Keep columns that do not vary yet, as a stream needs.

    Attributes
    ----------
    kinds : list of str
        How each input column is read: "number", "date", "category" or "empty".
    n_outputs : int
        Columns in the output.
    n_continuous : int
        How many of them are continuous.
    n_levels : list of int
        For each code column, its number of codes.
    is_sparse : bool
        Whether the output is sparse.
    """

    def __init__(self, X: Any, *, codes: bool = True, keep_constant: bool = False) -> None:
        X = check_table(X)
        self.is_sparse = sparse.issparse(X) and X.shape[1] > WIDE
        if _is_numeric(X):
            plain: Reading = {"kind": "number", "style": "plain", "lenient": False}
            self._readings = [plain] * X.shape[1]
        else:
            self._readings = [choose_reading(column) for column in read_columns(X)]
        self._has_only_numbers = all(r["kind"] in ("number", "empty") for r in self._readings)
        if self.is_sparse:
            self._fit_sparse(self._read(X), keep_constant)
            return
        if X.shape[0] > SAMPLE_ROWS:
            rows = np.random.default_rng(0).choice(X.shape[0], SAMPLE_ROWS, replace=False)
            X = take_rows(X, np.sort(rows))
        sample = self._read(X)
        # A date is read as four numbers.
        slots = [r for r in self._readings for _ in range(4 if r["kind"] == "date" else 1)]
        is_category = np.array([r["kind"] == "category" for r in slots])
        self._fit_numbers(sample, np.flatnonzero(~is_category), keep_constant)
        sizes = {j: len(slots[j]["codes"]) for j in np.flatnonzero(is_category).tolist()}
        self._fit_categories(sample, sizes, codes)
        flags = (self._two_valued, self._with_gaps, self._one_hot)
        self.n_continuous = len(self._continuous)
        self.n_outputs = self.n_continuous + sum(map(len, flags)) + len(self._coded)

    @property
    def kinds(self) -> list[str]:
        """How each input column is read."""
        return [reading["kind"] for reading in self._readings]

    def transform(self, X: Any) -> Any:
        """Encode a table, as `module_` takes it.

        Parameters
        ----------
        X : array, frame or sparse matrix
            Rows with the columns of `fit`, in that order.

        Returns
        -------
        ndarray or sparse array of shape (n_samples, n_outputs)
        """
        return self._encode(self._read(check_table(X)))

    def _read(self, X: Any) -> Any:
        """Return a numeric matrix, X itself if it is one, with NaN but no infinity."""
        if sparse.issparse(X) and not self._has_only_numbers:
            raise ValueError("X is sparse, but fit saw categories or dates. Pass a frame.")
        names = list(X.columns) if is_frame(X) else range(X.shape[1])
        if not (_is_numeric(X) and self._has_only_numbers):
            parts, names = [], []
            for column, reading in zip(read_columns(X), self._readings, strict=True):
                parts.append(values := read(column, reading))
                if reading["kind"] == "date":
                    days = values / DAY
                    parts += [values % DAY, (np.floor(days) + 3) % 7, days % 365.2425]
                names += [column.name] * (len(parts) - len(names))
            X = np.stack(parts, axis=1)
        if sparse.issparse(X):
            infinite = X.indices[np.isinf(X.data)].tolist()
        else:
            blocks = gen_batches(len(X), 1 + 2**20 // X.shape[1])
            infinite = [j for b in blocks for j in np.flatnonzero(np.isinf(X[b]).any(0))]
        if infinite:
            raise ValueError(
                f"X contains infinity, in column {names[infinite[0]]!r}. Replace it "
                "with NaN, which is read as missing, or with a finite value."
            )
        return X

    def _fit_sparse(self, X: Any, keep_constant: bool) -> None:
        X = sparse.csr_array(X, dtype=np.float64, copy=True)
        X.data = np.nan_to_num(X.data)
        X.eliminate_zeros()
        frequency = np.bincount(X.indices, minlength=X.shape[1]) + keep_constant
        used = np.argsort(-frequency, stable=True)[: max(np.count_nonzero(frequency), 1)]
        scale = 1 / MaxAbsScaler().fit(X).scale_[used]
        self.n_outputs, self.n_continuous = min(len(used), SPARSE_SLOTS), 0
        self.n_levels: list[int] = []
        slots = np.arange(len(used)) % SPARSE_SLOTS
        squares = X[:, used].power(2) @ scale**2
        scale = scale / np.sqrt(max(squares.mean(), 1e-12))  # rows of length about 1
        self._slots, self._slot_scales = np.zeros((2, X.shape[1]))
        self._slots[used], self._slot_scales[used] = slots, scale
        self._slots = self._slots.astype(np.int32)

    def _fit_numbers(self, sample: Any, positions: np.ndarray, keep_constant: bool) -> None:
        continuous, two_valued, with_gaps = {}, {}, {}
        for block in np.array_split(positions, 1 + len(positions) // 32):
            for j, column in zip(block.tolist(), _dense(sample[:, block]).T, strict=True):
                seen = column[~np.isnan(column)]
                if 0 < len(seen) < len(column):
                    with_gaps[j] = 1 - len(seen) / len(column)
                low, high = (seen.min(), seen.max()) if len(seen) else (0.0, 0.0)
                if ((seen != low) & (seen != high)).any():
                    continuous[j] = _scaling(seen)
                elif low < high:
                    two_valued[j] = (low + (high - low) * (seen == high).mean(), high - low)
                elif keep_constant:
                    two_valued[j] = low, abs(low) or 1.0
        self._continuous, self._knots = (np.array([*continuous], int), [*continuous.values()])
        self._two_valued = np.array([*two_valued], int)
        self._centres, self._spans = np.reshape([*two_valued.values()], (-1, 2)).T
        self._with_gaps = np.array([*with_gaps], int)
        self._gap_shares = np.array([*with_gaps.values()])

    def _fit_categories(self, sample: Any, sizes: dict[int, int], codes: bool) -> None:
        one_hot = []
        for j, size in sizes.items():
            counts = np.bincount(sample[:, j].astype(int) + 1, minlength=size + 1)[1:]
            shares = counts[:ONE_HOT_LEVELS] / len(sample)
            # Of two levels that fill a column, one says it all.
            start = int(size <= 2 and counts.sum() == len(sample))
            one_hot += [(j, code, shares[code]) for code in range(start, len(shares))]
        self._one_hot = np.reshape(one_hot, (-1, 3))
        many = {j: size for j, size in sizes.items() if codes and size > ONE_HOT_LEVELS}
        self._coded = np.array([*many], int)
        self.n_levels = [size + 1 for size in many.values()]

    def _encode(self, rows: Any) -> Any:
        """Encode some rows of what `_read` returned."""
        if self.is_sparse:
            rows = sparse.csr_array(rows)
            values = np.nan_to_num(rows.data * self._slot_scales[rows.indices]).clip(-1e3, 1e3)
            parts = values, self._slots[rows.indices], rows.indptr.copy()
            return sparse.csr_array(parts, shape=(rows.shape[0], self.n_outputs))
        rows = _dense(rows)
        continuous = np.empty((len(rows), self.n_continuous))
        for i, (j, knots) in enumerate(zip(self._continuous, self._knots, strict=True)):
            continuous[:, i] = np.interp(rows[:, j], *knots)
        two_valued = ((rows[:, self._two_valued] - self._centres) / self._spans).clip(-3, 3)
        numbers = np.concatenate([continuous, two_valued], axis=1)
        numbers[np.isnan(numbers)] = 0
        position, code, share = self._one_hot.T
        return np.concatenate(
            [
                numbers,
                np.isnan(rows[:, self._with_gaps]) - self._gap_shares,
                (rows[:, position.astype(int)] == code) - share,
                rows[:, self._coded] + 1,
            ],
            axis=1,
        )


def _scaling(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots of a rising, bounded map to about unit scale.

    It averages two views. A robust z-score keeps distances; its tails are logarithmic, not
    flat, as a rare class may live out there. The rank among the distinct values spreads out
    skewed and lumpy columns.
    """
    distinct = np.unique(values)
    ranker = QuantileTransformer(n_quantiles=min(N_QUANTILES, len(distinct)), subsample=None)
    knots = np.unique(ranker.fit(distinct[:, None]).quantiles_[:, 0])
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
    spread = (high - low) / 3.3 or np.median(np.abs(distinct - median))
    # Knots at fixed z-scores too, or one outlier would flatten the last interval.
    far = np.array([2, 3, 4, 6, 10, 20, 50, 150, 1000])
    knots = np.union1d(knots, median + spread * np.r_[-far, far])
    z = (knots - median).clip(-1e3 * spread, 1e3 * spread) / spread
    rank = np.interp(knots, distinct, np.linspace(-1, 1, len(distinct)))
    mapped = (1.5 * np.arcsinh(z / 1.5) + np.sqrt(3) * rank) / 2
    return knots, mapped - np.interp(values, knots, mapped).mean()
