"""The reading of raw tables, as a scikit-learn transformer."""

from collections import Counter
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from sknondecomp._data import Folds
from sknondecomp._data.folds import check_groups
from sknondecomp._data.labels import is_multilabel
from sknondecomp._data.target import read_labels
from sknondecomp._storage import VersionedState, stored_as
from sknondecomp._utils.attributes import FittedAttribute
from sknondecomp._utils.frames import Columns
from sknondecomp._utils.validation import check_option, check_weights, refuse_texts
from sknondecomp.tables._categories import Category, NumberAndCode
from sknondecomp.tables._cross_fit import MAX_TARGETS, CrossFitTargets, with_rates
from sknondecomp.tables._encoding import Encoding, check_table
from sknondecomp.tables._report import ColumnReport, ShowsColumns
from sknondecomp.tables._scalers import SparseScaler


@stored_as("sknondecomp.tables")
class TableTransformer(VersionedState, ShowsColumns, TransformerMixin, BaseEstimator):
    """Turns a raw table into finite numbers of about unit scale, for any model.

    It reads numbers, dates, categories, free text and missing values as the networks do.
    With a target, it learns scores for free text and for categories with many levels. As with
    scikit-learn's TargetEncoder, `fit_transform` then scores each row by a model that has
    not seen it, and differs from `fit` followed by `transform`.

    Parameters
    ----------
    target_type : {"auto", "classes", "continuous"}, default="auto"
        What y holds. "auto" reads numbers as continuous if some are not whole, or if there are more
        than 16 distinct values that are not consecutive integers from 0 or 1.
    column_kinds : dict, default=None
        Overrides the inferred kinds that `columns_` shows. Each key is a column's name or position.
        Each value is "number", "category", "date", "text" or "drop", or a date format such as
        "%d/%m/%Y". For numbers that are stored as strings, it can also be "decimal point", "decimal
        comma", "duration" or "minutes and seconds".

    Attributes
    ----------
    columns_ : dict
        For each column, a named tuple of its `kind`, whether it is `used`, and a `note`.
    kinds_ : list of str
        The `kind` of each column.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        The column names seen in `fit`, if X had any.

    Notes
    -----
    A model that is given raw times, and cannot hide them, gets a `ShiftWarning` from its wrapper at
    `predict`, if the class rates moved along that column and most new values lie beyond it. This
    transformer prevents that, since it reads a later date as one with the expected class rates.

    Examples
    --------
    >>> rows = [[1.5, "Oslo"], [None, "Lima"], [4.0, "Pune"]] * 3
    >>> TableTransformer().fit(rows).get_feature_names_out().tolist()
    ['x0', 'x0_missing', 'x1=Lima', 'x1=Oslo', 'x1=Pune']
    """

    n_features_in_ = FittedAttribute("_columns.count")
    feature_names_in_ = FittedAttribute("_columns.names")

    def __init__(
        self, target_type: str = "auto", *, column_kinds: dict[Any, str] | None = None
    ) -> None:
        self.target_type = target_type
        self.column_kinds = column_kinds

    @property
    def columns_(self) -> dict[Any, ColumnReport]:
        """How each column is read, and whether it is used."""
        return self._encoding.report(self._columns.names)

    @property
    def kinds_(self) -> list[str]:
        """How each column is read."""
        return [kind.name for kind in self._encoding.layout.kinds]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_encoding")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the columns' kinds and scales.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            A raw table.
        y : array-like of shape (n_samples,), or matrix of labels, default=None
            The target. Without it, free text is reduced to 32 components, and the rarer categories
            of a column are dropped.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights, for what is learnt from y.
        groups : array-like of shape (n_samples,), default=None
            In `fit_transform`, a row is encoded without using the targets of any row in its group.

        Returns
        -------
        self
        """
        self.fit_transform(X, y, sample_weight, groups)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Any:
        """Fit, and return the rows to train on.

        Parameters
        ----------
        X, y, sample_weight, groups
            As in `fit`.

        Returns
        -------
        ndarray or sparse array of shape (n_samples, n_features_out)
        """
        check_option("target_type", self.target_type, ("auto", "classes", "continuous"))
        refuse_texts(X)
        columns = Columns.of(X := check_table(X))
        cross_fit = (
            None
            if y is None
            else _cross_fit_targets(y, self.target_type, sample_weight, groups, X.shape[0])
        )
        encoding, matrix = Encoding.fit(
            X,
            cross_fit,
            codes=bool(cross_fit),
            column_kinds=self.column_kinds,
            for_rates=bool(cross_fit),
        )
        rates: list[np.ndarray] = []
        rows = encoding.scaler(matrix)
        if cross_fit is not None:
            rates, rows = cross_fit.rated(rows, getattr(encoding.scaler, "n_levels", []))
        self._columns, self._encoding, self._rates = columns, encoding, rates
        return rows

    def transform(self, X: Any) -> Any:
        """Encode new rows.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows with the columns of `fit`.

        Returns
        -------
        ndarray or sparse array of shape (n_samples, n_features_out)
            Sparse only for sparse input of more than 512 columns.
        """
        check_is_fitted(self)
        self._columns.check(X := check_table(X), type(self).__name__)
        return with_rates(self._encoding.scaler(self._encoding.read(X)), self._rates)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the outputs, as in "age", "age_missing", "town=Oslo" or "placed_weekday".

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the columns of `fit`, if those had none.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        names = _output_names(self._encoding, self._rates, self._input_names(input_features))
        seen: Counter[str] = Counter()
        for i, name in enumerate(names):  # A user's column may have one of our names.
            seen[name] += 1
            names[i] = name if seen[name] == 1 else f"{name}_{seen[name]}"
        return np.array(names, object)

    def _input_names(self, given: Any) -> list[str]:
        count, known = self.n_features_in_, self._columns.names
        if given is None:
            return [f"x{j}" for j in range(count)] if known is None else [*known]
        if len(given) != count:
            raise ValueError(f"input_features should have length equal to the {count} columns.")
        if known is not None and [*given] != [*known]:
            raise ValueError("input_features is not equal to feature_names_in_.")
        return [*given]


def _is_continuous(y: np.ndarray, target_type: str) -> bool:
    if target_type != "auto" or y.dtype.kind not in "iuf":
        return target_type == "continuous"
    if np.isnan((values := np.unique(y))[-1]):
        return False  # The check of labels will then name the missing ones.
    are_codes = values[0] in (0, 1) and (np.diff(values) == 1).all()
    return type_of_target(y) == "continuous" or (len(values) > MAX_TARGETS and not are_codes)


def _cross_fit_targets(
    y: Any, target_type: str, sample_weight: Any, groups: Any, n_rows: int
) -> CrossFitTargets | None:
    if sparse.issparse(y) or is_multilabel(y):
        if type_of_target(y) != "multilabel-indicator":
            return None
        codes, weight = read_labels(y, sample_weight, n_rows, as_matrix=True)
    elif _is_continuous(flat := np.asarray(y).ravel(), target_type) and len(flat) == n_rows:
        codes = check_array(flat, ensure_2d=False, dtype=float, input_name="y")
        weight = check_weights(sample_weight, n_rows)
    else:
        labels, weight = read_labels(y, sample_weight, n_rows, as_matrix=False)
        codes = np.unique(labels, return_inverse=True)[1]
    return CrossFitTargets(
        codes, weight, check_groups(groups, n_rows), Folds([np.flatnonzero(weight)], []), 0
    )


def _output_names(encoding: Encoding, rates: list[np.ndarray], columns: list[str]) -> list[str]:
    layout, scaler = encoding.layout, encoding.scaler
    if isinstance(scaler, SparseScaler):  # Columns that share an output give it one of their names.
        by_output = {scaler.indices[j]: columns[j] for j in np.flatnonzero(scaler.scales)}
        return [by_output[output] for output in range(scaler.n_outputs)]
    pairs = zip(columns, layout.kinds, strict=True)
    names = [column + output for column, kind in pairs for output in kind.outputs]
    names += [f"{columns[second]}_since_{columns[first]}" for first, second in layout.intervals]
    kinds = enumerate(layout.kinds[j] for j in layout.owners())
    levels = {index: [*kind.codes] for index, kind in kinds if isinstance(kind, Category)}
    coded = enumerate(layout.kinds[j] for j in layout.owners())
    levels |= {
        index: [*kind.spellings] or [f"{v:.{16 if v.is_integer() else 7}g}" for v in kind.values]
        for index, kind in coded
        if isinstance(kind, NumberAndCode)
    }
    flags = ((names[j], levels[j][code]) for j, code in scaler.one_hot[:, :2].astype(int))
    rated = zip(scaler.coded, rates, strict=True)
    return [
        *(names[j] for j in (*scaler.continuous, *scaler.two_valued)),
        *(f"{names[j]}_missing" for j in scaler.with_gaps),
        *(f"{name}={level}" if level else f"{name}_missing" for name, level in flags),
        *(f"{names[j]}_rate{i}" for j, table in rated for i in range(table.shape[1])),
    ]
