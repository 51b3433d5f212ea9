"""What would make a user's module or loader flatter, or blur, the held-out scores."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sknondecomp._training.network.batches import Batches
from sknondecomp._training.network.params import NetworkParams
from sknondecomp._training.network.targets import LogLoss, Targets
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.torch import copy_module
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.nn._ensemble import Ensemble, ModuleEnsemble

PROBED_ROWS, SHUFFLES = 256, 24
TRAINED_LOSS = 0.85  # A module scores well below this fraction of a constant guess's log loss.


def check_collation(params: NetworkParams, source: Any) -> None:
    """Refuse a `collate_fn` that has no items, and warn of one that augments held-out rows."""
    if not isinstance(source, DatasetRows):
        if "collate_fn" in (params.iterator_train_params or {}) | (
            params.iterator_valid_params or {}
        ):
            raise ValueError(
                "A collate_fn acts only on the items of a Dataset. Pass X as one, such as "
                "skorch.dataset.Dataset(X, y), or remove collate_fn."
            )
    elif source.collates_at_random:
        warn(
            "The collate_fn is random, and also reads the held-out rows and those of predict. Set "
            "iterator_valid__collate_fn to one that does not augment, such as default_collate.",
            ReliabilityWarning,
        )


@torch.no_grad()
def warn_if_trained(module: Ensemble, batches: Batches, targets: Targets) -> None:
    """Warn if a module scores the held-out rows well before any training.

    Random weights can do so by luck on easy data, but then some of their shuffles do too.
    """
    if not batches.test or batches.comm.size > 1:
        return
    rows, rng = np.concatenate(batches.test), np.random.default_rng(0)
    chance = batches.chance[rows] / batches.chance[rows].sum()
    rows = rng.choice(rows, min(len(rows), PROBED_ROWS), p=chance)
    y, weight = batches.tensors(rows, batches.weight[rows] / batches.chance[rows])
    loss = LogLoss(None, 0.0).to(y.device)

    def loss_of(logits: Tensor) -> float:  # Either of two classes may have been its positive one.
        signs = (1, -1) if logits.shape[1] == 1 else (1,)
        return min(loss(sign * logits, y, weight).item() for sign in signs)

    def scored(ensemble: Ensemble) -> float:
        return loss_of(batches.outputs(ensemble.eval().block_logits, [rows]))

    prior = targets.prior_logits(targets.totals(batches.y, batches.weight))
    guess = loss_of(torch.as_tensor(prior).to(weight).expand(len(rows), -1))
    assert isinstance(module, ModuleEnsemble)
    first = module.first_member()
    if not (own := scored(first)) < TRAINED_LOSS * guess:
        return
    first, generator = copy_module(first), torch.Generator().manual_seed(0)
    for _ in range(SHUFFLES):
        for each in first.parameters():
            signs = torch.randint(2, each.shape, generator=generator).to(each) * 2 - 1
            each.copy_(
                each.flatten()[torch.randperm(each.numel(), generator=generator)].view_as(each)
                * signs
            )
        if scored(first) < own + (guess - own) / 4:
            return
    warn(
        "The module has already been trained: it scores the held-out rows well before any step. If "
        "that was on these rows, the threshold is biased and expected_score is too high. Then pass "
        "the module's class or a new instance, since clone(net) keeps an instance's weights, or "
        "pass rows that it has not seen as X_val.",
        ReliabilityWarning,
    )
