"""The code in the README, the manual, the docstrings and the examples runs."""

import doctest
import re
import runpy
import sys
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from helpers import PUBLIC, ROOT, blobs
from pages import BLOCK, outputs

NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_page(page, tmp_path):
    shown, printed = (
        [output for _, output in BLOCK.findall(page.read_text("utf-8"))],
        outputs(page.read_text("utf-8")),
    )
    assert any(printed) or [*tmp_path.glob("*.png")]
    for then, now in zip(shown, printed, strict=True):
        assert "\x1b" in now or is_like(now, then), (now, then)  # skorch's log is not shown


def is_like(now, then):
    """Compare outputs. Training magnifies rounding, so machines differ by a few hundredths."""
    if re.search(r" seconds$", then, re.MULTILINE):  # A comparison's ties may fall either way.
        rows = re.compile(r"^.+?  +[-.\d]+ \(", re.MULTILINE)
        now, then = ("\n".join(sorted(rows.findall(each))) for each in (now, then))
    words = [NUMBER.sub(" ", each).split() for each in (now, then)]
    if words[0] != words[1] or len(NUMBER.findall(now)) != len(NUMBER.findall(then)):
        return False
    found, expected = (np.array(NUMBER.findall(each), float) for each in (now, then))
    return np.allclose(
        found, expected, rtol=0.1, atol=0.3 if " adds " in then else 0.04
    )  # in log-odds


def test_outputs_that_differ_are_noticed():
    assert is_like("f1 [0.61  0.5 ]", "f1 [0.6 0.52]")
    for other in ("f1 0.75", "f2 0.6", "auc 0.6", "f1 0.6 0.6", "f1 -0.6", ""):
        assert not is_like(other, "f1 0.6")


def test_links_between_pages():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page, target)


def test_docstring_examples():
    runner = doctest.DocTestRunner()
    for module in map(import_module, PUBLIC):
        for name in module.__all__:
            text = getattr(module, name).__doc__ or ""
            scope = {name: getattr(module, name)}
            runner.run(doctest.DocTestParser().get_doctest(text, scope, name, None, 0))
    assert runner.tries > 40
    assert not runner.failures


@pytest.mark.parametrize(
    "name, expected",
    [
        ("quickstart", r"DAMEClassifier +F1 +0\.9.*quantifier finds (7[5-9]|8[0-5])%"),
        ("class_shares", r"the shares +0\.70 +0\.4\d +0\.(6[5-9]|7[0-5])"),
        ("profit", r"regression +2\.\d.*tuned +[45]\.\d.*DAMEClassifier +[67]\.\d"),
        ("drifting_threshold", r"0\.(59|60)\d with updates, 0\.50\d without"),
        ("parquet_stream", r"partition 6: test F1 0\.8"),
        ("weekly_prevalence", r"no labels, the mean error is 0\.0[4-9].*20 labels, .* 0\.0[2-5]"),
        (
            "equal_error_rates",
            r"None, F1 is 0\.6.* gap is 0\.(0[89]|[12]).*F1 is 0\.[56].* gap is 0\.0[0-3]",
        ),
        ("text_attention", r"'negative': 0\.5, 'positive': 0\.5"),
    ],
)
def test_example(name, expected, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert re.search(expected, capsys.readouterr().out, re.DOTALL)


def test_a_benchmark_runs_and_resumes(tmp_path, monkeypatch, capsys):
    X, y = blobs(500, gap=4)
    (tmp_path / "binary").mkdir()
    pd.DataFrame(X).assign(target=y).to_csv(tmp_path / "binary" / "blobs.csv.gz", index=False)
    monkeypatch.syspath_prepend(folder := ROOT / "examples" / "benchmarks")
    options = "--sets", "blobs", "--seeds", "9", "--methods", "PluginF", "LightGBM"
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), *options])
    runs = []
    for _ in range(2):
        runpy.run_path(str(folder / "tables.py"), run_name="__main__")
        runs.append(capsys.readouterr().out)
    results = pd.read_json(tmp_path / "benchmark-results" / "tables.jsonl", lines=True)
    assert results.method.tolist() == ["PluginF", "LightGBM"]
    assert results.f1.min() > 0.8
    assert runs[0].endswith(runs[1])
    assert "{" not in runs[1]
