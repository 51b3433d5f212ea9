"""Whole batches, sliced from tensors, for all members at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import gen_batches
from torch import Tensor

from sknondecomp._data.target import Codes
from sknondecomp._distributed import SINGLE_PROCESS, Communicator
from sknondecomp._predictors.network import BLOCK_CELLS, MAX_BLOCK_ROWS
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.frames import Matrix
from sknondecomp._utils.named import is_records, row_cells
from sknondecomp.nn._ensemble import Keywords

BLOCK_ROWS = 2048  # So many rows are scored at a time. More would only fall out of the cache.
GOLDEN_RATIO = 1.6180339887  # The multiples of this number spread most evenly.
CACHE_CELLS = 2**26  # These cells take 256 MB on the device.

Batch = tuple[dict[str, Tensor], Tensor]


def to_tensor(rows: Matrix) -> Any:
    """Convert encoded rows; integers stay integers, and named inputs give `Keywords`."""
    if is_records(rows):
        return Keywords(
            {name: torch.from_numpy(rows[name].copy()) for name in rows.dtype.names or ()}
        )
    if not isinstance(rows, np.ndarray):
        rows = rows.tocoo()
        indices = torch.from_numpy(np.stack(rows.coords).astype(np.int64))
        values = torch.from_numpy(rows.data.astype(np.float32))
        return torch.sparse_coo_tensor(indices, values, rows.shape, check_invariants=False)
    return torch.from_numpy(rows.astype(np.int64 if rows.dtype.kind in "iu" else np.float32, "C"))


def _is_memory_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
        array = array.base
    return isinstance(array, np.memmap)


class Rows:
    """A matrix on the training device, or encoded block by block if it is large.

    Sparse and memory-mapped input, and a Dataset, are never copied whole.
    """

    def __init__(self, source: Matrix, encode: Callable[[Any], Any], device: torch.device) -> None:
        self.source, self.encode, self.device = source, encode, device
        self.cache = source if isinstance(source, Tensor) else None
        self.block_rows = BLOCK_ROWS
        if self.cache is not None:
            return
        first = encode(source[:1])
        width = 1 if sparse.issparse(first) else max(first.size, row_cells(source))
        most = getattr(source, "BLOCK_ROWS", MAX_BLOCK_ROWS)
        self.block_rows = int(np.clip(BLOCK_CELLS // width, 1, most))
        n_rows = source.shape[0]
        is_plain = isinstance(source, np.ndarray) and not is_records(source)
        if is_plain and not _is_memory_mapped(source) and n_rows * width <= CACHE_CELLS:
            self.cache = to_tensor(first).new_empty((n_rows, *first.shape[1:]), device=device)
            for rows in gen_batches(n_rows, self.block_rows):
                self.cache[rows] = to_tensor(encode(source[rows]))

    def batches(
        self, index: np.ndarray, sizes: list[int], *, training: bool = False
    ) -> Iterator[Tensor]:
        """Yield the rows at `index`, in consecutive batches of these sizes."""
        if self.cache is not None:
            for rows in torch.from_numpy(index).to(self.device).split(sizes):
                yield self.cache.index_select(0, rows)
            return
        ends = np.cumsum([0, *sizes])
        # A Dataset's collate_fn makes one batch at a time.
        if isinstance(self.source, DatasetRows):
            source = self.source.for_training() if training else self.source
            for block in source.blocks(np.split(index, ends[1:-1])):
                yield to_tensor(self.encode(block)).to(self.device)
            return
        together = max(self.block_rows // sizes[0], 1)
        for first in range(0, len(sizes), together):
            edges = ends[first : first + together + 1]
            block = self.encode(self.source[index[edges[0] : edges[-1]]])
            if sparse.issparse(block) or is_records(block):
                for start, stop in zip(edges[:-1] - edges[0], edges[1:] - edges[0], strict=True):
                    yield to_tensor(block[start:stop]).to(self.device)
            else:
                yield from (to_tensor(block).to(self.device).split(np.diff(edges).tolist()))


def interleave(per_member: np.ndarray, batch_size: int) -> tuple[np.ndarray, list[int]]:
    """Lay (members, rows) out batch by batch; return that and the batches' sizes."""
    n_rows = per_member.shape[1]
    # A last batch of one row would break BatchNorm, so it joins the one before.
    cuts = list(range(batch_size, n_rows - (batch_size > 1), batch_size))
    parts = np.split(per_member, cuts, axis=1)
    return np.concatenate([part.ravel() for part in parts]), [part.size for part in parts]


