"""Our own engine, where the settings name one."""

from dyemark import directive
from dyemark.errors import InputError
from dyemark.home import Home
from dyemark.marks import KeySpec, Mark
from dyemark.settings import Engine, api_key_from
from dyemark_detectors.engine_client import EngineClient


def connect(home: Home, engine: Engine) -> EngineClient:
    return EngineClient(engine.url, home.settings.model, api_key_from(engine.api_key_env))


def require_marking(home: Home, engine: EngineClient) -> None:
    """Without the plugin or the secret, an engine ignores a directive silently, so try a blatant one."""
    spec = KeySpec(id="self-test", scheme="unigram", gamma=1 / 256, tokenizer=home.tokenizer.fingerprint)
    texts = [
        engine.complete(directive.seal(home.secret, marks), prompt="One, two,", max_tokens=8, temperature=0)[
            "text"
        ]
        for marks in ([], [Mark(key=spec, delta=100)])
    ]
    if texts[0] == texts[1]:
        raise InputError(
            f"the engine at {engine.url} ignores our marks; give it this master secret, "
            "or remove `engine` from dyemark.yaml"
        )
