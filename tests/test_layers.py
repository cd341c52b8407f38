import pytest
import torch
from torch import nn

from tabgrove.layers import NODELayer, TabNetEncoder
from tabgrove.node.layers import trees_folded, trees_plain


class WithNODE(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 6), NODELayer(6, 16, depth=3), nn.Flatten(), nn.Linear(16, 1))


class WithTabNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = TabNetEncoder(4), nn.Linear(8, 1)

    def forward(self, x):
        decision, masks = self.encoder(x)
        assert torch.allclose(masks.sum(2), torch.ones(len(x), 3), atol=1e-4)
        return self.head(decision)


@pytest.mark.parametrize("kind", [WithNODE, WithTabNet])
def test_the_layers_learn_inside_other_peoples_networks(kind):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network, x = kind(), torch.randn(256, 4)
        y, optimizer = x[:, :1] * x[:, 1:2].sign(), torch.optim.Adam(network.parameters(), 0.03)
        for _ in range(200):
            optimizer.zero_grad()
            (network(x) - y).square().mean().backward()
            optimizer.step()
        (copy := kind()).load_state_dict(network.state_dict())
    assert (copy.eval()(x) - y).square().mean() < 0.2


@pytest.mark.parametrize(("depth", "n_outputs"), [(1, 1), (3, 2), (6, 1), (6, 26)])
def test_the_folding_form_equals_the_sum_over_leaves(depth, n_outputs):
    gates, leaves = torch.rand(5, 3, depth).double(), torch.randn(3, 2**depth, n_outputs).double()
    assert torch.allclose(trees_folded(gates, leaves), trees_plain(gates, leaves))


def test_the_folding_form_keeps_far_less_for_the_backward_pass():
    def bytes_kept(trees):
        kept = {}
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: (
                kept.update({t.untyped_storage().data_ptr(): t.untyped_storage().nbytes()}) or t
            ),
            lambda t: t,
        ):
            trees(
                torch.rand(256, 8, 8, requires_grad=True),
                torch.randn(8, 256, 1, requires_grad=True),
            )
        return sum(kept.values())

    assert bytes_kept(trees_folded) < bytes_kept(trees_plain) / 4
