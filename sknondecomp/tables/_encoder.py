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
