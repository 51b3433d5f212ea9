"""One fit in two processes, beside the same fit in one. It needs two idle cores."""

import multiprocessing
import tempfile
from pathlib import Path
from typing import Any

from common import Log, arguments, read_table, show, timed, use_one_thread
from sklearn.model_selection import train_test_split
from torch import Tensor, distributed, nn

from sknondecomp import DUPLEClassifier


def heavy(n_features: int, n_outputs: int) -> nn.Module:
    """Return a module with about half a million parameters."""
    hidden = [layer for _ in range(2) for layer in (nn.Linear(512, 512), nn.ReLU())]
    return nn.Sequential(nn.Linear(n_features, 512), nn.ReLU(), *hidden, nn.Linear(512, n_outputs))


HEAVY = {"module": heavy, "preprocess": True, "batch_size": 4096, "cv": 0.05}
MODELS = {
    "DUPLE": DUPLEClassifier(),
    "DUPLE, heavy module": DUPLEClassifier(pretrain_epochs=1, max_epochs=1, **HEAVY),
}


def process(data: Path, method: str, rank: int, size: int, folder: str) -> dict[str, Any]:
    """Fit on a shard of 300,000 rows of cod_rna, and score the other rows."""
    use_one_thread()
    X, y = read_table(data, "cod_rna")
    X, X_test, y, y_test = train_test_split(X, y, train_size=300_000, random_state=0)
    DUPLEClassifier(cv=2, pretrain_epochs=1).fit(X[:200], y[:200])  # which imports what it needs
    sent, all_reduce = [0], distributed.all_reduce

    def counting(tensor: Tensor, *args: Any, **kwargs: Any) -> None:
        sent.append(tensor.nbytes)
        all_reduce(tensor, *args, **kwargs)

    if size > 1:
        distributed.init_process_group(
            "gloo", Path(folder, "meeting").as_uri(), rank=rank, world_size=size
        )
        distributed.all_reduce = counting
    model = MODELS[method].set_params(distributed=size > 1, random_state=0)
    seconds = timed(model.fit, X[rank::size], y[rank::size])[1]
    a_step = sum(sent) / model.history_[-1]["steps"]
    return {"measure": model.score(X_test, y_test), "fit, s": seconds, "kB a step": a_step / 1000}


def run(data: Path, method: str, size: int) -> dict[str, Any]:
    """Return the first process's result."""
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(size) as pool,
    ):
        return pool.starmap(
            process, [(data, method, rank, size, folder) for rank in range(size)], 1
        )[0]


def main() -> None:
    """Run what is missing from the log, then print the table."""
    args = arguments(__doc__, methods=[*MODELS])
    log = Log(args.results, "data_parallel")
    for method in args.methods:
        for size in (1, 2):
            log.run({"method": method, "processes": size}, run, args.data, method, size)
    show("cod_rna", log.take(), 4)


if __name__ == "__main__":
    main()
