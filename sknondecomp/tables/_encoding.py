"""From a raw table to numbers: read each column by its kind, then scale."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sknondecomp._utils.frames import Matrix, as_frame, refuse_lazy
from sknondecomp._utils.validation import check_sparse
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import DataWarning, ShiftWarning
from sknondecomp.tables._categories import Category, NumberAndCode
from sknondecomp.tables._changes import Sizes, is_unusual, usual_fraction
from sknondecomp.tables._columns import ReadColumns, column_names
from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._guessing import asked_kinds
from sknondecomp.tables._layout import Layout, count_flagged
from sknondecomp.tables._mixed import MixedLayout
from sknondecomp.tables._report import ColumnReport
from sknondecomp.tables._scalers import (
    MIN_RECODED,
    ONE_HOT_LEVELS,
    DenseScaler,
    SparseScaler,
    as_dense,
)
from sknondecomp.tables._time_range import HIDDEN_FRACTION

WIDE = 512  # Sparse input with more columns than this stays sparse.
SAMPLE_ROWS = 30_000
SIZED_ROWS = 2000  # So many rows are enough to tell the size of a column's values.
# The sample gains up to so many rows for a column that is constant in it, but not in X.
RARE_ROWS = 100


def check_table(X: Any) -> Any:
    """Return a frame as it is, and anything else as a 2-D array or CSR, uncopied."""
    if isinstance(X, ReadColumns):
        return X
    refuse_lazy(X)
    if type(X[0] if isinstance(X, list) and X else X) is dict:
        raise ValueError("X holds dicts. Make a frame of them, as in pandas.DataFrame([row]).")
    if nw.dependencies.is_into_dataframe(X) and hasattr(X, "shape"):
        if 0 in X.shape:
            check_array(np.empty(X.shape))  # This raises scikit-learn's message.
        return X
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # The numbers would otherwise become text too.
    check_sparse(X)
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)


def _sample(matrix: Matrix) -> Any:
    """Return enough rows to learn scales from, with a few of each rare flag among them."""
    if matrix.shape[0] <= SAMPLE_ROWS:
        return matrix
    rows = np.random.default_rng(0).choice(matrix.shape[0], SAMPLE_ROWS, replace=False)
    sample = as_dense(matrix[np.sort(rows)])
    is_flat = ((sample == sample[0]) | (np.isnan(sample) & np.isnan(sample[0]))).all(0)
    for j in np.flatnonzero(is_flat):
        column = as_dense(matrix[:, [j]])[:, 0]
        differs = (column != sample[0, j]) & ~(np.isnan(column) & np.isnan(sample[0, j]))
        rows = np.r_[rows, np.flatnonzero(differs)[:RARE_ROWS]]
    return matrix[np.unique(rows)]


def _some_rows(matrix: Matrix) -> np.ndarray:
    return as_dense(matrix[:: 1 + matrix.shape[0] // SIZED_ROWS])


def _indices_of_numbers(layout: Layout, scaler: DenseScaler) -> np.ndarray:
    """Return the indices of the plain numbers, which would show a change of unit."""
    owners = layout.owners()
    indices = [j for j in scaler.continuous if not layout.contrast or j < len(owners) - 1]
    indices = [j for j in indices if j not in layout.time_indices]
    return np.array([j for j in indices if layout.kinds[owners[j]].name.startswith("number")], int)


@dataclass(frozen=True, eq=False)
class Encoding:
    """An encoder's two steps. A table is read whole, and can be scaled a block at a time."""

    layout: Layout
    scaler: DenseScaler | SparseScaler
    usual_gaps: np.ndarray | None  # Each column is expected to have this fraction of NaN.
    sizes: Sizes | None  # A stream has none, since its scales follow its rows.

    @classmethod
    def fit(
        cls,
        X: Any,
        cross_fit: CrossFitTargets | None,
        *,
        codes: bool,
        column_kinds: dict[Any, str] | None = None,
        keep_constant: bool = False,
        for_rates: bool = False,
        for_network: bool = False,
        contrasts: bool = False,
        hides_times: bool = False,
    ) -> tuple["Encoding", Matrix]:
        """Return the encoding, and the rows to train on; see TableEncoder for the options.

        Codes that are `for_rates` get no flags, beside which a rate would give its fold away.
        Only `for_network` are the sparse columns beside many dense ones reduced to scores.
        `contrasts` allows for a linear score of correlated columns. With `hides_times`, the
        model will also train on rows whose times are hidden.
        """
        layout, matrix = Layout.fit(X := check_table(X), column_kinds, cross_fit, codes)
        layout.refuse_infinity(matrix, X)
        if cross_fit and isinstance(matrix, np.ndarray):
            asked = asked_kinds(column_kinds, column_names(X))
            layout = layout.with_time_ranges(matrix, asked, cross_fit, hides=hides_times)
            for time_range in layout.time_ranges:
                matrix = time_range.inclusive()(matrix)
        scaler: DenseScaler | SparseScaler
        is_wide = sparse.issparse(X) and X.shape[1] > WIDE
        if is_wide and cross_fit and for_network and (mixed := MixedLayout.of(X, cross_fit, WIDE)):
            layout, matrix = mixed
            scaler = DenseScaler.fit(_sample(matrix), {}, set(), codes, keep_constant)
        elif is_wide:
            scaler = SparseScaler.fit(
                matrix, keep_constant, bool(cross_fit and cross_fit.y.ndim == 2)
            )
        else:
            if contrasts and cross_fit:
                layout, matrix = layout.with_contrast(matrix, cross_fit)
            lasts = np.cumsum([len(kind.outputs) for kind in layout.kinds]) - 1
            kinds = dict(zip(lasts.tolist(), layout.kinds, strict=True))
            sizes = {j: kind.n_levels for j, kind in kinds.items() if kind.n_levels is not None}
            flagged = {j for j in sizes if isinstance(kinds[j], Category | NumberAndCode)}
            flagged -= {j for j in sizes if for_rates and sizes[j] > ONE_HOT_LEVELS}
            scaler = DenseScaler.fit(_sample(matrix), sizes, flagged, codes, keep_constant)
            if hiding := layout.hiding:
                scaler = scaler.expecting_gaps(hiding.hidden, HIDDEN_FRACTION)
        _warn_if_unusable(X, scaler.n_outputs)
        gaps, usual = count_flagged(np.isnan, matrix) / X.shape[0], None
        if isinstance(scaler, DenseScaler) and not keep_constant:
            classes = (
                [as_dense(matrix[rows]) for rows in cross_fit.class_samples] if cross_fit else []
            )
            gaps = usual_fraction(gaps, (np.isnan(rows).mean(0) for rows in classes))
            usual = Sizes.fit(_some_rows(matrix), _indices_of_numbers(layout, scaler), classes)
        gaps[layout.time_indices] = 1  # Later rows lack these, and rightly.
        return cls(layout, scaler, gaps, usual), matrix

    def report(self, names: Any) -> dict[Any, ColumnReport]:
        """Say how each column is read, by its name or position."""
        if isinstance(scaler := self.scaler, SparseScaler):
            indices = np.flatnonzero(scaler.scales)
        else:
            indices = scaler.input_indices
        owners, kinds = self.layout.owners(), self.layout.kinds
        used = {owners[index] for index in indices} | self.layout.unlisted()
        timed = {
            owners[index] for index in self.layout.time_indices if index < self.layout.n_own_columns
        }
        names = range(len(kinds)) if names is None else names
        return {
            name: ColumnReport.of(kind, j in used, j in timed)
            for j, (name, kind) in enumerate(zip(names, kinds, strict=True))
        }

    def output_owners(self) -> np.ndarray | None:
        """Return the table's column for each output; None for wide sparse input."""
        if isinstance(self.scaler, SparseScaler) or isinstance(self.layout, MixedLayout):
            return None
        return np.array(self.layout.owners())[self.scaler.input_indices]

    def typical_row(self) -> np.ndarray:
        """Return a row as `read` would, with the usual value of each column."""
        assert isinstance(self.scaler, DenseScaler)
        row, owners = self.scaler.typical.copy(), self.layout.owners()
        row = np.pad(row, (0, len(owners) - len(row)))  # An upgrade knows only the used columns.
        for index in self.scaler.coded:
            if self.layout.kinds[owners[index]].name == "date":
                row[index] = -1  # The busiest period need not be an ordinary one.
        return row

    def read(self, table: Any) -> Any:
        """Return the matrix whose rows the scaler takes, with NaN but no infinity."""
        matrix = self.layout.read(table)
        if isinstance(self.scaler, DenseScaler) and matrix.shape[0] >= MIN_RECODED:
            for j in self.scaler.recoded_flags(matrix[:: 1 + matrix.shape[0] // 1000])[:5]:
                warn(
                    f"Column {self.layout.column_name(table, j)!r} had two values in fit, and "
                    "now often has others. Encode it as it was in fit.",
                    ShiftWarning,
                )
        if self.sizes is not None:
            rows = _some_rows(matrix)[:, self.sizes.indices]
            for j, change in self.sizes.changed(np.where(np.isfinite(rows), rows, 0))[:5]:
                warn(
                    f"Column {self.layout.column_name(table, j)!r} mostly holds values far "
                    f"{change} than in fit, which the model cannot tell apart. Check that its unit "
                    f"is the same.",
                    ShiftWarning,
                )
        if not (odd := count_flagged(lambda values: ~np.isfinite(values), matrix)).any():
            return matrix
        self.layout.refuse_infinity(matrix, table)
        if self.usual_gaps is not None:
            lost = np.flatnonzero(is_unusual(odd, matrix.shape[0], self.usual_gaps))
            for name in dict.fromkeys(self.layout.column_name(table, j) for j in lost[:5]):
                warn(
                    f"Column {name!r} is mostly missing, far more than in fit. Check that it "
                    "was joined and parsed as it was then.",
                    ShiftWarning,
                )
        return matrix


def _warn_if_unusable(X: Any, n_outputs: int) -> None:
    frame = as_frame(X)
    names = [] if frame is None else [*map(str, frame.columns)]
    marks = [mark for mark in ";\t|," if len(names) == 1 and mark in names[0]]
    if marks and (n_outputs == 0 or names[0].count(marks[0]) > 1):
        warn(
            f"X has the one column {names[0][:60]!r}, so no usable features. If it was read from "
            f"a file, pass sep={marks[0]!r} to read_csv.",
            DataWarning,
        )
    elif n_outputs == 0:
        warn(
            "X has no usable column: each is empty, constant, or text that neither repeats nor "
            "tells the classes apart. Check the file's separator and header.",
            DataWarning,
        )
