"""Rates and scores by subgroup."""

from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.utils import check_consistent_length

from sknondecomp._data.labels import check_labels, declared_order, encode
from sknondecomp._data.subgroups import Subgroups
from sknondecomp._storage import stored_as
from sknondecomp._utils.validation import check_number, check_weights
from sknondecomp._utils.warnings import warn
from sknondecomp._utils.wrappers import fitted_positive, unwrap
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.measures import FBeta, Measure, RateGap, WorstSubgroup, get_measure
from sknondecomp.measures._subgroups import RATES, check_constraints
from sknondecomp.metrics._classification import WeightedScorer, check_known, classes_in_order


def rates_table(
    subgroups: Subgroups,
    y: np.ndarray,
    predicted: np.ndarray,
    weight: np.ndarray,
    classes: np.ndarray,
    confidence: float,
    groups: np.ndarray | None = None,
) -> dict[str, Any]:
    """Return `subgroup_rates` for codes."""
    if len(classes) == 2:
        rates = {"tpr": (y == 1, predicted), "fpr": (y == 0, predicted)}
        rates |= {"selection": (y >= 0, predicted), "precision": (predicted == 1, y)}
    else:
        rates = {f"recall_{name}": (y == k, predicted == k) for k, name in enumerate(classes)}
    n_rows = np.bincount(subgroups.codes, minlength=len(subgroups.names))
    table, z = {"subgroup": subgroups.names, "n_rows": n_rows}, ndtri((1 + confidence) / 2)
    for name, (is_counted, is_hit) in rates.items():
        totals = subgroups.totals(is_hit * 1, weight * is_counted, 2)
        n = subgroups.sizes(0 * y, weight * is_counted, 1, groups, is_hit)[:, 0]
        with np.errstate(invalid="ignore", divide="ignore"):  # A rate of no rows is NaN.
            rate = totals[:, 1] / totals.sum(1)
            centre = (n * rate + z**2 / 2) / (n + z**2)
            margin = z * np.sqrt(n * rate * (1 - rate) + z**2 / 4) / (n + z**2)
        table |= {name: rate, f"{name}_low": centre - margin, f"{name}_high": centre + margin}
    return table


