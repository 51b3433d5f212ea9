"""From format 4 to format 5. A new field gets the value that has the old behaviour."""

import numpy as np

from sknondecomp._storage.schema import KIND, State, map_parts, parameter_names

ADDED: dict[str, State] = {"stage plan": {"holds_rate": False}, "target": {"order": None}}
ADDED_PARAMETERS: State = {"iterator_valid_params": None, "time": None}


def upgrade(cls: type, state: State) -> State:
    """Return the same object's state in format 5."""
    taken = {name for base in cls.__mro__ for name in parameter_names(base)}
    added = {name: value for name, value in ADDED_PARAMETERS.items() if name in taken}
    fields = map_parts(_upgraded, state["fields"])
    return state | {"parameters": added | state["parameters"], "fields": fields}


def _upgraded(old: State) -> State:
    part = ADDED.get(old[KIND], {}) | old
    if part[KIND] in ("layout", "mixed layout"):
        learnt = (each for each in part["time_ranges"] if np.isnan(each["stand_ins"][0]))
        part["hiding"] = next(learnt, None)
    return part
