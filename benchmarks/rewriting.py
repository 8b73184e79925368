"""A thief's paraphraser: a local model that is pushed off the original's wording, and held to its meaning."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Generation, Sampling, finish

REWRITER = "HuggingFaceTB/SmolLM2-360M-Instruct"
JUDGE = "sentence-transformers/all-MiniLM-L6-v2"
MIN_CHANGED = 0.5
MIN_SIMILARITY = 0.8
ATTEMPTS = 6
_CHUNK_WORDS = 45


def trigrams(text: str) -> list[tuple[str, ...]]:
    words = re.findall(r"\w+", text.lower())
    return list(zip(words, words[1:], words[2:], strict=False))


def changed(original: str, rewritten: str) -> float:
    """The share of the original's trigrams that are gone, or of the rewrite's that are new, if smaller."""
    old, new = trigrams(original), trigrams(rewritten)
    return min(np.mean([one not in b for one in a] or [0.0]) for a, b in ((old, set(new)), (new, set(old))))


def chunks(text: str) -> list[str]:
    """Whole sentences or lines. Given more at once, a small model summarises."""
    parts = [""]
    for sentence in re.split(r"(?<=[a-z][.!?] )|(?<=\n)", text):
        if len(parts[-1].split()) >= _CHUNK_WORDS:
            parts.append("")
        parts[-1] += sentence
    if len(parts) > 1 and len(parts[-1].split()) < _CHUNK_WORDS // 3:
        parts[-2:] = ["".join(parts[-2:])]
    return [part.strip() for part in parts]


class Rewriter:
    def __init__(self) -> None:
        self.model = CausalModel(REWRITER)
        self._judge, self._judges_words = (
            AutoModel.from_pretrained(JUDGE),
            AutoTokenizer.from_pretrained(JUDGE),
        )
        self._sources: dict[Generation, Any] = {}

    @torch.inference_mode()
    def similarity(self, first: str, second: str) -> float:
        inputs = (self._judges_words(text, truncation=True, return_tensors="pt") for text in (first, second))
        means = [self._judge(**one).last_hidden_state.mean(1) for one in inputs]
        return float(torch.cosine_similarity(*means))

    def _push(self, logits: Any, generations: Sequence[Generation]) -> None:
        for row, generation in zip(logits, generations, strict=True):
            following, penalty, length = self._sources[generation]
            row[following.get(tuple(generation.tokens[-2:]), [])] -= penalty
            if len(generation.tokens) < 0.7 * length:
                row[list(self.model.stop_ids)] = -np.inf

    def _generation(self, chunk: str, penalty: float, seed: int) -> Generation:
        tokenizer, following = self.model.tokenizer, defaultdict(list)
        tokens = tokenizer.encode(chunk)
        for first, second, third in zip(tokens, tokens[1:], tokens[2:], strict=False):
            following[first, second].append(third)
        messages = [
            {"role": "system", "content": "Rewrite the text in other words, and keep every detail."},
            {"role": "user", "content": chunk},
        ]
        sampling = Sampling(len(tokens) * 5 // 4 + 4, temperature=0.3)
        generation = Generation(tokenizer.encode_chat(messages), sampling, np.random.default_rng(seed))
        self._sources[generation] = following, penalty, len(tokens)
        return generation

    def rewrite(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        """Each text's first rewrite that passes both tests, or else its last. It sees no key and no score."""
        results: list[dict[str, Any]] = [{"passed": False, "penalty": 0.0} for _ in texts]
        for attempt in range(ATTEMPTS):
            work = {
                number: [self._generation(chunk, one["penalty"], attempt) for chunk in chunks(texts[number])]
                for number, one in enumerate(results)
                if not one["passed"]
            }
            list(finish(self.model, [part for parts in work.values() for part in parts], self._push))
            for number, parts in work.items():
                text = "\n".join(self.model.tokenizer.decode(part.tokens).strip() for part in parts)
                share, similarity = changed(texts[number], text), self.similarity(texts[number], text)
                results[number] = {
                    "text": text,
                    "changed": float(share),
                    "similarity": similarity,
                    "passed": bool(share >= MIN_CHANGED and similarity >= MIN_SIMILARITY),
                    "penalty": results[number]["penalty"] + (1 if share < MIN_CHANGED else -0.5),
                }
        return results
