import pytest
from helpers import ALL, NETWORKS, quick
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from sknondecomp import BlendClassifier, PluginFClassifier
from sknondecomp.baselines import CrossEntropyClassifier, StructANNClassifier
from sknondecomp.extreme import FastXMLClassifier, PLTClassifier
from sknondecomp.tables import TableTransformer

SHORT = {"batch_size": 16, "pretrain_epochs": 1}
ESTIMATORS = [
    *(quick(kind, **SHORT) if hasattr(kind, "partial_fit") else quick(kind) for kind in ALL),
    PluginFClassifier(LogisticRegression(), cv=2),
    BlendClassifier([LogisticRegression(), DecisionTreeClassifier(max_depth=2)], cv=2),
    TableTransformer(),
    PLTClassifier(),
    FastXMLClassifier(n_estimators=10),
]


def waived(estimator):
    """Waive only what scikit-learn waives for SGDClassifier and its threshold classifiers."""
    stochastic = "As for SGDClassifier: folds and batches differ when rows are repeated."
    checks = {
        f"check_sample_weight_equivalence_on_{kind}_data": stochastic
        for kind in ("dense", "sparse")
    }
    plain = CrossEntropyClassifier | StructANNClassifier | PLTClassifier | FastXMLClassifier
    if not isinstance(estimator, plain | BlendClassifier):
        checks["check_classifiers_train"] = (
            "As for TunedThresholdClassifierCV: predict is not the argmax of predict_proba."
        )
    return checks


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=waived)
def test_scikit_learn_check(estimator, check):
    is_variant = getattr(check, "keywords", {}).get("readonly_memmap")
    if is_variant and isinstance(estimator, tuple(NETWORKS[1:])):
        pytest.skip("These read their input as DAMEClassifier does.")
    check(estimator)
