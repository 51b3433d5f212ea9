"""From raw strings to token ids."""

from collections import Counter
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sknondecomp._storage import stored_as
from sknondecomp._utils.validation import check_number, check_option
from sknondecomp._utils.words import tokens
from sknondecomp.text._base import TextTransformer, read_texts

PADDING, UNKNOWN = 0, 1


@stored_as("sknondecomp.text")
class TextEncoder(TextTransformer):
    """Turns raw strings into rows of token ids, for LSTMModule and AttentionModule.

    A token is a word, an emoji, a punctuation mark, or one character of a script that
    is written without spaces. Id 0 is padding and id 1 an unknown word; an empty or
    missing text is one unknown word.

    Parameters
    ----------
    max_length : int, default=128
        Tokens after this many are dropped.
    min_count : int, default=2
        Tokens that occur in fewer texts than this get the id for unknown words. The model thus
        learns how to treat unknown words, and stores no word that only one text had.
    max_vocabulary : int, default=30_000
        The maximum number of tokens that get an id of their own.
    lowercase : bool, default=True
        Whether to ignore case.

    Attributes
    ----------
    vocabulary_ : dict
        The id of each token, from 2.

    Notes
    -----
    A token is a word, an emoji, a punctuation mark, or one character of a script that is written
    without spaces. Tokens past `max_length`, 128 by default, are dropped. Words in fewer than
    `min_count` texts are unknown, and an empty or missing text is one unknown word.

    Examples
    --------
    >>> encoder = TextEncoder(max_length=4).fit(["good film!", "Good grief!"])
    >>> encoder.transform(["Good news!", None])
    array([[3, 1, 2, 0],
           [1, 0, 0, 0]], dtype=int32)
    """

    def __init__(
        self,
        *,
        max_length: int = 128,
        min_count: int = 2,
        max_vocabulary: int = 30_000,
        lowercase: bool = True,
    ) -> None:
        self.max_length = max_length
        self.min_count = min_count
        self.max_vocabulary = max_vocabulary
        self.lowercase = lowercase

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the vocabulary.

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
        for name in ("max_length", "min_count", "max_vocabulary"):
            check_number(name, getattr(self, name), 1, integer=True)
        check_option("lowercase", self.lowercase, (True, False))
        counts = Counter(key for text in self.tokenize(X) for key in {*map(self._key, text)})
        ranked = sorted(counts, key=lambda token: (-counts[token], token))[: self.max_vocabulary]
        self.vocabulary_ = {
            token: i for i, token in enumerate(ranked, 2) if counts[token] >= self.min_count
        }
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Encode texts.

        Parameters
        ----------
        X : sequence of str
            Texts, or a table with one column of them.

        Returns
        -------
        ndarray of shape (n_samples, max_length)
            Ids, padded on the right.
        """
        check_is_fitted(self)
        texts = self.tokenize(X)
        ids = np.full((len(texts), self.max_length), PADDING, np.int32)
        for row, text in zip(ids, texts, strict=True):
            known = [self.vocabulary_.get(self._key(token), UNKNOWN) for token in text]
            row[: len(known) or 1] = known or UNKNOWN
        return ids

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the positions "token0", "token1" and so on.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of shape (max_length,)
        """
        return np.array([f"token{i}" for i in range(self.max_length)], object)

    def tokenize(self, X: Any) -> list[list[str]]:
        """Split texts into the tokens that get an id, as they were written.

        Parameters
        ----------
        X : sequence of str
            Texts, or a table with one column of them.

        Returns
        -------
        list of list of str
        """
        return [tokens(text)[: self.max_length] for text in read_texts(X)]

    def _key(self, token: str) -> str:
        return token.casefold() if self.lowercase else token
