"""The tabular peers, at their default parameters."""

from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

PEERS = {
    "LogisticRegression": lambda seed: LogisticRegression(max_iter=1000),
    "MLP": lambda seed: MLPClassifier(random_state=seed),
    "HistGradientBoosting": lambda seed: HistGradientBoostingClassifier(random_state=seed),
    "LightGBM": lambda seed: LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1),
    "RandomForest": lambda seed: RandomForestClassifier(200, oob_score=True, random_state=seed),
}

# Written from the rates, so that the peers and the scores owe nothing to this library.
MEASURES = {
    "f1": lambda tpr, tnr, p: 2 * p * tpr / (p + p * tpr + (1 - p) * (1 - tnr)),
    "min_tpr_tnr": lambda tpr, tnr, p: np.minimum(tpr, tnr),
    "q_mean": lambda tpr, tnr, p: 1 - np.sqrt(((1 - tpr) ** 2 + (1 - tnr) ** 2) / 2),
}


def preprocessor() -> Any:
    """Return median imputation with indicators, scaling and one-hot encoding."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )


def fit_peer(name: str, X: Any, y: Any, seed: int) -> tuple[Any, np.ndarray]:
    """Return a peer fitted on all rows, and its out-of-fold probabilities."""
    model = make_pipeline(preprocessor(), PEERS[name](seed)).fit(X, y)
    if name == "RandomForest":
        return model, model[-1].oob_decision_function_
    folds = StratifiedKFold(3 if name == "MLP" else 5, shuffle=True, random_state=seed)
    held_out = cross_val_predict(
        model[-1], model[0].transform(X), y, cv=folds, method="predict_proba"
    )
    return model, held_out


def best_threshold(measure: str, y: np.ndarray, scores: np.ndarray) -> float:
    """Return the threshold at which a measure is greatest."""
    fpr, tpr, thresholds = roc_curve(y, scores, drop_intermediate=False)
    return thresholds[MEASURES[measure](tpr, 1 - fpr, y.mean()).argmax()]


def evaluate(measure: str, y: np.ndarray, predicted: np.ndarray) -> float:
    """Return a measure of 0/1 predictions."""
    tpr, fpr = predicted[y == 1].mean(), predicted[y == 0].mean()
    return float(MEASURES[measure](tpr, 1 - fpr, y.mean()))
