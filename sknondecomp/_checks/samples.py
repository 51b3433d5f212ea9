"""Natural samples that a quantifier is to learn from."""

import numpy as np

from sknondecomp._data import FitData
from sknondecomp.prevalence._groups import usable_groups


def require_samples(data: FitData, *, is_held_out: bool) -> None:
    """Refuse, before any training, splits that do not hold whole groups out."""
    if data.groups is None or data.validation is not None or not is_held_out:
        raise ValueError(
            'adjust="groups" learns from natural samples, which it holds out one fold at a '
            "time. Pass groups to fit, and use neither cv=False nor X_val."
        )
    usable_groups((groups := data.group_codes())[data.weight > 0])
    splits = data.splits.cv if isinstance(data.splits.cv, list) else data.splits.backtests
    if any(np.isin(groups[test], groups[train]).any() for train, test in splits):
        raise ValueError(
            'adjust="groups" must hold whole groups out, and cv splits some. Use '
            'cv="auto", or a splitter such as GroupKFold.'
        )
