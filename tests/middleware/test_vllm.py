"""The plugin in a real vLLM."""

import json

import numpy as np
import pytest

from dyemark import directive
from dyemark.errors import DyemarkError
from dyemark.keys import Secret
from dyemark.marks import Mark
from dyemark.models.tokenizer import Tokenizer
from tests.rigs.vllm import Vllm
from tests.support import SMALL_MODEL, at_once, green, make_key

PROMPT = "The old lighthouse keeper climbed the stairs and"


@pytest.fixture(scope="module")
def keys(tokenizer):
    return [
        make_key(name, scheme, 0.25, tokenizer.fingerprint) for name in "abc" for scheme in ("unigram", "kgw")
    ]


def forcing(*keys):
    """So strong that every token is green, which shows a single wrong one."""
    return [Mark(key=key.spec, delta=40) for key in keys]


def holders(keys, choice, tokenizer):
    """The keys under which all the ordinary tokens of a choice are green."""
    tokens = choice["prompt_token_ids"][-1:] + choice["token_ids"]
    pairs = [pair for pair in zip(tokens[1:], tokens, strict=False) if pair[0] not in tokenizer.special_ids]
    assert len(set(pairs)) >= 5
    return [key for key in keys if green(key, *zip(*pairs, strict=True)).all()]


def test_in_a_mixed_batch_each_reply_carries_its_own_keys_and_an_unmarked_one_is_plain_vllms(
    vllm, plain_vllm, keys, tokenizer
):
    """Twice as many requests as slots, so the slots are used again."""
    wanted = [
        [],
        [keys[0]],
        [keys[1]],
        [keys[2], keys[3]],
        None,
        [keys[4]],
        [keys[5]],
        [keys[0], keys[5]],
    ] * 3

    def ask(own):
        return vllm.choices(own and forcing(*own), PROMPT, max_tokens=16, ignore_eos=True)[0]

    [plain] = plain_vllm.choices(None, PROMPT, max_tokens=16, ignore_eos=True)
    for own, choice in zip(wanted, at_once(ask, wanted), strict=True):
        assert holders(keys, choice, tokenizer) == (own or [])
        assert own or choice["token_ids"] == plain["token_ids"]


def test_marks_hold_through_chunked_prefill_and_preemption(vllm, keys, tokenizer):
    before = vllm.metric("num_preemptions_total")

    def ask(number):
        # Each ends just short of its second block, and needs a third while the cache is full.
        prompt = [100 + number, *tokenizer.encode(PROMPT + " ") * 30][:250]
        return vllm.choices(
            forcing(keys[number]), prompt, max_tokens=24, ignore_eos=True, temperature=1, seed=1
        )[0]

    for number, choice in enumerate(at_once(ask, range(3))):
        assert holders(keys, choice, tokenizer) == [keys[number]]
    assert vllm.metric("num_preemptions_total") > before


def test_each_of_n_choices_is_marked(vllm, keys, tokenizer):
    choices = vllm.choices(
        forcing(keys[1]), PROMPT, n=3, temperature=1, seed=1, max_tokens=12, ignore_eos=True
    )
    assert len({choice["text"] for choice in choices}) == 3
    assert [holders(keys, choice, tokenizer) for choice in choices] == [[keys[1]]] * 3


def test_a_high_temperature_does_not_wash_the_mark_out(vllm, keys):
    marks = [Mark(key=keys[1].spec, delta=2)]
    choices = vllm.choices(marks, PROMPT, n=6, temperature=2, seed=1, max_tokens=40, ignore_eos=True)
    greens = [green(keys[1], one["token_ids"][1:], one["token_ids"][:-1]).mean() for one in choices]
    # A bias of 2 makes 71% of evenly likely tokens green, and one of 1 makes 48%.
    assert sum(greens) / len(greens) > 0.62


def test_tool_arguments_and_structured_output_are_marked_and_stay_valid(vllm, keys, tokenizer):
    schema = {
        "type": "object",
        "properties": {"note": {"type": "string", "pattern": "^[a-z ]{60}$"}},
        "required": ["note"],
        "additionalProperties": False,
    }
    tool = {"type": "function", "function": {"name": "save", "parameters": schema, "strict": True}}
    ways = [
        {"tools": [tool], "tool_choice": {"type": "function", "function": {"name": "save"}}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "note", "schema": schema}}},
    ]

    def ask(way):
        messages = [{"role": "user", "content": "Save a note about the sea."}]
        fields = {"messages": messages, "max_tokens": 140, "return_token_ids": True, **way}
        return vllm.post("chat/completions", [Mark(key=keys[1].spec, delta=3)], **fields).json()["choices"][0]

    called, formatted = at_once(ask, ways)
    for choice, text in [
        (called, called["message"]["tool_calls"][0]["function"]["arguments"]),
        (formatted, formatted["message"]["content"]),
    ]:
        assert len(json.loads(text)["note"]) == 60
        tokens = choice["token_ids"]
        free = [
            i for i, token in enumerate(tokens) if i and tokenizer.decode([token]) in json.loads(text)["note"]
        ]
        assert green(keys[1], tokens[1:], tokens[:-1])[np.array(free) - 1].mean() > 0.5


