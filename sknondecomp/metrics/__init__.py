"""Score functions, and scorers for GridSearchCV and cross_validate.

Every scorer is called as `scorer(estimator, X, y, sample_weight=None)`, and greater is
better: the scorers of errors return minus the error. The ready ones are `f1_scorer`,
`min_tpr_tnr_scorer`, `q_mean_scorer`, `macro_f1_scorer` and `micro_f1_scorer` for labels, and
`kld_scorer`, `nkld_scorer`, `ae_scorer`, `rae_scorer` and `se_scorer` for prevalences.
"""

from sknondecomp.metrics._classification import measure_score, min_tpr_tnr_score, q_mean_score
from sknondecomp.metrics._costs import make_cost_scorer, mean_cost
from sknondecomp.metrics._multilabel import macro_f_score, micro_f_score
from sknondecomp.metrics._quantification import ae, kld, nkld, rae, se
from sknondecomp.metrics._ranking import label_propensities, ndcg_at_k, precision_at_k, recall_at_k
from sknondecomp.metrics._scorers import (
    ae_scorer,
    f1_scorer,
    kld_scorer,
    macro_f1_scorer,
    make_measure_scorer,
    make_quantification_scorer,
    make_ranking_scorer,
    micro_f1_scorer,
    min_tpr_tnr_scorer,
    nkld_scorer,
    q_mean_scorer,
    rae_scorer,
    se_scorer,
)
from sknondecomp.metrics._subgroups import make_subgroup_scorer, subgroup_rates

__all__ = [
    "ae",
    "ae_scorer",
    "f1_scorer",
    "kld",
    "kld_scorer",
    "label_propensities",
    "macro_f1_scorer",
    "macro_f_score",
    "make_cost_scorer",
    "make_measure_scorer",
    "make_quantification_scorer",
    "make_ranking_scorer",
    "make_subgroup_scorer",
    "mean_cost",
    "measure_score",
    "micro_f1_scorer",
    "micro_f_score",
    "min_tpr_tnr_score",
    "min_tpr_tnr_scorer",
    "ndcg_at_k",
    "nkld",
    "nkld_scorer",
    "precision_at_k",
    "q_mean_score",
    "q_mean_scorer",
    "rae",
    "rae_scorer",
    "recall_at_k",
    "se",
    "se_scorer",
    "subgroup_rates",
]
