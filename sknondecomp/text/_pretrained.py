"""Finding, loading and running a Hugging Face encoder. No code that comes with one is run."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# A batch takes texts down to this fraction of its longest, but at least a few and not too many.
LIKE_LENGTH, MIN_ROWS, MAX_TOKENS = 0.8, 8, 2048


def _library(name: str) -> Any:
    """Import a library, or name the extra that brings it."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(
            f"Pretrained encoders need {name}. Install sknondecomp with the extra `text`, or run "
            f"`pip install {name}`."
        ) from error


def transformers() -> Any:
    """Return the library of that name."""
    return _library("transformers")


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Load quietly, leave torch's random state alone, and explain a failure."""
    log = transformers().logging
    verbosity, shows_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        with torch.random.fork_rng([]):
            yield
    except (OSError, ValueError) as error:
        raise ValueError(
            f"The model {name!r} cannot be loaded. Give a folder that save_pretrained wrote, or "
            "a model's name on huggingface.co, which must be reachable the first time. Models "
            f"that bring their own code are not run. The cause: {error}"
        ) from error
    finally:
        log.set_verbosity(verbosity)
        if shows_bars:
            log.enable_progress_bar()


def find_revision(name: str, revision: str | None) -> str | None:
    """Return the commit that a hub model's revision now names; None for a folder."""
    if Path(name).is_dir():
        return None
    with _loading(name):  # The hub's cache keeps each commit in a folder of that name.
        config = transformers().utils.cached_file(name, "config.json", revision=revision)
    return Path(config).parent.name


def _whole(kind: Any, name: str, revision: str | None) -> Any:
    """Load a model, and refuse one for which transformers would draw random weights."""
    options = {"revision": revision, "trust_remote_code": False, "output_loading_info": True}
    encoder, report = kind.from_pretrained(name, **options)
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise ValueError(f"it has no weights for {missing[:3]}.")
    return encoder


def load_encoder(name: str, revision: str | None) -> tuple[Any, bool]:
    """Return an encoder in float32, and whether its first token stands for a text."""
    with _loading(name):
        encoder = _whole(transformers().AutoModel, name, revision)
        if encoder.config.is_encoder_decoder:
            raise ValueError("it has a decoder too. Choose an encoder, such as a BERT.")
        return without_pooler(encoder.float()), pools_first_token(name, revision)


def load_sentence_model(name: str, revision: str | None) -> Any:
    """Return a SentenceTransformer in float32."""
    with _loading(name):
        load = _library("sentence_transformers").SentenceTransformer
        model = load(name, revision=revision, device="cpu", trust_remote_code=False)
        if model.transformers_model is not None:  # That library does not report missing weights.
            _whole(type(model.transformers_model), name, revision)
        return model.float()


def max_tokens(encoder: Any) -> int:
    """Return the number of tokens that an encoder has positions for."""
    # XLNet states a limit of -1.
    positions = getattr(encoder.config, "max_position_embeddings", -1)
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    # RoBERTa counts its positions on from that index.
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1
    return positions if positions > 0 else sys.maxsize


def load_tokenizer(name: str, revision: str | None) -> Any:
    """Return a model's tokenizer."""
    with _loading(name):
        load = transformers().AutoTokenizer.from_pretrained
        tokenizer = load(name, revision=revision, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no vocabulary. Save the tokenizer beside the model.")
    return tokenizer


def blank_encoder(config: dict[str, Any]) -> Any:
    """Return an encoder with a stored configuration, and weights that are yet to be loaded."""
    with _loading(config["model_type"]):
        found = transformers().AutoConfig.for_model(**config)
        return without_pooler(transformers().AutoModel.from_config(found).float())


def without_pooler(encoder: Any) -> Any:
    """Drop BERT's layer for next-sentence prediction, which nothing here reads."""
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None
    return encoder


def pools_first_token(name: str, revision: str | None) -> bool:
    """Read what a sentence-transformers model says of its pooling."""
    try:
        path = transformers().utils.cached_file(name, "1_Pooling/config.json", revision=revision)
    except OSError:
        return False
    pooling = json.loads(Path(path).read_bytes()) if path else {}
    return bool(pooling.get("pooling_mode_cls_token")) or pooling.get("pooling_mode") == "cls"


def by_length(lengths: np.ndarray) -> list[np.ndarray]:
    """Return batches of positions, the longest texts first, with little padding in any."""
    order, batches = np.argsort(-lengths, stable=True), []
    while len(order):
        longest = max(lengths[order[0]], 1)
        alike = np.count_nonzero(lengths[order[:MAX_TOKENS]] >= LIKE_LENGTH * longest)
        size = max(min(alike, MAX_TOKENS // longest), MIN_ROWS)
        batches.append(order[:size])
        order = order[size:]
    return batches


def pooled(encoder: Any, first_token: bool, inputs: dict[str, Tensor]) -> Tensor:
    """Return one vector per text: its first token's state, or the mean of its tokens'."""
    states = encoder(**inputs).last_hidden_state
    mask = inputs["attention_mask"][..., None].to(states.dtype)
    return states[:, 0] if first_token else (states * mask).sum(1) / mask.sum(1).clamp(min=1)