def test_under_the_default_mark_ids_and_numbers_are_still_copied_exactly(vllm, keys):
    values = [
        "4417-9023-5581",
        "a3f9c2e17b04",
        "1,204,377.58",
        "ORD-2291-XK7",
        "+44 20 7946 0958",
        "0.000731",
    ]
    shots = "".join(f"Input: {v}\nCopy: {v}\n\n" for v in ("7781-0034", "e4b1d09c", "52,118.06"))

    def copy(case):
        key, value = case
        [choice] = vllm.choices(
            [Mark(key=key.spec, delta=1)], f"{shots}Input: {value}\nCopy:", max_tokens=20, stop="\n"
        )
        return choice["text"].strip()

    assert at_once(copy, [(key, value) for key in keys[:3] for value in values]) == values * 3


def test_nothing_that_a_client_sends_ends_the_engine_and_a_bad_directive_is_absent(vllm, keys):
    sealed = directive.seal(vllm.secret, forcing(keys[0]))
    bad = [
        sealed[:-9],
        sealed + "A" * 100_000,
        directive.seal(Secret.generate(), forcing(keys[0])),
        directive.seal(vllm.secret, forcing(make_key(tokenizer="other"))),
        *("", "dm1.", "dm1.é\0", 7, 1e308, [sealed]),
    ]
    replies = at_once(lambda d: vllm.choices(None, PROMPT, max_tokens=4, vllm_xargs={"dyemark": d})[0], bad)
    assert {reply["text"] for reply in replies} == {vllm.says((), PROMPT, 4, chat=False)}
    for fields in {"temperature": 1e30}, {"temperature": 1e-30}, {"vllm_xargs": {"dyemark": "dm1.\ud800"}}:
        vllm.post("completions", prompt=PROMPT, max_tokens=2, **{"vllm_xargs": {"dyemark": sealed}, **fields})
    assert vllm.choices(forcing(keys[0]), PROMPT, max_tokens=2)
    log = vllm.log.read_text()
    assert "[directive]" in log
    assert sealed[:40] not in log


def test_vllm_refuses_the_tag_of_a_request_that_missed_the_wire(vllm):
    assert vllm.post("completions", prompt="a", vllm_xargs={"dyemark": {"tag": "00"}}).status_code == 400


def test_draft_tokens_and_the_fallback_are_marked_under_tensor_parallelism(parallel_vllm):
    tokenizer = Tokenizer(SMALL_MODEL)
    house, *others = keys = parallel_vllm.keys

    def ask(own):
        # Greedy GPT-2 soon repeats itself, which gives the n-gram drafter something to propose.
        fields = {"max_tokens": 18, "ignore_eos": True}
        return parallel_vllm.choices(own and forcing(*own), PROMPT, **fields)[0]

    wanted = [None, [others[0]], [others[1]]]
    for own, choice in zip(wanted, at_once(ask, wanted), strict=True):
        assert holders(keys, choice, tokenizer) == (own or [house])
    assert parallel_vllm.metric("spec_decode_num_accepted_tokens_total") > 0


def test_reasoning_text_is_marked(parallel_vllm):
    key, messages = parallel_vllm.keys[1], [{"role": "user", "content": PROMPT}]
    fields = {"messages": messages, "max_tokens": 10, "stream": True}
    lines = parallel_vllm.post("chat/completions", forcing(key), **fields).text.split("\n\n")[:-2]
    deltas = [json.loads(line.removeprefix("data: "))["choices"][0]["delta"] for line in lines]
    tokens = Tokenizer(SMALL_MODEL).encode("".join(delta.get("reasoning") or "" for delta in deltas))
    assert len(tokens) >= 8
    assert green(key, tokens[1:], tokens[:-1]).all()


@pytest.mark.slow
def test_an_engine_without_the_secret_does_not_start(tmp_path):
    with Vllm(tmp_path / "log", None, SMALL_MODEL) as engine, pytest.raises(DyemarkError):
        engine.wait_until_ready()
    assert "DYEMARK_SECRET is not set; export it" in (tmp_path / "log").read_text()
