"""TF-IDF of words, their pairs and their pieces."""

from functools import lru_cache
from itertools import chain, pairwise, repeat

import numpy as np
from scipy import sparse

from sknondecomp._utils.words import tokens

MAX_TERMS = 2**16
MAX_TOKENS_IN_TEXT = 2000
PIECE, LONGEST_WORD = 4, 30  # Both count letters.


def terms_of(text: object) -> list[str]:
    """Return a text's words, pairs of words and runs of letters."""
    words = tokens(str(text).casefold())[:MAX_TOKENS_IN_TEXT]
    return [*words, *map(" ".join, pairwise(words)), *chain.from_iterable(map(_pieces, words))]


@lru_cache(2**14)
def _pieces(word: str) -> list[str]:
    """Return runs of letters, which join a word's forms and misspellings. A tab marks them."""
    word = f"<{word[:LONGEST_WORD]}>"
    return [f"\t{word[i : i + PIECE]}" for i in range(len(word) - PIECE + 1)]


def learn_terms(
    terms: list[list[str]], rows: np.ndarray | slice
) -> tuple[dict[str, int], np.ndarray, sparse.csr_array]:
    """Return the terms that several of these rows have, their IDF, and the rows' counts."""
    every = {term: i for i, term in enumerate(dict.fromkeys(chain.from_iterable(terms)))}
    counts = count_terms(terms, every)[rows]
    in_rows = np.bincount(counts.indices, minlength=len(every))
    kept = np.argsort(-in_rows, stable=True)[: min(np.count_nonzero(in_rows > 1), MAX_TERMS)]
    vocabulary = {term: i for i, term in enumerate(np.array([*every], object)[kept])}
    idf = 1 + np.log(counts.shape[0] / in_rows[kept]).astype(np.float32)
    return vocabulary, idf, counts[:, kept]


def count_terms(terms: list[list[str]], vocabulary: dict[str, int]) -> sparse.csr_array:
    """Count the known terms of each text, and add an empty last row for missing texts."""
    columns = np.fromiter(map(vocabulary.get, chain.from_iterable(terms), repeat(-1)), np.int32)
    rows = np.repeat(np.arange(len(terms), dtype=np.int32), [*map(len, terms)])
    cells = rows[columns >= 0], columns[columns >= 0]
    counts = sparse.csr_array((np.ones(len(cells[0])), cells), (len(terms) + 1, len(vocabulary)))
    counts.sum_duplicates()  # SciPy 1.13 leaves this undone.
    return counts


def tf_idf(counts: sparse.csr_array, idf: np.ndarray) -> sparse.csr_array:
    """Turn counts into rows of unit length, in place."""
    counts.data = (1 + np.log(counts.data)) * idf[counts.indices]
    counts.data /= np.sqrt(counts.power(2).sum(1)).repeat(np.diff(counts.indptr))
    return counts
