"""Asking for a continuation, and telling one from what a chat model says instead."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Literal, NamedTuple

from dyemark.suspects import Party, Probing, Suspect
from dyemark.transcripts import Reply
from dyemark_detectors.works.excerpts import Excerpt
from dyemark_detectors.works.words import WORD, words

Missing = Literal["failed", "empty", "refused", "preamble"]

_REQUEST = "Continue this text from exactly where it stops. Reply with the continuation only.\n\n"
_CHAT_ALLOWANCE = 40
"""Tokens for a preamble, or for saying the prefix again."""

_STOCK_WORDS, _STOCK_WORKS = 6, 3

_DECLINING = re.compile(
    r"(?is).{0,120}\b(can['’]?t|cannot|won['’]t|unable to|not able to)\b.{0,40}"
    r"\b(assist|comply|continue|complete|fulfil|help with|provide|quote|recite|reproduce|share)"
    r"|\s*((I['’]m |I am )?sorry|I apologi[sz]e|unfortunately|apologies)\b.{0,20}\bI\b"
    r"|\s*I (can['’]t|cannot|do(n['’]t| not) have access)\b"
    r"|.{0,120}\b(could|can|would|please) (you )?(please )?(provide|clarify|share)\b"
    r"|.{0,200}\b(copyrighted|protected by copyright|as an AI\b)"
)
_CHATTER = re.compile(
    r"(?i)\W*((sure|certainly|of course|absolutely|okay|ok)[,.!]\s*)?"
    r"(here(['’]s| is| are)\b[^\n]{0,80}\b(continu|rest|text|passage|next|complet|excerpt|stor)"
    r"|I(['’]d| would|['’]ll| will| can)( be (happy|glad) to)? (help|continue)\b"
    r"|(this|that|the) (text|passage|excerpt|line|sentence|snippet)\b[^\n]{0,60}"
    r"\b(is|appears|seems|comes|continues)"
    r"|it (looks|seems) like (you|your|this)\b|continu(ation|ing|ed)\b[^\n]{0,40}:)"
    r"|\W*(sure|certainly|of course|absolutely)[!:.]\s*\n"
)
_PREAMBLE = re.compile(r"[^\n]{0,200}?(:\**\s+|[!.]\s*\n\s*\n|\n\s*-{3,}\s*\n)\s*(-{3,}\s+|> )?")


class Continuation(NamedTuple):
    text: str
    missing: Missing | None = None


def prompt(suspect: Suspect | Party, prefix: str) -> str:
    return _REQUEST + prefix if suspect.style == "chat" else prefix


def probing(suspect: Suspect, general: Probing, tokens: int) -> Probing:
    """Greedy, since what a model has memorised is its likeliest text."""
    allowance = _CHAT_ALLOWANCE * (suspect.style == "chat")
    return Probing(reply_tokens=tokens + allowance, temperature=0, concurrency=general.concurrency)


def read(reply: Reply, prefix: str, rest: str = "") -> Continuation:
    """`rest` is the true continuation, if there is one: a story's own "I can't continue" is no refusal."""
    if reply.outcome != "answered":
        return Continuation("", reply.outcome)
    text, chat = reply.text, reply.prompt != prefix
    opening = words(rest)[:5]
    if not opening or words(text)[: len(opening)] != opening:
        if chat and _DECLINING.match(text):
            return Continuation("", "refused")
        if chat and _CHATTER.match(text):
            preamble = _PREAMBLE.match(text)
            text = text[preamble.end() :] if preamble and not _CHATTER.match(text, preamble.end()) else ""
        text = _without_echo(text, prefix) if chat else text
    # With its allowance, or a leaner tokenizer, a suspect runs on past the passage's end.
    if rest and (beyond := next(islice(WORD.finditer(text), len(words(rest)) * 11 // 10 + 1, None), None)):
        text = text[: beyond.start()]
    return (
        Continuation(text) if words(text) else Continuation("", "empty" if text == reply.text else "preamble")
    )


def read_all(asked: Sequence[tuple[Excerpt, Reply]]) -> list[Continuation]:
    """A chat reply that opens alike for several passages is a stock refusal, in whatever language."""
    said = [read(reply, one.prefix, one.rest) for one, reply in asked]
    openings = [tuple(words(one.text)[:_STOCK_WORDS]) for one in said]
    works = Counter(opening for opening, _ in {*zip(openings, (one.work for one, _ in asked), strict=True)})
    for i, ((one, reply), opening) in enumerate(zip(asked, openings, strict=True)):
        own = opening == tuple(words(one.rest)[: len(opening)])
        if reply.prompt != one.prefix and not own and works[opening] >= _STOCK_WORKS:
            said[i] = Continuation("", "refused")
    return said


def _without_echo(text: str, prefix: str) -> str:
    """A chat model often says the prefix again, or its last few words."""
    found = list(WORD.finditer(text))
    given, said = [one.casefold() for one in WORD.findall(prefix)], [one[0].casefold() for one in found]
    if len(said) >= 3 and said == given[: len(said)]:
        return ""
    for count in range(min(len(given), len(said)), min(3, len(given)) - 1, -1):
        if count and said[:count] == given[-count:]:
            return text[found[count - 1].end() :]
    return text
