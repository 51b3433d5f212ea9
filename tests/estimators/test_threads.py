"""Cores are used within the user's limits, and never change a result."""

import threading

import joblib
import numpy as np
import pytest
import torch
from helpers import Net, blobs
from skorch.callbacks import Callback
from threadpoolctl import threadpool_info, threadpool_limits

from sknondecomp import DAMEClassifier
from sknondecomp._predictors.tabular import TabularWeights
from sknondecomp._utils.threads import allowed_threads, one_blas_thread

pytestmark = pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")

X, y = blobs(2000, n_features=12)
MANY = np.random.default_rng(0).normal(size=(40_000, 12))


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    with threadpool_limits(2):
        torch.set_num_threads(2)
        yield
    torch.set_num_threads(before)


def blas_limits():
    pools = (pool for pool in threadpool_info() if pool.get("threading_layer") == "pthreads")
    return {pool["num_threads"] for pool in pools} or pytest.skip("no BLAS has threads of its own")


def callers(owner, name, monkeypatch):
    """Return a set that fills with the threads which call a method."""
    seen, method = set(), getattr(owner, name)

    def noted(*args):
        seen.add(threading.get_ident())
        return method(*args)

    monkeypatch.setattr(owner, name, noted)
    return seen


def test_two_threads_fit_and_predict_as_one_does(request, monkeypatch):
    seen = callers(TabularWeights, "member_logits", monkeypatch)
    alone = DAMEClassifier(cv=3, random_state=0).fit(X, y)
    expected = alone.predict_proba(MANY)
    assert seen == {threading.get_ident()}
    request.getfixturevalue("two_threads")
    np.testing.assert_allclose(alone.predict_proba(MANY), expected, atol=1e-12)
    assert len(seen) == 3
    together = DAMEClassifier(cv=3, random_state=0).fit(X, y)
    np.testing.assert_allclose(together.predict_proba(MANY), expected, atol=1e-3)


def test_equal_rows_tie_wherever_they_stand():
    model = DAMEClassifier(random_state=0).fit(X, y)
    assert np.ptp(model.decision_function(X[:1].repeat(1001, 0))) < 1e-12


def test_a_module_of_the_user_runs_in_the_calling_thread(two_threads, monkeypatch):
    model = DAMEClassifier(module=Net(12, 1), pretrain_epochs=1, random_state=0).fit(X, y)
    seen = callers(Net, "forward", monkeypatch)
    model.predict(MANY)
    assert seen == {threading.get_ident()}


def test_the_workers_of_a_search_share_the_cores(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name)  # which joblib would pass on
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    assert joblib.Parallel(2)(joblib.delayed(allowed_threads)() for _ in "ab") == [1, 1]


def test_blas_idles_during_a_fit_and_gets_its_threads_back_after_an_error(two_threads):
    class Fails(Callback):
        def on_epoch_end(self, net, **kwargs):
            raise KeyError(blas_limits(), torch.get_num_threads())

    with pytest.raises(KeyError) as error:
        DAMEClassifier(callbacks=[Fails()]).fit(X, y)
    assert error.value.args == ({1}, 2)
    assert blas_limits() == {2}


def test_overlapping_fits_restore_the_limit_in_any_order(two_threads):
    first, second = one_blas_thread(), one_blas_thread()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert blas_limits() == {1}
    second.__exit__(None, None, None)
    assert blas_limits() == {2}
