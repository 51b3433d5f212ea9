"""DENIM's mixed loss beside log loss in a plain loop, by the error of estimated prevalences."""

import numpy as np
import torch
from common import Log, arguments, by_set, show, use_one_thread
from losses import loss_for
from network_tasks import PADDING, TASKS, Task

from sknondecomp.nn import DENIMCriterion

SHIFTS = np.array([0.25, 0.5, 1, 2, 4])


def rates(module: torch.nn.Module, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the false and the true positive rate at a logit of 0."""
    with torch.no_grad():
        flagged = torch.cat([*map(module, torch.as_tensor(X).split(256))]).numpy() > 0
    return np.array([flagged.reshape(y.shape)[y == k].mean() for k in (0, 1)])


def run(task: Task, method: str, seed: int) -> dict[str, float]:
    """Return the mean relative error at multiples of the training prevalence, in large samples."""
    loss = loss_for(method, task) if method == "log loss" else DENIMCriterion(surrogate=method)
    module, held_out = task.train(loss, seed), np.s_[task.n_trained :]
    known = rates(module, task.X[held_out], task.y[held_out])
    truth = task.y[task.y != PADDING].mean() * SHIFTS
    counted = np.c_[1 - truth, truth] @ rates(module, task.X_test, task.y_test)
    adjusted = ((counted - known[0]) / max(np.ptp(known), 1e-9)).clip(0, 1)
    estimates = {"counted": counted, "adjusted": adjusted}
    return {name: float(np.mean(abs(each / truth - 1))) for name, each in estimates.items()}


def main() -> None:
    """Run what is missing from the log, then print the tables."""
    sets, methods = ["shirts", "digits", "cracks", "entities"], ["mixed", "sigmoid", "log loss"]
    args = arguments(__doc__, sets=sets, seeds=[0, 1, 2], methods=methods)
    use_one_thread()
    log = Log(args.results, "counting")
    for seed in args.seeds:
        for name in args.sets:
            task = TASKS[name](args.data, seed)
            for method in args.methods:
                log.run({"set": name, "seed": seed, "method": method}, run, task, method, seed)
    results = log.take()
    for column in ("counted", "adjusted"):
        show(column, by_set(results, column))


if __name__ == "__main__":
    main()
