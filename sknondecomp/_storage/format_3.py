"""From format 3 to format 4. A new field gets the value that has the old behaviour."""

from typing import Any

import numpy as np

from sknondecomp._storage.schema import KIND, State, map_parts

DAY, YEAR = 86_400, 365.2425


def upgrade(cls: type, state: State) -> State:
    """Return the same object's state in format 4."""
    return state | {"fields": map_parts(_upgraded, state["fields"])}


def _upgraded(part: State) -> State:
    if part[KIND] == "fitted":
        part["seen"] = None  # It held a hash of each training row.
        if part["rule"].get("recalibration"):  # The rates are those of an earlier threshold.
            part["subgroup_rates"] = None
    if part[KIND] in ("threshold", "weights"):
        part["later"] = None
    if part[KIND] == "number":
        part["knows_dashes"] = False
    if part[KIND] == "number and code":
        part["spellings"] = {}
    if part[KIND] == "held out":
        part |= {"periods": None, "are_backtests": False, "later": None}
    if part[KIND] in ("layout", "mixed layout"):
        part["time_ranges"] = _take_time_ranges(part["kinds"])
    if part[KIND] == "plan":
        part["module_output"] = "logits" if part["hidden_layer_sizes"] is None else None
    if part[KIND] == "dense scaler":
        part["typical"] = _typical_row(part)
    return part


def _typical_row(scaler: State) -> np.ndarray:
    """Return central numbers and the commonest levels, which have the code 0."""
    slots: Any = [scaler[name] for name in ("continuous", "two_valued", "with_gaps", "coded")]
    row = np.zeros(1 + np.concatenate(slots).max(initial=0))
    row[scaler["continuous"]] = [np.interp(0, mapped, raw) for raw, mapped in scaler["knots"]]
    centres, (low, high) = scaler["centres"], scaler["pairs"].T
    commoner = np.where(centres > (low + high) / 2, high, low)
    row[scaler["two_valued"]] = np.where(np.isnan(commoner), centres, commoner)
    row[scaler["with_gaps"][scaler["gap_shares"] > 0.5]] = np.nan
    return row


def _take_time_ranges(kinds: list[State]) -> list[State]:
    """Move each column's time range out of its kind, and restate it for the column's slots."""
    ranges, slot = [], 0
    for kind in kinds:
        if span := kind.get("number", kind).pop("time_range", None):
            stand_ins = {slot: (typical := span["typical"])}
            if kind[KIND] == "date" and span["end"] - span["start"] < 2 * YEAR * DAY:
                stand_ins[slot + 3] = typical / DAY % YEAR
            if kind[KIND] == "number and code":
                stand_ins[slot + 1] = np.r_[np.flatnonzero(kind["values"] == typical), -1][0]
            fields = {"slots": [slot], "starts": [span["start"]], "ends": [span["end"]]}
            fields |= {"hidden": [*stand_ins], "stand_ins": [*stand_ins.values()]}
            ranges.append({KIND: "time range"} | {k: np.array(v) for k, v in fields.items()})
        if kind[KIND] == "text":
            slot += kind["coefficients"].shape[1]
        else:
            slot += {"date": 4 + (kind.get("periods") is not None), "number and code": 2}.get(
                kind[KIND], 1
            )
    return ranges
