"""A map-style Dataset, read by torch's DataLoader, behind a little of an array's interface."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import joblib
import numpy as np
from scipy import sparse

BY_NAME = (
    'Return several inputs by name, as ({"x1": x1, "x2": x2}, y). To leave all but the first out, '
    "pass skorch.helper.SliceDataset(dataset)."
)


@dataclass(frozen=True, eq=False)
class DatasetRows:
    """Some items of a Dataset. Indexing reads them anew, so that augmentation works."""

    dataset: Any
    positions: np.ndarray
    # This is applied to each block that is read.
    convert: Callable[[Any], Any] = lambda block: block
    options: dict[str, Any] = field(default_factory=dict)  # These are passed to the DataLoader.
    # These apply only in training, and may augment the rows.
    training_options: dict[str, Any] = field(default_factory=dict)

    BLOCK_ROWS: ClassVar = 256  # So many rows are read at a time.

    @classmethod
    def of(cls, X: Any) -> Self | None:
        """Wrap a Dataset; return None for anything else."""
        if isinstance(X, cls) or not _is_dataset(X):
            return None
        from torch.utils.data import DataLoader, IterableDataset

        if isinstance(X, DataLoader):
            raise ValueError(
                "X is a DataLoader, and the estimator makes its own batches. Pass loader.dataset, "
                "and set batch_size and any iterator_train__collate_fn on the estimator."
            )
        if isinstance(X, IterableDataset) or not hasattr(X, "__len__"):
            raise ValueError(
                "X must be a map-style Dataset, with __len__ and __getitem__. For an iterable one, "
                "collect chunks of rows and pass each to partial_fit."
            )
        if not len(X):
            raise ValueError("The Dataset is empty; at least one item is needed.")
        return cls(X, np.arange(len(X)))

    @cached_property
    def _first(self) -> Any:
        return self[:1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of items, and the shape of the first."""
        return len(self), *getattr(self._first, "shape", ())[1:]

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return self._first.dtype

    @cached_property
    def has_one_shape(self) -> bool:
        """Whether batches are alike, as they are not where a `collate_fn` pads each."""
        (items,) = self._load([np.s_[:8]], list)
        inputs = [_fields(item)[0] for item in items]
        shapes = {None if isinstance(x, str) else np.shape(x) for x in inputs}
        return not self.options.get("collate_fn") and len(shapes) == 1 and None not in shapes

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Any) -> Any:
        return next(self.blocks([rows]))

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError(
            "X is a torch Dataset, which only a network can read. Pass an array or a frame."
        )

    def blocks(self, parts: Sequence[Any] | None = None) -> Iterator[Any]:
        """Yield the inputs of each part of the rows; by default, of all rows."""
        collate = partial(_inputs, collate_fn=self.options.get("collate_fn"))
        return map(self.convert, self._load(parts, collate))

    def _load(self, parts: Sequence[Any] | None, collate: Callable[[Any], Any]) -> Iterator[Any]:
        import torch

        size = self.BLOCK_ROWS
        parts = parts or [np.s_[start : start + size] for start in range(0, len(self), size)]
        # Workers are seeded from torch's global generator, which is otherwise left alone.
        has_workers = len(parts) > 1 and self.options.get("num_workers")
        options = self.options if has_workers else {"generator": torch.Generator()}
        options = options | {"collate_fn": collate}
        batches = [self.positions[part].tolist() for part in parts]
        return iter(torch.utils.data.DataLoader(self.dataset, batch_sampler=batches, **options))

    def for_training(self) -> Self:
        """Return the same items, as training batches read them."""
        return replace(self, options=self.training_options)

    @property
    def collates_at_random(self) -> bool:
        """Whether the `collate_fn` makes different batches of the same items."""
        if (collate_fn := self.options.get("collate_fn")) is None:
            return False
        (items,) = self._load([np.s_[:8]], list)
        return len({joblib.hash(_inputs(copy.deepcopy(items), collate_fn)) for _ in range(4)}) > 1

    def subset(self, rows: np.ndarray) -> Self:
        """Select items without reading them."""
        return replace(self, positions=self.positions[rows])

    @classmethod
    def joined(cls, first: Any, second: Any) -> Self:
        """Put the items of two Datasets in one sequence, without reading them."""
        from torch.utils.data import ConcatDataset

        if not (isinstance(first, cls) and isinstance(second, cls)):
            raise ValueError("X and X_val must both be Datasets, or neither.")
        positions = np.r_[first.positions, len(first.dataset) + second.positions]
        both: Any = ConcatDataset([first.dataset, second.dataset])
        return replace(first, dataset=both, positions=positions)

    def max(self) -> Any:
        """Return the greatest value, reading a block at a time."""
        return max(block.max() for block in self.blocks())

    def labels(self) -> np.ndarray:
        """Read the y of each item."""
        parts = [*self._load(None, _seconds)]
        if not all(map(len, parts)):
            raise ValueError("y is None, and the Dataset's items are not (x, y) pairs. Pass y.")
        labels = np.concatenate(parts)
        return labels[:, 0] if labels.shape[1:] == (1,) else labels

    def require_no_second_input(self, y: Any) -> None:
        """Refuse pairs whose second field is no version of these labels, as it would go unused."""
        rows = np.arange(0, len(self), 1 + len(self) // self.BLOCK_ROWS)
        (seconds,) = self._load([rows], _seconds)
        if not len(seconds):
            return
        labels = y[rows].toarray() if sparse.issparse(y) else y[rows]
        own, given = ([str(row) for row in each.tolist()] for each in (seconds, labels))
        n_pairs = len({*zip(own, given, strict=True)})
        # y may also merge finer classes, but any y would seem to if those seldom repeated.
        is_recoded = n_pairs == len({*given}) or n_pairs == len({*own}) <= len(own) / 2
        if not is_recoded or (seconds.dtype.kind == "f" and (seconds % 1).any()):
            raise ValueError(
                f"The Dataset's items are pairs, but their second field is not y. {BY_NAME}"
            )


def _is_dataset(X: Any) -> bool:
    if isinstance(X, list):  # scikit-learn's searches cut a Dataset into lists of its items.
        return bool(X) and isinstance(X[0], tuple | list) and _is_item(_fields(X[0]))
    if hasattr(X, "__getitems__") or type(X).__name__ == "SliceDataset":
        return True
    data = sys.modules.get("torch.utils.data")
    if data is not None and isinstance(X, data.Dataset | data.DataLoader):
        return True
    is_known = isinstance(X, Sequence | Mapping) or hasattr(X, "shape") or hasattr(X, "__array__")
    return hasattr(X, "__getitem__") and hasattr(X, "__len__") and not is_known


def _is_item(fields: Sequence[Any]) -> bool:
    """Tell an input with its label from a row of a table, or of an array of more dimensions."""
    x: Any = next(iter(fields), None)
    if isinstance(x, Mapping) or (hasattr(x, "detach") and x.ndim > 0):
        return True
    return isinstance(x, np.ndarray) and len({*map(np.shape, fields)}) > 1


def _fields(item: Any) -> Sequence[Any]:
    """Return an item as (x,) or (x, y). A list of plain values is one row."""
    is_row = isinstance(item, list) and (not item or np.isscalar(item[0]))
    return item if isinstance(item, tuple | list) and not is_row else (item,)


def _seconds(items: list[Any]) -> np.ndarray:
    """Stack the labels of pairs; the result is empty for items that have none."""
    sizes = {len(_fields(item)) for item in items}
    return _stacked([item[-1] for item in items]) if min(sizes) > 1 else np.empty(0)


def _inputs(items: list[Any], collate_fn: Callable[[Any], Any] | None) -> Any:
    """Collate the inputs of some items, as an array or a dict of arrays."""
    if collate_fn is None:
        x = [_only_input(item) for item in items]
        if isinstance(x[0], Mapping):
            return {name: _stacked([each[name] for each in x]) for name in x[0]}
        return _stacked(x)
    before = _seconds(items)  # The items may yet be sorted in place.
    x = _only_input(batch := collate_fn(items))
    after = _array(batch[1]) if len(_fields(batch)) > 1 else before
    if (
        before.dtype.kind in "biuf"
        and len(before)
        and not np.array_equal(before.ravel(), after.ravel())
    ):
        raise ValueError(
            "collate_fn must keep the order and the labels of the items, since each has its own "
            "weight and fold. Sort or mix a batch inside the module instead."
        )
    return {name: _array(each) for name, each in x.items()} if isinstance(x, Mapping) else _array(x)


def _only_input(item: Any) -> Any:
    x, *others = _fields(item)
    if len(others) > 1 or (isinstance(x, tuple) and np.ndim(x[0]) > 0):
        raise ValueError(
            f"The Dataset's items must be x or (x, y), and have more inputs. {BY_NAME}"
        )
    return x


def _array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _stacked(values: list[Any]) -> np.ndarray:
    arrays = [*map(_array, values)]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(
            f"The Dataset's items must have one shape; got {sorted(shapes)[:3]}. Pad or resize "
            "them, or set an iterator_train__collate_fn that does."
        )
    return np.stack(arrays)
