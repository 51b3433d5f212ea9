"""Reading and writing the text format of the Extreme Classification Repository.

An optional first line gives the numbers of rows, features and labels. Each other line
is a row, `label,label feature:value feature:value`, counting from zero.
"""

import bz2
import gzip
import lzma
import math
import os
import re
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sknondecomp._utils.validation import check_indicator, check_number, check_sparse

__all__ = ["dump_xmc_file", "load_xmc_file"]

_HEADER = re.compile(r"\s*(\d{1,30})\s+(\d{1,30})\s+(\d{1,30})\s*", re.ASCII)
_SPACED_MARK = re.compile(r" ?([,:]) ?")
_LABELS = re.compile(r"\d+(,\d+)*", re.ASCII)
_FEATURE = re.compile(r"(\d+):([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)", re.ASCII)
_SIZES = ("rows", "features", "labels")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def _lines(path: str | os.PathLike[str]) -> Iterator[str]:
    with _OPENERS.get(Path(path).suffix, open)(path, "rt", encoding="utf-8-sig") as file:
        try:
            yield from file
        except (EOFError, OSError, UnicodeError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(
                f"{path} cannot be read ({error}). It must be whole, UTF-8 text, and compressed "
                "only if its name ends in .gz, .bz2 or .xz."
            ) from error


def _parse_row(line: str) -> tuple[list[int], dict[int, float]]:
    tokens = _SPACED_MARK.sub(r"\1", " ".join(line.split())).split()
    labels: list[int] = []
    if tokens and ":" not in tokens[0]:
        if not _LABELS.fullmatch(first := tokens.pop(0)):
            raise ValueError(f"{first[:40]!r} is not a list of label numbers, like 3,7")
        labels = sorted(set(map(int, first.split(","))))
    features: dict[int, float] = {}
    for token in tokens:
        match = _FEATURE.fullmatch(token)
        if not match or not math.isfinite(value := float(match[2])):
            raise ValueError(f"{token[:40]!r} is not a feature and a finite value, like 5:0.25")
        if int(match[1]) in features:
            raise ValueError(f"feature {match[1]} is given twice")
        features[int(match[1])] = value
    return labels, features


def load_xmc_file(
    path: str | os.PathLike[str],
    *,
    n_features: int | None = None,
    n_labels: int | None = None,
    max_size: int = 100_000_000,
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Read a multi-label data set.

    The file is UTF-8 text, which is decompressed if its name ends in ".gz", ".bz2" or ".xz". It may
    have any line ends and `#` comments. Rows may lack labels, features or (as a blank line) both,
    and indices may come in any order.

    Parameters
    ----------
    path : str or path
        The file.
    n_features, n_labels : int, default=None
        The numbers of columns in X and Y. By default they come from the header or, if there is
        none, from the largest indices. Set them to give several files without headers the same
        shape.
    max_size : int, default=100_000_000
        The largest number of rows, features or labels that a file may declare.

    Returns
    -------
    X : csr_array of shape (n_samples, n_features)
    Y : csr_array of shape (n_samples, n_labels)

    Raises
    ------
    ValueError
        For a malformed line, with its number, or a header that the rows contradict.

    Notes
    -----
    The reader takes UTF-8 text, which it decompresses if the name ends in `.gz`, `.bz2` or `.xz`.
    It allows `#` comments, any line endings, a byte order mark, stray spaces, unsorted indices, and
    rows with no labels or no features.

    A malformed line raises an error that gives the line's number. A header raises an error if the
    rows contradict it, or if it declares a size above `max_size`, which is 100 million by default.
    The reader makes these checks before it allocates memory for the declared sizes.
    """
    check_number("max_size", max_size, 1, 2**31 - 1, integer=True)
    check_number("n_features", n_features, 0, max_size, integer=True, also=[None])
    check_number("n_labels", n_labels, 0, max_size, integer=True, also=[None])
    sizes = [None, n_features, n_labels]
    # These grow with the body, so no claim of a header takes any memory.
    values, columns, labels = array("d"), array("i"), array("i")
    row_ends, label_ends = array("q", [0]), array("q", [0])
    for number, whole in enumerate(_lines(path), 1):
        line, mark, _ = whole.partition("#")
        if mark and not line.strip():
            continue
        try:
            if sizes[0] is None and len(row_ends) == 1 and (header := _HEADER.fullmatch(line)):
                sizes = _header_sizes([*map(int, header.groups())], sizes, max_size)
                continue
            if len(row_ends) - 1 == sizes[0] and not line.strip():
                continue
            row_labels, features = _parse_row(line)
            needed = (len(row_ends), max(features, default=-1) + 1, max(row_labels, default=-1) + 1)
            for name, need, size in zip(_SIZES, needed, sizes, strict=True):
                if need > (max_size if size is None else size):
                    limit = (
                        f"max_size is {max_size}"
                        if size is None
                        else f"the header or an argument gives {size}"
                    )
                    raise ValueError(f"it needs {need} {name}, but {limit} (indices count from 0)")
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}.") from None
        columns.extend(features)
        values.extend(features.values())
        labels.extend(row_labels)
        row_ends.append(len(columns))
        label_ends.append(len(labels))
    if sizes[0] is None and len(row_ends) == 1:
        raise ValueError(f"{path} is empty. Fetch or export it again.")
    if sizes[0] not in (None, len(row_ends) - 1):
        raise ValueError(
            f"{path}: the header promises {sizes[0]} rows, but there are "
            f"{len(row_ends) - 1}. The file may be cut short."
        )
    X = _matrix(np.asarray(values), columns, row_ends, sizes[1])
    return X, _matrix(np.ones(len(labels), np.int64), labels, label_ends, sizes[2])


def _header_sizes(claimed: list[int], asked: list[Any], max_size: int) -> list[Any]:
    for name, size, wanted in zip(_SIZES, claimed, asked, strict=True):
        if size > max_size:
            raise ValueError(
                f"the header claims {size} {name}, and max_size is {max_size}. Raise "
                "max_size if that is true"
            )
        if wanted not in (None, size):
            raise ValueError(f"the header gives {size} {name}, but n_{name} is {wanted}")
    return claimed


def _matrix(values: np.ndarray, columns: Any, ends: Any, width: int | None) -> sparse.csr_array:
    columns = np.asarray(columns)
    width = int(columns.max(initial=-1)) + 1 if width is None else width
    ends = np.asarray(ends, np.int32 if len(columns) < 2**31 else np.int64)
    matrix = sparse.csr_array((values, columns, ends), shape=(len(ends) - 1, width))
    matrix.sort_indices()
    return matrix


def dump_xmc_file(X: Any, Y: Any, path: str | os.PathLike[str], *, header: bool = True) -> None:
    """Write a multi-label data set so that `load_xmc_file` reads it back exactly.

    An existing file is replaced only once the new one is whole.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Finite features.
    Y : array-like or sparse matrix of shape (n_samples, n_labels)
        A matrix of 0 and 1.
    path : str or path
        The file to write. It is compressed if the name ends in ".gz", ".bz2" or ".xz".
    header : bool, default=True
        Whether to write a first line with the numbers of rows, features and labels.
    """
    check_sparse(X)
    checked = check_array(
        X, accept_sparse="csr", dtype=np.float64, ensure_min_samples=0, input_name="X"
    )
    X, Y = sparse.csr_array(checked, copy=True), check_indicator(Y, "Y")
    X.sum_duplicates()
    if X.shape[0] != Y.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows and Y has {Y.shape[0]}; they must agree.")
    target = Path(path)
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    opener = _OPENERS.get(target.suffix, open)
    try:
        with opener(draft, "wt", encoding="ascii", newline="\n") as file:
            if header:
                file.write(f"{X.shape[0]} {X.shape[1]} {Y.shape[1]}\n")
            for i in range(X.shape[0]):
                cells = slice(X.indptr[i], X.indptr[i + 1])
                pairs = zip(X.indices[cells].tolist(), X.data[cells].tolist(), strict=True)
                row_labels = ",".join(map(str, Y.indices[Y.indptr[i] : Y.indptr[i + 1]]))
                file.write(row_labels + "".join(f" {j}:{value!r}" for j, value in pairs) + "\n")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
