"""The requests that the engine takes. As in vLLM, unknown fields are ignored."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, model_validator

from dyemark.transcripts import Text

MAX_LOGPROBS = 20

_UNSUPPORTED = (
    "allowed_token_ids",
    "echo",
    "functions",
    "logit_bias",
    "logprobs",
    "response_format",
    "structured_outputs",
    "tools",
    "use_beam_search",
)
"""Ignoring these would give a wrong reply in silence."""

Stop = Annotated[str, Field(min_length=1, max_length=256)]


class StreamOptions(BaseModel):
    include_usage: bool = False


class Request(BaseModel):
    model: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, gt=0, le=1)
    top_k: int = Field(0, ge=-1, le=2**31)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    n: int = Field(1, ge=1, le=64)
    seed: int | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    prompt_logprobs: int | None = Field(None, ge=0, le=MAX_LOGPROBS)
    vllm_xargs: dict[str, str | float | list[str | float]] = {}

    @model_validator(mode="before")
    @classmethod
    def _supported(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        for name in _UNSUPPORTED:
            if body.get(name) and body[name] != {"type": "text"}:
                raise ValueError(
                    f"{name}: the embedded engine does not support it; leave it out, or use vLLM"
                )
        if body.get("stream") and body.get("prompt_logprobs") is not None:
            raise ValueError("prompt_logprobs: not available in a stream; leave out one of the two")
        given = {name: value for name, value in body.items() if value is not None}
        if "max_completion_tokens" in given:
            given["max_tokens"] = given["max_completion_tokens"]
        return given


class Part(BaseModel):
    type: Literal["text"]
    text: Text


class Message(BaseModel):
    role: Text
    content: Text | list[Part] = ""

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "\n".join(p.text for p in self.content)


class ChatRequest(Request):
    messages: list[Message] = Field(min_length=1)


class CompletionRequest(Request):
    prompt: Text | list[int] | Annotated[list[Text] | list[list[int]], Field(max_length=64)]
    max_tokens: int | None = Field(16, ge=1)
