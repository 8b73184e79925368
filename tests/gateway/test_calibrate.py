import numpy as np
import pytest
import torch

from dyemark.models.causal import CausalModel
from dyemark.policy import Layer
from dyemark_detectors.reference import TOP
from dyemark_gateway.actions.samples import Sampler, decoy_marks
from dyemark_middleware.kernel_cpu import CpuSlots
from dyemark_middleware.strength import Distortion
from tests.rigs.proxy import change_settings
from tests.support import MODEL, PLAIN_TEXT, make_key


@pytest.mark.parametrize(
    "layers", [[Layer()], [Layer(scheme="unigram", delta=2), Layer(scheme="kgw", gamma=0.5, delta=1.5)]]
)
def test_the_estimate_from_the_top_tokens_is_the_kl_of_the_real_kernel(tokenizer, layers):
    tokens = tokenizer.encode(PLAIN_TEXT)
    plain = CausalModel(MODEL, tokenizer).logprobs(tokens)
    slots, found = CpuSlots(1, plain.shape[1], tokenizer.shares), []
    for number in range(200):
        slots.assign(0, [(make_key(str(number), one.scheme, one.gamma), one.delta) for one in layers], 1.0)
        logits = plain.numpy().copy()
        slots.apply(logits, np.zeros(len(logits), np.int64), np.array(tokens[:-1]))
        marked = torch.from_numpy(logits).log_softmax(-1)
        found.append(float((marked.exp() * (marked - plain)).sum(-1).mean()))
    values, ids = plain.topk(TOP)
    estimate = Distortion(values.exp().double().numpy(), tokenizer.shares[:, ids.numpy()], layers)
    assert estimate.kl() == pytest.approx(np.mean(found), rel=0.08)
    assert estimate.kl(estimate.scale_for(0.02)) == pytest.approx(0.02, rel=1e-3)


@pytest.mark.slow
def test_calibrate_finds_much_the_same_strength_locally_and_through_vllm(cli, vllm):
    local = cli.json("calibrate", "--kl", 0.02, "--prompts", 4)
    remote = cli.json("calibrate", "--kl", 0.02, "--prompts", 4, "--url", f"{vllm.url}/v1")
    assert vllm.url in remote["reference"]
    for found in local, remote:
        assert 0.0195 < found["kl"] <= 0.02 < found["current_kl"]
    assert remote["marks"][0]["delta"] == pytest.approx(local["marks"][0]["delta"], rel=0.25)
    assert "such as 0.05" in cli.refuses("calibrate", "--kl", "nan")


def test_vllm_and_local_weights_write_the_same_under_a_decoy_of_the_default_mark(home, vllm):
    asked = [("Describe a city.", []), ("Describe a city.", decoy_marks(home, [Layer(delta=12)]))]
    local = Sampler(home, 6, 0)
    local._model = CausalModel(MODEL)
    remote = Sampler(change_settings(home, engine={"url": f"{vllm.url}/v1"}), 6, 0).ask(asked)
    assert remote == local.ask(asked)
    assert remote[0] != remote[1]
