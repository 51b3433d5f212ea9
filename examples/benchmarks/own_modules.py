"""A bare module in an estimator, beside a plain loop on log loss with a tuned rule."""

import time
import warnings

import losses
import torch
from common import Log, arguments, by_set, show, use_one_thread
from network_tasks import TASKS, Task

from sknondecomp import DAMEClassifier, DUPLEClassifier


def run_loop(task: Task, seed: int) -> dict[str, float]:
    """Train with the task's own recipe."""
    found = losses.run(task, "log loss", seed)
    return {"score": found["tuned"], "seconds": found["seconds"]}


def run_estimator(task: Task, seed: int) -> dict[str, float]:
    """Train with default parameters, and one held-out fifth."""
    torch.manual_seed(seed)
    kind = DUPLEClassifier if task.n_classes > 2 else DAMEClassifier
    model, start = kind(module=task.module(), cv=0.2, random_state=seed), time.process_time()
    with warnings.catch_warnings(record=True) as heard:
        model.fit(task.X, task.y)
    found = {"seconds": time.process_time() - start, "steps": model.history_[-1]["steps"]}
    score = model.score(task.X_test, task.y_test, task.test_weight)
    return found | {"score": score, "warnings": len(heard)}


def main() -> None:
    """Run what is missing from the log, then print the tables."""
    sets, jobs = (
        ["shirts", "digits", "long_tail", "coats"],
        {"estimator": run_estimator, "loop": run_loop},
    )
    args = arguments(__doc__, sets=sets, seeds=[0, 1, 2], methods=[*jobs])
    use_one_thread()
    log = Log(args.results, "own_modules")
    for seed in args.seeds:
        for name in args.sets:
            task = TASKS[name](args.data, seed)
            for method in args.methods:
                log.run({"set": name, "seed": seed, "method": method}, jobs[method], task, seed)
    results = log.take()
    for column in ("score", "seconds"):
        show(column, by_set(results, column))


if __name__ == "__main__":
    main()
