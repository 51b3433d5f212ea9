"""The default process group of torch.distributed, where an error on one process raises on all."""

import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, distributed

from sknondecomp._distributed.communicator import Communicator, Item

OBJECTS = -1  # This is sent in place of a tensor's size, to announce Python objects.
OWN_PARAMS = "device", "random_state", "verbose"  # The processes may differ in these parameters.


class ProcessError(RuntimeError):
    """The processes can exchange nothing more in this fit."""


@lru_cache(1)
def _host_group(world: Any) -> Any:
    """Return a group that carries what is on the CPU."""
    return world if "gloo" in distributed.get_backend() else distributed.new_group(backend="gloo")


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ProcessError(
            "Another process has died, or has not answered within the timeout of "
            f"init_process_group. Look at its log, and start all of them again. The cause: {error}"
        ) from error


class Processes(Communicator):
    """Before each exchange, the processes say whether they have failed and what they expect."""

    def __init__(self) -> None:
        if not (distributed.is_available() and distributed.is_initialized()):
            raise ValueError(
                "distributed=True needs a process group. Start the script with torchrun, and call "
                "torch.distributed.init_process_group() first; or set distributed=False."
            )
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self.host = _host_group(distributed.group.WORLD)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not (isinstance(error, ProcessError | KeyboardInterrupt)):
            self._meet(0, error)

    def _meet(self, size: int, error: BaseException | None = None) -> None:
        status = torch.tensor([error is not None, size, -size], device="cpu")
        with _connected():
            distributed.all_reduce(status, distributed.ReduceOp.MAX, self.host)
        has_failed, most, minus_least = status.tolist()
        if has_failed:
            own = error and (isinstance(error, ValueError), f"{type(error).__name__}: {error}")
            rank, (is_input, text) = next(p for p in enumerate(self._objects(own)) if p[1])
            if error is None:
                raise (_PeerValueError if is_input else ProcessError)(
                    f"Process {rank} failed. {text}"
                )
        elif most != -minus_least:
            raise ProcessError(
                "The processes are out of step. Give them the same module and callbacks, and let "
                "no callback decide by the clock or by its own shard."
            )

    def _objects(self, item: Any) -> list[Any]:
        items = [None] * self.size
        with _connected():
            distributed.all_gather_object(items, item, self.host)
        return items

    def gather(self, item: Item) -> list[Item]:
        """Return each process's item, by rank."""
        self._meet(OBJECTS)
        return self._objects(item)

    def first(self, item: Item) -> Item:
        """Return the first process's item."""
        return self.gather(None if self.rank else item)[0]  # type: ignore[return-value]

    def sum(self, values: Any) -> Any:
        """Add up a number, an array or a tensor over the processes."""
        is_tensor = isinstance(values, Tensor)
        total = (
            values.contiguous().clone()
            if is_tensor
            else torch.from_numpy(np.array(values, float, order="C"))
        )
        self._meet(total.numel())
        with _connected():
            distributed.all_reduce(total, group=self.host if total.is_cpu else None)
        return total if is_tensor else total.numpy()[()]

    def concatenate(self, *parts: Any) -> list[Any]:
        stacks = zip(*self.gather(parts), strict=True)
        return [
            sparse.vstack(s, "csr") if sparse.issparse(s[0]) else np.concatenate(s) for s in stacks
        ]

    def require_same(self, what: str, item: Any) -> None:
        for rank, other in enumerate(items := self.gather(item)):
            if other != items[0]:
                raise ValueError(
                    f"With distributed=True, all processes need the same {what}. Process 0 has "
                    f"{items[0]!r:.300}, and process {rank} has {other!r:.300}."
                )

    def require_same_params(self, params: dict[str, Any]) -> None:
        plain = {
            name: repr(value)
            for name, value in params.items()
            if isinstance(value, str | Real | None)
            or (is_dataclass(value) and "0x" not in repr(value))
            if name.rpartition("__")[2] not in OWN_PARAMS and name != "estimator"
        }
        for other in self.gather(plain):
            for name in sorted(
                name for name in plain | other if plain.get(name) != other.get(name)
            ):
                raise ValueError(
                    f"With distributed=True, all processes need the same {name}; got "
                    f"{plain.get(name)} and {other.get(name)}."
                )

    def refuse(self, features: dict[str, Any]) -> None:
        if asked := [name for name, is_asked in features.items() if is_asked]:
            raise ValueError(
                f"distributed=True cannot be combined with {asked[0]}. Drop one of them."
            )

    def own_generator(self, rng: np.random.Generator) -> np.random.Generator:
        return rng.spawn(self.size)[self.rank]

    def group_codes(self, groups: np.ndarray | None, n_rows: int) -> np.ndarray:
        if groups is None:
            return np.arange(n_rows) * self.size + self.rank
        names, owner = np.unique(groups.astype(str), return_inverse=True)
        return np.array([zlib.crc32(name.encode()) for name in names])[owner]

    def part_of(self, batch_size: int, mass: float) -> int:
        return max(round(batch_size * mass / self.sum(mass)), 2)

    def rows_of_pass(self, n_rows: int, batch_size: int, n_steps: float) -> int:
        return batch_size * math.ceil(n_steps)

    def average_gradients(self, weights: Iterable[Tensor], loss: Tensor, fraction: float) -> Tensor:
        weights = [weight for weight in weights if weight.requires_grad]
        dense = [weight for weight in weights if weight.grad is None or not weight.grad.is_sparse]
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in dense]
        is_used = loss.new_tensor([weight.grad is not None for weight in dense])
        parts = [loss[None], is_used, *(gradient.flatten() for gradient in gradients)]
        total, uses, *means = self.sum(torch.cat(parts).mul_(fraction)).split([*map(len, parts)])
        for weight, mean, used in zip(dense, means, uses.tolist(), strict=True):
            weight.grad = mean.view_as(weight) if used else None
        for weight in weights:
            if weight.grad is not None and weight.grad.is_sparse:
                first, *others = self.gather((weight.grad * fraction).cpu())
                weight.grad = sum(others, first).coalesce().to(weight.device)
        return total[0]

    def average(self, tensors: Iterable[Any], fraction: float) -> None:
        for tensor in tensors:
            if isinstance(tensor, Tensor) and tensor.is_floating_point():
                tensor.detach().copy_(self.sum(tensor.detach().double() * fraction))


class _PeerValueError(ProcessError, ValueError):
    """Another process was given bad input."""
