"""A pretrained encoder under a linear head, for fine-tuning."""

import json
import os
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sknondecomp._storage import stored_as
from sknondecomp._utils.torch import as_arrays, as_tensors, cpu_by_default
from sknondecomp.text._pretrained import (
    DEFAULT_MODEL,
    blank_encoder,
    by_length,
    load_encoder,
    max_tokens,
    pooled,
)


@stored_as("sknondecomp.text")
class TransformerModule(nn.Module):
    """A pretrained encoder with a linear head on its pooled states; it needs the extra `text`.

    Put skorch's `HuggingfacePretrainedTokenizer`, with the same name, before the estimator. Texts
    of similar length are batched together, so padding costs almost no time, and the tokenizer may
    pad on either side. A text is truncated to the encoder's maximum length.

    Parameters
    ----------
    name : str or path, default="sentence-transformers/all-MiniLM-L6-v2"
        An encoder's name on the Hugging Face hub, or its folder.
    n_outputs : int, default=1
        The number of logits, which an estimator passes.
    revision : str, default=None
        A branch, tag or commit; by default the newest.
    """

    __sknondecomp_pretrained__ = True

    def __init__(
        self, name: Any = DEFAULT_MODEL, n_outputs: int = 1, *, revision: str | None = None
    ) -> None:
        self._assemble(*load_encoder(os.fspath(name), revision), n_outputs)

    def _assemble(self, encoder: Any, first_token: bool, n_outputs: int) -> None:
        nn.Module.__init__(self)
        self.encoder, self.first_token = encoder, first_token
        self.ignores_padding_side = True
        self.head = nn.Linear(encoder.config.hidden_size, n_outputs)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
    ) -> Tensor:
        """Return logits for a tokenizer's output."""
        if attention_mask is None:
            raise ValueError(
                "TransformerModule takes input_ids and an attention_mask. Put skorch's "
                "HuggingfacePretrainedTokenizer before the estimator, in a Pipeline."
            )
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        inputs |= {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        if self.ignores_padding_side:  # Padding on the left would move each token's position.
            order = attention_mask.argsort(dim=1, descending=True, stable=True)
            inputs = {name: each.gather(1, order) for name, each in inputs.items()}
        position = torch.arange(1, input_ids.shape[1] + 1, device=input_ids.device)
        ends = (inputs["attention_mask"] * position).amax(1)
        lengths = ends.clamp(1, max_tokens(self.encoder)).cpu().numpy()
        batches, vectors = by_length(lengths), []
        for rows in batches:
            cut = {name: each[rows, : lengths[rows[0]]] for name, each in inputs.items()}
            vectors.append(pooled(self.encoder, self.first_token, cut))
        return self.head(torch.cat(vectors)[np.concatenate(batches).argsort()])

    # Stored as a configuration and arrays, it outlasts changes to the classes of transformers.
    def __getstate__(self) -> dict[str, Any]:
        return {
            "config": json.loads(self.encoder.config.to_json_string(use_diff=False)),
            "first_token": self.first_token,
            "ignores_padding_side": self.ignores_padding_side,
            "weights": as_arrays(self.state_dict()),
            "frozen": [name for name, each in self.named_parameters() if not each.requires_grad],
            "training": self.training,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        n_outputs = len(state["weights"]["head.bias"])
        with torch.random.fork_rng([]), cpu_by_default():
            self._assemble(blank_encoder(state["config"]), state["first_token"], n_outputs)
        # One of format 2 has learnt its tokens at the positions that the padding gave them.
        self.ignores_padding_side = state.get("ignores_padding_side", False)
        self.load_state_dict(as_tensors(state["weights"]))
        for name in state["frozen"]:
            self.get_parameter(name).requires_grad_(False)
        self.train(state["training"])
