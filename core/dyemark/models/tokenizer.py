"""A model's tokenizer, without torch. Only its chat template needs transformers."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tokenizers

from dyemark.errors import InputError, first_line

if TYPE_CHECKING:
    from dyemark.shares import Shares

Message = dict[str, str]

_PLACEHOLDER = "\ue000prompt\ue000"


def _locate(source: str, revision: str | None) -> str:
    if Path(source).is_dir():
        return str(Path(source) / "tokenizer.json")
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(source, "tokenizer.json", revision=revision))


class Tokenizer:
    def __init__(self, source: str, revision: str | None = None) -> None:
        """`source` is a folder or a name on the Hugging Face Hub."""
        self.source = source
        try:
            self.backend = tokenizers.Tokenizer.from_file(_locate(source, revision))
        except KeyboardInterrupt, SystemExit:
            raise
        except BaseException as error:  # tokenizers raises a plain Exception, or panics
            raise InputError(
                f"unknown model {source} ({first_line(error)}); "
                "give a Hugging Face name or a folder, with a tokenizer.json"
            ) from None
        self.backend.no_truncation()
        self.backend.no_padding()
        self.backend.encode_special_tokens = True
        self.size: int = self.backend.get_vocab_size()
        self.special_ids = sorted(self.backend.get_added_tokens_decoder())
        """Every added token: `</think>` and `<tool_call>` steer a reply, whether flagged special or not."""

    @cached_property
    def fingerprint(self) -> str:
        """Changes when an ID comes to mean another token, and not with a new checkpoint or template."""
        vocabulary = sorted((i, token) for token, i in self.backend.get_vocab().items())
        listing = json.dumps([vocabulary, self.special_ids], separators=(",", ":"))
        return hashlib.sha256(listing.encode()).hexdigest()[:32]

    @cached_property
    def shares(self) -> Shares:
        from dyemark.shares import token_shares

        return token_shares(self)

    def encode(self, text: str) -> list[int]:
        """Text as text: the spelling of a special token is not that token."""
        return list(self.backend.encode(text, add_special_tokens=False).ids)

    def count(self, text: str) -> int:
        """In pieces, since an encoding takes a hundred times the memory of its text."""
        pieces = (text[start : start + 100_000] for start in range(0, len(text), 100_000))
        return sum(len(self.backend.encode_batch_fast([one], add_special_tokens=False)[0]) for one in pieces)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.backend.decode(tokens))

    @cached_property
    def full(self) -> Any:
        """transformers' view of this tokenizer."""
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self.source)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """A conversation, up to where the assistant's reply begins."""
        return self._encode_markup(self._render(messages))

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The tokens before and after a lone user prompt."""
        before, _, after = self._render([{"role": "user", "content": _PLACEHOLDER}]).partition(_PLACEHOLDER)
        return self._encode_markup(before), self._encode_markup(after)

    def _render(self, messages: Sequence[Message]) -> str:
        if not self.full.chat_template:
            return (self.full.bos_token or "") + "".join(f"{m['content']}\nReply:\n" for m in messages)
        return str(self.full.apply_chat_template(list(messages), add_generation_prompt=True, tokenize=False))

    def _encode_markup(self, markup: str) -> list[int]:
        return list(self.full.encode(markup, add_special_tokens=False, verbose=False))
