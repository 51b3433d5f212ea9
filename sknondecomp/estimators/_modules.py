"""Taking in a user's module: its input, its copies, its device and its random state."""

import copy
import inspect
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array
from torch import nn

from sknondecomp.nn import ModuleEnsemble

# A user's module draws from torch's one global generator, so it trains alone.
_GLOBAL_GENERATOR = threading.RLock()


@contextmanager
def seeded_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Lend torch's global generator a seed, and put its state back afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def find_device(name: Any) -> torch.device:
    """Return the device that a parameter names, if it is there."""
    if isinstance(name, str) and name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N" or "auto"; got {name!r}.')
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={name!r} is not available: torch sees {torch.cuda.device_count()} "
            'CUDA devices. Use device="auto" or "cpu", or install a CUDA build of torch.'
        )
    return device


def check_plain_input(X: Any) -> Any:
    """Validate numbers that go to a module as they are, without copying them."""
    try:
        X = check_array(X, accept_sparse="csr", allow_nd=True, ensure_all_finite=False)
        if X.dtype == object:
            X = X.astype(np.float64)
    except (TypeError, ValueError) as error:
        if "convert" not in str(error) and "argument must be" not in str(error):
            raise
        raise type(error)(
            f"X must be numeric to reach the module as it is ({error}). Encode it in a "
            "Pipeline (TextEncoder, for text), or set preprocess=True."
        ) from error
    values = X.data if sparse.issparse(X) else X
    largest = max(float(values.max()), -float(values.min())) if values.size else 0
    if not largest <= float(np.finfo(np.float32).max):
        problem = "NaN" if np.isnan(largest) else "infinity or a value too large for float32"
        raise ValueError(
            f"X contains {problem}, and it goes to the module as it is. Impute and scale "
            "it in a Pipeline, or set preprocess=True."
        )
    return X


def as_plain_batch(rows: Any, integers: bool) -> np.ndarray:
    """Make a few rows dense, as float32 or as the integers that an Embedding takes."""
    rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
    if integers and rows.dtype.kind == "f" and (rows % 1).any():
        raise ValueError("The module was fitted on integer ids, and X has fractions.")
    return rows.astype(np.int64 if integers else np.float32, copy=False)


def takes_integers(module: nn.Module, X: Any) -> bool:
    """Tell whether X holds ids for an Embedding."""
    embeds = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in module.modules())
    return embeds and X.dtype.kind in "iu"


def build_ensemble(
    module: Any, params: dict[str, Any], X: Any, n_features: int, n_outputs: int, n_members: int
) -> ModuleEnsemble:
    """Copy an instance, or instantiate a class, for each member."""
    if isinstance(module, nn.Module):
        if params:
            raise ValueError("module_params needs a module class, not an instance.")
        members = [copy.deepcopy(module) for _ in range(n_members)]
    else:
        named = inspect.signature(module).parameters
        sizes = {"n_features": n_features, "n_outputs": n_outputs}
        if "vocab_size" in named:
            sizes["vocab_size"] = int(X.max()) + 1
        arguments = {name: size for name, size in sizes.items() if name in named} | params
        try:
            members = [module(**copy.deepcopy(arguments)) for _ in range(n_members)]
        except TypeError as error:
            raise ValueError(f"module_params do not fit the module: {error}") from error
    if not isinstance(members[0], nn.Module) or not any(
        p.requires_grad for p in members[0].parameters()
    ):
        raise ValueError("module must be a torch module with parameters to train.")
    if isinstance(members[0], nn.Sequential) and isinstance(
        members[0][-1], nn.Sigmoid | nn.Softmax
    ):
        warnings.warn(
            f"The module ends in {type(members[0][-1]).__name__}, but must return logits. "
            "Drop that layer.",
            stacklevel=2,
        )
    return ModuleEnsemble(members, n_outputs).float().cpu()


def try_on_rows(ensemble: ModuleEnsemble, rows: torch.Tensor) -> None:
    """Fail early, and clearly, if the module does not fit X. This also sizes lazy layers."""
    try:
        with torch.no_grad():
            ensemble.eval()(rows)
    except (RuntimeError, IndexError) as error:
        raise ValueError(
            f"The module fails on a batch of shape {tuple(rows.shape)} and type "
            f"{rows.dtype}: {error}. A module class is given n_features if its signature "
            "names it."
        ) from error
