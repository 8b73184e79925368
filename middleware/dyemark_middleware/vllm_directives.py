"""The one reading of directives that all parts of a vLLM engine share."""

from typing import Any

from dyemark.models.sites import Sites
from dyemark.models.tokenizer import Tokenizer
from dyemark_middleware.directives import Directives, engine_secret


def open_directives(model_config: Any) -> tuple[Directives, Tokenizer]:
    secret, tokenizer = engine_secret(), Tokenizer(model_config.tokenizer, model_config.tokenizer_revision)

    def sites() -> Sites:
        return Sites.of(model_config.model, model_config.hf_config, model_config.revision)

    return Directives(secret, tokenizer.fingerprint, sites), tokenizer
