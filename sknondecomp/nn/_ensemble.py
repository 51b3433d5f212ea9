"""Fold members as one module."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sknondecomp._storage import stored_as
from sknondecomp._utils.frames import count_rows
from sknondecomp._utils.torch import copy_module, users_precision
from sknondecomp.nn._endings import LOGITS, SIGMOID, SOFTMAX, as_logits, find_ending


class Keywords(dict[str, Tensor]):
    """A batch of inputs that a module takes by name."""

    def to(self, device: torch.device) -> "Keywords":
        """Move the tensors."""
        return Keywords({name: each.to(device) for name, each in self.items()})

    def chunk(self, n_chunks: int) -> list["Keywords"]:
        """Cut the rows as `Tensor.chunk` does."""
        parts = zip(*(each.chunk(n_chunks) for each in self.values()), strict=True)
        return [Keywords(zip(self, part, strict=True)) for part in parts]


class Split(NamedTuple):
    """A network cut in two: `head(body(x))` gives the members' logits."""

    body: Callable[[Tensor], Tensor] | None  # There is no body if the head is the whole module.
    head: Callable[[Tensor], Tensor]
    parameters: list[nn.Parameter]  # These are the head's parameters.


class Ensemble(nn.Module):
    """Members that train side by side, each on its own block of a batch's rows.

    These methods, with `offset`, `ending` and `n_members`, are all that a trainer asks of a module.
    """

    offset: Tensor  # This is added to the logits, to move the decision without any training.
    ending = LOGITS  # This says what a member returns.

    def __init__(self, n_members: int, n_outputs: int) -> None:
        super().__init__()
        self.n_members, self.n_outputs = n_members, n_outputs
        self.register_buffer("offset", torch.zeros(n_outputs, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        """Return the members' mean logits, of shape (rows, outputs)."""
        return self.member_logits(x).mean(0)

    def member_logits(self, x: Tensor) -> Tensor:
        """Return every member's logits for the same rows: (members, rows, outputs)."""
        logits = self.block_logits(torch.cat([x] * self.n_members))
        return logits.reshape(self.n_members, len(x), -1)

    def block_logits(self, x: Tensor) -> Tensor:
        """Return (rows, outputs) logits, where member m scores the m-th block of rows."""
        raise NotImplementedError

    def find_head(self, name: str, example: Tensor) -> str | None:
        """Check the name of the last part, or find one for "auto"; None if there is no body."""
        raise NotImplementedError

    def split(self, head: str | None) -> Split:
        """Cut the network before a part that `find_head` named."""
        return Split(None, self.block_logits, list(self.parameters()))

    def compiled(self, compiler: Callable[[nn.Module], nn.Module]) -> Callable[[Tensor], Tensor]:
        """Return `block_logits` through compiled members, which the ensemble does not keep."""
        return self.block_logits

    def dropping(self, cells: float, hidden: float, seed: int) -> AbstractContextManager[None]:
        """Apply dropout for the length of a stage, if the module has none of its own."""
        return nullcontext()

    def begin_step(self, *, is_light: bool) -> None:
        """Get ready for a step. A light one may skip gradients that cost much and change little."""

    def weight_bounds(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return each constrained parameter, with the bounds that a step must leave it within."""
        return []


@stored_as("sknondecomp.nn")
class ModuleEnsemble(Ensemble):
    """The `module_` of an estimator that was given a module: one copy for each fold.

    Calling it returns the mean logits of the copies. For two classes, that is one column, for the
    positive class. For more classes, it is one column per class.

    Parameters
    ----------
    members : iterable of torch.nn.Module
        The copies.
    n_outputs : int
        The number of logits per row.

    Attributes
    ----------
    members : torch.nn.ModuleList
        The trained copies. The ensemble adds its `offset` to their logits.
    """

    training_ending = LOGITS  # Some modules apply their softmax only when they predict.
    logits_layer: str | None = None  # This part's output goes into the final softmax or sigmoid.
    is_reversed = False  # Of two classes, reversed members score the negative one.

    def __init__(self, members: Iterable[nn.Module], n_outputs: int) -> None:
        members = nn.ModuleList(members)
        super().__init__(len(members), n_outputs)
        self.members = members

    def block_logits(self, x: Tensor) -> Tensor:
        return self._apply_each(self.members, x)

    def member_logits(self, x: Tensor) -> Tensor:
        return torch.stack([self._apply_each([member], _copied(x)) for member in self.members])

    def compiled(self, compiler: Callable[[nn.Module], nn.Module]) -> Callable[[Tensor], Tensor]:
        fast = [compiler(member) for member in self.members]
        return lambda x: self._apply_each(fast if self.training else self.members, x)

    def find_endings(self, example: Any) -> None:
        """Note what the members return, in prediction and in training."""
        find = partial(
            find_ending, self.members[0], lambda each: self._output(each, _copied(example))
        )
        self.ending = find(training=False)
        self.training_ending = LOGITS if self.ending == LOGITS else find(training=True)
        if self.ending in (SOFTMAX, SIGMOID):
            self.logits_layer = self.first_member().find_head("auto", _copied(example))

    @torch.no_grad()
    def is_softmax_of_one(self, example: Any) -> bool:
        """Tell whether a member's one output is 1, or its logarithm, whatever the weights are."""
        if self.n_outputs > 1 or self.ending != SIGMOID:
            return False
        blank = copy_module(self.members[0]).eval()
        for weight in blank.parameters():
            weight.zero_()  # A sigmoid then gives 0.5, however large the rows are.
        return self._output(blank, _copied(example))[0].tolist() in ([0], [1])

    def first_member(self) -> "ModuleEnsemble":
        """Return an ensemble of the first member alone, which shares its weights."""
        alone = ModuleEnsemble(self.members[:1], self.n_outputs)
        alone.ending, alone.logits_layer, alone.offset = self.ending, self.logits_layer, self.offset
        return alone

    def _apply_each(self, modules: Any, x: Any, ending: str | None = None) -> Tensor:
        ending = ending or (self.training_ending if self.training else self.ending)
        blocks = x.chunk(len(modules)) if len(modules) > 1 else [x]
        # A saturated probability has lost its logit and its gradient, so those are read before it.
        layer = None if ending == LOGITS or hasattr(modules[0], "_orig_mod") else self.logits_layer
        ending = LOGITS if layer else ending
        with users_precision():
            outputs = [self._output(*pair, layer) for pair in zip(modules, blocks, strict=True)]
        logits = as_logits((torch.cat(outputs) if len(outputs) > 1 else outputs[0]).float(), ending)
        if logits.shape[1] > self.n_outputs:
            logits = logits[:, 1:] - logits[:, :1]
        return self.offset - logits if self.is_reversed else logits + self.offset

    def _output(self, module: Any, x: Any, layer: str | None = None) -> Tensor:
        """Return a member's output as a matrix, which for two classes may have two columns."""
        seen: list[Tensor] = []
        with (
            module.get_submodule(layer).register_forward_hook(
                lambda *call: seen.append(call[2].clone())
            )
            if layer
            else nullcontext()
        ):
            output = module(x) if isinstance(x, Tensor) else module(**x)
        output = seen[-1] if layer else output
        n_rows = count_rows(x)
        if not isinstance(output, Tensor):
            # A Hugging Face model returns such an object.
            output = getattr(output, "logits", output)
            output = output.get("logits", output) if isinstance(output, dict) else output
            # skorch also takes a tuple's first item.
            output = output[0] if isinstance(output, tuple) else output
        shape = output.shape if isinstance(output, Tensor) else None
        if shape == (n_rows, self.n_outputs) or (self.n_outputs == 1 and shape == (n_rows, 2)):
            return output
        if self.n_outputs == 1 and (shape == (n_rows,) or (shape == () and n_rows == 1)):
            return output.reshape(-1, 1)
        raise ValueError(
            f"The module must return logits of shape {(n_rows, self.n_outputs)}, or probabilities, "
            f"for {n_rows} rows; got {type(output).__name__ if shape is None else (*shape,)}. A "
            "module class is given n_outputs if its signature names it."
        )

    def find_head(self, name: str, example: Tensor) -> str | None:
        parts = self.members[0].named_modules()
        named = [each for each, part in parts if each and any(True for _ in part.parameters())]
        if name == "auto":
            candidates = (each for each in ("head", *reversed(named)) if each in named)
            return next((each for each in candidates if self._is_last(each, example)), None)
        if name not in named:
            raise ValueError(
                f"head={name!r} is not a submodule with parameters. Choose from {named}."
            )
        if not self._is_last(name, example):
            raise ValueError(
                f"head={name!r} must take one tensor and return the module's logits. "
                "Name the last part before any softmax or sigmoid, or set freeze_body=False."
            )
        return name

    def _is_last(self, name: str, example: Tensor) -> bool:
        body, head, _ = self.eval().split(name)
        assert body is not None
        try:
            with torch.no_grad():
                cut, whole = head(body(example)), self.block_logits(example)
        except (RuntimeError, TypeError, ValueError):
            return False
        if self.ending == LOGITS:
            return torch.equal(cut, whole)
        competes = self.ending != SIGMOID and self.n_outputs > 1
        cut, whole = (z.softmax(1) if competes else z.sigmoid() for z in (cut, whole))
        return torch.allclose(cut, whole, atol=1e-5)

    def split(self, head: str | None) -> Split:
        if head is None:
            return super().split(head)
        heads = [dict(member.named_modules())[head] for member in self.members]

        def body(x: Tensor) -> Tensor:
            seen: list[Tensor] = []
            hooks = [h.register_forward_pre_hook(lambda _, args: seen.extend(args)) for h in heads]
            try:
                self.block_logits(x)
            finally:
                for hook in hooks:
                    hook.remove()
            return torch.cat(seen)

        weights = [weight for each in heads for weight in each.parameters()]
        return Split(body, lambda features: self._apply_each(heads, features, LOGITS), weights)


def _copied(x: Any) -> Any:
    """Copy a batch, which a module may change in place."""
    return {name: each.clone() for name, each in x.items()} if isinstance(x, Mapping) else x.clone()
