import numpy as np
import pytest
import torch
from scipy import sparse

from sknondecomp._training.network.batches import Batches, Rows, to_tensor
from sknondecomp._training.network.muon import orthogonalise
from sknondecomp.nn import TabularNetwork


def network(is_sparse):
    sizes = (
        {"n_continuous": 0, "n_levels": []} if is_sparse else {"n_continuous": 2, "n_levels": [5]}
    )
    generator = torch.Generator().manual_seed(0)
    return TabularNetwork(4, 1, 3, (8, 8), sparse=is_sparse, generator=generator, **sizes)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_member_learns_only_from_its_own_block_of_rows(is_sparse):
    rows = np.c_[np.random.default_rng(0).normal(size=(15, 3)), np.arange(15) % 5]
    module = network(is_sparse)
    module.block_logits(to_tensor(sparse.csr_array(rows) if is_sparse else rows))[
        5:10
    ].sum().backward()
    gradients = [p.grad.reshape(3, -1) for p in module.parameters() if p.grad is not None]
    assert torch.cat(gradients, 1).any(1).tolist() == [False, True, False]


def test_the_sparse_layer_is_a_matrix_product():
    rows = sparse.csr_array([[0, 2.0, 0, 1], [0, 0, 0, 0], [3, 0, 0, 0]])
    module = network(True)
    found = module._sparse_layer(torch.cat([to_tensor(rows)] * 3))
    expected = (to_tensor(rows.toarray()) @ module.table.reshape(3, 4, 8)).relu().mT
    torch.testing.assert_close(found, expected)


def test_orthogonalising_keeps_directions_and_evens_out_lengths():
    matrices = torch.randn(2, 20, 6, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    torch.testing.assert_close(
        left.mT @ orthogonalise(matrices) @ right.mT,
        torch.eye(6).expand(2, 6, 6),
        atol=0.35,
        rtol=0,
    )


def test_sampling_weights_undo_the_bias():
    rng = np.random.default_rng(0)
    values, weight = rng.random(50), rng.uniform(0.5, 1.5, 50)
    rows = Rows(values[:, None], np.asarray, torch.device("cpu"))
    data = Batches(rows, np.zeros(50, int), weight, [np.arange(50)], [], np.ones(50))
    index, undo = data.sampled(100_000, values + 0.05, rng)
    assert values[index].mean() > values.mean() + 0.1
    assert (values[index] * undo).mean() == pytest.approx(
        np.average(values, weights=weight), abs=1e-3
    )
