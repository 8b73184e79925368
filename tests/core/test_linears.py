from copy import deepcopy

import pytest
import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from dyemark.models import linears


@pytest.fixture(params=[False, True], ids=["torch", "onednn"])
def networks(request, monkeypatch):
    """As loaded, and accelerated by each library, whichever this processor would choose."""
    if request.param and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(linears, "USES_ONEDNN", request.param)
    torch.manual_seed(0)
    plain = torch.nn.Sequential(torch.nn.Linear(24, 40), NewGELUActivation(), Conv1D(16, 40))
    return plain, linears.accelerate(deepcopy(plain))


@pytest.mark.parametrize("training", [False, True])
def test_values_and_gradients_are_those_of_the_plain_network(networks, training):
    inputs, results = torch.randn(2, 5, 24, requires_grad=True), []
    for network in networks:
        outputs = network.requires_grad_(training)(inputs)
        wanted = [inputs, *(network.parameters() if training else ())]
        results.append([outputs, *torch.autograd.grad(outputs.square().sum(), wanted)])
    torch.testing.assert_close(*results)


def test_a_packed_network_reads_like_the_plain_one(networks):
    (plain, quick), inputs = networks, torch.randn(2, 5, 24)
    with torch.inference_mode():
        torch.testing.assert_close(linears.pack(quick)(inputs), plain(inputs))
