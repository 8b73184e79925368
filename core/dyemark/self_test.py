"""Does an engine obey our directives? One that does not ignores them silently, so we send blatant ones."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal

from dyemark import directive
from dyemark.keys import SEED_BYTES, Key, Secret
from dyemark.marks import KeySpec, Mark, Shape

Fault = Literal[
    "no plugin",
    "another secret",
    "another tokenizer",
    "no steering",
    "unflagged",
    "no hook",
    "not enforced",
    "no answer",
]

REMEDIES: dict[Fault, str] = {
    "no plugin": "install dyemark in the engine's environment, and restart it",
    "another secret": "give the gateway and the engine this home's master secret",
    "another tokenizer": "serve the model of dyemark.yaml, or name this one and run `dyemark keys create`",
    "no steering": f"serve the steering key's weights, with its layer in {directive.LAYERS_VARIABLE}",
    "unflagged": "set `dyemark: true` in the deployment's model_info, or `false` to leave it unmarked",
    "no hook": "add dyemark_middleware.hook.callback to litellm_settings.callbacks",
    "not enforced": "every link works, but the policy marks nothing here; set its mode to enforce",
    "no answer": "check that the engine runs, and the deployment's api_base and api_key",
}

OVERWHELMING = 1000.0
"""Steering so strong that it drowns the stream, and still fits float16."""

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


async def diagnose(
    secret: Secret, tokenizer: str, complete: Callable[[str], Awaitable[str]], steering: Iterable[Shape] = ()
) -> Fault | None:
    """`complete` gives the engine's reply to `REQUEST` under a directive. An ignored one changes nothing."""

    def under(mark: Mark) -> Awaitable[str]:
        return complete(directive.seal(secret, [mark]))

    async def unmoved(marks: list[Mark]) -> str | None:
        """The one reply that all three marks get."""
        first, second = await asyncio.gather(under(marks[0]), under(marks[1]))
        # Two keys can agree by chance, and would do so for ever.
        return first if first == second and first == await under(marks[2]) else None

    if (plain := await unmoved([blatant(name, tokenizer) for name in "abc"])) is not None:
        if plain != await under(blatant("a", ANY_TOKENIZER)):
            return "another tokenizer"
        return "another secret" if plain != await complete(ROLL_CALL) else "no plugin"
    for shape in steering:
        specs = (shape.key_spec(f"self-test-{name}", tokenizer) for name in "abc")
        if await unmoved([Mark(key=spec, delta=OVERWHELMING) for spec in specs]) is not None:
            return "no steering"
    return None


def explain(fault: Fault) -> str:
    return f"{fault}; {REMEDIES[fault]}"
