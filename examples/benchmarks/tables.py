"""F1, min(TPR, TNR), Q-mean and fit time on binary tables, beside the peers."""

import warnings
from typing import Any

import numpy as np
from careful import CarefulLightGBM, catboost_scores, tf_idf_scores
from common import (
    SUITE,
    Log,
    arguments,
    by_set,
    read_table,
    show,
    split,
    timed,
    use_one_thread,
)
from peers import MEASURES, PEERS, best_threshold, evaluate, fit_peer
from sklearn.metrics import average_precision_score

import sknondecomp
from sknondecomp._data import OutOfFoldScores, Target
from sknondecomp._decision import RuleConfig, fit_rule

OURS = ["sknondecomp", "PluginF", "blend", "thorough"]
BOOSTERS = ["careful LightGBM", "CatBoost"]
SCORES = {"CatBoost": catboost_scores, "TF-IDF": tf_idf_scores}


def run_peer(name: str, data: tuple[Any, ...], seed: int) -> dict[str, float]:
    """Score a peer with the best out-of-fold threshold for each measure."""
    X_train, X_test, y_train, y_test = data

    def fit_and_score() -> tuple[np.ndarray, np.ndarray]:
        if name in SCORES:
            return SCORES[name](X_train, y_train, X_test, seed)
        model, held_out = fit_peer(name, X_train, y_train, seed)
        return held_out[:, 1], model.predict_proba(X_test)[:, 1]

    (held_out, scores), seconds = timed(fit_and_score)
    result = {"seconds": seconds}
    for measure in MEASURES:
        threshold = best_threshold(measure, y_train, held_out)
        result[measure] = evaluate(measure, y_test, scores >= threshold)
    return result


def tuned_on(held_out: OutOfFoldScores, logits: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Score test logits under this library's calibration and threshold, for each measure."""
    target, result = Target(np.array([0, 1]), positive=1), {}
    for measure in MEASURES:
        rule = fit_rule(RuleConfig(target, measure, "expected", 0), held_out)
        result[measure] = evaluate(measure, y, rule.decide(rule.calibration(logits)))
    return result


def run_careful(name: str, data: tuple[Any, ...], seed: int) -> dict[str, float]:
    """Score careful LightGBM, which gets our threshold rule."""
    X_train, X_test, y_train, y_test = data
    model = CarefulLightGBM(seed)
    logits, seconds = timed(lambda: model.fit(X_train, y_train).logits(X_test))
    held_out = OutOfFoldScores(model.held_out[:, None], y_train, np.ones(len(y_train)))
    return {"seconds": seconds} | tuned_on(held_out, logits[:, None], y_test)


def run_blend(members: str | None, data: tuple[Any, ...], seed: int) -> dict[str, float]:
    """Fit one blend, which is the same for every measure, and retune it for each."""
    X_train, X_test, y_train, y_test = data
    model = sknondecomp.PluginFClassifier(sknondecomp.BlendClassifier(members), random_state=seed)
    result = {"seconds": timed(lambda: model.fit(X_train, y_train).predict(X_test))[1]}
    result["average precision"] = average_precision_score(y_test, model.predict_proba(X_test)[:, 1])
    for measure in MEASURES:
        predicted = model.set_params(measure=measure).update_threshold().predict(X_test)
        result[measure] = evaluate(measure, y_test, predicted)
    return result


def run_ours(name: str, data: tuple[Any, ...], seed: int) -> dict[str, float]:
    """Fit one estimator for each measure. The seconds are those of F1, with prediction."""
    X_train, X_test, y_train, y_test = data
    models = {
        "f1": sknondecomp.DAMEClassifier(),
        "min_tpr_tnr": sknondecomp.DUPLEClassifier(),
        "q_mean": sknondecomp.DUPLEClassifier(measure="q_mean"),
    }
    if name == "PluginF":
        models = {"f1": sknondecomp.PluginFClassifier()}
    if name in ("blend", "thorough"):
        return run_blend(None if name == "blend" else name, data, seed)

    def fit_and_predict(model: Any) -> np.ndarray:
        return model.set_params(random_state=seed).fit(X_train, y_train).predict(X_test)

    result: dict[str, float] = {}
    for measure, model in models.items():
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            predicted, seconds = timed(fit_and_predict, model)
        if not result:
            ranking = average_precision_score(y_test, model.predict_proba(X_test)[:, 1])
            result = {"seconds": seconds, "average precision": ranking}
        result[measure] = evaluate(measure, y_test, predicted)
        result["warnings"] = result.get("warnings", 0) + len(heard)
    return result


JOBS = {"careful LightGBM": run_careful}


def main() -> None:
    """Run what is missing from the log, then print the tables."""
    args = arguments(__doc__, sets=SUITE, seeds=[0, 1, 2], methods=[*OURS, *BOOSTERS, *PEERS])
    use_one_thread()
    warnings.simplefilter("ignore")
    log = Log(args.results, "tables")
    for seed in args.seeds:
        for name in args.sets:
            data = split(*read_table(args.data, name), seed)
            for method in args.methods:
                key = {"set": name, "seed": seed, "method": method}
                job = run_ours if method in OURS else JOBS.get(method, run_peer)
                log.run(key, job, method, data, seed)
    results = log.take()
    for column in results.columns[3:]:
        show(column, by_set(results.astype({column: float}), column))


if __name__ == "__main__":
    main()
