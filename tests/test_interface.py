"""A program written against a release keeps working."""

import json

import pytest
from public_interface import names
from stored_models import FOLDER

RELEASES = pytest.mark.parametrize(
    "promised",
    [pytest.param(json.loads(path.read_text()), id=path.stem) for path in FOLDER.glob("*.json")],
)


# Defaults that have changed. The old value is still taken, and means what it did.
NEW_DEFAULTS = dict.fromkeys([("decay", "0.9"), ("arity", "16"), ("max_leaves", "100")], "'auto'")
# The pinned file of a release never changes, and this one lists an internal switch by mistake.
NEVER_PUBLIC = {
    "sknondecomp.nn.TabularNetwork.moves_waves",
    "sknondecomp.nn.TabularNetwork.dropout",
}


def accepts_every_call(now, then):
    """Tell whether a signature takes what an older one took, with the same defaults."""
    then = [[name, kind, NEW_DEFAULTS.get((name, old), old)] for name, kind, old in then]
    needed = {name for name, _, default in then if default is None}  # which may gain a default
    now = [[name, kind, None if name in needed else default] for name, kind, default in now]
    by_position = [[p for p in each if p[1].startswith("POSITIONAL")] for each in (now, then)]
    added = [p for p in now if p not in then]
    return (
        all(parameter in now for parameter in then)
        and by_position[0][: len(by_position[1])] == by_position[1]
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_the_comparison_sees_breaks():
    X, y = ["X", "POSITIONAL_OR_KEYWORD", None], ["y", "POSITIONAL_OR_KEYWORD", "None"]
    assert accepts_every_call([X, y], [X])
    assert accepts_every_call([[*X[:2], "None"], y], [X, y])
    for broken in ([X], [y, X], [X, [*y[:2], "0"]], [X, y, ["z", "KEYWORD_ONLY", None]]):
        assert not accepts_every_call(broken, [X, y])


@RELEASES
def test_names_and_parameters_stay(promised):
    found = names()
    for name, parameters in promised["names"].items():
        if name in NEVER_PUBLIC:
            continue
        assert name in found
        assert parameters is None or accepts_every_call(found[name], parameters), name
