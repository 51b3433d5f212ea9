import gc
import os
import random

# Before the libraries load: the tests run in two processes, each on one thread.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[name] = "1"
os.environ["MPLBACKEND"] = "Agg"
gc.set_threshold(50_000)  # With so many libraries loaded, frequent collections are slow.

import numpy as np  # noqa: E402
import pytest  # noqa: E402
import torch  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
SEEDS, default_rng = random.Random(0), np.random.default_rng
np.random.default_rng = lambda seed=None: default_rng(
    SEEDS.getrandbits(64) if seed is None else seed
)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Make unseeded modules and fits the same in every run, whichever tests came before."""
    SEEDS.seed(0)
    np.random.seed(0)  # noqa: NPY002
    torch.default_generator.manual_seed(0)
