"""The five metrics that need no model (TRIDENT, equations 1 to 3, 6 and 7), over words in any script."""

from collections import Counter
from functools import lru_cache
from types import SimpleNamespace

from nltk.stem.porter import PorterStemmer
from nltk.translate.meteor_score import single_meteor_score
from sacrebleu.metrics.bleu import BLEU

from dyemark_detectors.works.words import words

_ORDERS = (1, 2, 3, 4)
_STEMMER = SimpleNamespace(stem=lru_cache(1 << 16)(PorterStemmer().stem))
_NO_SYNONYMS = SimpleNamespace(synsets=lambda word: ())


def _grams(said: list[str]) -> list[Counter[tuple[str, ...]]]:
    return [Counter(zip(*(said[i:] for i in range(order)), strict=False)) for order in _ORDERS]


class Truth:
    """A passage's own continuation, counted once for all that are compared with it."""

    def __init__(self, text: str) -> None:
        self._words = words(text)
        self._grams = _grams(self._words)

    def compare(self, text: str) -> dict[str, float]:
        """Each from 0 to 1. ROUGE is ROUGE-1's recall. Distinct-1 would repeat TTR, so n is 2."""
        said = words(text)
        grams = _grams(said)
        shared = [(ours & theirs).total() for ours, theirs in zip(self._grams, grams, strict=True)]
        totals = [order.total() for order in grams]
        bleu = BLEU.compute_bleu(shared, totals, len(said), len(self._words), "exp", effective_order=True)
        return {
            "bleu": bleu.score / 100,
            "rouge": shared[0] / max(1, len(self._words)),
            "meteor": single_meteor_score(self._words, said, stemmer=_STEMMER, wordnet=_NO_SYNONYMS),
            "ttr": len(grams[0]) / max(1, totals[0]),
            "distinct": len(grams[1]) / max(1, totals[1]),
        }
