"""Steering in a real vLLM, against transformers."""

import numpy as np
import pytest

from dyemark.bits import vectors
from dyemark.errors import DyemarkError
from dyemark.marks import Mark
from tests.rigs.vllm import FOLDER, Vllm
from tests.support import MODEL, SECRET, SMALL_MODEL, at_once, green, load, make_key, steering, steering_key

PROMPT = "The old lighthouse keeper climbed the stairs and"


def marks(engine, *layers):
    """Each layer comes with its key's name."""
    return [Mark(key=steering_key(engine.model, one, name).spec, delta=one.delta) for name, one in layers]


def expected(engine, own, choice):
    """transformers' logprobs for the tokens that vLLM chose."""
    model, tokens = load(engine.model), choice["token_ids"]
    layers = [(engine.secret.key(mark.key), mark.delta) for mark in own]
    with model.steered(vectors(layers, model.residual.sites.width)):
        logprobs = model.logprobs(choice["prompt_token_ids"] + tokens, len(tokens))
    return logprobs[range(len(tokens)), tokens].numpy()


def ask(engine, own, prompt=PROMPT, tokens=8, **fields):
    return engine.choices(own, prompt, max_tokens=tokens, logprobs=1, ignore_eos=True, **fields)[0]


def assert_steered_by(engine, own, choice):
    found = np.array(choice["logprobs"]["token_logprobs"])
    np.testing.assert_allclose(found, expected(engine, own, choice), atol=2e-3)
    assert not own or np.abs(found - expected(engine, [], choice)).max() > 0.05


def assert_mixed_batch(engine, wanted, **fields):
    for own, choice in zip(wanted, at_once(lambda own: ask(engine, own, **fields), wanted), strict=True):
        assert_steered_by(engine, own, choice)


def test_each_row_of_a_llama_batch_has_its_own_vectors_or_none(vllm):
    """More requests than slots, so that a slot passes from a steered request to an unsteered one."""
    middle, late = steering(MODEL, 15, 2), steering(MODEL, 24, 5, coordinates=576)
    wanted = [[("a", middle)], [("b", middle)], [], [("a", late), ("b", late)], [("c", middle), ("c", late)]]
    assert_mixed_batch(vllm, [marks(vllm, *layers) for layers in wanted] * 3, tokens=3)


def test_steering_layers_with_a_token_mark(vllm, tokenizer):
    key = make_key("a", "kgw", 0.25, tokenizer.fingerprint)
    own = [*marks(vllm, ("a", steering(MODEL, 15, 2))), Mark(key=key.spec, delta=40)]
    choice = ask(vllm, own)
    assert_steered_by(vllm, own, choice)  # vLLM reports logprobs from before the token mark
    assert green(key, choice["token_ids"][1:], choice["token_ids"][:-1]).all()


def test_the_prefix_cache_serves_one_key_and_never_mixes_two(vllm, tokenizer):
    prompt = [*range(2000, 2130), *tokenizer.encode(" " + PROMPT)]  # two chunks, and one whole block
    a, b = (marks(vllm, (name, steering(MODEL, 15, 2))) for name in "ab")
    stronger = marks(vllm, ("a", steering(MODEL, 15, 3)))
    hits = []
    for own, salt in (a, None), ([], None), (b, None), (stronger, None), (a, "tenant"), (a, None):
        before = vllm.metric("prefix_cache_hits_total")
        assert_steered_by(vllm, own, ask(vllm, own, prompt, tokens=2, cache_salt=salt))
        hits.append(vllm.metric("prefix_cache_hits_total") > before)
    assert hits == [False] * 5 + [True]


def test_a_key_that_the_engine_cannot_obey_is_absent_and_logged(vllm):
    good = steering(MODEL, 24, 100)
    faults = {
        "made for other weights": {"weights": "0" * 16},
        "has no layer 30": {"layer": 30},
        "layer 3 has no hook": {"layer": 3},
        "is 576 wide": {"coordinates": 577},
    }
    for reason, change in faults.items():
        assert_steered_by(vllm, [], ask(vllm, marks(vllm, ("a", good.model_copy(update=change))), tokens=1))
        assert reason in vllm.log.read_text()


@pytest.mark.slow
def test_gpt2_is_steered_under_tensor_parallelism_and_speculative_decoding(parallel_vllm):
    layer = steering(SMALL_MODEL, 3, 1)
    wanted = [marks(parallel_vllm, ("a", layer)), [], marks(parallel_vllm, ("b", layer))]
    assert_mixed_batch(parallel_vllm, wanted, prompt="one two three one two three one two", tokens=6)


@pytest.fixture(scope="module")
def tiny_llama(tmp_path_factory):
    """Compiling takes minutes at full depth."""
    from transformers import AutoModelForCausalLM

    folder = tmp_path_factory.mktemp("tiny-llama")
    AutoModelForCausalLM.from_pretrained(MODEL, num_hidden_layers=2).save_pretrained(folder)
    load(MODEL).tokenizer.full.save_pretrained(folder)
    return str(folder)


def compiled(folder, model, layer, **environment):
    options = {"enforce-eager": False, "compilation-config": {"custom_ops": ["none"], "mode": 3}}
    environment |= {"DYEMARK_STEERING_LAYERS": str(layer), "VLLM_CACHE_ROOT": str(folder / "cache")}
    environment["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "cache")
    return Vllm(folder / "log", SECRET, model, environment=environment, options=options)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_compiled_engine_steers(tmp_path, tiny_llama, family):
    model = tiny_llama if family == "llama" else SMALL_MODEL
    with compiled(tmp_path, model, 0) as engine:
        engine.wait_until_ready()
        layer = steering(model, 0, 0.5)
        assert_mixed_batch(engine, [marks(engine, ("a", layer)), [], marks(engine, ("b", layer))], tokens=4)
    assert any("cpp_fused" in file.read_text() for file in (tmp_path / "cache").rglob("*.py"))


@pytest.mark.slow
def test_an_engine_whose_hook_does_nothing_does_not_start(tmp_path, tiny_llama):
    (tmp_path / "sitecustomize.py").write_text(
        "import torch; torch.nn.Module.register_forward_hook = lambda *_, **__: None"
    )
    environment = {"DYEMARK_STEERING_LAYERS": "1", "PYTHONPATH": f"{tmp_path}:{FOLDER / 'plugin'}"}
    with (
        Vllm(tmp_path / "log", SECRET, tiny_llama, environment=environment) as engine,
        pytest.raises(DyemarkError),
    ):
        engine.wait_until_ready()
    assert "hook on layer 1 does nothing" in (tmp_path / "log").read_text()
