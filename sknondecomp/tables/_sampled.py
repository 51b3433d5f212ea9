"""An encoding for rows that are not all at hand: the shards of a table, or a Dataset."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sknondecomp._distributed import Communicator
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.frames import Matrix, as_frame, take_rows
from sknondecomp.tables._columns import ReadColumns
from sknondecomp.tables._encoding import SAMPLE_ROWS, Encoding, check_table

# A sample has at most this fraction of the rows, so that no process ever holds them all.
MAX_FRACTION = 0.5


def fit_on_sample(
    X: Any, comm: Communicator, *, codes: bool, column_kinds: dict[Any, str] | None
) -> Encoding:
    """Return an encoding that has learnt from a sample of each process's rows, with no labels."""
    is_dataset = isinstance(X, DatasetRows)
    n_rows = (X := X if is_dataset else check_table(X)).shape[0]
    size = int(np.ceil(n_rows * min(SAMPLE_ROWS / comm.sum(n_rows), MAX_FRACTION)))
    rows = np.sort(np.random.default_rng(comm.rank).choice(n_rows, size, replace=False))
    form = "frame" if as_frame(X) is not None else "sparse" if sparse.issparse(X) else "array"
    comm.require_same("form of X", form)
    sample = _pooled(X[rows] if is_dataset else take_rows(X, rows), comm)
    # A column that is constant in the sample need not be so in the rest.
    own = (
        None
        if comm.rank
        else Encoding.fit(sample, None, codes=codes, column_kinds=column_kinds, keep_constant=True)[
            0
        ]
    )
    encoding = comm.first(own)
    assert encoding is not None
    return encoding


def _pooled(sample: Matrix, comm: Communicator) -> Any:
    if (frame := as_frame(sample)) is None:
        return comm.concatenate(sample)[0]
    # As plain values, since a column's dtype depends on what its shard happens to hold.
    own = [(c.to_list(), c.dtype in (nw.Categorical, nw.Enum)) for c in frame.iter_columns()]
    by_column = [*zip(*comm.gather(own), strict=True)]
    cells = [[cell for cells, _ in parts for cell in cells] for parts in by_column]
    declared = [any(is_category for _, is_category in parts) for parts in by_column]
    return ReadColumns.of(frame.columns, cells, declared)
