"""What the networks and wrapped skorch nets share. Importing this imports torch."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping
from torch import nn

Module = TypeVar("Module", bound=nn.Module)

# A user's module draws from torch's one global generator, so it trains alone.
_GLOBAL_GENERATOR = threading.RLock()
_AUTOCAST: ContextVar[tuple[str, torch.dtype] | None] = ContextVar("autocast", default=None)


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


@contextmanager
def autocast_set_aside(device: torch.device) -> Iterator[None]:
    """Keep the caller's autocast for `users_precision`; losses and counts need full precision."""
    kind, is_on = device.type, torch.is_autocast_enabled(device.type)
    token = _AUTOCAST.set((kind, torch.get_autocast_dtype(kind)) if is_on else _AUTOCAST.get())
    try:
        with torch.autocast(kind, enabled=False):
            yield
    finally:
        _AUTOCAST.reset(token)


def users_precision() -> AbstractContextManager[Any]:
    """Return the autocast that was set aside, for one call of a user's module."""
    # Only the outermost autocast empties the cache, which would keep the first step's weights.
    torch.clear_autocast_cache()
    asked = _AUTOCAST.get()
    return torch.autocast(*asked) if asked else nullcontext()


def without_compiler(module: Any) -> tuple[Any, Callable[..., Any] | None]:
    """Return a plain module, and what compiles a copy of it as the given one was."""
    if hasattr(module, "_orig_mod"):
        return module._orig_mod, module.dynamo_ctx
    return module, torch.compile if getattr(module, "_compiled_call_impl", None) else None


def takes_integers(module: nn.Module, X: Any) -> bool:
    """Tell whether X holds ids for an Embedding."""
    embeds = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in module.modules())
    return embeds and X.dtype.kind in "iu"


def stopped_on_purpose(net: NeuralNet) -> bool:
    """Tell EarlyStopping's KeyboardInterrupt from the user's Ctrl-C."""
    return any(
        isinstance(callback, EarlyStopping) and callback.misses_ == callback.patience
        for _, callback in net.callbacks_
    )


def as_arrays(state: Any) -> Any:
    """Copy a `state_dict`, with NumPy arrays for its tensors."""
    return _converted(state, torch.Tensor, lambda t: t.detach().to_dense().cpu().numpy().copy())


def as_tensors(state: Any) -> Any:
    """Invert `as_arrays`."""
    return _converted(state, np.ndarray, lambda array: torch.from_numpy(np.array(array)))


def _converted(state: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    if isinstance(state, dict):
        return {key: _converted(value, kind, convert) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(_converted(value, kind, convert) for value in state)
    return convert(state) if isinstance(state, kind) else state


def cpu_by_default() -> AbstractContextManager[Any]:
    """Set aside a default device that the user has given torch, if any: it slows every call."""
    return nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")


def copy_module(module: Module) -> Module:
    """Copy a module, with each recurrent layer's weights in one block again, as cuDNN wants."""
    # deepcopy refuses tensors with a history, such as weight_norm's or a remembered activation.
    kept = (each for part in module.modules() for each in vars(part).values())
    memo = {id(t): t.detach().clone() for t in kept if isinstance(t, torch.Tensor) and t.grad_fn}
    with torch.no_grad():  # A scripted module's copied weights would otherwise get a history.
        twin = copy.deepcopy(module, memo)
    for copied, weight in zip(twin.parameters(), module.parameters(), strict=True):
        if copied.requires_grad != weight.requires_grad:
            copied.requires_grad_()
    for part in twin.modules():
        if isinstance(part, nn.RNNBase):
            part.flatten_parameters()
    return twin
