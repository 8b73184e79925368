"""The seven baselines of TRIDENT's table 1. Higher is a member. All but SaMIA read probabilities."""

import zlib

import numpy as np
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Sampling, complete
from dyemark.models.linears import accelerate
from dyemark_detectors.works.lexical import Truth

MASKER = "google-bert/bert-base-cased"
NEIGHBOURS = SAMPLES = 3
LOWEST = 0.1


class Baselines:
    def __init__(self, model: CausalModel) -> None:
        self._model = model
        self._masker = accelerate(AutoModelForMaskedLM.from_pretrained(MASKER))
        self._maskers_words = AutoTokenizer.from_pretrained(MASKER)

    def _read(self, text: str) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = self._model.tokenizer.encode(text)[: self._model.context]
        logprobs = self._model.logprobs(tokens)
        return logprobs, logprobs[range(len(tokens) - 1), tokens[1:]]

    def _loss(self, text: str) -> float:
        return -float(self._read(text)[1].mean())

    @torch.inference_mode()
    def _neighbours(self, text: str) -> list[str]:
        """Mattern et al., 2023: each has a few words replaced with a masked model's next best."""
        encoded = self._maskers_words(text, truncation=True, return_offsets_mapping=True)
        tokens, chance = torch.tensor(encoded.input_ids), np.random.default_rng(0)
        whole = [
            i
            for i, (a, b) in enumerate(encoded.offset_mapping)
            if a and text[a - 1] == text[b : b + 1] == " "
        ]
        places = chance.permutation(whole)[: max(NEIGHBOURS, len(tokens) // 7)].tolist()
        masked = tokens.index_fill(0, torch.tensor(places), self._maskers_words.mask_token_id)
        logits = self._masker.cls(self._masker.bert(masked[None]).last_hidden_state[0, places])
        logits[range(len(places)), tokens[places]] = -torch.inf
        others = dict(
            zip(places, self._maskers_words.convert_ids_to_tokens(logits.argmax(1).tolist()), strict=True)
        )
        neighbours = []
        for number in range(NEIGHBOURS):
            changed = text
            for place in sorted(places[number::NEIGHBOURS], reverse=True):
                start, end = encoded.offset_mapping[place]
                changed = changed[:start] + others[place].lstrip("#") + changed[end:]
            neighbours.append(changed)
        return neighbours

    @torch.inference_mode()
    def _by_probability(self, text: str) -> dict[str, float]:
        logprobs, own = self._read(text)
        loss, count, weighted = -float(own.mean()), max(1, int(LOWEST * len(own))), logprobs.exp() * logprobs
        mean = weighted.sum(1)
        standard = (own - mean) / ((weighted * logprobs).sum(1) - mean**2).clamp(min=1e-12).sqrt()
        return {
            "Loss": -loss,
            "Zlib": -loss / len(zlib.compress(text.encode())),
            "Lowercase": -loss / self._loss(text.lower()),
            "Min-K%": float(own.sort().values[:count].mean()),
            "Neighbor": float(np.mean([self._loss(one) for one in self._neighbours(text)])) - loss,
            "Min-K%++": float(standard.sort().values[:count].mean()),
        }

    def _samia(self, texts: list[str]) -> list[float]:
        """Kaneko et al., 2024: ROUGE-1 of samples after the first half, against the second."""
        middles = [text.index(" ", len(text) // 2) for text in texts]
        halves = [text[:middle] for text, middle in zip(texts, middles, strict=True)]
        length = len(self._model.tokenizer.encode(texts[0])) // 2
        samples = complete(self._model, halves * SAMPLES, Sampling(length, top_k=50))
        return [
            float(np.mean([Truth(text[middle:]).compare(one)["rouge"] for one in samples[i :: len(texts)]]))
            for i, (text, middle) in enumerate(zip(texts, middles, strict=True))
        ]

    def scores(self, texts: list[str]) -> dict[str, list[float]]:
        rows = [self._by_probability(text) for text in texts]
        return {name: [row[name] for row in rows] for name in rows[0]} | {"SaMIA": self._samia(texts)}
