"""Does an engine obey our directives? One that does not ignores them silently, so we send blatant ones."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Literal

from dyemark import directive
from dyemark.keys import SEED_BYTES, Key, Secret
from dyemark.marks import KeySpec, Mark

Fault = Literal[
    "no plugin", "another secret", "another tokenizer", "unflagged", "no hook", "not enforced", "no answer"
]

REMEDIES: dict[Fault, str] = {
    "no plugin": "install dyemark in the engine's environment, and restart it",
    "another secret": "give the gateway and the engine this home's master secret",
    "another tokenizer": "serve the model of dyemark.yaml, or name this one and run `dyemark keys create`",
    "unflagged": "set `dyemark: true` in the deployment's model_info, or `false` to leave it unmarked",
    "no hook": "add dyemark_middleware.hook.callback to litellm_settings.callbacks",
    "not enforced": "every link works, but the policy marks nothing here; set its mode to enforce",
    "no answer": "check that the engine runs, and the deployment's api_base and api_key",
}

DOCTOR_FIELD = "dyemark_doctor"
"""The request field in which `doctor` shows the gateway that it holds the master secret."""

ANY_TOKENIZER = "any"

REQUEST = {"prompt": "1, 2, 3, 4, 5, 6, 7,", "max_tokens": 4, "temperature": 0}
"""Unmarked, every model continues this in one way, whatever else is in its batch."""


def blatant(name: str, tokenizer: str, scheme: str = "kgw") -> Mark:
    """A mark that leaves only one token in 256, under a key that never marks customers' replies."""
    return Mark(
        key=KeySpec(id=f"self-test-{name}", scheme=scheme, gamma=1 / 256, tokenizer=tokenizer), delta=100
    )


def doctors_mark(tokenizer: str) -> Mark:
    return blatant("doctor", tokenizer, "unigram")


ROLL_CALL = "roll-call"
"""The one directive that needs no secret. It shows that the plugin is there, and yields only gibberish."""
_ROLL_CALL_MARK = blatant(ROLL_CALL, ANY_TOKENIZER)
ROLL_CALL_LAYERS = ((Key(_ROLL_CALL_MARK.key, bytes(SEED_BYTES)), _ROLL_CALL_MARK.delta),)


async def diagnose(secret: Secret, tokenizer: str, complete: Callable[[str], Awaitable[str]]) -> Fault | None:
    """`complete` gives the engine's reply to `REQUEST` under a directive. An ignored one changes nothing."""

    def under(name: str, fingerprint: str) -> Awaitable[str]:
        return complete(directive.seal(secret, [blatant(name, fingerprint)]))

    first, second = await asyncio.gather(under("a", tokenizer), under("b", tokenizer))
    # Two keys can agree by chance, and would do so for ever.
    if first != second or first != await under("c", tokenizer):
        return None
    if first != await under("a", ANY_TOKENIZER):
        return "another tokenizer"
    return "another secret" if first != await complete(ROLL_CALL) else "no plugin"


def explain(fault: Fault) -> str:
    return f"{fault}; {REMEDIES[fault]}"
