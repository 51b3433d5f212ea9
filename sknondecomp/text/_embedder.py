"""From raw strings to a frozen pretrained model's embeddings."""

import os
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from sknondecomp._storage import stored_as
from sknondecomp._training.network.modules import device_if_present, find_device
from sknondecomp._utils.tf_idf import count_terms, learn_terms, terms_of, tf_idf
from sknondecomp._utils.validation import all_or_nothing, check_number, check_option, check_verbose
from sknondecomp.text._base import TextTransformer, read_texts
from sknondecomp.text._frozen import frozen_encoder
from sknondecomp.text._pretrained import DEFAULT_MODEL, find_revision

PROBE = "Is this still the model that was fitted?"


@stored_as("sknondecomp.text")
class TextEmbedder(TextTransformer):
    """Turns raw strings into a frozen pretrained model's embeddings, beside word features.

    The embedding is the one that sentence-transformers gives, with the model's own pooling and
    prompt, at unit length. It needs the extra `text`. A hub model is downloaded on first use. The
    weights are not stored with the transformer, which loads the same revision again. A process
    embeds each text once, however many folds and candidates ask for it. An empty or missing text
    gives zeros.

    Parameters
    ----------
    name : str or path, default="sentence-transformers/all-MiniLM-L6-v2"
        An encoder's name on the Hugging Face hub, or its folder. The default is for English.
    revision : str, default=None
        A branch, tag or commit; by default the newest.
    words : bool, default=True
        Add TF-IDF features of words, word pairs and character n-grams, which makes the output
        sparse.
    max_length : int, default=256
        The encoder reads at most this many tokens of a text, or fewer if its own limit is lower.
    device : str or torch.device, default="cpu"
        Where the encoder runs: "cpu", "cuda" or "auto".
    verbose : int, default=0
        Above 0, show a progress bar.

    Attributes
    ----------
    revision_ : str or None
        The hub commit that was used; None for a folder.
    vocabulary_ : dict
        The position of each word feature, after the embedding.

    Notes
    -----
    The output is the text's embedding, followed by TF-IDF features of words, word pairs and
    character n-grams. `words=False` gives the dense embedding alone.
    The embedding is the one that sentence-transformers gives, with the model's own pooling, prompt
    and last layers, at unit length.

    The encoder reads the first `max_length` tokens, or fewer if the model's own limit is lower. An
    empty or missing text gives zeros.

    Each process caches up to 512 MB of embeddings for each model, so a search embeds each text once
    in each worker.

    A stored embedder holds the model's name and revision, but not its weights. On the machine that
    loads it, that model must be in Hugging Face's cache, or the hub must be reachable. If the
    weights have changed, `transform` raises an error.
    """

    def __init__(
        self,
        name: Any = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        words: bool = True,
        max_length: int = 256,
        device: Any = "cpu",
        verbose: int = 0,
    ) -> None:
        self.name = name
        self.revision = revision
        self.words = words
        self.max_length = max_length
        self.device = device
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Load the encoder, and learn the word features.

        Parameters
        ----------
        X : sequence of str
            Texts, or a table with one column of them.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        if not isinstance(self.name, str | os.PathLike):
            raise ValueError(f"name must be a model's name or its folder; got {self.name!r}.")
        check_option("words", self.words, (True, False))
        check_number("max_length", self.max_length, 3, integer=True)
        check_verbose(self.verbose)
        find_device(self.device)
        terms = [terms_of(text) if self.words else [] for text in read_texts(X)]
        self.vocabulary_, self._idf, _ = learn_terms(terms, slice(-1))
        self.revision_ = find_revision(os.fspath(self.name), self.revision)
        self._is_plain = False
        self._probe = self._embed([PROBE])[0]
        return self

    def transform(self, X: Any) -> Any:
        """Embed texts.

        Parameters
        ----------
        X : sequence of str
            Texts, or a table with one column of them.

        Returns
        -------
        csr_array or ndarray of shape (n_samples, n_features_out)
            The embedding and then the word features, each of unit length.
        """
        check_is_fitted(self)
        texts, probe = read_texts(X), self._embed([PROBE])[0]
        if probe.shape != self._probe.shape or probe @ self._probe < 0.999:
            raise ValueError(
                f"{self.name!r} is not the model that this TextEmbedder was fitted with. Set name "
                "to that model's folder, or fit the whole pipeline again."
            )
        embeddings = self._embed(texts, self.verbose)
        if not self.words:
            return embeddings
        words = tf_idf(count_terms([*map(terms_of, texts)], self.vocabulary_), self._idf)[:-1]
        return sparse.hstack([sparse.csr_array(embeddings), words], "csr", np.float32)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns: "embedding0" and so on, and then "word:" and each term.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_features_out,)
        """
        check_is_fitted(self)
        names = [f"embedding{i}" for i in range(len(self._probe))]
        return np.array(names + [f"word:{term}" for term in self.vocabulary_], object)

    def _embed(self, texts: list[str], verbose: int = 0) -> np.ndarray:
        encoder = frozen_encoder(
            os.fspath(self.name), self.revision_, self.max_length, self._is_plain
        )
        return encoder.embed(texts, device_if_present(self.device), verbose)
