"""What a search of ten candidates gains on the default, chosen by F1 or by average precision."""

import warnings
from typing import Any

import numpy as np
from common import FIELD, SUITE, Log, arguments, read_table, show, split, timed, use_one_thread
from sklearn.base import clone
from sklearn.metrics import average_precision_score
from sklearn.model_selection import RandomizedSearchCV, StratifiedKFold

from sknondecomp import DAMEClassifier
from sknondecomp.metrics import f1_scorer
from sknondecomp.model_selection import search_space

SCORERS = {"F1": f1_scorer, "AP": "average_precision"}


def run(data: tuple[Any, ...], seed: int) -> dict[str, float]:
    """Search once with both scorers, and score the default and each choice on the test rows."""
    X, X_test, y, y_test = data
    model = DAMEClassifier(random_state=seed)
    search = RandomizedSearchCV(
        model,
        search_space(model),
        scoring=SCORERS,
        cv=StratifiedKFold(2, shuffle=True, random_state=seed),
        refit=False,
        random_state=seed,
    )
    result, found = {"seconds": timed(search.fit, X, y)[1]}, search.cv_results_
    choices = {f"by {s}": found["params"][np.argmax(found[f"mean_test_{s}"])] for s in SCORERS}
    for name, params in ({"default": {}} | choices).items():
        fitted = clone(model).set_params(**params).fit(X, y)
        result[f"F1, {name}"] = fitted.score(X_test, y_test)
        result[f"AP, {name}"] = average_precision_score(y_test, fitted.predict_proba(X_test)[:, 1])
    return result


def main() -> None:
    """Run what is missing from the log, then print the table."""
    args = arguments(__doc__, sets=FIELD + SUITE, seeds=[0])
    use_one_thread()
    warnings.simplefilter("ignore")
    log = Log(args.results, "search")
    for seed in args.seeds:
        for name in args.sets:
            log.run(
                {"set": name, "seed": seed}, run, split(*read_table(args.data, name), seed), seed
            )
    table = log.take().drop(columns="seed").groupby("set", sort=False).mean()
    table.loc["mean"] = table.mean()
    show("Test scores", table)


if __name__ == "__main__":
    main()
