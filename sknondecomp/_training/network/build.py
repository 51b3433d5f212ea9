"""A new, untrained network that suits the data."""

from collections.abc import Callable

import numpy as np
import torch

from sknondecomp._data import FitData
from sknondecomp._predictors.network import Network, encode
from sknondecomp._predictors.plan import Plan
from sknondecomp._training.network import modules
from sknondecomp._training.network.batches import to_tensor
from sknondecomp._training.network.screening import Screen, screen
from sknondecomp._training.network.skorch_net import Settings
from sknondecomp._utils.frames import Matrix
from sknondecomp._utils.named import is_records
from sknondecomp._utils.torch import takes_integers
from sknondecomp._utils.validation import as_plain_batch
from sknondecomp.nn._tabular import MAX_FREQUENCIES, TabularNetwork
from sknondecomp.tables import TableEncoder
from sknondecomp.tables._encoder import encoding_of
from sknondecomp.tables._mixed import MixedLayout
from sknondecomp.tables._monotone import Directions


def new_network(
    params: Settings,
    plan: Plan,
    data: FitData,
    encoder: TableEncoder | None,
    source: Matrix,
    train: list[np.ndarray] | None,
    offset: np.ndarray | float,
) -> Network:
    """Return an untrained network; `train` has each member's rows, unless it streams."""
    n_outputs, n_members = data.target.n_outputs, plan.n_members
    n_features = encoder.n_outputs if encoder else next(iter(source.shape[1:]), 0)
    if params.module is not None:
        sizes: dict[str, Callable[[], int]] = {"n_outputs": lambda: n_outputs}
        if not is_records(source):
            sizes["n_features"] = lambda: n_features
            sizes["vocab_size"] = lambda: int(max(data.comm.gather(source.max()))) + 1
        given = params.module_params or {}
        ensemble = modules.build_ensemble(params.module, given, sizes, n_members)
        integers = encoder is None and takes_integers(ensemble, source)
        example = as_plain_batch(encode(encoder, source[:2]), integers)
        modules.try_on_rows(ensemble, to_tensor(example))
        if ensemble.is_softmax_of_one(to_tensor(example)):
            if not modules.is_told_its_outputs(params.module) or "n_outputs" in given:
                raise ValueError(
                    "The module returns the same value for every row, as a softmax over one output "
                    "does. For two classes, give it two outputs, or return one logit."
                )
            ensemble = modules.build_ensemble(
                params.module, given | {"n_outputs": 2}, sizes, n_members
            )
            modules.try_on_rows(ensemble, to_tensor(example))
        if data.target.is_matrix and "softmax" in ensemble.ending:
            raise ValueError(
                f"The module ends in {ensemble.ending}, which lets a row have only one label. For "
                "many labels, return logits or their sigmoid."
            )
        # A fitted net has its classes in sorted order, and ours end with the positive one.
        is_first = (
            data.target.positive is not None and data.target.positive == data.target.classes[0]
        )
        ensemble.is_reversed = bool(params.is_fitted_net and is_first)
        return modules.network_of(ensemble, integers, params.device)
    directions = Directions.of(params.monotonic_cst, params.column_kinds, data.X, data.target)
    module = TabularNetwork(
        n_features,
        n_outputs,
        n_members,
        plan.hidden_layer_sizes or (),
        n_continuous=encoder.n_continuous if encoder else 0,
        n_levels=encoder.n_levels if encoder else [],
        sparse=encoder.is_sparse if encoder else False,
        generator=torch.Generator().manual_seed(data.seed),
        screen=_screen(data, encoder, source, train) if encoder and train else None,
        directions=directions.of_outputs(encoding_of(encoder) if encoder else None),
    )
    module.frequency.data[:, :, ::2] *= plan.fine_frequency
    module.offset += torch.as_tensor(offset)
    return modules.network_of(module)


def _screen(
    data: FitData, encoder: TableEncoder, source: Matrix, train: list[np.ndarray]
) -> Screen | None:
    if encoder.is_sparse or data.target.is_matrix or data.comm.size > 1:
        return None
    # Word scores would turn down the embeddings beside them. That pays only with very few rows.
    n_rare = len(data.y) - np.bincount(data.y).max()
    if isinstance(encoding_of(encoder).layout, MixedLayout) and n_rare > encoder.n_outputs:
        return None
    n_plain = encoder.n_outputs - len(encoder.n_levels)
    too_many_to_embed = encoder.n_continuous > MAX_FREQUENCIES // 2
    return screen(
        lambda rows: encode(encoder, source[rows]), data.y, train, n_plain, ranks=too_many_to_embed
    )
