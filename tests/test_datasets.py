import bz2
import gzip
import lzma
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import real_data
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.datasets import dump_svmlight_file

from sknondecomp.datasets import dump_xmc_file, load_xmc_file

BODY = "2,0 3:0.5 1:2\n 2:-1e-3\n1\n\n"  # no labels, no features, neither
X = [[0, 2, 0, 0.5], [0, 0, -0.001, 0], [0] * 4, [0] * 4]
Y = [[1, 0, 1], [0, 0, 0], [0, 1, 0], [0, 0, 0]]


def load(folder, content, **options):
    path = folder / "data.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [matrix.toarray().tolist() for matrix in load_xmc_file(path, **options)]


@pytest.mark.parametrize("header", ["", "4 4 3\n"])
@pytest.mark.parametrize(
    "vary",
    [
        str,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace(" ", " \t ").replace(",", " , ").replace("\n", "  \n"),
    ],
)
def test_variants_of_one_file(tmp_path, header, vary):
    assert load(tmp_path, vary(header + BODY)) == [X, Y]


def test_unused_columns_are_kept(tmp_path):
    expected = [[[0, 1, 0]], [[1, 0, 0, 0]]]
    assert load(tmp_path, "1 3 4\n0 1:1\n\n\n") == expected
    assert load(tmp_path, "0 1:1", n_features=3, n_labels=4) == expected


@pytest.mark.parametrize(
    "content, message",
    [
        ("0 1:1\n0 1:x\n", "line 2: '1:x' is not a feature"),
        ("0 1:1\ncat 1:1\n", "line 2: 'cat' is not a list of label"),
        ("0 1:1e999\n", "line 1.*finite"),
        ("0 1:1.2.3\n", "line 1: '1:1.2.3' is not a feature"),
        ("", "is empty"),
        ("0 -1:1\n", "line 1"),
        ("0 1:1 1:2\n", "line 1: feature 1 is given twice"),
        ("1 2 2\n0 2:1\n", "line 2: it needs 3 features"),
        ("1 2 2\n2 1:1\n", "line 2: it needs 3 labels"),
        ("1 2 2\n0 1:1\n0 1:1\n", "line 3: it needs 2 rows"),
        ("0 99999999999:1\n", "line 1.*max_size"),
        ("1 2 99999999999\n", "line 1: the header claims"),
        (gzip.compress(BODY.encode()), "compressed only if its name ends in .gz"),
        (BODY.encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_malformed_files(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, content)


def test_a_lying_header_takes_no_memory(tmp_path):
    tracemalloc.start()
    with pytest.raises(ValueError, match="promises 99000000 rows, but there are 1"):
        load(tmp_path, "99000000 99000000 99000000\n0 1:1\n")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@given(st.data(), st.integers(1, 5), st.booleans(), st.sampled_from(["a.txt", "a.gz"]))
def test_round_trip(data, n_rows, header, name):
    values = st.just(0.0) | st.floats(allow_nan=False, allow_infinity=False)
    X, Y = (
        data.draw(arrays(float, (n_rows, 4), elements=values)),
        data.draw(arrays(bool, (n_rows, 3))),
    )
    with tempfile.TemporaryDirectory() as folder:
        dump_xmc_file(X, Y, Path(folder, name), header=header)
        sizes = {} if header else {"n_features": 4, "n_labels": 3}
        for read, written in zip(load_xmc_file(Path(folder, name), **sizes), (X, Y), strict=True):
            np.testing.assert_array_equal(read.toarray(), written)


def test_a_refused_dump_leaves_the_old_file(tmp_path):
    (path := tmp_path / "data.txt").write_text("old")
    with pytest.raises(ValueError, match="must agree"):
        dump_xmc_file(X, Y[1:], path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_real_file_keeps_its_empty_rows():
    X, Y = load_xmc_file(real_data() / "multilabel" / "stackex_cooking.train.txt.gz")
    assert (X.shape, Y.shape) == ((7344, 577), (7344, 400))
    assert ((X.sum(1) == 0) & (Y.sum(1) == 0)).sum() == 1


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
def test_packed_files_by_their_suffix(suffix, tmp_path):
    dump_xmc_file(np.eye(3), np.eye(3), path := tmp_path / f"rows{suffix}")
    unpack = {".gz": gzip, ".bz2": bz2, ".xz": lzma}[suffix].decompress
    assert unpack(path.read_bytes()).startswith(b"3 3 3")
    assert (load_xmc_file(path)[0].toarray() == np.eye(3)).all()
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="must be whole"):
        load_xmc_file(path)


def test_comments_and_long_runs_of_spaces(tmp_path):
    path = tmp_path / "rows.txt"
    dump_svmlight_file(np.eye(3), np.eye(3, dtype=int), str(path), multilabel=True, comment="v2")
    assert all((part.toarray() == np.eye(3)).all() for part in load_xmc_file(path))
    path.write_text(f"# first\n2 2 2 # sizes\n0{' ' * 2_000_000}1:5 # 0:9\n  # note\n1 0:2#\n")
    assert load_xmc_file(path)[0].toarray().tolist() == [[0, 5], [2, 0]]
