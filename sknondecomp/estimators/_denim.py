"""DENIM: primal-dual training for a measure of quantification."""

from dataclasses import dataclass
from functools import partial

from sknondecomp._data import Target
from sknondecomp._decision import RuleConfig
from sknondecomp._storage import stored_as
from sknondecomp._training.network.params import Objective
from sknondecomp._utils.validation import check_dual_params
from sknondecomp.estimators._network import NetworkEstimator, takes_prefixes
from sknondecomp.estimators._quantifier import QuantifierMixin
from sknondecomp.measures._names import MeasureLike, get_measure_of_family


@stored_as("sknondecomp")
@takes_prefixes
@dataclass(kw_only=True, repr=False, eq=False)
class DENIMQuantifier(QuantifierMixin, NetworkEstimator):
    """A network that estimates prevalences, even after they have shifted.

    After pre-training on log loss, DENIM (Sanyal et al. 2018) trains for a nested
    concave measure such as KLD. That alone does not correct for a shift, so `quantify`
    adjusts by rates measured on held-out rows. `predict` still labels single rows.

    Parameters
    ----------
    measure : str, Measure or callable, default="kld"
        "kld", "bakld", "nss", "q_measure", a nested concave measure object, or a
        function of the confusion matrix.
    adjust : {"auto", "acc", "pacc", "emq", "hdy", "kdey", "groups", None}, default="auto"
        How to correct for the classifier's errors; see `sknondecomp.prevalence.Adjuster`. "groups"
        learns how far to trust the correction from natural samples, such as weeks, which you pass
        to `fit` as `groups`. "auto" does that too if there are at least 8 groups with 25 rows or
        more. Without such groups, "auto" checks whether a sample's features look as they did in
        training. If they do not, it corrects less and widens the intervals. None applies no
        correction, which is DENIM as published.
    reward : {"count", "sigmoid"}, default="count"
        How the running class rates are measured. "count" counts hard predictions, which the paper
        calls DENIM-NS, and "sigmoid" averages the sigmoids of the logits. With `adjust=None`,
        `quantify` likewise counts predictions or averages probabilities.
    decay : "auto" or float, default="auto"
        The factor by which earlier batches are discounted in the running rates at each step. With 1
        they are never discounted, as published. "auto" remembers about 40 rows of each class. It
        also adds 0.3 times the accuracy to the measure, so that training does not follow noise once
        the prevalences match.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, 6, weights=[0.85], class_sep=2, random_state=0)
    >>> model = DENIMQuantifier(random_state=0).fit(X[::2], y[::2])
    >>> positives = X[1::2][y[1::2] == 1]
    >>> bool(model.quantify(positives)[1] > 0.8)
    True
    """

    measure: MeasureLike = "kld"
    adjust: str | None = "auto"
    reward: str = "count"
    decay: float | str = "auto"

    def _rule_config(self, target: Target, seed: int) -> RuleConfig:
        return self._quantifier_config(target, seed, "pcc" if self.reward == "sigmoid" else "cc")

    def _check_params(self) -> None:
        super()._check_params()
        get_measure_of_family(self.measure, "nested concave")
        check_dual_params(self.reward, self.decay)
        self._warn_if_unused("decay", *(["reward"] if self.adjust else []))

    def _objective(self) -> Objective:
        from sknondecomp.nn import DENIMCriterion

        return Objective(
            partial(DENIMCriterion, reward=self.reward, decay=self.decay, auto_update=False)
        )