def _read(
    y_true: Any,
    y_pred: Any,
    given: Any,
    sample_weight: Any,
    pos_label: Any,
    labels: Any,
    measure: Measure,
) -> tuple[Subgroups, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the subgroups, the true and the predicted codes, the weights and the classes."""
    y_true, y_pred = check_labels(y_true, "y_true"), check_labels(y_pred, "y_pred")
    check_consistent_length(y_true, y_pred)
    if labels is not None:
        check_known(y_true, labels)
    found = np.unique(np.concatenate([y_true, y_pred, y_pred[:0] if labels is None else labels]))
    classes = classes_in_order(found, pos_label, measure)
    codes = encode(y_true, classes), encode(y_pred, classes)
    return (
        Subgroups.of(given, len(y_true)),
        *codes,
        check_weights(sample_weight, len(y_true)),
        classes,
    )


@stored_as("sknondecomp.metrics")
def subgroup_rates(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    sample_weight: Any = None,
    pos_label: Any = None,
    confidence: float = 0.95,
) -> dict[str, Any]:
    """Report each subgroup's rates, with Wilson's intervals.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        The true and the predicted labels, of independent rows that the model did not train on.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        Each row's subgroup. With several columns, each combination of values is a subgroup.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.
    pos_label : label, default=None
        Needed for two classes, unless the labels are {0, 1}, {-1, 1} or booleans.
    confidence : float, default=0.95
        The confidence level of each interval.

    Returns
    -------
    dict of columns, which `pandas.DataFrame` takes
        "subgroup", "n_rows", and the rates "tpr", "fpr", "selection" and "precision". With more
        than two classes, there is one rate per class, named "recall_<class>". Each rate also has a
        column that ends in "_low" and one that ends in "_high".

    Examples
    --------
    >>> subgroup_rates([0, 1, 0, 1], [0, 1, 1, 1], sensitive_features=["a", "a", "b", "b"])["fpr"]
    array([0., 1.])
    """
    check_number("confidence", confidence, 0, 1, strict=True)
    read = _read(y_true, y_pred, sensitive_features, sample_weight, pos_label, None, FBeta())
    return rates_table(*read, confidence)


def _refuse_labels(
    y_true: Any, y_pred: Any, sample_weight: Any = None, sensitive_features: Any = None
) -> float:
    # Its signature tells scikit-learn what the scorer takes.
    raise ValueError(
        "A subgroup scorer cannot tune a threshold. Use DAMEClassifier or DUPLEClassifier."
    )


def _gap(bound: RateGap, confusion: np.ndarray, subgroups: Subgroups) -> float:
    """Return a gap, and say if any subgroup is not in it."""
    gap, n_rows = float(bound.gap(confusion)), confusion.sum(-1) @ RATES[bound.rate]
    if np.isnan(gap) or not n_rows.all():
        absent = [subgroups.names[i] for i in np.flatnonzero(n_rows == 0)]
        cause = f"The subgroups {absent[:10]} have no rows to measure the {bound.rate} on"
        result = "the score is NaN" if np.isnan(gap) else "the gap leaves them out"
        warn(
            f"{cause if absent else 'There is only one subgroup'}, so {result}. Score more rows, "
            "stratify the folds by subgroup and class, or merge small subgroups.",
            ReliabilityWarning,
        )
    return gap


class SubgroupScorer(WeightedScorer):
    """Scores a classifier's predictions by subgroup."""

    def __init__(self, measure: Any, constraints: tuple[RateGap, ...], pos_label: Any) -> None:
        super().__init__(_refuse_labels)
        self.measure, self.constraints, self.pos_label = measure, constraints, pos_label
        self._requests = {"sample_weight": True, "sensitive_features": True}

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        sensitive_features: Any = None,
    ) -> float:
        if sensitive_features is None:
            raise ValueError(
                "This score needs sensitive_features. A search passes them on only with "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        pos_label = fitted_positive(estimator) if self.pos_label is None else self.pos_label
        labels, measure = getattr(unwrap(estimator)[0], "classes_", None), self.measure
        has_bounds = isinstance(measure, RateGap) or self.constraints
        given = (
            sensitive_features,
            sample_weight,
            pos_label,
            labels,
            FBeta() if has_bounds else measure,
        )
        subgroups, *decided, classes = _read(y, estimator.predict(X), *given)
        if has_bounds and len(classes) != 2:
            raise ValueError(f"RateGap is for two classes, and there are {len(classes)}.")
        confusion = subgroups.confusion(decided[0], decided[1], decided[2], len(classes))
        if isinstance(measure, RateGap):
            return -_gap(measure, confusion, subgroups)
        excess = np.max([0, *(_gap(c, confusion, subgroups) - c.bound for c in self.constraints)])
        if excess != 0:  # This is also true of NaN.
            return -float(excess)
        if isinstance(measure, WorstSubgroup):
            inner = get_measure(measure.measure)._for_classes(classes)
            return float(inner.value(confusion[confusion.any((1, 2))]).min())
        return float(
            measure._with_order(declared_order(y))._for_classes(classes).value(confusion.sum(0))
        )


@stored_as("sknondecomp.metrics")
def make_subgroup_scorer(measure: Any, *, constraints: Any = None, pos_label: Any = None) -> Any:
    """Make a scorer that takes `sensitive_features` by metadata routing; greater is better.

    Parameters
    ----------
    measure : WorstSubgroup, RateGap, str, Measure or callable
        The score of a `WorstSubgroup` is its value, and the score of a `RateGap` is the negated
        gap. Any other measure is taken over all rows. A gap that cannot be measured gives NaN.
    constraints : list of RateGap, default=None
        If any gap exceeds its bound, the score is the largest such excess, negated.
    pos_label : label, default=None
        The positive class of a binary target. The default is the fitted model's `pos_label_`.

    Returns
    -------
    callable
        `scorer(estimator, X, y, sample_weight=None, sensitive_features=None)`.
    """
    found = measure if isinstance(measure, RateGap) else get_measure(measure)
    scorer = SubgroupScorer(found, check_constraints(constraints), pos_label)
    return scorer._made_by(
        make_subgroup_scorer, found, constraints=constraints, pos_label=pos_label
    )
