"""Maximise profit from a cost matrix, with one plain function, on generated data."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from sknondecomp import DAMEClassifier, PluginFClassifier
from sknondecomp.metrics import make_measure_scorer

# What each action (column) earns from each kind of order (row).
PAYOFF = np.array(
    [
        # ship, ask for a deposit, refuse
        [10, 4, 0],  # pays
        [-20, 3, 0],  # pays late
        [-150, -40, 0],  # fraud
    ]
)


def profit(confusion: np.ndarray) -> float:
    """Return the mean profit of an order; `confusion` holds shares of the sample."""
    return (confusion * PAYOFF).sum()


X, y = make_classification(
    4000, 8, n_informative=5, n_classes=3, weights=[0.85, 0.1, 0.05], random_state=0
)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
scorer = make_measure_scorer(profit)
for name, model in {
    "logistic regression": LogisticRegression(),
    "the same, tuned": PluginFClassifier(LogisticRegression(), measure=profit, random_state=0),
    "DAMEClassifier": DAMEClassifier(measure=profit, random_state=0),
}.items():
    print(f"{name:22}{scorer(model.fit(X_train, y_train), X_test, y_test):6.2f} an order")
