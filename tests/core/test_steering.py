import numpy as np
import pytest
import torch
from pydantic import ValidationError
from transformers import AutoModelForCausalLM, OPTConfig

from dyemark.bits import signature, vectors
from dyemark.errors import InputError
from dyemark.models.decoding import Decoder, Generation, Sampling
from dyemark.models.sites import Sites, fingerprint
from dyemark.policy import Layer
from tests.support import MODEL, SECRET, SMALL_MODEL, load, steering, steering_key

SITE = {"scheme": "steering", "weights": "w", "layer": 3, "coordinates": 64, "delta": 2}


def test_over_keys_each_coordinate_is_as_often_in_the_support_and_its_sign_is_fair():
    specs = (SECRET.spec(Layer(**SITE), "t", customer=str(number)) for number in range(4000))
    drawn = np.array([signature(SECRET.key(spec), 256) for spec in specs])
    assert set(np.abs(drawn).sum(1)) == {64}
    assert np.abs(np.abs(drawn).mean(0) - 0.25).max() < 0.03
    assert np.abs(drawn.mean(0)).max() < 0.035
    assert np.abs(np.corrcoef(drawn.T) - np.eye(256)).max() < 0.085


@pytest.mark.parametrize(("name", "blocks"), [(MODEL, "model.layers"), (SMALL_MODEL, "transformer.h")])
def test_rows_that_join_and_leave_keep_their_own_vectors(name, blocks):
    model, plain = load(name), AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt, width = model.tokenizer.encode("The best thing about the sea is"), model.residual.sites.width
    early, late = steering(name, 1, 1.5), steering(name, 4, 3)
    wanted = [[("a", early)], [], [("b", early), ("b", late)], [("c", late)], []]
    generations, expected = [], []
    for length, layers in zip([2, 6, 6, 5, 4], wanted, strict=True):
        own = vectors([(steering_key(name, one, key), one.delta) for key, one in layers], width)
        generations.append(Generation(prompt, Sampling(length, temperature=0), np.random.default_rng(0), own))
        # What follows a block gets the vector, which is another way to say the same.
        hooks = [
            plain.get_submodule(blocks)[layer + 1].register_forward_pre_hook(
                lambda _, inputs, vector=vector: (inputs[0] + torch.from_numpy(vector), *inputs[1:])
            )
            for layer, vector in own.items()
        ]
        tokens = plain.generate(torch.tensor([prompt]), max_new_tokens=length, do_sample=False)
        expected.append(tokens[0, len(prompt) :].tolist())
        for hook in hooks:
            hook.remove()
    decoder = Decoder(model)
    for joining in generations[:3], [], generations[3:4], generations[4:]:
        decoder.waiting.extend(joining)
        decoder.step()
    while decoder.step():
        pass
    assert [one.tokens for one in generations] == expected
    assert len({tuple(tokens[:4]) for tokens in expected[1:4]}) == 3


def test_weights_keep_their_fingerprint_however_they_are_sharded_and_lose_it_when_trained(tmp_path):
    network = AutoModelForCausalLM.from_pretrained(SMALL_MODEL)
    network.save_pretrained(tmp_path / "whole")
    network.save_pretrained(tmp_path / "shards", max_shard_size="100MB")
    network.transformer.h[3].attn.c_attn.weight.data += 1e-4
    network.save_pretrained(tmp_path / "trained")
    whole, shards, trained = (fingerprint(str(tmp_path / name)) for name in ("whole", "shards", "trained"))
    assert whole == shards != trained
    assert load(MODEL).residual.sites.weights == "eba9d12eddfca39d"


def test_another_architecture_or_a_folder_without_weights_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not support the opt architecture"):
        Sites.of("some/opt", OPTConfig())
    with pytest.raises(InputError, match="needs weights"):
        fingerprint(str(tmp_path))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"scheme": "steering"}, "calibrate --scheme steering"),
        ({name: value for name, value in SITE.items() if name != "delta"}, "no default delta"),
        (SITE | {"coordinates": 63}, "64"),
        (SITE | {"layer": -1}, "greater than or equal to 0"),
        (SITE | {"gamma": 0.25}, "no gamma"),
        ({"scheme": "kgw", "layer": 3}, "belong to steering"),
        ({"delta": 101}, "at most 100"),
    ],
)
def test_a_faulty_layer_is_refused(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        Layer(**fields)
