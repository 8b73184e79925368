import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dyemark.errors import InputError
from dyemark.policy import Layer
from dyemark.settings import Settings, load_settings


def load(tmp_path, text):
    (tmp_path / "dyemark.yaml").write_bytes(text.encode())
    return load_settings(tmp_path / "dyemark.yaml")


def test_the_default_mark_is_gentle(tmp_path):
    assert load(tmp_path, "model: m").marks == (Layer(scheme="words", gamma=1 / 16, delta=2),)
    assert load(tmp_path, "model: m\nmarks: [{scheme: kgw}]").marks == (
        Layer(scheme="kgw", gamma=0.25, delta=1),
    )


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    text = "model: m\nmarks:\n  - scheme: kgw\n"
    assert load(tmp_path, "\ufeff" + text.replace("\n", "  \r\n")) == load(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("# nothing", "holds no settings"),
        ("- a", "holds no settings"),
        ("model: [", "correct the YAML"),
        ("model: \0", "correct the YAML"),
        ("model: a\nmodel: b", ":2: model is set twice"),
        ("model: a\nModel: b", "model is set twice"),
        ("model: m\npolicy:\n\tmode: off", ":3: a tab indents this line"),
        ("model: m\nmarks: &a [*a]", "more than 500,000 values"),
        ("marks: [{delta: 1}]", "model: this field is missing"),
        ("model: m\nmraks: []", "mraks: unknown field"),
        ("model: m\nmarks: []", "marks: "),
        (
            "model: m\nmarks: [{scheme: gumbel}]",
            "marks.0.scheme: no such scheme; write words, unigram, kgw or steering",
        ),
        ("model: m\nmarks: [{gamma: 0.3}]", "marks.0.gamma: must be a multiple of 1/256"),
        ("model: m\nmarks: [{delta: 0}]", "marks.0.delta: Input should be greater than 0"),
        ("model: m\nmarks: [{delta: .nan}]", "marks.0.delta"),
        ("model: m\nmarks: [{delta: 1}, {delta: 2}]", "differ only in delta"),
        ("model: m\nprobing: {tokens: 20.000}", "probing.tokens: the point may separate thousands"),
        ("model: m\nspool: {max_rows: 1.000.000}", "spool.max_rows: the point may separate thousands"),
        ("model: m\nwatcher: {pulse_minutes: 1.440}", "pulse_minutes: the point may separate thousands"),
        ("model: m\nwatcher: {pulse_minutes: 1:30}", "pulse_minutes: write a plain number"),
        ("model: m\npolcy:", "polcy: unknown field"),
        ("model: m\npolicy:\nmode: off", "mode: unknown field"),
        ("model: m\npolicy: {mode: 25}", "policy.mode: write off, shadow, enforce, or a share"),
        ("model: m\npolicy: {mode: 101%}", "policy.mode: write off"),
        ("model: m\npolicy: {mode: }", "policy.mode: write off"),
        ("model: m\npolicy: {rules: [{exempt: true}]}", "policy.rules.0: a rule needs a model"),
        ("model: m\npolicy: {rules: [{model: a, team: , exempt: true}]}", "none of them may be blank"),
        ("model: m\npolicy: {rules: [{team: a, exempt: true, mode: enforce}]}", "takes no mode or marks"),
        ("model: m\npolicy: {rules: [{api_key: sk-hunter2}]}", "never the key itself"),
        ("model: m\nengine: {url: 'localhost:8000'}", "engine.url: not an HTTP address"),
        ("model: m\nengine: {url: 'http://me:hunter2@host'}", "holds a login"),
        ("model: m\nengine: {url: 'http://host', api_key_env: sk-hunter2}", "not its value"),
    ],
)
def test_a_wrong_setting_is_named_in_one_line(tmp_path, text, message):
    with pytest.raises(InputError) as caught:
        load(tmp_path, text)
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("tokens", ["020000", "20_000", "20000.0", "20000.000"])
def test_numbers_are_decimal(tmp_path, tokens):
    settings = load(tmp_path, f"model: m\nprobing: {{tokens: {tokens}}}\nmarks: [{{delta: 1.125}}]")
    assert (settings.probing.tokens, settings.marks[0].delta) == (20_000, 1.125)


def test_an_empty_section_reads_as_its_defaults_which_mark(tmp_path):
    sections = [f"{name}:\n  # mode: off" for name in Settings.model_fields if not name.startswith("model")]
    inner = (
        "policy: {rules: , customer_mark: }\ncontrol: {api_keys: , private_networks: }\nprobing: {domains: }"
    )
    for text in *sections, inner:
        assert (settings := load(tmp_path, f"model: m\n{text}")) == Settings(model="m")
        assert settings.policy.mode == "enforce"


def test_an_engine_is_given_every_steered_layer_whatever_the_mode(tmp_path):
    one, other = (f"{{scheme: steering, weights: w, layer: {n}, coordinates: 64, delta: 1}}" for n in (4, 0))
    text = f"model: m\nmarks: [{one}]\npolicy: {{mode: shadow, rules: [{{team: t, customer_mark: {other}}}]}}"
    assert load(tmp_path, text).steered_layers == [0, 4]


def test_letter_case_and_aliases_change_nothing_but_names_and_variables_keep_theirs(tmp_path):
    plain = (
        "model: Our/M\nmarks: [{scheme: kgw}]\npolicy: {customer_keys: all, customer_mark: {scheme: kgw}}\n"
    )
    typed = "Model: Our/M\nMARKS: [&one {Scheme: KGW}]\nPolicy: {Customer-Keys: All, customer mark: *one}\n"
    more = "control: {api_keys: {RIVAL_KEY: rival.example}}"
    assert (settings := load(tmp_path, typed + more)) == load(tmp_path, plain + more)
    assert (settings.model, [*settings.control.api_keys]) == ("Our/M", ["RIVAL_KEY"])


LAYERS = st.builds(Layer, scheme=st.sampled_from(["words", "kgw"]), delta=st.floats(0.01, 100))
NAMES = st.sampled_from([*Settings.model_fields, "scheme", "mode", "rules", "name", "url", "api_keys", "<<"])


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1), LAYERS, st.integers(0, 100))
def test_any_settings_come_back_as_they_were_written(tmp_path_factory, model, layer, share):
    settings = Settings(model=model, marks=[layer], policy={"mode": f"{share}%"})
    assert load(tmp_path_factory.getbasetemp(), yaml.safe_dump(settings.model_dump(mode="json"))) == settings


@given(
    st.dictionaries(
        NAMES,
        st.recursive(
            st.none() | st.booleans() | st.floats() | st.integers() | st.text(),
            lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
        ),
    ).map(lambda fields: json.dumps({"model": "m"} | fields))
    | st.lists(NAMES | st.sampled_from([*":-&*![]{}?\n\t", ": ", "!!int ", "!!set ", "!!bool "])).map("".join)
)
def test_any_file_gives_settings_or_one_line_that_names_it(tmp_path_factory, text):
    try:
        assert load(tmp_path_factory.getbasetemp(), text).model
    except InputError as error:
        assert "dyemark.yaml" in str(error) and "\n" not in str(error)
