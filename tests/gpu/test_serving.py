"""Marks and steering on a GPU: in vLLM, compiled and under CUDA graphs, and in `transformers.generate`."""

import numpy as np
import pytest
import torch
import transformers

from dyemark import directive
from dyemark.bits import vectors
from dyemark.marks import Mark
from dyemark_middleware.transformers_plugin import MarkingProcessor
from tests.support import MODEL, SECRET, green, load, make_key, steering, steering_key

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

PROMPT = "The old lighthouse keeper climbed the stairs and"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Random weights do, since each test knows the exact answer."""
    path = str(tmp_path_factory.mktemp("model"))
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(MODEL, num_hidden_layers=4)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(path)
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def serve(folder):
    from vllm import LLM, SamplingParams

    def ask(wanted, **fields):
        """One batch, with rows that end at different steps, so that slots change hands."""
        asked = [
            SamplingParams(
                max_tokens=8 + 5 * row % 23,
                ignore_eos=True,
                logprobs=1,
                extra_args={"dyemark": directive.seal(SECRET, marks)},
                **fields,
            )
            for row, marks in enumerate(wanted)
        ]
        return engine.generate([PROMPT * 3] * len(asked), asked, use_tqdm=False)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DYEMARK_SECRET", SECRET.material.hex())
        patch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # Looking for a GPU has woken CUDA here.
        patch.setenv(directive.LAYERS_VARIABLE, "1,2")
        engine = LLM(folder, dtype="float32", max_num_seqs=8, max_model_len=128, gpu_memory_utilization=0.1)
        assert engine.llm_engine.vllm_config.compilation_config.cudagraph_mode.has_full_cudagraphs()
        yield ask


def all_green(key, tokens, before):
    return green(key, tokens, [before, *tokens[:-1]]).all()


@pytest.mark.parametrize("fields", [{"temperature": 0}, {"temperature": 0.8}, {"top_k": 20, "top_p": 0.9}])
def test_each_row_has_its_own_mark_or_none(serve, folder, fields):
    fingerprint = load(folder).tokenizer.fingerprint
    keys = [make_key(str(row), ("unigram", "kgw")[row % 2], 0.25, fingerprint) for row in range(30)]
    wanted = [[Mark(key=key.spec, delta=40)] if row % 3 else [] for row, key in enumerate(keys)]
    for key, marks, reply in zip(keys, wanted, serve(wanted, seed=1, **fields), strict=True):
        tokens = list(reply.outputs[0].token_ids)
        if marks or len(set(tokens)) >= 8:
            assert all_green(key, tokens, reply.prompt_token_ids[-1]) == bool(marks)


def test_each_row_has_its_own_vectors_or_none(serve, folder):
    model, early, late = load(folder), steering(folder, 1, 1), steering(folder, 2, 1, coordinates=576)
    names = [[("a", early)], [("b", early)], [], [("a", late), ("b", late)], [("c", early), ("c", late)]] * 5
    rows = [[(steering_key(folder, layer, name), layer.delta) for name, layer in row] for row in names]
    wanted = [[Mark(key=key.spec, delta=delta) for key, delta in row] for row in rows]
    for layers, reply in zip(rows, serve(wanted), strict=True):
        said = reply.outputs[0]
        tokens, count = [*reply.prompt_token_ids, *said.token_ids], len(said.token_ids)
        found = np.array([step[t].logprob for step, t in zip(said.logprobs, said.token_ids, strict=True)])
        plain = model.logprobs(tokens, count)[range(count), tokens[-count:]].numpy()
        with model.steered(vectors(layers, model.residual.sites.width)):
            expected = model.logprobs(tokens, count)[range(count), tokens[-count:]].numpy()
        np.testing.assert_allclose(found, expected, atol=5e-3)
        assert not layers or np.abs(found - plain).max() > 0.05


def test_generate_is_marked(folder):
    tokenizer = load(folder).tokenizer
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).cuda()
    key, given = make_key(scheme="kgw"), torch.tensor([tokenizer.encode(PROMPT)] * 3).cuda()
    processor = MarkingProcessor([(key, 40)], tokenizer.shares, 1.0, [])
    how = {"do_sample": True, "min_new_tokens": 20, "max_new_tokens": 20}
    for row in network.generate(given, logits_processor=[processor], **how).tolist():
        assert all_green(key, row[-20:], row[-21])
    assert processor.close() == 60
