"""Keeping the built-in network monotone in some inputs, by the signs of its weights.

The last units of each hidden layer have a direction: half of them rise with the score, and half
fall. A weight between two things that have directions has the sign of their product. The other
units take nothing that has a direction, so they stay free, and they feed every unit of the next
layer. The forward pass is the usual one.
"""

from typing import Any

import torch
from torch import Tensor

DIRECTED_FRACTION = 0.5  # This fraction of a hidden layer's units is monotone.


def weight_bounds(network: Any) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Return each constrained parameter, with its lower and upper bounds."""
    plain = network.directions[None].expand(network.n_members, -1)
    plain = plain.gather(1, network.columns) if hasattr(network, "columns") else plain
    plain, first = plain[:, : network.scale.shape[1]], network.weights[0]
    inputs = torch.nn.functional.pad(plain, (0, first.shape[2] - plain.shape[1]))
    # The periodic embedding is not monotone, so a constrained input has none.
    is_cut = torch.zeros_like(inputs, dtype=torch.bool)
    periodic = (plain[:, : network.n_embedded] != 0).repeat_interleave(network.mix.shape[1], 1)
    is_cut[:, plain.shape[1] : plain.shape[1] + periodic.shape[1]] = periodic
    bounds = [(network.scale, *_bounds(plain.abs()[..., None], torch.tensor(False)))]
    for layer, weight in enumerate(network.weights, 1):
        place = torch.arange(weight.shape[1], device=weight.device).flip(0)
        n_directed = len(place) * (DIRECTED_FRACTION if layer < len(network.weights) else 1)
        units = torch.where(place < n_directed, 1 - 2 * (place % 2), 0)[:, None]
        is_zero = ((units == 0) & (inputs[:, None] != 0)) | is_cut[:, None]
        bounds.append((weight, *_bounds(units * inputs[:, None], is_zero)))
        inputs, is_cut = units.T, torch.zeros_like(units.T, dtype=torch.bool)
    return bounds


def _bounds(signs: Tensor, is_zero: Tensor) -> tuple[Tensor, Tensor]:
    low = torch.where((signs > 0) | is_zero, 0, -torch.inf)
    return low.float(), torch.where((signs < 0) | is_zero, 0, torch.inf).float()


@torch.no_grad()
def project(bounds: list[tuple[Tensor, Tensor, Tensor]]) -> None:
    """Move each weight to the nearest value that is allowed."""
    for weight, low, high in bounds:
        weight.clamp_(low, high)


@torch.no_grad()
def reflect(bounds: list[tuple[Tensor, Tensor, Tensor]]) -> None:
    """Give starting weights their signs. Clamping would start half of them at 0."""
    for weight, low, high in bounds:
        weight.copy_(weight.clamp(low, high) + (-weight).clamp(low, high) * (low != -high))
