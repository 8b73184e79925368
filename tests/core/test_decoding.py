import numpy as np
import pytest
import torch

from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Decoder, Generation, Sampling
from tests.support import MODEL, SMALL_MODEL


@pytest.mark.parametrize("name", [MODEL, SMALL_MODEL])
def test_rows_that_join_and_leave_get_the_tokens_that_transformers_gives_each_alone(name):
    model = CausalModel(name)
    texts = ["The capital of France", "def add(a, b):", "One day " * 30, "Why", "1, 2, 3,", "Dear Sir,"]
    lengths = [3, 12, 9, 5, 8, 7]
    prompts = [model.tokenizer.encode(text) for text in texts]
    expected = [
        model.network.generate(torch.tensor([prompt]), max_new_tokens=n, do_sample=False)[
            0, len(prompt) :
        ].tolist()
        for prompt, n in zip(prompts, lengths, strict=True)
    ]
    decoder = Decoder(model)
    generations = [
        Generation(prompt, Sampling(n, temperature=0), np.random.default_rng(0))
        for prompt, n in zip(prompts, lengths, strict=True)
    ]
    for joining in generations[:4], [], generations[4:5], [], [], generations[5:]:
        decoder.waiting.extend(joining)
        decoder.step()
    while decoder.step():
        pass
    assert [generation.tokens for generation in generations] == expected


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({}, [0.1, 0.5, 0.15, 0.25]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, np.array([0.01, 0.25, 0.0225, 0.0625]) / 0.345),
        ({"top_k": 2}, [0, 2 / 3, 0, 1 / 3]),
        ({"top_p": 0.8}, np.array([0, 0.5, 0.15, 0.25]) / 0.9),
    ],
)
def test_sampling_follows_its_parameters(how, expected):
    generation = Generation([0], Sampling(1, **how), np.random.default_rng(0))
    drawn = [generation.sample(np.log(np.float32([0.1, 0.5, 0.15, 0.25]))) for _ in range(10_000)]
    assert np.bincount(drawn, minlength=4) / 10_000 == pytest.approx(expected, abs=0.015)
