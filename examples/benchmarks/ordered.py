"""Quadratic kappa on ordered classes: the gain matrix beside tuned cut points."""

import warnings
from typing import Any

import numpy as np
from common import Log, arguments, by_set, read_table, show, use_one_thread
from lightgbm import LGBMClassifier
from scipy.optimize import minimize
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split

from sknondecomp import DAMEClassifier, PluginFClassifier
from sknondecomp.measures import CohenKappa
from sknondecomp.thresholds import tune_class_weights

KAPPA = CohenKappa("quadratic")


def cut_points(y: np.ndarray, held_out: np.ndarray, proba: np.ndarray) -> np.ndarray:
    """Cut the expected class where Nelder-Mead finds the best kappa, as competitors do."""
    levels = np.arange(proba.shape[1])

    def loss(cuts: np.ndarray) -> float:
        cells = y * len(levels) + np.digitize(held_out @ levels, np.sort(cuts))
        return -KAPPA.value(np.bincount(cells, minlength=len(levels) ** 2).reshape(len(levels), -1))

    starts = (
        levels[:-1] + 0.5,
        np.quantile(held_out @ levels, np.bincount(y).cumsum()[:-1] / len(y)),
    )
    best = min((minimize(loss, each, method="Nelder-Mead") for each in starts), key=lambda r: r.fun)
    return np.digitize(proba @ levels, np.sort(best.x))


def run(method: str, data: list[Any], seed: int) -> dict[str, float]:
    """Tune each rule on the same out-of-fold probabilities."""
    X, X_test, y, y_test = data
    if method == "network":
        model = DAMEClassifier(measure=KAPPA, random_state=seed).fit(X, y)
        held_out, proba, ours = (
            model.out_of_fold_proba_,
            model.predict_proba(X_test),
            model.predict(X_test),
        )
    else:
        trees = LGBMClassifier(num_leaves=10, learning_rate=0.07, n_estimators=60, reg_lambda=3)
        trees.set_params(n_jobs=1, verbose=-1, random_state=seed)
        folds = StratifiedKFold(4, shuffle=True, random_state=seed)
        held_out = cross_val_predict(trees, X, y, cv=folds, method="predict_proba")
        proba = trees.fit(X, y).predict_proba(X_test)
        ours = PluginFClassifier("precomputed", measure=KAPPA).fit(held_out, y).predict(proba)
    rules = {
        "argmax": proba.argmax(1),
        "class weights": (proba * tune_class_weights(y, held_out, measure=KAPPA)).argmax(1),
        "cut points": cut_points(y, held_out, proba),
        "gain matrix": ours,
    }
    return {
        name: cohen_kappa_score(y_test, each, weights="quadratic") for name, each in rules.items()
    }


def main() -> None:
    """Run what is missing from the log, then print the tables."""
    sets = ["wvs", "diamonds", "bfi", "beps"]
    args = arguments(__doc__, sets=sets, seeds=[0, 1, 2], methods=["LightGBM", "network"])
    use_one_thread()
    warnings.simplefilter("ignore")
    log = Log(args.results, "ordered")
    for method in args.methods:
        for name in args.sets:
            X, y = read_table(args.data, name, "ordered")
            X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
            for seed in args.seeds:
                data = train_test_split(X, y, test_size=0.4, stratify=y, random_state=seed)
                log.run({"set": name, "seed": seed, "model": method}, run, method, data, seed)
        results = log.take().drop(columns="model")
        show(method, by_set(results.melt(["set", "seed"], var_name="method"), "value"))
        lead = results["gain matrix"] - results["cut points"]
        print(f"\nThe lead is {lead.mean():.4f}, with a standard error of {lead.sem():.4f}.")


if __name__ == "__main__":
    main()
