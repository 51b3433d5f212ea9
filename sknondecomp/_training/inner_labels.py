"""The labels that a wrapped classifier sees.

It sees class numbers, so that whatever refers to "the positive class" means the right one. The
labels 0, 1, 2 and so on stay as they are. Any other two become 0 and 1, of which 1 is the positive
class, and more become their positions in `classes_`. Only a model that is set up in terms of the
user's own labels, as by `class_weight={"fraud": 5}`, sees those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.naive_bayes import GaussianNB

from sknondecomp._data import Target
from sknondecomp._data.labels import encode
from sknondecomp._predictors.wrapped import Classifier
from sknondecomp._utils.frames import take_rows
from sknondecomp._utils.nets import is_skorch_net
from sknondecomp._utils.warnings import muted
from sknondecomp._utils.wrappers import last_step

# Parameters that name labels, or have a value for each in sorted order.
NAME_LABELS = "class_weight", "sampling_strategy", "constant", "pos_label", "class_names"
BY_SORTED_LABEL = "priors", "class_prior", "class_weights"


@dataclass(frozen=True)
class InnerLabels:
    """What a model calls each class that its training rows have."""

    target: Target
    codes: np.ndarray  # The codes follow the order of the model's own `classes_`.
    names: np.ndarray

    @classmethod
    def of(cls, model: Classifier, target: Target, present: np.ndarray) -> Self:
        """Choose the names for a model that trains on the classes with these codes."""
        is_numbered = target.classes.tolist() == [*range(len(target.classes))]
        is_net = is_skorch_net(last_step(model))
        present = np.arange(len(target.classes)) if is_net else present  # Its outputs are fixed.
        by_label = present[np.argsort(target.ordered[present])]
        if not is_net and any(_names_labels(k, v, target) for k, v in model.get_params().items()):
            return cls(target, by_label, target.ordered[by_label])
        return cls(target, by_label if is_numbered else present, np.arange(len(present)))

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        """Return the model's labels for some codes."""
        return self.names[encode(codes, self.codes)]

    def recoded(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Translate the labels of validation rows among the arguments of `fit`."""
        arguments = dict(arguments)
        for key, value in [*arguments.items()]:
            step, joint, name = key.rpartition("__")
            if name == "eval_set" and value is not None:
                is_several = isinstance(value, list)
                arguments[key] = [*map(self._pair, value)] if is_several else self._pair(value)
            elif name in ("eval_y", "y_val") and value is not None:
                rows = step + joint + {"eval_y": "eval_X", "y_val": "X_val"}[name]
                if isinstance(arguments[rows], tuple):  # LightGBM takes several sets as a tuple.
                    pairs = map(self._pair, zip(arguments[rows], value, strict=True))
                    arguments[rows], arguments[key] = zip(*pairs, strict=True)
                else:
                    arguments[rows], arguments[key] = self._pair((arguments[rows], value))
        return arguments

    def _pair(self, pair: Any) -> Any:
        """Translate rows with their labels, leaving out any class that the model lacks."""
        if not isinstance(pair, tuple | list):  # CatBoost also takes a Pool.
            if self.names.tolist() != self.target.ordered[self.codes].tolist():
                raise ValueError(
                    "The inner model is given class numbers in place of your labels, and a Pool "
                    "cannot be translated. Pass eval_set=(X_val, y_val) instead."
                )
            return pair
        codes = self.target.encode(np.asarray(pair[1]).ravel())
        rows = np.flatnonzero(np.isin(codes, self.codes))
        return pair[0] if len(rows) == len(codes) else take_rows(pair[0], rows), self(codes[rows])


def _names_labels(key: str, value: Any, target: Target) -> bool:
    name = key.rpartition("__")[2]
    if name == "scoring":
        scorers = value.values() if isinstance(value, dict) else [value]
        return any(callable(scorer) and _scores_a_label(scorer, target) for scorer in scorers)
    if name in NAME_LABELS and not isinstance(value, dict | list):
        # The value may also be "balanced".
        return np.ndim(value) == 0 and value in target.classes.tolist()
    return name in NAME_LABELS + BY_SORTED_LABEL and value is not None


def _scores_a_label(scorer: Callable[..., Any], target: Target) -> bool:
    """Try a scorer on the user's labels and on class numbers, to see if it names one of those."""
    if target.positive is None:
        return False

    def score(names: np.ndarray) -> Any:
        X, y = np.arange(7.0)[:, None], names[[0, 0, 1, 0, 0, 1, 1]]
        try:
            return scorer(GaussianNB().fit(X, y), X, y)
        except Exception:  # It is the user's code, and may need the real model.
            return None

    with muted(Warning):
        own, numbered = score(target.ordered), score(np.arange(2))
    # A scorer for the label 1 may only be scikit-learn's default, which means the positive class.
    is_other = own != numbered and 1 not in target.classes.tolist()
    return own is not None and (numbered is None or is_other)
