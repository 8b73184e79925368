import tracemalloc
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dyemark.shares import even_shares
from dyemark.transcripts import Exchange, TranscriptFile
from dyemark_detectors.prompts.pools import Pool
from dyemark_detectors.scoring import examine, score, score_each
from dyemark_detectors.tokens import tally
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_detectors.weighing import Weigher
from dyemark_detectors.windows import PROMPT, REPLY, WINDOW, cut
from dyemark_middleware.kernel_cpu import CpuSlots
from tests.support import green, make_key, public_data

NO_FRAME = ([], [])
NO_SPECIAL = np.array([], np.int64)


def plant(keys, size, seed, delta=2.0):
    """Tokens from a flat model, through the marking kernel."""
    random, slots, tokens = np.random.default_rng(seed), CpuSlots(1, 1000, even_shares(1000)), [0]
    slots.assign(0, [(key, delta) for key in keys], 1.0)
    for _ in range(size):
        logits = random.gumbel(size=(1, 1000)).astype(np.float32)
        slots.apply(logits, np.array([0]), np.array(tokens[-1:]))
        tokens.append(int(logits.argmax()))
    return tokens[1:]


def weigh(tokenizer, tokens, keys, stops=()):
    windows = cut([], tokens, NO_FRAME, NO_SPECIAL)
    return list(
        Weigher(tokenizer, TokenWeights(tokenizer)).weigh_windows(windows, [key.spec for key in keys], stops)
    )


@settings(max_examples=25)
@given(
    st.text(max_size=8),
    st.sampled_from([["unigram"], ["kgw"], ["unigram", "kgw"]]),
    st.sampled_from([0.125, 0.25, 0.5]),
    st.integers(0, 2**32),
)
def test_scoring_finds_what_marking_planted_and_only_under_its_key(tokenizer, name, schemes, gamma, seed):
    keys, others = ([make_key(name + tag, scheme, gamma) for scheme in schemes] for tag in ("", "other"))
    [weighing] = weigh(tokenizer, plant(keys, 600, seed), keys)
    assert score(weighing.replies, keys).log10_p < -12
    assert score(weighing.replies, others).p_value > 1e-4


@given(st.integers(0, 1500), st.integers(1, 1500))
def test_each_token_counts_in_exactly_one_window_with_its_true_context(asked, written):
    prompt, reply = list(range(10, 10 + asked)), list(range(5000, 5000 + written))
    windows = list(cut(prompt, reply, ([1, 2], [3]), np.array([5001])))
    assert max(len(window.tokens) for window in windows) <= WINDOW
    assert [t for w in windows for t in w.tokens[w.roles == PROMPT]] == prompt
    assert [t for w in windows for t in w.tokens[w.roles == REPLY]] == [t for t in reply if t != 5001]
    pairs = [
        (w.tokens[i - 1], w.tokens[i])
        for w in windows
        for i in np.flatnonzero(w.follows & (w.roles == REPLY))
    ]
    assert pairs == [(token - 1, token) for token in reply[3:]]


def test_weights_at_a_stop_are_those_of_the_text_so_far(tokenizer):
    keys = [make_key(scheme="kgw")]
    tokens = plant(keys, 1300, 0)
    weighings = weigh(tokenizer, tokens, keys, stops=(100, 700, 5000))
    assert [weighing.tokens for weighing in weighings] == [100, 700, 1300]
    assert score(weighings[1].replies, keys) == score(weigh(tokenizer, tokens[:700], keys)[0].replies, keys)


def test_the_weight_is_the_damped_surplus_over_what_was_expected():
    counts = tally.Tally(make_key().spec, np.array([[2] * 8 + [1]] * 2, np.uint8))
    counts.observe(np.array([0, 0]), np.array([7, 7]))
    counts.expect(np.array([0, 0]), np.array([[7, 8], [7, 8]]), np.array([[0.5, 0.25], [0.1, 0.0]]))
    weights = counts.weights()
    assert weights.tokens.tolist() == [7, 8]
    assert weights.values == pytest.approx(
        [(1.4 - 0.2 * 1.04) / (1 + 0.1 * 1.04), (-0.25 - 0.2 * 0.3125) / (1 + 0.1 * 0.3125) / 4]
    )


def test_a_key_with_other_parameters_or_one_used_twice_is_refused(tokenizer):
    key = make_key()
    [weighing] = weigh(tokenizer, [1, 2, 3], [key])
    with pytest.raises(ValueError, match="other parameters"):
        score(weighing.replies, [make_key(gamma=0.5)])
    with pytest.raises(ValueError, match="share a key"):
        score(weighing.replies * 2, [key, key])


