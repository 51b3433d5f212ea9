"""Between fitted networks and torch modules, and taking in a user's module."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import nn

from sknondecomp._predictors.network import BLOCK_CELLS, Network
from sknondecomp._predictors.tabular import VIEWS, TabularWeights
from sknondecomp._training.network.batches import BLOCK_ROWS, to_tensor
from sknondecomp._utils.frames import Matrix
from sknondecomp._utils.named import row_cells
from sknondecomp._utils.torch import as_arrays, copy_module, cpu_by_default
from sknondecomp._utils.validation import as_plain_batch
from sknondecomp.nn._ensemble import Ensemble, ModuleEnsemble
from sknondecomp.nn._tabular import TabularNetwork, view_of


@dataclass(frozen=True, eq=False)
class OwnNetwork:
    """Trained copies of a user's module."""

    module: ModuleEnsemble
    takes_integers: bool
    device: str  # It predicts on this device if that exists, while `module` stays on the CPU.

    def member_logits(self, rows: Matrix) -> np.ndarray:
        """Return logits of shape (rows, members, outputs)."""
        size = int(np.clip(BLOCK_CELLS // row_cells(rows), 1, BLOCK_ROWS // 2))
        module, device = self.module, device_if_present(self.device)
        if device.type != "cpu":
            if self not in _ON_DEVICE:
                _ON_DEVICE[self] = copy_module(module).to(device)
            module = _ON_DEVICE[self]
        batches = (
            to_tensor(as_plain_batch(rows[batch], self.takes_integers)).to(device)
            for batch in gen_batches(rows.shape[0], size)
        )
        with torch.no_grad(), cpu_by_default():
            return (
                torch.cat([*map(module.member_logits, batches)], 1)
                .transpose(0, 1)
                .cpu()
                .double()
                .numpy()
            )


_ON_DEVICE: WeakKeyDictionary[OwnNetwork, ModuleEnsemble] = WeakKeyDictionary()


def module_of(network: Network) -> Ensemble:
    """Return a network's module. Changing its weights changes the network's."""
    if isinstance(network, OwnNetwork):
        _ON_DEVICE.pop(network, None)  # The caller's changes would outdate that copy.
        return network.module
    assert isinstance(network, TabularWeights)
    if network not in VIEWS:
        VIEWS[network] = view_of(network)
    return VIEWS[network]


def network_of(module: Ensemble, takes_integers: bool = False, device: Any = "cpu") -> Network:
    """Invert `module_of`, onto the CPU."""
    if isinstance(module, TabularNetwork):
        frozen = [name for name, weight in module.named_parameters() if not weight.requires_grad]
        return TabularWeights(as_arrays(module.state_dict()), module.sparse, frozen)
    assert isinstance(module, ModuleEnsemble)
    return OwnNetwork(module.cpu().eval(), takes_integers, str(device))


def network_like(old: Network, module: Ensemble) -> Network:
    """Return a module as a network that takes its input, and predicts, as the old one does."""
    if isinstance(old, OwnNetwork):
        return network_of(module, old.takes_integers, old.device)
    return network_of(module)


def device_if_present(name: Any) -> torch.device:
    """Return the device to predict on, so that a model from a GPU machine works anywhere."""
    return find_device("cpu" if "cuda" in str(name) and not torch.cuda.is_available() else name)


def find_device(name: Any) -> torch.device:
    """Return the device that a parameter names, if it is there."""
    if isinstance(name, str) and name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N" or "auto"; got {name!r}.')
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={name!r} is not available: torch sees {torch.cuda.device_count()} "
            'CUDA devices. Use device="auto" or "cpu", or install a CUDA build of torch. '
            "A skorch net brings its own device, which module__device sets."
        )
    return device


def build_ensemble(
    module: Any, params: dict[str, Any], sizes: dict[str, Callable[[], int]], n_members: int
) -> ModuleEnsemble:
    """Copy an instance, or instantiate a class, for each member."""
    if isinstance(module, nn.Module):
        if params:
            raise ValueError("module_params needs a module class, not an instance.")
        members = [copy_module(module) for _ in range(n_members)]
    else:
        named = inspect.signature(module).parameters
        arguments = {name: size() for name, size in sizes.items() if name in named} | params
        try:
            members = [module(**copy.deepcopy(arguments)) for _ in range(n_members)]
        except TypeError as error:
            raise ValueError(f"module_params do not fit the module: {error}") from error
    if not isinstance(members[0], nn.Module) or not any(
        p.requires_grad for p in members[0].parameters()
    ):
        raise ValueError("module must be a torch module with parameters to train.")
    return ModuleEnsemble(members, sizes["n_outputs"]()).float().cpu()


def try_on_rows(ensemble: ModuleEnsemble, rows: Matrix) -> None:
    """Fail early, and clearly, if the module does not fit X; size lazy layers; find the ending."""
    try:
        with torch.no_grad():
            ensemble.eval()(rows)
    except (RuntimeError, IndexError, TypeError) as error:
        if isinstance(rows, dict):
            given, hint = f"the inputs {[*rows]}", "They are passed to forward by name."
        else:
            given = f"a batch of shape {tuple(rows.shape)} and type {rows.dtype}"
            hint = "A module class is given n_features if its signature names it."
        raise ValueError(f"The module fails on {given}: {error}. {hint}") from error
    ensemble.find_endings(rows)


def is_told_its_outputs(module: Any) -> bool:
    """Tell whether a module is a class, or a function, that takes `n_outputs`."""
    return not isinstance(module, nn.Module) and "n_outputs" in inspect.signature(module).parameters
