"""Natural samples that a quantifier is to learn from."""

from dataclasses import replace

import numpy as np

from sknondecomp._data import FitData
from sknondecomp.prevalence._groups import usable_groups


def by_samples(data: FitData, *, is_held_out: bool) -> FitData:
    """Return data whose folds hold whole groups out, or refuse before any training."""
    if data.groups is None or data.validation is not None or not is_held_out:
        raise ValueError(
            'adjust="groups" learns from natural samples, which it holds out one fold at a '
            "time. Pass groups to fit, and use neither cv=False nor X_val."
        )
    usable_groups((groups := data.group_codes())[data.weight > 0])
    splits = data.cv if isinstance(data.cv, list) else []
    if any(np.isin(groups[test], groups[train]).any() for train, test in splits):
        raise ValueError(
            'adjust="groups" must hold whole groups out, and cv splits some. Use '
            'cv="auto", or a splitter such as GroupKFold.'
        )
    return replace(data, in_blocks=True)
