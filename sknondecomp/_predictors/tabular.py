"""The built-in network's forward pass in NumPy, so that predicting needs no torch.

It mirrors `nn.TabularNetwork`. The matrix products are in float64, because in float32 a row's
score would depend on its position in the batch, and equal rows would no longer tie.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sknondecomp._utils.frames import Matrix

# More at a time would only fall out of the processor's cache.
CACHED_ROWS, CACHED_SINES = 1024, 2**14

# The torch module of each network that has been asked for one; they share their memory.
VIEWS: "WeakKeyDictionary[TabularWeights, Any]" = WeakKeyDictionary()

# With `np.sin` in place of this table, a prediction takes about twice as long.
_STEPS = 2**14
_STEP = 2 * np.pi / _STEPS
_ROUNDER = 1.5 * 2**52  # Adding it leaves the nearest integer in the last bits.
_SINES, _SLOPES = np.sin(np.arange(_STEPS) * _STEP), np.cos(np.arange(_STEPS) * _STEP) * _STEP


def _sine(steps: np.ndarray) -> np.ndarray:
    """Overwrite with sin(steps x _STEP), within 2e-8, by a table: `np.sin` is slow in float64."""
    nearest = steps + _ROUNDER
    index = nearest.view(np.int64) & (_STEPS - 1)
    nearest -= _ROUNDER
    steps -= nearest
    steps *= _SLOPES.take(index, mode="wrap", out=nearest)
    steps += _SINES.take(index, mode="wrap", out=nearest)
    return steps


@dataclass(frozen=True, eq=False)
class TabularWeights:
    """The `state_dict` of a TabularNetwork, as arrays."""

    arrays: dict[str, np.ndarray]
    is_sparse: bool
    frozen: list[str]  # A callback has frozen these parameters.

    def follow_view(self) -> None:
        """Take up a user's changes to the module, which may have given it new tensors."""
        if (view := VIEWS.get(self)) is not None:
            self.arrays.update(
                {name: each.cpu().numpy() for name, each in view.state_dict().items()}
            )

    @property
    def layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The weights and biases of the dense layers."""
        count = sum(name.startswith("weights.") for name in self.arrays)
        return [(self.arrays[f"weights.{i}"], self.arrays[f"biases.{i}"]) for i in range(count)]

    def member_logits(self, rows: Matrix) -> np.ndarray:
        """Return logits of shape (rows, members, outputs)."""
        self.follow_view()
        offset, n_members = self.arrays["offset"], len(self.arrays["scale"])
        layers = [(weight.astype(float), bias.astype(float)) for weight, bias in self.layers]
        size = max(CACHED_ROWS // n_members, 1)
        batches = [slice(start, start + size) for start in range(0, rows.shape[0], size)]
        # As in the module, arrays are (members, features, rows).
        if self.is_sparse:
            firsts: Iterator[np.ndarray] = (self._sparse_layer(rows[batch]) for batch in batches)
        else:
            firsts = self._first_layer(rows, batches, *layers.pop(0))
        logits = np.empty((rows.shape[0], n_members, len(offset)))
        for batch, h in zip(batches, firsts, strict=True):
            for weight, bias in layers:
                h = weight @ np.maximum(h, np.zeros(h.shape[1:]), out=h)  # A scalar 0 is slower.
                h += bias
            logits[batch] = h.transpose(2, 0, 1)
        return logits + offset

    def _first_layer(
        self, x: np.ndarray, batches: list[slice], weight: np.ndarray, bias: np.ndarray
    ) -> Iterator[np.ndarray]:
        scale = self.arrays["scale"].astype(float) * self.arrays.get("gain", 1)
        table, starts = self.arrays["table"], self.arrays["starts"]
        (n_members, n_plain, _), embed = scale.shape, self._periodic_embedding(scale)
        columns = self.arrays.get("columns", np.s_[None, :n_plain])
        on_plain = weight[..., :n_plain] * scale.mT  # This is cheaper than scaling every row.
        on_embedded = np.concatenate([weight[..., n_plain:], bias], axis=2)
        end = on_embedded.shape[2] - 1 - starts.shape[2] * table.shape[1]
        embedded = np.ones((n_members, on_embedded.shape[2], len(x[batches[0]])))
        for batch in batches:
            part = embedded[..., : len(rows := x[batch])]
            plain = np.ascontiguousarray(rows.T, float)[columns]
            if end:
                embed(plain, part[:, :end])
            if len(table):
                levels = table.take(rows[:, -starts.shape[2] :].astype(np.intp) + starts, axis=0)
                part[:, end:-1] = levels.reshape(n_members, len(rows), -1).mT
            # Where the members share their columns, one large product is faster than one each.
            shared = on_plain.reshape(len(plain), n_members * bias.shape[1] // len(plain), n_plain)
            h = (shared @ plain).reshape(n_members, -1, len(rows))
            h += on_embedded @ part
            yield h

    def _periodic_embedding(self, scale: np.ndarray) -> Callable[[np.ndarray, np.ndarray], None]:
        """Return what writes the periodic embedding of its first argument into its second."""
        frequency, phase, mix = (self.arrays[name] for name in ("frequency", "phase", "mix"))
        n_members, n_embedded = frequency.shape[:2]
        # Each sine's angle, in steps of the table, is a line in its column's value.
        lines = np.concatenate([frequency * scale[:, :n_embedded, None], phase], axis=-1) / _STEP
        mix = mix.reshape(n_members, n_embedded, *mix.shape[1:]).astype(float)

        def embed(plain: np.ndarray, out: np.ndarray) -> None:
            values = np.ones((n_members, n_embedded, 2, n_rows := plain.shape[2]))
            values[:, :, 0] = plain[:, :n_embedded]
            out = out.reshape(n_members, n_embedded, -1, n_rows)
            size = max(CACHED_SINES // (frequency[0].size * n_rows), 1)
            for some in (slice(start, start + size) for start in range(0, n_members, size)):
                np.matmul(mix[some], _sine(lines[some] @ values[some]), out=out[some])

        return embed

    def _sparse_layer(self, x: Any) -> np.ndarray:
        table, bias = self.arrays["table"], self.arrays["table_bias"]
        used = np.unique(x.indices)
        x = x[:, used]
        return np.stack([(x @ table[used + start]).T for start in self.arrays["starts"]]) + bias
