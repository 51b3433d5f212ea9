"""A fitted network, with all that training it further needs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from sklearn.utils import gen_batches

from sknondecomp._predictors.base import Predictor
from sknondecomp._predictors.plan import Plan
from sknondecomp._predictors.reservoir import Reservoir
from sknondecomp._predictors.tabular import TabularWeights
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.frames import Matrix, is_named
from sknondecomp._utils.named import as_records, row_cells
from sknondecomp._utils.threads import run_on_threads
from sknondecomp._utils.validation import check_plain_input, refuse_texts
from sknondecomp.tables import TableEncoder
from sknondecomp.tables._encoder import encoding_of
from sknondecomp.tables._encoding import Encoding, check_table

BLOCK_CELLS = 2**19  # So many cells are encoded at a time.
MAX_BLOCK_ROWS = 8192

Record = dict[str, Any]  # A record describes one epoch.


class Network(Protocol):
    """The members' weights: the built-in network's, or copies of a user's module."""

    def member_logits(self, rows: Matrix) -> np.ndarray:
        """Return logits of shape (rows, members, outputs) for a block of encoded rows."""


@dataclass(frozen=True, eq=False)
class Stream:
    """What `partial_fit` carries from chunk to chunk. States hold arrays in place of tensors."""

    rows: int = 0
    mean_weight: float = 0.0
    class_totals: np.ndarray | float = 0.0
    steps: int = 0
    # These are the newest weights, and the network is their running average.
    weights: dict[str, Any] | None = None
    optimizer: dict[str, Any] | None = None
    criterion: dict[str, Any] | None = None
    # These are the states of the LRScheduler callbacks.
    schedulers: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class NetworkPredictor(Predictor):
    """An encoder, if X needs one, and an ensemble."""

    encoder: TableEncoder | None
    network: Network
    design: dict[str, Any]  # The network was built on these parameters.
    history: list[Record] = field(default_factory=list)
    stage_kept: bool = False
    folds: np.ndarray | None = None  # A warm start reuses these folds, which are packed as bits.
    rows_digest: str = ""  # This digest identifies the rows that the folds belong to.
    stream: Stream | None = None
    reservoir: Reservoir | None = None
    plan: Plan | None = None
    shift: np.ndarray | float = 0.0  # The measure stage has added this to the logits.

    @property
    def table_encoding(self) -> Encoding | None:
        return encoding_of(self.encoder) if self.encoder else None

    def member_logits(self, X: Any) -> np.ndarray:
        return self._in_blocks(X, lambda each: each)

    def logits(self, X: Any) -> np.ndarray:
        return self._in_blocks(X, lambda each: each.mean(1))

    def encoded_logits(self, rows: np.ndarray) -> np.ndarray:
        """Return the mean logits of rows that its encoding has scaled."""
        return self.network.member_logits(rows).mean(1)

    def _in_blocks(self, X: Any, pick: Callable[[np.ndarray], np.ndarray]) -> Any:
        source = read_rows(self.encoder, X)
        n_rows, size = source.shape[0], block_rows(self.encoder, source)

        def scored(rows: Matrix) -> np.ndarray:
            return pick(self.network.member_logits(encode(self.encoder, rows)))

        def write(start: int) -> None:  # Keeping the parts would fragment the heap.
            logits[start : start + size] = scored(source[start : start + size])

        if isinstance(source, DatasetRows):
            parts = [*gen_batches(n_rows, size)]
            logits = np.concatenate([*map(scored, source.blocks(parts))])
        else:
            first = scored(source[:size])
            logits = np.empty((n_rows, *first.shape[1:]))
            logits[:size], others = first, range(size, n_rows, size)
            if isinstance(self.network, TabularWeights):
                run_on_threads(write, others)
            else:  # A user's code may not be thread-safe, and torch has threads of its own.
                for start in others:
                    write(start)
        if not np.isfinite(logits).all():
            raise ValueError(
                "The module returned NaN or infinity. Check that X has the same scale as in fit."
            )
        return logits


def read_rows(encoder: TableEncoder | None, X: Any) -> Any:
    """Validate X, and return a matrix that `encode` takes rows of."""
    if isinstance(X, DatasetRows):
        return replace(X, convert=partial(read_rows, encoder))
    if is_named(X) and encoder is None:
        return as_records(X)
    refuse_texts(X)
    return check_plain_input(X) if encoder is None else encoding_of(encoder).read(check_table(X))


def encode(encoder: TableEncoder | None, rows: Matrix) -> Any:
    """Encode some rows of what `read_rows` returned."""
    return rows if encoder is None else encoding_of(encoder).scaler(rows)


def block_rows(encoder: TableEncoder | None, source: Matrix) -> int:
    """Return how many rows to encode at a time."""
    width = 1 if encoder is not None and encoder.is_sparse else row_cells(source)
    return int(np.clip(BLOCK_CELLS // width, 1, getattr(source, "BLOCK_ROWS", MAX_BLOCK_ROWS)))
