"""A linear model trained by DAME, beside logistic regression with a tuned threshold."""

from typing import Any

import torch
from common import SUITE, Log, arguments, by_set, read_table, show, split, use_one_thread
from peers import evaluate, preprocessor
from tables import run_peer

from sknondecomp import DAMEClassifier


def run(method: str, data: tuple[Any, ...], seed: int) -> dict[str, float]:
    """Return one method's test F1."""
    if method == "LogisticRegression":
        return {"f1": run_peer(method, data, seed)["f1"]}
    X_train, X_test, y_train, y_test = data
    prepare = preprocessor().fit(X_train)
    X_train, X_test = prepare.transform(X_train), prepare.transform(X_test)
    torch.manual_seed(seed)
    model = DAMEClassifier(module=torch.nn.Linear(X_train.shape[1], 1), random_state=seed)
    return {"f1": evaluate("f1", y_test, model.fit(X_train, y_train).predict(X_test))}


def main() -> None:
    """Run what is missing from the log, then print the table."""
    args = arguments(__doc__, sets=SUITE, seeds=[0])
    use_one_thread()
    log = Log(args.results, "linear")
    for seed in args.seeds:
        for name in args.sets:
            data = split(*read_table(args.data, name), seed)
            for method in ("DAME, linear", "LogisticRegression"):
                log.run({"set": name, "seed": seed, "method": method}, run, method, data, seed)
    show("Test F1", by_set(log.take(), "f1"))


if __name__ == "__main__":
    main()
