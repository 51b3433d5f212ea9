"""The encoder that a fitted network shows."""

from typing import Any

from sknondecomp._storage import VersionedState, stored_as
from sknondecomp.tables._encoding import Encoding, check_table
from sknondecomp.tables._scalers import SparseScaler


def with_encoding(encoding: Encoding) -> "TableEncoder":
    """Invert `encoding_of`."""
    encoder = TableEncoder.__new__(TableEncoder)
    encoder._encoding = encoding
    return encoder


def encoding_of(encoder: Any) -> Encoding:
    """Return the steps of a TableEncoder or a TableTransformer."""
    return encoder._encoding


@stored_as("sknondecomp.tables")
class TableEncoder(VersionedState):
    """The preprocessing of a fitted network estimator, found in its `encoder_`.

    Its output starts with the scaled continuous columns. Next come centred indicators for
    two-valued columns, missing values and common categories. Last comes an integer code for each
    column with many categories. Wide sparse input is only scaled. For other models, use
    `TableTransformer`.

    Parameters
    ----------
    X : array, frame or sparse matrix
        The training rows.
    codes : bool, default=True
        Whether the network can embed integer codes. If it cannot, rare categories are dropped.
    keep_constant : bool, default=False
        Keep columns that do not vary yet, as a stream needs.

    Notes
    -----
    Scaling each column by itself would hide a small difference between two strongly correlated
    columns, such as paid minus billed. If such differences tell two classes apart, the network also
    gets their linear score, fitted out of fold.

    In free text, words, word pairs and character 4-grams, in any script, become up
    to 65,536 TF-IDF features. A ridge regression turns those into one score or, with more classes,
    into up to 16. Each training row is scored by a regression that has not seen its fold or its
    group. A stream that starts with `partial_fit` has too few labels for that, so it uses the 32
    principal components of its first chunk, which is weaker.

    A network memorises noise if the table has fewer than 4 minority rows per column, where minority
    rows are those outside the largest class. In that case, each member of the ensemble tests the
    columns on its own training rows, and scales each by an empirical Bayes estimate of its effect.
    A few strong columns then stand out, while many weak ones keep equal scales. A member keeps at
    most 1,024 columns, or as many columns as there are minority rows, if that is more. The test
    sees one column at a time, so it misses pure interactions.

    Sparse input with more than 512 columns stays sparse, and is only scaled. Beyond 65,536 used
    columns, the rarer ones share weights. If at least 64 of the columns are mostly non-zero, as
    with embeddings beside word counts, the network reads those columns as a dense table. A linear
    model summarises the other columns in a few scores, as it does for free text.

    A level is rare if it has under 5 rows (3 in a column of few levels), or is not among the
    commonest 4,096. If class rates differ sharply between hours, days or weeks, a date also gets an
    embedding of those. Whole numbers are row numbers if they repeat far less often than chance
    would have it.

    The same values give the same prediction under another dtype. For example, the integer 1234
    matches the level `"01234"`. A level also matches in another case, so `"wire"` is read as
    `"Wire"`. At prediction, a warning names the column if:

    - a value cannot be read as the number or date that the column held, even in a single row;
    - most values are missing, are unknown levels, or are far larger or smaller than in `fit`, as
      after a change of unit, and no single class looked like that in `fit`;
    - a column of two values has other values;
    - the dates had a time zone in only one of `fit` and `predict`. Times without a zone are then
      taken as local times.
    """

    def __init__(self, X: Any, *, codes: bool = True, keep_constant: bool = False) -> None:
        self._encoding = Encoding.fit(X, None, codes=codes, keep_constant=keep_constant)[0]

    @property
    def kinds(self) -> list[str]:
        """How each input column is read; the estimator's `columns_` says more."""
        return [kind.name for kind in self._encoding.layout.kinds]

    @property
    def n_outputs(self) -> int:
        """Columns in the output."""
        return self._encoding.scaler.n_outputs

    @property
    def n_continuous(self) -> int:
        """How many of the first columns are continuous."""
        return len(getattr(self._encoding.scaler, "continuous", ()))

    @property
    def n_levels(self) -> list[int]:
        """The number of codes in each of the last columns."""
        return getattr(self._encoding.scaler, "n_levels", [])

    @property
    def is_sparse(self) -> bool:
        """Whether the output is sparse."""
        return isinstance(self._encoding.scaler, SparseScaler)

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
        return self._encoding.scaler(self._encoding.read(check_table(X)))
