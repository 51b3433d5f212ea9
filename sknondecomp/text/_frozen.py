"""A frozen encoder that remembers what it has embedded, for all estimators of a process."""

import hashlib
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sknondecomp._utils.torch import cpu_by_default
from sknondecomp.text._pretrained import (
    load_sentence_model,
    load_tokenizer,
    max_tokens,
    pools_first_token,
)

REMEMBERED_BYTES = 2**29  # Each model remembers so many bytes of embeddings.
# A text is first cut by its letters, so that a whole book need not be tokenized.
MAX_LETTERS_PER_TOKEN = 50


class FrozenEncoder:
    """Embeds texts as vectors of unit length; a blank text as zeros.

    An embedder of format 2 `is_plain`: it takes the mean of the tokens' states, or the first one,
    with no prompt and no further layer.
    """

    def __init__(self, name: str, revision: str | None, max_length: int, is_plain: bool) -> None:
        self.model = load_sentence_model(name, revision)
        self.max_length, self.plain_tokens = max_length, None
        if (encoder := self.model.transformers_model) is not None:
            tokenizer = load_tokenizer(name, revision)
            stated = tokenizer.model_max_length if is_plain else self.model.max_seq_length
            limits = max_length, stated, max_tokens(encoder)
            # XLNet states a limit of -1.
            self.model.max_seq_length = min(n for n in limits if n > 0)
        if is_plain:
            self.model.tokenizer.padding_side = "right"
            self.plain_tokens = slice(1 if pools_first_token(name, revision) else None)
        self.size = self._encode(["size"]).shape[1]
        # The keys are the texts' digests, with the oldest first.
        self.known: dict[bytes, np.ndarray] = {}
        self.lock = threading.Lock()

    def embed(self, texts: list[str], device: torch.device, verbose: int = 0) -> np.ndarray:
        """Return an array of shape (texts, size)."""
        keys = [hashlib.sha1(text.encode(errors="replace")).digest() for text in texts]
        with self.lock:
            new = {k: t for k, t in zip(keys, texts, strict=True) if k not in self.known}
            vectors = self._run([*new.values()], device, verbose) if new else np.empty(0)
            self.known.update(zip(new, map(np.copy, vectors), strict=True))
            found = np.array([self.known[key] for key in keys], np.float32)
            # Dropping the newest lets a search over too many texts still find most of them.
            while len(self.known) * 4 * self.size > REMEMBERED_BYTES:
                self.known.popitem()
        return found.reshape(len(texts), self.size)

    def _run(self, texts: list[str], device: torch.device, verbose: int) -> np.ndarray:
        longest = MAX_LETTERS_PER_TOKEN * self.max_length
        texts = [text.strip()[:longest].encode(errors="replace").decode() for text in texts]
        vectors = np.zeros((len(texts), self.size), np.float32)
        if written := [row for row, text in enumerate(texts) if text]:
            self.model.to(device)
            vectors[written] = self._encode([texts[row] for row in written], verbose)
        return vectors

    def _encode(self, texts: list[str], verbose: int = 0) -> np.ndarray:
        options: dict[str, Any] = {"show_progress_bar": verbose > 0}
        with cpu_by_default():
            if self.plain_tokens is None:
                return self.model.encode(texts, normalize_embeddings=True, **options)
            states = self.model.encode(texts, prompt="", output_value="token_embeddings", **options)
            means = torch.stack([each[self.plain_tokens].mean(0) for each in states])
        return torch.nn.functional.normalize(means).cpu().numpy()


def frozen_encoder(
    name: str, revision: str | None, max_length: int, is_plain: bool
) -> FrozenEncoder:
    """Return the process's one copy of an encoder; a new one if its folder has changed."""
    files = sorted(Path(name).absolute().iterdir()) if Path(name).is_dir() else []
    return _loaded(
        name, revision, max_length, is_plain, tuple((f, f.stat().st_mtime_ns) for f in files)
    )


@lru_cache(4)
def _loaded(
    name: str, revision: str | None, max_length: int, is_plain: bool, files: object
) -> FrozenEncoder:
    return FrozenEncoder(name, revision, max_length, is_plain)
