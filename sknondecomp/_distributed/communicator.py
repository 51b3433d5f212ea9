"""The processes that share a fit. Without `distributed=True`, that is this one alone."""

from collections.abc import Iterable
from typing import Any, Self, TypeVar

import numpy as np

Item = TypeVar("Item")


class Communicator:
    """One process, which passes values through. Several must all call the same methods in turn."""

    rank, size = 0, 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        pass

    def gather(self, item: Item) -> list[Item]:
        """Return each process's item, by rank."""
        return [item]

    def first(self, item: Item) -> Item:
        """Return the first process's item."""
        return item

    def sum(self, values: Any) -> Any:
        """Add up a number, an array or a tensor over the processes."""
        return values

    def concatenate(self, *parts: Any) -> list[Any]:
        """Join each of these arrays or sparse matrices with those of the other processes."""
        return [*parts]

    def require_same(self, what: str, item: Any) -> None:
        """Refuse to go on if the processes disagree."""

    def require_same_params(self, params: dict[str, Any]) -> None:
        """Refuse to go on if the processes' estimators differ."""

    def refuse(self, features: dict[str, Any]) -> None:
        """Refuse any of these features that is asked for, as it needs all rows in one process."""

    def own_generator(self, rng: np.random.Generator) -> np.random.Generator:
        """Return a stream of random numbers that no other process has."""
        return rng

    def group_codes(self, groups: np.ndarray | None, n_rows: int) -> np.ndarray:
        """Return a number for each row's group; without groups, each row is its own."""
        if groups is None:
            return np.arange(n_rows)
        try:
            return np.unique(groups, return_inverse=True)[1]
        except TypeError:  # Values of mixed types cannot be sorted.
            return np.unique(groups.astype(str), return_inverse=True)[1]

    def part_of(self, batch_size: int, mass: float) -> int:
        """Return this process's rows of a batch, in proportion to its `mass`."""
        return batch_size

    def rows_of_pass(self, n_rows: int, batch_size: int, n_steps: float) -> int:
        """Return the rows of a pass, so that every process makes the same number of steps."""
        return n_rows

    def average_gradients(self, weights: Iterable[Any], loss: Any, fraction: float) -> Any:
        """Average the gradients, of which this process has a fraction; return the mean loss."""
        return loss

    def average(self, tensors: Iterable[Any], fraction: float) -> None:
        """Give tensors the mean of the processes' values, of which this one has a fraction."""


SINGLE_PROCESS = Communicator()
