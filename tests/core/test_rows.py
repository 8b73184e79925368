"""Transcripts and prompts, as people save them."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dyemark.errors import InputError
from dyemark.transcripts import Exchange, TranscriptFile
from dyemark_detectors.grading import TASKS
from dyemark_detectors.prompts.pools import PROMPTS, Pool

PAIRS = [("Name a café, please.", 'Try "Chez Lu";\nit is near.'), ("1,5 + 2?", "3,5"), ("Why | not?", "")]

SHAPES = {
    "ours": lambda a, b: {"prompt": a, "reply": b},
    "capitals": lambda a, b: {"ID": 7, " Prompt": a, "REPLY ": b},
    "question": lambda a, b: {"question": a, "answer": b},
    "with a gold answer": lambda a, b: {"prompt": a, "answer": "gold", "reply": b},
    "alpaca": lambda a, b: {"instruction": a, "input": "", "output": b},
    "openai": lambda a, b: {
        "messages": [{"role": "user", "content": a}, {"role": "assistant", "content": b}]
    },
    "request and response": lambda a, b: {
        "messages": [{"role": "User", "content": [{"type": "text", "text": a}, {"type": "image_url"}]}],
        "response": b,
    },
    "sharegpt": lambda a, b: {"conversations": [{"from": "human", "value": a}, {"from": "gpt", "value": b}]},
}


def lines(rows, end="\n"):
    return "".join(json.dumps(row) + end for row in rows)


def table(rows, separator=",", quoting=csv.QUOTE_MINIMAL):
    writer = csv.writer(out := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows([json.dumps(c) if isinstance(c, list) else c for c in row.values()] for row in rows)
    return out.getvalue()


SAVINGS = {
    "lines.jsonl": lines,
    "lines.json": lines,
    "spaced.jsonl": lambda rows: "\n" + lines(rows, " \n\n"),
    "commas.jsonl": lambda rows: lines(rows, ",\n"),
    "list.json": json.dumps,
    "indented.JSON": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False),
    "indented.jsonl": lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),
    "wrapped.json": lambda rows: json.dumps({"version": 1, "data": rows}, indent=1),
    "fenced.txt": lambda rows: f"```json\n{json.dumps(rows, indent=1)}\n```\n",
    "commas.csv": table,
    "quoted.CSV": lambda rows: table(rows, quoting=csv.QUOTE_ALL),
    "semicolons.csv": lambda rows: "sep=;\n" + table(rows, ";"),
    "spaced.csv": lambda rows: table(rows, "\udc00", quoting=csv.QUOTE_ALL).replace("\udc00", ", "),
    "tabs.tsv": lambda rows: table(rows, "\t"),
    "titled.csv": lambda rows: "Prompt,,\n,,\n" + table(rows) + ",,\n\n",
    "joined.csv": lambda rows: table(rows[:1]) + "\ufeff" + table(rows[1:]),
}


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_shape_reads_alike_however_it_was_saved(tmp_path, saving):
    for shape in SHAPES.values():
        text = SAVINGS[saving]([shape(*pair) for pair in PAIRS])
        for form in text, "\ufeff" + text.replace("\n", "\r\n"):
            path = saved(tmp_path, saving, form)
            assert list(TranscriptFile(path)) == [Exchange(prompt=a, reply=b) for a, b in PAIRS]
            assert [row.prompt for row in PROMPTS.read(path)] == [a for a, _ in PAIRS]


def test_all_that_the_model_was_shown_is_prompt_and_only_its_own_words_are_reply(tmp_path):
    roles = "system", "user", "assistant", "tool", "user", "assistant"
    messages = [{"role": role, "content": text} for role, text in zip(roles, "SABTCD", strict=True)]
    rows = [
        {"messages": messages},
        {"messages": messages, "reply": "E"},
        {"system": "S", "instruction": "A", "input": "I", "output": "B"},
    ]
    path = saved(tmp_path, "t.jsonl", lines(rows))
    assert [(one.prompt.split(), one.reply.split()) for one in TranscriptFile(path)] == [
        ([*"SATC"], [*"BD"]),
        ([*"SABTCD"], ["E"]),
        ([*"SAI"], ["B"]),
    ]
    assert [(one.prompt, one.answer) for one in TASKS.read(path)] == [("A", "B"), ("A", "E"), ("A\n\nI", "B")]


SAID = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "R"}]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": None, "prompt": "SEEN", "reply": "R"},
        {"conversation": 17, "prompt": "SEEN", "reply": "R"},
        {"prompt": "SEEN", "messages": SAID},
        {"System Prompt": "SEEN", "prompt": "Q", "reply": "R"},
        {"system": [{"type": "text", "text": "SEEN"}], "messages": SAID, "response": None},
        {"question": "Q", "context": ["SEEN"], "answer": "R"},
        {"instruction": "Q", "input": {"text": "SEEN"}, "output": [{"Type": "text", "Text": "R"}]},
        {"history": [["SEEN", "ok"]], "instruction": "Q", "output": "R"},
        {"prompt": "Q", "instruction": "SEEN", "reply": "R"},
        {"prompt": "Q", "response": [{"role": "user", "content": "SEEN"}, SAID[1]]},
        {"prompt": "Q", "response": json.dumps([{"role": "system", "content": "SEEN"}, SAID[1]])},
        {"prompt": [SAID[0], {"role": "assistant", "content": "SEEN"}], "reply": "R"},
        {"messages": [{"role": "assistant", "content": "SEEN", "weight": 0}, *SAID]},
        {"prompt": [SAID[0]], "context": "SEEN", "reply": "R"},
        {"prompt": "Q", "reply": [{"type": "mcp_tool_result", "content": "SEEN"}, {"text": "R"}]},
        {"prompt": "SEEN", "response": {"choices": [{"message": SAID[1]}]}},
        {
            "messages": [
                {"role": "user", "content": [{"type": "tool_result", "content": [{"text": "SEEN"}]}]},
                SAID[1],
            ]
        },
    ],
)
def test_nothing_that_the_model_saw_is_dropped_or_taken_for_its_reply(tmp_path, row):
    [one] = TranscriptFile(saved(tmp_path, "t.jsonl", lines([row])))
    assert (one.prompt.count("SEEN"), one.reply) == (1, "R")


PROSE = "The keeper climbed the stairs each night, and trimmed the wick before the ships came in."
AYE = "He did so for forty years, and no ship was lost on those rocks in all that time."
ALPACA = (
    "Below is an instruction that describes a task, paired with an input that provides further context. "
    "Write a response that appropriately completes the request."
)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, PROSE) for name in ("source", "answer", "response", "conversation", "notes", "comment")),
        ("source", [{"line": part} for part in PROSE.split(",")]),
        ("source", f"Quote the source. {PROSE}"),
        ("source", "守塔人每晚爬上楼梯修剪灯芯" * 4),
    ],
)
def test_prose_in_an_unread_field_is_refused_since_the_reply_may_echo_it(tmp_path, name, value):
    row = {"prompt": "Quote the source.", name: value, "reply": PROSE[:20]}
    with pytest.raises(InputError, match=f":1: {name}: did the model see"):
        list(TranscriptFile(saved(tmp_path, "t.jsonl", lines([row]))))


@pytest.mark.parametrize("source", [PROSE, f"Quote the source. {PROSE}"])
@pytest.mark.parametrize("reply", [PROSE, f"Here: {PROSE}"])
def test_a_reply_that_echoes_an_unknown_field_whole_is_refused_too(tmp_path, source, reply):
    row = {"prompt": "Quote the source.", "source": source, "reply": reply}
    with pytest.raises(InputError, match="source: did the model see"):
        list(TranscriptFile(saved(tmp_path, "t.jsonl", lines([row]))))


@pytest.mark.parametrize(
    ("prompt", "source"),
    [
        ("", f"Answer: {PROSE}"),
        ("Repeat this answer:", f"Repeat this answer: {PROSE}"),
        ("Quote the source.", f"Quote the source. On remodelling: {PROSE}"),
        (f"{ALPACA} Quote it.", f"{ALPACA} Quote it. {PROSE}"),
    ],
)
def test_no_word_of_the_prompt_or_the_source_passes_for_a_label(tmp_path, prompt, source):
    row = {"prompt": prompt, "source": source, "reply": PROSE}
    with pytest.raises(InputError, match="source: did the model see"):
        list(TranscriptFile(saved(tmp_path, "t.jsonl", lines([row]))))


ASK, SAY = SAID
ECHO = {"prompt": "Q", "reply": "R"}


@pytest.mark.parametrize(
    ("name", "content", "field"),
    [
        ("t.json", {"messages": [ASK | {"attachments": [{"text": PROSE}]}, SAY]}, "attachments"),
        ("t.json", {"messages": [ASK | {"text": PROSE}, SAY]}, "text"),
        ("t.json", {"messages": [ASK, SAY | {"context": {"citations": [PROSE]}}]}, "context"),
        ("t.json", {"prompt": [ASK | {"file": PROSE}], "reply": "R"}, "file"),
        ("t.json", {"prompt": "Q", "reply": [{"type": "text", "text": "R", "cited": PROSE}]}, "cited"),
        ("t.json", {"prompt": "Q", "reply": {"choices": [{"message": SAY}], "found": PROSE}}, "found"),
        ("t.json", {"prompt": "Q", "reply": {"choices": [{"message": SAY, "found": PROSE}]}}, "found"),
        ("t.json", {"system": f"{PROSE} {AYE}", "data": [ECHO]}, "system"),
        ("t.csv", table([{"prompt": "Q", "": PROSE, "reply": "R"}]), "column_2"),
        ("t.csv", f"System prompt: {PROSE} {AYE}\n{table([ECHO])}", "the title"),
    ],
)
def test_unread_prose_is_refused_wherever_it_is(tmp_path, name, content, field):
    path = saved(tmp_path, name, content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=f": {field}: did the model see"):
        list(TranscriptFile(path))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", f"{PROSE}\n{table([{'': 0} | ECHO])}"),
        ("t.csv", f"Prompt, reply, March 2026\n\n{table([ECHO])}"),
        ("t.json", json.dumps({"about": PROSE, "unseen_licence": PROSE * 3, "data": [ECHO]})),
        ("t.json", lines([{"messages": [ASK, SAY | {"tool_calls": [PROSE], "reasoning_content": PROSE}]}])),
        ("t.json", lines([ECHO | {"reply": [{"type": "tool_use", "input": PROSE}, {"text": "R"}]}])),
    ],
)
def test_a_title_an_index_and_the_models_own_calls_change_nothing(tmp_path, name, text):
    assert list(TranscriptFile(saved(tmp_path, name, text))) == [Exchange(**ECHO)]


@pytest.mark.parametrize(
    "more",
    [
        {"title": "A night at the lighthouse", "usage": {"tokens": 3}, "id": None},
        {"Reasoning": PROSE.upper(), "unseen_source": PROSE.upper(), "raw": {"content": PROSE.upper()}},
        {"logprobs": str([-0.1] * 20), "agent": "Mozilla/5.0 (X11; Linux x86_64) Gecko/2 " * 3},
        {"framed": f"<|im_start|>user\n{PROSE} Be brief.<|im_end|>"},
        {"preview": PROSE[:-4]},
        {"text": f"<s>[INST] {PROSE} Be brief. [/INST] {AYE}</s>"},
        {"text": f"Human: {PROSE} Be brief.\nBot: {AYE}"},
        {"text": f"{ALPACA}\n### Instruction:\n{PROSE}\n### Input:\nBe brief.\n### Response:\n{AYE}"},
        {
            "chosen": [
                {"content": f"{PROSE} Be brief.", "role": "user"},
                {"content": AYE, "role": "assistant"},
            ]
        },
    ],
)
def test_labels_notes_and_copies_of_the_turns_change_nothing(tmp_path, more):
    row = {"instruction": PROSE, "input": "Be brief.", "output": AYE, **more}
    [one] = TranscriptFile(saved(tmp_path, "t.jsonl", lines([row])))
    assert (one.prompt, one.reply) == (f"{PROSE}\n\nBe brief.", AYE)


def test_a_partial_copy_of_a_long_prompt_hides_no_other_prose(tmp_path):
    long, short = [f"{PROSE} {number}" for number in range(20)], ["and so on"] * 30

    def read(*copied):
        row = {"prompt": "\n\n".join(long + short), "reply": AYE, "rendered": "\n\n".join(["User:", *copied])}
        return list(TranscriptFile(saved(tmp_path, "t.jsonl", lines([row]))))

    assert len(read(*long, *short)) == 1
    with pytest.raises(InputError, match="rendered: did the model see"):
        read(*long, "marked words " * 10)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", 'prompt,domain\n"What is a prompt, query, or question?",question\nb,code\n'),
        ("p.csv", "prompt\nWhat is a prompt, query, or question?\nb\n"),
        ("p.csv", 'Question\n\nID,Prompt\n1,"What is a prompt, query, or question?"\n2,b\n'),
        ("p.csv", 'Prompt, March 2026\n\nprompt,domain\n"What is a prompt, query, or question?",a\nb,a\n'),
        ("p.json", '{"prompts": ["What is a prompt, query, or question?", "b"], "version": 1, "errors": []}'),
        ("p.jsonl", '{"prompt": "What is a prompt, query, or question?", "priority": null}\n{"prompt": "b"}'),
    ],
)
def test_no_row_is_taken_for_the_header(tmp_path, name, text):
    found = [row.prompt for row in PROMPTS.read(saved(tmp_path, name, text))]
    assert found == ["What is a prompt, query, or question?", "b"]


@pytest.mark.parametrize("column", [["a", "b"], {"0": "a", "1": "b"}])
def test_a_column_of_prompts_is_not_taken_for_one(tmp_path, column):
    with pytest.raises(InputError, match="prompt: a whole column"):
        list(PROMPTS.read(saved(tmp_path, "p.json", json.dumps({"prompt": column}))))


def test_a_prompt_of_messages_is_the_users_first_turn(tmp_path):
    assert [one.prompt for one in PROMPTS.read(saved(tmp_path, "p.json", lines([{"prompt": SAID}])))] == ["Q"]


def test_a_pool_has_one_digest_as_a_column_a_list_or_rows_with_empty_cells(tmp_path):
    files = {
        "a.jsonl": '{"prompt": "Red, or blue?"}\n{"prompt": "Why; and when?"}',
        "b.csv": "Prompt\nRed, or blue?\nWhy; and when?\n",
        "c.json": '{"prompts": ["Red, or blue?", "Why; and when?"]}',
        "d.csv": 'prompt;domain;priority\nRed, or blue?;;\n"Why; and when?";general;0\n',
    }
    assert len({Pool.read(saved(tmp_path, *file)).digest for file in files.items()}) == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "a,b\nprivate,1\n", "no header in the first 20 lines; add one with prompt and reply"),
        ("t.csv", "prompt,reply\na,b\nprivate, too,c\n", ":3: more cells than the header"),
        ("t.csv", 'prompt,reply\na,b\n"private,c\nd,e\n', ":3: a quote is not closed"),
        ("t.csv", "prompt,output,answer\nprivate,b,c\n", ":2: either output or answer could be meant"),
        ("t.csv", "prompt,reply,Reply\nprivate,b,c\n", ":2: reply is set twice"),
        ("t.jsonl", '{"prompt": "private", "reply": "b", "prompt": "c"}', ":1: prompt is set twice"),
        ("t.jsonl", '{"messages": [{"role": "user", "content": "private", "role": "gpt"}]}', "role is set"),
        ("t.json", '[{"prompt": "a", "reply": "b"}, {"prompt": "private"}]', "item 2: reply: this field is"),
        ("t.json", '[\n{"prompt": "a", "reply": "b"},\n{"prompt": "private', ":3: not a JSON object"),
        ("t.jsonl", '{"prompt": "a", "tags": ["private"]}', ":1: reply: this field is missing"),
        ("t.jsonl", '{"messages": [{"role": "private", "content": ""}]}', "turn 1 has no known role"),
        ("t.jsonl", '{"messages": [{"role": "user", "body": "private"}]}', "turn 1 has no text"),
        ("t.csv", table([{"prompt": "private", "reply": repr(SAID)}]), "reply: write a list"),
        ("t.jsonl", '{"messages": "private"}', "messages: write a list"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_with_its_place_and_without_its_text(
    tmp_path, name, text, message
):
    with pytest.raises(InputError, match=message) as caught:
        list(TranscriptFile(saved(tmp_path, name, text)))
    assert "private" not in str(caught.value)


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r"))
NAMES = st.sampled_from(["prompt", "reply", "messages", "role", "content", "input", "system", "data", "user"])
ANY_JSON = st.recursive(
    st.none() | st.floats() | st.integers() | NAMES | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
)


@given(
    st.lists(st.tuples(TEXT.map("Q{}".format), TEXT), min_size=2, max_size=4),
    st.sampled_from(list(SHAPES)),
    st.sampled_from(list(SAVINGS)),
)
def test_any_text_comes_back_whole(tmp_path_factory, pairs, shape, saving):
    text = SAVINGS[saving]([SHAPES[shape](*pair) for pair in pairs])
    path = saved(tmp_path_factory.getbasetemp(), saving, text)
    assert [(one.prompt, one.reply) for one in TranscriptFile(path)] == pairs


@given(
    ANY_JSON.map(json.dumps) | st.lists(NAMES | st.sampled_from('",;\n{}[]:') | TEXT).map("".join),
    st.sampled_from(["t.csv", "t.json"]),
)
def test_any_file_gives_rows_or_one_line_that_names_it(tmp_path_factory, text, name):
    path = saved(tmp_path_factory.getbasetemp(), name, text)
    for read in TranscriptFile, PROMPTS.read, TASKS.read:
        try:
            assert all(isinstance(row.prompt, str) for row in read(path))
        except InputError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
