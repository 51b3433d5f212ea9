"""The built-in network: all fold members in each batched matrix product."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sknondecomp._predictors.tabular import TabularWeights
from sknondecomp._storage import stored_as
from sknondecomp.nn._ensemble import Ensemble, Split
from sknondecomp.nn._monotone import reflect, weight_bounds

N_FREQUENCIES = 8  # Each continuous column gets so many sines of learned frequency.
EMBEDDING_WIDTH = 4
MAX_FREQUENCIES = 200  # This bounds the frequencies of all columns, so that wide tables stay cheap.
MONOTONE_SCALE = 4  # A monotone input has no embedding, so it starts steep, to find sharp steps.
# In a table that is too wide to embed whole, so many of the best columns are embedded.
EMBEDDED_COLUMNS = 16


class Screen(NamedTuple):
    """For each member, a fixed factor on each input; and which inputs, if not all in order."""

    gain: np.ndarray
    columns: np.ndarray | None


class Dropout(NamedTuple):
    """The fractions to drop of sparse input's cells and of the last hidden layer's units."""

    cells: float
    hidden: float
    generator: torch.Generator  # torch's own dropout would draw from the global generator.

    def mask(self, like: Tensor, share: float) -> Tensor:
        """Return factors with mean 1, of which this share is 0."""
        return torch.empty_like(like).uniform_(generator=self.generator).ge_(share).div_(1 - share)


@stored_as("sknondecomp.nn")
class TabularNetwork(Ensemble):
    """The `module_` of an estimator that was given no module.

    Each input has a learned scale. Each continuous input also has a periodic embedding (Gorishniy
    et al. 2022), and each category code has an embedding. ReLU layers follow. Calling the module on
    `encoder_.transform(X)`, as a tensor, returns the members' mean logits in the input's precision.
    For two classes, that is one column, for the positive class. For more classes, it is one column
    per class.

    Parameters
    ----------
    n_features, n_outputs, n_members : int
        The numbers of input columns, of logits per row, and of members in the ensemble.
    hidden_layer_sizes : sequence of int
        The ReLU layers.
    n_continuous : int
        How many of the first columns are continuous.
    n_levels : sequence of int
        The number of codes in each of the last columns.
    sparse : bool
        Whether the input is a sparse COO tensor, which gets a sparse first layer.
    generator : torch.Generator
        Draws the starting weights.
    screen : tuple of ndarray, default=None
        For a wide table, a fixed scale for each input that each member uses, and the positions of
        those inputs.
    directions : ndarray of shape (n_features,), default=None
        1 or -1 for each input in which the logit must rise or fall, and otherwise 0.

    Notes
    -----
    There are fewer folds if a class is too small. Beyond 20,000 rows, the members gradually get
    fewer, down to 3, and wider. Their embeddings get finer, their learning rate falls, and their
    steps and batches grow with the square root of the rows.

    An epoch draws rare and badly scored rows more often, with weights that undo the bias. A label
    matrix gets dropout and about 13 passes.

    For `monotonic_cst`, the layers are 1.5 times as wide. Half of their units have a direction, and
    after each step the weights between such units are clamped to the sign that keeps the network
    monotone.
    """

    starts: Tensor
    gain: Tensor
    columns: Tensor
    directions: Tensor
    # Training the frequencies is a third of a step's time, so some steps skip it.
    _trains_frequencies = True
    _dropout: Dropout | None = None  # The dropout lasts for one stage.

    def __init__(
        self,
        n_features: int,
        n_outputs: int,
        n_members: int,
        hidden_layer_sizes: Sequence[int],
        *,
        n_continuous: int,
        n_levels: Sequence[int],
        sparse: bool,
        generator: torch.Generator,
        screen: Screen | None = None,
        directions: np.ndarray | None = None,
    ) -> None:
        super().__init__(n_members, n_outputs)

        def uniform(bound: float, *shape: int) -> nn.Parameter:
            values = torch.empty(shape, dtype=torch.float32)
            return nn.Parameter(values.uniform_(-bound, bound, generator=generator))

        self.sparse, self.sparse_gradient = sparse, False
        sizes = [*hidden_layer_sizes, n_outputs]
        n_plain = 0 if sparse else n_features - len(n_levels)
        if screen is not None:
            n_plain = screen.gain.shape[1]
            self.register_buffer("gain", torch.tensor(screen.gain[..., None], dtype=torch.float32))
            if screen.columns is not None:
                self.register_buffer("columns", torch.from_numpy(screen.columns.copy()))
                n_continuous = EMBEDDED_COLUMNS
        n_frequencies = min(N_FREQUENCIES, MAX_FREQUENCIES // max(n_continuous, 1))
        self.n_embedded = n_continuous if n_frequencies >= 2 else 0
        width = min(EMBEDDING_WIDTH, n_frequencies // 2)
        periodic = (n_members, self.n_embedded, n_frequencies, 1)
        self.scale = nn.Parameter(torch.ones(n_members, n_plain, 1, dtype=torch.float32))
        self.frequency = uniform(0, *periodic)
        self.frequency.data.normal_(0, 2, generator=generator)
        self.phase = uniform(math.pi, *periodic)
        self.mix = uniform(
            0.6 / max(n_frequencies, 1) ** 0.5, n_members * self.n_embedded, width, n_frequencies
        )
        if sparse:
            self.table = uniform(0.05, n_members * n_features, sizes[0])
            self.table_bias = uniform(0, n_members, sizes[0], 1)
            starts = torch.arange(n_members) * n_features
        else:
            self.table = uniform(0.05, n_members * sum(n_levels), EMBEDDING_WIDTH)
            counts = torch.tensor([*n_levels] * n_members, dtype=torch.long)
            starts = (counts.cumsum(0) - counts).reshape(n_members, 1, len(n_levels))
            sizes.insert(0, n_plain + self.n_embedded * width + len(n_levels) * EMBEDDING_WIDTH)
        self.register_buffer("starts", starts)  # Each member's rows of the table start here.
        self.weights = nn.ParameterList(
            uniform(max(n_in, 1) ** -0.5, n_members, n_out, n_in) for n_in, n_out in pairwise(sizes)
        )
        self.biases = nn.ParameterList(uniform(0, n_members, n_out, 1) for n_out in sizes[1:])
        if directions is not None:
            self.register_buffer("directions", torch.tensor(directions, dtype=torch.float32))
            reflect(weight_bounds(self))
            own = (
                self.directions[self.columns]
                if hasattr(self, "columns")
                else self.directions[:n_plain]
            )
            self.scale.data *= torch.where(own != 0, MONOTONE_SCALE, 1)[..., None]

    @contextmanager
    def dropping(self, cells: float, hidden: float, seed: int) -> Iterator[None]:
        self._dropout = Dropout(
            cells, hidden, torch.Generator(self.offset.device).manual_seed(seed)
        )
        try:
            yield
        finally:
            del self._dropout

    def begin_step(self, *, is_light: bool) -> None:
        # Half the steps do for the periodic embedding, which saves 10% of a fit. Only the default
        # optimizer, which also takes sparse gradients, allows for that.
        vars(self)["_trains_frequencies"] = not (is_light and self.sparse_gradient)

    def weight_bounds(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        return weight_bounds(self) if hasattr(self, "directions") else []

    # Inside, tensors are (members, features, rows): rows last suits the vector units.

    def block_logits(self, x: Tensor) -> Tensor:
        return self._last_layer(self._hidden(x))

    def _hidden(self, x: Tensor) -> Tensor:
        layers = [
            (w.to(x.dtype), b.to(x.dtype)) for w, b in zip(self.weights, self.biases, strict=True)
        ][:-1]
        if self.sparse:
            h = self._sparse_layer(x)
        else:
            scale, parts = self._embed(x)
            if not layers:
                return torch.cat([scale * parts[0], *parts[1:]], 1)
            # Part by part, the plain inputs need no copy and no gradient.
            weight, h = layers.pop(0)
            first, *others = weight.split([part.shape[1] for part in parts], 2)
            for each, part in zip([first * scale.mT, *others], parts, strict=True):
                h = torch.baddbmm(h, each, part)
            h = h.relu_()
        for weight, bias in layers:
            h = torch.baddbmm(bias, weight, h).relu_()
        return h

    def _last_layer(self, h: Tensor) -> Tensor:
        if len(self.weights):
            if self._dropout and self.training and (self.sparse or len(self.weights) > 1):
                h = h * self._dropout.mask(h, self._dropout.hidden)
            h = torch.baddbmm(self.biases[-1].to(h.dtype), self.weights[-1].to(h.dtype), h)
        return h.mT.reshape(-1, self.n_outputs) + self.offset

    def _embed(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the plain inputs' scale; and those inputs, their embeddings and the levels."""
        n_members, n_plain, _ = self.scale.shape
        n_rows = len(x) // n_members
        x = x.reshape(n_members, n_rows, x.shape[1])
        plain = x[..., :n_plain]
        if hasattr(self, "columns"):
            plain = x.gather(2, self.columns[:, None].expand(-1, n_rows, -1))
        scale = self.scale * self.gain if hasattr(self, "gain") else self.scale
        parts = [plain.mT]
        if self.n_embedded:
            values = plain.mT[:, : self.n_embedded, None].contiguous()
            with nullcontext() if self._trains_frequencies else torch.no_grad():
                slopes = self.frequency.to(x.dtype) * scale[:, : self.n_embedded, None]
                sines = (slopes * values).add_(self.phase).sin()
            periodic = torch.bmm(self.mix.to(x.dtype), sines.flatten(0, 1))
            parts.append(periodic.reshape(n_members, -1, n_rows))
        if len(self.table):
            codes = x[..., -self.starts.shape[2] :].long() + self.starts
            levels = self.table.index_select(0, codes.flatten())
            parts.append(levels.reshape(n_members, n_rows, -1).mT.to(x.dtype))
        return scale, parts

    def _sparse_layer(self, x: Tensor) -> Tensor:
        x = x.coalesce()
        (row, column), values, n_rows = x.indices(), x.values(), len(x) // self.n_members
        if self._dropout and self.training:
            values = values * self._dropout.mask(values, self._dropout.cells)
            row, column, values = row[kept := values.nonzero()[:, 0]], column[kept], values[kept]
        # Only the table rows that the batch uses are read, and later updated.
        used, local = (column + self.starts[row // n_rows]).unique(return_inverse=True)
        table = functional.embedding(used, self.table, sparse=self.sparse_gradient)
        firsts = torch.searchsorted(row, torch.arange(len(x), device=row.device))
        sums = functional.embedding_bag(
            local, table.to(x.dtype), firsts, mode="sum", per_sample_weights=values
        )
        h = sums.reshape(self.n_members, n_rows, -1).mT + self.table_bias
        return h.relu() if len(self.weights) else h

    def find_head(self, name: str, example: Tensor) -> str | None:
        if name != "auto":
            raise ValueError(
                f"head={name!r} can only name a part of your own module, and module is None. The "
                'built-in network\'s head is its last layer: use head="auto".'
            )
        return "last layer" if len(self.weights) else None

    def split(self, head: str | None) -> Split:
        if head is None:
            return super().split(head)
        return Split(
            lambda x: self._hidden(x).mT.flatten(0, 1),
            lambda h: self._last_layer(h.unflatten(0, (self.n_members, -1)).mT),
            [self.weights[-1], self.biases[-1]],
        )


def view_of(weights: TabularWeights) -> TabularNetwork:
    """Return a module that shares the arrays' memory."""
    arrays = weights.arrays
    # Those of a memory-mapped file are read-only, which tensors cannot be.
    arrays.update({name: np.require(array, None, "W") for name, array in arrays.items()})
    module = TabularNetwork.__new__(TabularNetwork)
    Ensemble.__init__(module, len(arrays["scale"]), len(arrays["offset"]))
    module.sparse, module.sparse_gradient = weights.is_sparse, False
    module.n_embedded = arrays["frequency"].shape[1]
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    module.offset = tensors["offset"]
    for name in ("gain", "columns", "starts", "directions"):
        if name in tensors:
            module.register_buffer(name, tensors[name])
    for name in ("scale", "frequency", "phase", "mix", "table", "table_bias"):
        if name in tensors:
            module.register_parameter(name, nn.Parameter(tensors[name]))
    for name in ("weights", "biases"):
        layers = (tensors[f"{name}.{i}"] for i in range(len(weights.layers)))
        module.add_module(name, nn.ParameterList(layers))
    for name in weights.frozen:
        module.get_parameter(name).requires_grad_(False)
    return module.eval()
