"""Training on the past and scoring the next rows, with forecasts and updates, beside LightGBM."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from careful import CarefulLightGBM, date_columns, with_date_parts
from common import Log, arguments, by_set, read_table, show, timed, use_one_thread
from lightgbm import LGBMClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import TimeSeriesSplit, TunedThresholdClassifierCV
from sklearn.utils import shuffle
from tables import tuned_on

from sknondecomp import DAMEClassifier
from sknondecomp._data import OutOfFoldScores

SETS = """bank_marketing claim_fraud electricity jdt_commits pakdd_credit rain seismic_bumps
taxi_cancel""".split()  # noqa: SIM905
DATES = {"taxi_cancel": "booking_created", "jdt_commits": "commitdate", "alexa_reviews": "date"}
METHODS = ["default", "forward", "careful LightGBM", "tuned LightGBM"]
WITH_DATES = ["no dates", "time=, shuffled", "shuffled", "stray date"]
CUTS, TEST_FRACTION, MAX_ROWS = (0.55, 0.7, 0.85), 0.15, 20_000


def in_time_order(data: Any, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table, the oldest row first."""
    if name in ("electricity", "rain"):
        frame = pd.read_csv(next((data / "shift").glob(f"{name}.*")))
        y = frame.target.to_numpy()
        return frame.drop(columns=["sample", "target"]), 1 - y if name == "electricity" else y
    X, y = read_table(data, name)
    order = (
        np.argsort(pd.to_datetime(X[DATES[name]]), stable=True) if name in DATES else slice(None)
    )
    return X.drop(columns="duration", errors="ignore").iloc[order], y[order]


def cuts(X: pd.DataFrame, y: np.ndarray) -> Iterator[tuple[float, tuple[Any, ...]]]:
    """Yield each cut, with the rows before it and the next ones."""
    for cut in CUTS:
        at = int(cut * len(y))
        train, test = slice(max(at - MAX_ROWS, 0), at), slice(at, at + int(TEST_FRACTION * len(y)))
        yield cut, (X[train], X[test], y[train], y[test])


def run_ours(method: str, data: tuple[Any, ...], seed: int) -> dict[str, float]:
    """Score the network, its forecasts, and an update without labels."""
    X, X_test, y, y_test = data
    time = next((name for name in DATES.values() if name in X), None)
    model = DAMEClassifier(
        cv=TimeSeriesSplit(3) if method == "forward" else "auto", random_state=seed
    )
    if method == "no dates":
        model.set_params(column_kinds=dict.fromkeys(date_columns(X), "drop"))
    if "shuffled" in method:
        X, y = shuffle(X, y, random_state=seed)
        model.set_params(time=time if "time=" in method else None)
    if method == "stray date":
        X = X.assign(**{time: pd.to_datetime(X[time])})
        X_test = X_test.assign(**{time: pd.to_datetime(X_test[time])})
        X.iloc[len(X) // 2, X.columns.get_loc(time)] = pd.Timestamp("2099-01-01")
    seconds = timed(model.fit, X, y)[1]
    score, (value, low, high) = model.score(X_test, y_test), model.expected_score()
    _, low_with_X, high_with_X = model.expected_score(X_test)
    return {
        "F1": score,
        "seconds": seconds,
        "forecast error": abs(value - score),
        "covered": 1.0 * (low <= score <= high),
        "width": high - low,
        "covered with X": 1.0 * (low_with_X <= score <= high_with_X),
        "width with X": high_with_X - low_with_X,
        "gain of update": copy.copy(model).update_threshold(X_test).score(X_test, y_test) - score,
    }


def run_careful(method: str, data: tuple[Any, ...], seed: int) -> dict[str, float]:
    """Score careful LightGBM, with shuffled folds and our threshold rule."""
    X, X_test, y, y_test = data
    model, seconds = timed(CarefulLightGBM(seed).fit, X, y)
    held_out = OutOfFoldScores(model.held_out[:, None], y, np.ones(len(y)))
    return {
        "F1": tuned_on(held_out, model.logits(X_test)[:, None], y_test)["f1"],
        "seconds": seconds,
    }


def run_tuned(method: str, data: tuple[Any, ...], seed: int) -> dict[str, float]:
    """Score default LightGBM under scikit-learn's tuner, on forward splits."""
    X, X_test, y, y_test = data
    both = with_date_parts(pd.concat([X, X_test]), date_columns(X))
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude=["number", "bool"]), "category"))
    trees = LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1)
    model = TunedThresholdClassifierCV(trees, scoring="f1", cv=TimeSeriesSplit(3))
    seconds = timed(model.fit, both[: len(y)], y)[1]
    return {"F1": f1_score(y_test, model.predict(both[len(y) :])), "seconds": seconds}


def main() -> None:
    """Run what is missing from the log, then print the tables."""
    args = arguments(__doc__, sets=SETS, seeds=[0], methods=METHODS + WITH_DATES)
    use_one_thread()
    warnings.simplefilter("ignore")
    log, jobs = Log(args.results, "later"), {METHODS[2]: run_careful, METHODS[3]: run_tuned}
    for seed in args.seeds:
        for name in args.sets:
            for cut, data in cuts(*in_time_order(args.data, name)):
                for method in (m for m in args.methods if m not in WITH_DATES or name in DATES):
                    key = {"set": name, "seed": seed, "cut": cut, "method": method}
                    log.run(key, jobs.get(method, run_ours), method, data, seed)
    results = log.take()
    for column in results.columns[4:]:
        show(column, by_set(results, column))


if __name__ == "__main__":
    main()
