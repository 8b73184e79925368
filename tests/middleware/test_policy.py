import hashlib
from types import SimpleNamespace

import pytest
import yaml

from dyemark import directive
from dyemark.keyring import Keyring
from dyemark.marks import Plan
from dyemark.policy import Layer
from dyemark.settings import Settings
from dyemark_middleware.policy import Caller, Decider
from tests.support import SECRET

PLAN = Plan(pool="p", planner=1, seed="s")
HASH = hashlib.sha256(b"sk-trial").hexdigest()


def decider(policy, keys=()):
    return Decider(Settings(model="m", policy=yaml.safe_load(policy)), Keyring(SECRET, keys, "t", PLAN))


def marks(decision):
    return [(m.key.id.rpartition("-")[0], m.delta) for m in directive.unseal(SECRET, decision.directive)]


@pytest.mark.parametrize(
    ("caller", "model", "outcome", "expected"),
    [
        (Caller(team="acme"), "small", "marked", [("house-words", 2)]),
        (Caller(team="staff"), "big", "exempt", []),
        (Caller(team="acme"), "big", "marked", [("house-kgw", 2)]),
        (Caller(team="beta"), "big", "shadow", []),
        (Caller(team="beta"), "small", "marked", [("house-words", 2)]),
        (Caller(key_hash=HASH), "small", "marked", [("house-words", 2), ("customer-words", 3)]),
        (Caller(), "idle", "off", []),
    ],
)
def test_the_first_rule_whose_selectors_all_match_applies(caller, model, outcome, expected):
    policy = f"""
    rules:
      - {{team: staff, exempt: true}}
      - {{team: beta, model: big, mode: shadow}}
      - {{model: big, marks: [{{scheme: kgw, delta: 2}}]}}
      - {{api_key: {HASH[:16]}, customer_keys: all, customer_mark: {{delta: 3}}}}
      - {{model: idle, mode: off}}
    """
    decision = decider(policy).decide(caller, model)
    assert (decision.outcome, marks(decision)) == (outcome, expected)


def test_a_roll_out_takes_its_share_of_the_customers_and_only_adds_to_them():
    def marked(mode):
        decide = decider(f"mode: {mode}").decide
        return {n for n in range(2000) if decide(Caller(team=str(n)), "m").outcome == "marked"}

    assert marked("0%") == marked("shadow") == set()
    assert marked("10%") < marked("25 %") < marked("100%") == marked("enforce") == set(range(2000))
    assert len(marked("25%")) == pytest.approx(500, abs=60)


def test_by_default_only_a_customer_who_was_given_a_key_has_one():
    key = Keyring(SECRET, [], "t", PLAN).successor(Layer(), "team:acme")
    decide = decider("{}", [key]).decide
    assert decide(Caller(team="acme"), "m").logged[1] == (key, 2)
    assert len(decide(Caller(team="other"), "m").logged) == 1
    assert len(decider("customer_keys: none", [key]).decide(Caller(team="acme"), "m").logged) == 1


def test_workers_agree_on_keys_and_tags_which_differ_between_customers():
    one, other = (decider("customer_keys: all").decide for _ in "ab")
    decisions = [one(Caller(team="a"), "m"), other(Caller(team="a"), "m"), one(Caller(user="a"), "m")]
    first, second, third = ((d.tag, d.logged[1][0].id, d.logged[1][0].commitment) for d in decisions)
    assert first == second
    assert not set(first) & set(third)


def test_a_customers_name_holds_no_credential_and_nothing_that_a_database_refuses():
    def named(**fields):
        blank = dict.fromkeys(("token", "api_key", "team_id", "user_id"))
        return Caller.of(SimpleNamespace(**blank | fields)).customer

    assert named(api_key="sk-trial") == named(token=HASH) == f"key:{HASH[:16]}"
    assert (named(), named(team_id="t", user_id="u"), named(user_id="ü")) == ("unknown", "team:t", "user:ü")
    odd = {named(team_id=name) for name in ("a\0", "b\0", "\ud800", "a" * 5000)}
    assert len(odd) == 4
    assert all(name.isascii() and name.isprintable() and len(name) < 100 for name in odd)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("{}", True),
        ("mode: shadow", False),
        ("rules: [{model: m, exempt: true}]", False),
        ("rules: [{model: m, team: t, exempt: true}]", True),
        ("{mode: off, rules: [{team: t, mode: 5%}]}", True),
    ],
)
def test_whether_a_model_is_marked_for_anybody(policy, expected):
    assert any(decider(policy).layers_for("m")) == expected
