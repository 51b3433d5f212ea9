"""The folds, the encoder and the rows that a network trains on."""

from dataclasses import replace
from typing import Any, NamedTuple

import joblib
import numpy as np

from sknondecomp._data import FitData, Folds
from sknondecomp._predictors.network import NetworkPredictor, read_rows
from sknondecomp._training.network import defaults, modules
from sknondecomp._training.network.params import NetworkParams, preprocesses
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.frames import Matrix, stack_rows
from sknondecomp._utils.warnings import muted, warn
from sknondecomp.exceptions import ReliabilityWarning, ShiftWarning
from sknondecomp.tables import TableEncoder
from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._encoder import encoding_of, with_encoding
from sknondecomp.tables._encoding import Encoding
from sknondecomp.tables._monotone import Directions
from sknondecomp.tables._sampled import fit_on_sample

# So many rows are enough to tell one table from another, and are quick to hash.
DIGESTED_ROWS = 256


class Prepared(NamedTuple):
    """Rows that have been read, and how the members share them."""

    encoder: TableEncoder | None
    source: Any  # The encoder scales this matrix one block at a time.
    folds: Folds


def prepare(params: NetworkParams, data: FitData, start: NetworkPredictor | None) -> Prepared:
    """Split and read the rows of `fit`. A warm start keeps its encoder and its folds."""
    if start is None:
        folds = new_folds(params, data)
        return Prepared(*read(params, data, None, CrossFitTargets.of(data, folds)), folds)
    encoder, source = read(params, data, start, None)
    folds = _folds_after(params, start, data, source)
    if encoder is not None:
        layout = encoding_of(encoder).layout
        source = layout.cross_fitted(source, data.X, CrossFitTargets.of(data, folds))
    return Prepared(encoder, source, folds)


def read(
    params: NetworkParams,
    data: FitData,
    start: NetworkPredictor | None,
    cross_fit: CrossFitTargets | None,
) -> tuple[TableEncoder | None, Matrix]:
    """Read the rows, with a new encoder if need be. A stream's has no targets."""
    is_built_in = params.module is None
    if start is not None or not preprocesses(params):
        source = read_rows(encoder := start.encoder if start else None, data.X)
        if is_built_in and len(source.shape) != 2:
            raise ValueError(f"The built-in network takes a 2-D table; got shape {source.shape}.")
        return encoder, source
    directions = Directions.of(params.monotonic_cst, params.column_kinds, data.X, data.target)
    options: Any = {"codes": is_built_in, "column_kinds": directions.column_kinds}
    if data.comm.size > 1 or isinstance(data.X, DatasetRows):
        encoder = with_encoding(fit_on_sample(data.X, data.comm, **options))
        with muted(ShiftWarning):  # Shards may differ.
            return encoder, read_rows(encoder, data.X)
    encoding, source = Encoding.fit(
        data.X,
        cross_fit,
        **options,
        keep_constant=not cross_fit,
        for_network=is_built_in,
        contrasts=is_built_in and params.monotonic_cst is None,
        hides_times=True,
    )
    return with_encoding(encoding), source


def new_folds(params: NetworkParams, data: FitData) -> Folds:
    """Return each member's rows."""
    if data.validation is None:
        return data.folds(defaults.auto_cv(params, data))
    return Folds([np.flatnonzero(data.weight)] * defaults.members_without_folds(params, data), [])


def _folds_after(
    params: NetworkParams, start: NetworkPredictor, data: FitData, source: Any
) -> Folds:
    members = np.arange(modules.module_of(start.network).n_members)
    if data.validation is not None:
        return Folds([np.flatnonzero(data.weight)] * len(members), [])
    if start.folds is not None and digest(data, start.encoder, source) == start.rows_digest:
        return Folds.unpacked(start.folds)
    folds = new_folds(params, data)
    warn(
        "warm_start=True, but the rows have changed. A row that was trained on may "
        "now be held out, which biases the threshold. For new data use partial_fit.",
        ReliabilityWarning,
    )
    return Folds(*([side[m % len(side)] for m in members if side] for side in folds))


def digest(data: FitData, encoder: TableEncoder | None, source: Matrix) -> str:
    """Return what tells whether a later fit has the same rows."""
    n_rows = len(data.weight)
    sample = np.arange(0, n_rows, 1 + n_rows // DIGESTED_ROWS)
    rows = sample if isinstance(source, DatasetRows) else source[sample]  # Its items may vary.
    if encoder is not None and (is_text := encoding_of(encoder).layout.is_text()).any():
        rows = rows[:, ~is_text]  # The scores of texts are cross-fitted in training.
    if encoder is not None and encoding_of(encoder).layout.contrast:
        rows = rows[:, :-1]  # The contrast is cross-fitted too.
    digested = n_rows, rows, data.y[sample], np.packbits(data.weight > 0)
    return joblib.hash(digested, coerce_mmap=True)


def with_validation_rows(data: FitData, prepared: Prepared) -> tuple[FitData, Prepared]:
    """Append any validation rows, which every member holds out."""
    if (validation := data.validation) is None:
        return data, prepared
    encoder, source, (train, _) = prepared
    source = stack_rows(source, read_rows(encoder, validation.X))
    test = len(data.weight) + np.flatnonzero(validation.weight)
    y, weight = stack_rows(data.y, validation.y), np.r_[data.weight, validation.weight]
    data = replace(data, y=y, weight=weight, groups=None, positions=None)
    return data, Prepared(encoder, source, Folds(train, [test] * len(train)))
