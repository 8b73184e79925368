import math
from itertools import chain

import numpy as np
import pytest
import torch

from dyemark.bits import signature, vectors
from dyemark.transcripts import Exchange
from dyemark_detectors.methods import Weights
from dyemark_detectors.scoring import examine, score, score_each
from dyemark_detectors.signatures import gradient
from dyemark_detectors.signatures.gradient import GradientWeights
from dyemark_detectors.signatures.sampling import sample
from dyemark_detectors.signatures.tuning import Sample, Trial, Tuner
from dyemark_detectors.signatures.voting import cosine_votes
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_detectors.weighing import Weigher
from dyemark_detectors.windows import WINDOW
from tests.support import MODEL, PLAIN_TEXT, SMALL_MODEL, load, make_key, steering, steering_key


def weigher(name=SMALL_MODEL):
    return Weigher(load(name).tokenizer, GradientWeights(name, load(name)))


def weights_of(text, key, name=SMALL_MODEL):
    [weighing] = weigher(name).weigh([Exchange(prompt="", reply=text)], [key.spec])
    return weighing.replies[0]


def keys_for(layer, count):
    return [steering_key(SMALL_MODEL, layer, str(number)) for number in range(count)]


@pytest.fixture(scope="module")
def steered():
    """A key, and texts under it."""
    model, layer = load(SMALL_MODEL), steering(SMALL_MODEL, 4, 1.5)
    key = steering_key(SMALL_MODEL, layer)
    asks = [("Tell me a story.", vectors([(key, layer.delta)], 768), 100)] * 10
    return key, [model.tokenizer.decode(one.tokens) for one in sample(model, asks, seed=0)]


@pytest.mark.parametrize("name", [MODEL, SMALL_MODEL])
def test_the_weights_are_the_slope_of_the_log_likelihood(name):
    model, key = load(name), steering_key(name, steering(name, 3, 1))
    lead, tokens = [*chain(*model.tokenizer.frame)], model.tokenizer.encode(text := PLAIN_TEXT[:150].strip())
    direction = torch.from_numpy(signature(key, model.residual.sites.width))
    where = (torch.arange(len(lead + tokens)) >= len(lead) - 1)[:, None]

    def likelihood(step):
        with model.steered({3: step * direction * where}):
            return float(
                model.logprobs(lead + tokens, len(tokens))[range(len(tokens)), tokens].double().sum()
            )

    slope = (likelihood(0.01) - likelihood(-0.01)) / 0.02
    assert weights_of(text, key, name).values @ direction.numpy() == pytest.approx(slope, rel=0.03, abs=0.03)


@pytest.mark.parametrize("coordinates", [64, 768])
def test_over_keys_the_p_values_of_unsteered_text_are_uniform(coordinates):
    keys = keys_for(steering(SMALL_MODEL, 4, 1, coordinates), 2000)
    scores = score_each([weights_of(PLAIN_TEXT, keys[0])], [[key] for key in keys])
    for level in 0.01, 0.1, 0.5:
        share = np.mean([one.p_value <= level for one in scores])
        assert share == pytest.approx(level, abs=3.5 * math.sqrt(level * (1 - level) / len(keys)))


def test_only_the_support_counts_and_64_coordinates_give_at_best_2_to_the_minus_64():
    key, cells = steering_key(SMALL_MODEL, steering(SMALL_MODEL, 4, 1, 64)), np.arange(768, dtype=np.uint32)
    signs = signature(key, 768).astype(float)
    found = score([Weights(key.spec, 0 * cells, cells, np.where(signs, signs, -3.0))], [key])
    assert (found.z, found.log10_p) == pytest.approx((8, -64 * math.log10(2)))


def test_one_backward_pass_a_window_serves_every_key_and_layer(monkeypatch):
    lengths, real = [], gradient.gradients
    monkeypatch.setattr(gradient, "gradients", lambda *given: lengths.append(len(given[1])) or real(*given))
    specs = [key.spec for layer in (2, 4) for key in keys_for(steering(SMALL_MODEL, layer, 1), 20)]
    [weighing] = weigher().weigh([Exchange(prompt="", reply="one two three four " * 300)], specs)
    assert weighing.tokens == 1200 > load(SMALL_MODEL).context
    assert (len(lengths), max(lengths)) == (3, WINDOW)


def test_steered_replies_are_detected_and_steered_prompts_make_the_finding_inconclusive(steered):
    key, texts = steered

    def finding(pairs, key=key):
        transcript = [Exchange(prompt=prompt, reply=reply) for prompt, reply in pairs]
        return examine(weigher(), transcript, [key], 1e-4, origin="audit")

    replies = [("What did the old keeper tell you?", text) for text in texts]
    assert finding(replies).verdict == "detected"
    assert finding(replies, steering_key(SMALL_MODEL, key.spec, "other")).verdict == "not_detected"
    assert finding([(text, "Yes, quite so.") for text in texts]).reason == "prompts marked"
    assert finding([("", "Yes.")]).reason == "too little text"


def test_a_token_mark_that_is_absent_costs_steering_only_a_factor_of_two(steered):
    key, texts = steered
    model, transcript = load(SMALL_MODEL), [Exchange(prompt="", reply=text) for text in texts]
    both = Weigher(model.tokenizer, TokenWeights(model.tokenizer), GradientWeights(SMALL_MODEL, model))
    alone = examine(weigher(), transcript, [key], 1e-4, origin="audit")
    layered = examine(both, transcript, [make_key(), key], 1e-4, origin="audit")
    assert layered.method == "counts+gradient"
    assert layered.log10_p == pytest.approx(alone.log10_p + math.log10(2))


def test_the_tuned_strength_costs_real_keys_what_it_says():
    model = load(SMALL_MODEL)
    tokens = model.tokenizer.encode(PLAIN_TEXT)[:64]
    tuner = Tuner(model, [Sample(tokens[:4], tokens[4:])] * 8)
    [layer], cost = tuner.meet([steering(SMALL_MODEL, 3, 0.01)], 0.03)
    assert 0.0285 < cost <= 0.03
    plain, costs = model.logprobs(tokens, 60), []
    for key in keys_for(layer, 12):
        with model.steered(vectors([(key, layer.delta)], 768)):
            moved = model.logprobs(tokens, 60)
        costs.append(float((moved.exp() * (moved - plain)).sum(-1).mean()))
    assert np.mean(costs) == pytest.approx(0.03, rel=0.25)


@pytest.mark.parametrize(("sparse_z", "chosen"), [(3.0, 768), (4.2, 768), (4.6, 384)])
def test_a_sparser_vector_is_chosen_only_when_it_is_clearly_stronger(monkeypatch, sparse_z, chosen):
    tuner, powers = Tuner(load(SMALL_MODEL), []), {(3, 768): 4.0, (3, 384): sparse_z}
    monkeypatch.setattr(
        tuner, "trial", lambda one, _: Trial(one, powers.get((one.layer, one.coordinates), 1))
    )
    best = tuner.search(0.05)[0].layer
    assert (best.layer, best.coordinates) == (3, chosen)


def test_each_token_votes_for_the_vector_nearest_to_its_activation():
    keys = keys_for(steering(SMALL_MODEL, 4, 1), 3)
    stream = np.random.default_rng(0).normal(size=(10, 768)).astype(np.float32)
    stream[:7] += signature(keys[2], 768)
    stream[7:] += signature(keys[0], 768)
    assert cosine_votes({4: stream}, keys).tolist() == [3, 0, 7]