@dataclass
class Batches:
    """Rows, targets and weights, with each member's training and held-out positions."""

    rows: Rows
    y: Codes
    weight: np.ndarray  # The weights have a mean of 1.
    train: list[np.ndarray]
    test: list[np.ndarray]
    chance: np.ndarray  # This says how often to draw each row, in an epoch of sampled batches.
    comm: Communicator = SINGLE_PROCESS
    subgroups: np.ndarray | None = None  # These are given only if the stage's criterion takes them.
    # The fraction of the rows that are shown with hidden times. If it is above 0, `rows` has such
    # a copy of each row, after all the others.
    hidden: float = 0.0

    def __len__(self) -> int:
        return max(map(len, self.train))  # skorch's ProgressBar also asks for the rows of one pass.

    def total_rows(self) -> int:
        """Return the rows of one pass, in all processes."""
        return int(self.comm.sum(len(self)))

    @cached_property
    def fraction(self) -> float:
        """The part of all rows' weight that this process holds."""
        return self.weight.sum() / self.comm.sum(self.weight.sum())

    @cached_property
    def mean_weight(self) -> float:
        """The mean of all processes' weights. It differs from 1 in a chunk of a stream."""
        return self.comm.sum(self.weight.sum()) / self.comm.sum(np.count_nonzero(self.weight))

    def _located(self, index: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Return where `rows` has these rows. Without `rng`, a row is always shown alike."""
        if not self.hidden:
            return index
        draws = index * GOLDEN_RATIO % 1 if rng is None else rng.random(index.shape)
        return index + len(self.weight) * (draws < self.hidden)

    def example(self) -> Tensor:
        """Return a batch with two rows for each member."""
        rows = np.resize(self.train[0], 2 * len(self.train))
        return next(self.rows.batches(rows, [len(rows)]))

    def tensors(self, index: np.ndarray, weight: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return some rows' targets, and weights, on the device."""
        y = self.y[index]
        y = y.astype(np.float32).toarray() if sparse.issparse(y) else y
        return to_tensor(y).to(self.rows.device), to_tensor(weight).to(self.rows.device)

    def batches(
        self, index: np.ndarray, weight: np.ndarray, batch_size: int, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """Yield batches from (members, rows) arrays of positions and weights."""
        flat, sizes = interleave(index, batch_size)
        weight = interleave(weight, batch_size)[0]
        targets: Any
        if sparse.issparse(self.y):
            cuts = np.cumsum(sizes[:-1])
            targets = map(self.tensors, np.split(flat, cuts), np.split(weight, cuts))
        else:
            targets = zip(*(t.split(sizes) for t in self.tensors(flat, weight)), strict=True)
        parts = zip(
            self.rows.batches(self._located(flat, rng), sizes, training=True),
            targets,
            np.cumsum(sizes),
            strict=True,
        )
        for X, (y, sample_weight), end in parts:
            yield (
                {"X": X, "sample_weight": sample_weight} | self.metadata(flat[end - len(y) : end]),
                y,
            )

    def metadata(self, index: np.ndarray) -> dict[str, Tensor]:
        """Return what else the criterion takes of some rows."""
        if self.subgroups is None:
            return {}
        return {"sensitive_features": to_tensor(self.subgroups[index]).to(self.rows.device)}

    def shuffled(self, rng: np.random.Generator, n_rows: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return positions and weights of one pass; smaller folds repeat some rows."""
        index = np.stack(
            [np.resize(rng.permutation(rows), n_rows or len(self)) for rows in self.train]
        )
        return index, self.weight[index]

    def sampled(
        self, n_rows: int, chance: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows in proportion to weight x chance, with weights that undo `chance`."""
        index, weight = [], []
        for rows in self.train:
            running = (self.weight[rows] * chance[rows]).cumsum()
            # Evenly spaced draws give each row its due, with less noise than free ones.
            marks = (np.arange(n_rows) + rng.random()) * (running[-1] / n_rows)
            drawn = rng.permutation(rows[np.searchsorted(running[:-1], marks)])
            index.append(drawn)
            weight.append(running[-1] / self.weight[rows].sum() / chance[drawn])
        return np.stack(index), np.stack(weight)

    def epoch(
        self, steps: int | None, batch_size: int, chance: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """Return positions and weights of a pass or of so many steps, and this process's batch."""
        # Each process fills the part of a batch that its rows would fill in the whole.
        mass = self.fraction * np.average(self.chance, 0, self.weight) if steps else len(self)
        size, n_steps = self.comm.part_of(batch_size, float(mass)), self.total_rows() / batch_size
        if steps:
            index, weight = self.sampled(steps * size, chance, rng)
        else:
            index, weight = self.shuffled(rng, self.comm.rows_of_pass(len(self), size, n_steps))
            weight = weight / self.weight[self.weight > 0].mean() * self.mean_weight
        return index, weight * self.fraction * self.comm.sum(size) / size, size

    def outputs(
        self, function: Callable[[Tensor], Tensor], parts: list[np.ndarray] | np.ndarray
    ) -> Tensor:
        """Apply each member to its own list of positions, and join the results."""
        longest, n_members = max(map(len, parts)), len(parts)
        index = np.stack([np.resize(rows, longest) for rows in parts])
        together = min(BLOCK_ROWS, self.rows.block_rows)  # Very wide rows come in smaller blocks.
        batches = self.rows.batches(
            *interleave(self._located(index), max(together // n_members, 2))
        )
        with torch.no_grad():
            joined = torch.cat([function(X).unflatten(0, (n_members, -1)) for X in batches], 1)
        return torch.cat([member[: len(rows)] for member, rows in zip(joined, parts, strict=True)])

    def member_outputs(self, function: Callable[[Tensor], Tensor], index: np.ndarray) -> np.ndarray:
        """Apply all members to the same positions; return (rows, members, outputs)."""
        size = max(min(BLOCK_ROWS // len(self.train), self.rows.block_rows), 2)
        with torch.no_grad():
            parts = map(function, self.rows.batches(*interleave(self._located(index)[None], size)))
            return torch.cat([*parts], 1).transpose(0, 1).cpu().numpy()

    def through(
        self, body: Callable[[Tensor], Tensor], index: np.ndarray, weight: np.ndarray
    ) -> "Batches":
        """Cache a frozen body's outputs for these training rows and all held-out ones."""
        parts = [list(index), self.test] if self.test else [list(index)]
        features = torch.cat([self.outputs(body, part) for part in parts])
        positions = np.concatenate([index.ravel(), *self.test])
        ends = np.cumsum([index.shape[1]] * len(index) + [len(rows) for rows in self.test])
        blocks = np.split(np.arange(len(positions)), ends[:-1])
        return replace(
            self,
            rows=Rows(features, np.asarray, self.rows.device),
            y=self.y[positions],
            chance=self.chance[positions],
            hidden=0.0,
            subgroups=None if self.subgroups is None else self.subgroups[positions],
            weight=np.r_[weight.ravel(), self.weight[positions[index.size :]]],
            train=blocks[: len(index)],
            test=blocks[len(index) :],
        )
