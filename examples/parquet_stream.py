"""Stream a partitioned Parquet data set through `partial_fit`, one partition in memory.

Needs the extra `dask`. The data is generated.
"""

import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd

from sknondecomp import DAMEClassifier


def payments(n_rows: int, seed: int) -> pd.DataFrame:
    """Generate payments, of which large ones on the web are often fraud."""
    rng = np.random.default_rng(seed)
    amount, channel = rng.lognormal(3, 1, n_rows), rng.choice(["shop", "web", "phone"], n_rows)
    fraud = rng.random(n_rows) < np.where((amount > 60) & (channel == "web"), 0.8, 0.005)
    return pd.DataFrame({"amount": amount, "channel": channel, "fraud": fraud})


model, test = DAMEClassifier(random_state=0), payments(10_000, seed=1)
with tempfile.TemporaryDirectory() as folder:
    dd.from_pandas(payments(30_000, seed=0), npartitions=6).to_parquet(folder)
    for number, partition in enumerate(dd.read_parquet(folder).partitions, 1):
        chunk = partition.compute()
        model.partial_fit(chunk.drop(columns="fraud"), chunk["fraud"], classes=[False, True])
        score = model.score(test.drop(columns="fraud"), test["fraud"])
        print(f"partition {number}: test F1 {score:.3f} at threshold {model.threshold_:.2f}")