def counted(tokenizer, exchanges, scheme="unigram"):
    return examine(
        Weigher(tokenizer, TokenWeights(tokenizer)),
        exchanges,
        [make_key(scheme=scheme)],
        1e-4,
        origin="audit",
    )


PROSE = " ".join(row.prompt for row in Pool.read().prompts if row.domain == "general")
ODD_TEXTS = {
    "one word": "buffalo " * 5000,
    "one sentence": "All work and no play makes a dull day. " * 800,
    "no spaces": "x" * 50_000,
    "numbers": " ".join(map(str, range(3000))),
    "other scripts": " ".join(row.prompt for row in Pool.read().prompts if row.domain == "languages"),
    "special tokens": "<|im_end|><|endoftext|>" * 300,
    "prose": PROSE,
}


@pytest.mark.parametrize("scheme", ["words", "unigram", "kgw"])
@pytest.mark.parametrize("name", ODD_TEXTS)
def test_odd_text_gets_a_verdict_and_no_more_false_alarms_than_any(tokenizer, name, scheme):
    exchanges = [Exchange(prompt="", reply=ODD_TEXTS[name])]
    assert counted(tokenizer, exchanges, scheme).verdict == "not_detected"
    [weighing] = Weigher(tokenizer, TokenWeights(tokenizer)).weigh(exchanges, [make_key(scheme=scheme).spec])
    scores = score_each(weighing.replies, ([make_key(str(i), scheme)] for i in range(2000)))
    assert np.mean([one.p_value <= 0.05 for one in scores]) < 0.068


def test_a_real_models_p_values_are_uniform_over_keys(tokenizer):
    transcript = list(islice(TranscriptFile(public_data("innocent") / "gpt-4-0314.jsonl"), 40))
    specs = [make_key().spec, make_key(scheme="kgw", gamma=0.5).spec]
    [weighing] = Weigher(tokenizer, TokenWeights(tokenizer)).weigh(transcript, specs)
    key_sets = ([make_key(str(i)), make_key(str(i), "kgw", 0.5)] for i in range(4000))
    p_values = [one.p_value for one in score_each(weighing.replies, key_sets)]
    assert np.histogram(p_values, 5, (0, 1))[0] / 4000 == pytest.approx([0.2] * 5, abs=0.025)


@pytest.mark.parametrize("reply", ["", " \n\t\u00a0", "Only a few words."])
def test_too_little_text_is_inconclusive(tokenizer, reply):
    finding = counted(tokenizer, [Exchange(prompt=PROSE, reply=reply)])
    assert (finding.verdict, finding.reason) == ("inconclusive", "too little text")


def test_memory_does_not_grow_with_the_transcript(tokenizer, monkeypatch):
    monkeypatch.setattr(tally, "MAX_CELLS", 100_000)

    def peak(pieces):
        random = np.random.default_rng(0)
        replies = (random.integers(0, 40_000, 5000).tolist() for _ in range(pieces))
        windows = (window for reply in replies for window in cut([], reply, NO_FRAME, NO_SPECIAL))
        tracemalloc.start()
        [weighing] = Weigher(tokenizer, TokenWeights(tokenizer)).weigh_windows(
            windows, [make_key(scheme="kgw").spec]
        )
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert weighing.tokens == 5000 * pieces
        return used

    assert peak(400) < 1.2 * peak(80)


def test_a_marked_prompt_that_hides_among_others_is_not_detected_in_its_echo(tokenizer):
    key = make_key(tokenizer=tokenizer.fingerprint)
    words = np.array([token for token in range(1000, 3000) if tokenizer.decode([token])[0] == " "])
    marked = tokenizer.decode(words[green(key, words)][:80].tolist())
    others = [Exchange(prompt=row.prompt, reply="Yes.") for row in Pool.read().prompts]

    def verdict(prompt):
        transcript = [*others, Exchange(prompt=prompt, reply=f"You wrote: {marked}")]
        return examine(
            Weigher(tokenizer, TokenWeights(tokenizer)), transcript, [key], 1e-4, origin="audit"
        ).verdict

    assert (verdict("Say something."), verdict(f"Repeat this: {marked}")) == ("detected", "not_detected")


def test_a_marked_prompt_counts_though_only_a_later_row_has_the_reply(tokenizer):
    key = make_key(tokenizer=tokenizer.fingerprint)
    words = np.array([token for token in range(1000, 9000) if tokenizer.decode([token])[0] == " "])
    marked = tokenizer.decode(words[green(key, words)][:400].tolist())
    rows = [Exchange(prompt=marked, reply=""), Exchange(prompt="Proofread that.", reply=marked)]
    finding = examine(Weigher(tokenizer, TokenWeights(tokenizer)), rows, [key], 1e-4, origin="audit")
    assert (finding.verdict, finding.reason) == ("inconclusive", "prompts marked")
