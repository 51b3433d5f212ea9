"""Finding out whether a module returns logits or probabilities, and getting logits from either."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sknondecomp._utils.torch import copy_module

LOGITS, SOFTMAX, LOG_SOFTMAX, SIGMOID = "logits", "softmax", "log_softmax", "sigmoid"
PROBES, NOISE = 8, 3.0  # Logits stay within [0, 1] under such noise with a chance below 1e-7.


def find_ending(module: nn.Module, run: Callable[[nn.Module], Tensor], *, training: bool) -> str:
    """Name a module's last step in a mode; `run` applies a module to some rows.

    Fresh logits can look like probabilities, so the outputs must keep their form under other
    weights too.
    """
    with torch.no_grad():
        if not training and not _forms(run(module.eval())):
            return LOGITS  # This spares a large module its copy.
        twin, generator = copy_module(module).train(training), torch.Generator().manual_seed(0)
        forms = _forms(run(twin))
        for _ in range(PROBES):
            for noisy, weight in zip(twin.parameters(), module.parameters(), strict=True):
                noisy.copy_(weight + NOISE * torch.randn(weight.shape, generator=generator))
            if (output := run(twin)).isfinite().all():
                forms = [each for each in forms if each in _forms(output)]
    return forms[0] if forms else LOGITS


def _forms(output: Tensor) -> list[str]:
    def sums_to_one(values: Tensor) -> bool:
        return values.shape[1] > 1 and bool(((values.sum(1) - 1).abs() < 1e-4).all())

    within = bool(((output >= 0) & (output <= 1)).all())
    found = {
        SOFTMAX: within and sums_to_one(output),
        LOG_SOFTMAX: sums_to_one(output.exp()),
        SIGMOID: within,
    }
    return [name for name, holds in found.items() if holds]


def as_logits(output: Tensor, ending: str) -> Tensor:
    """Undo an ending, up to a constant in each row where the columns compete."""
    if ending in (LOGITS, LOG_SOFTMAX):
        return output
    limits = torch.finfo(output.dtype)
    logs = output.clamp_min(limits.tiny**0.5).log()  # The gradient must stay finite too.
    return logs if ending == SOFTMAX else logs - (1 - output).clamp_min(limits.eps / 4).log()
