"""The seven metrics as the usual packages give them, one passage at a time. Tests compare with these too."""

from types import SimpleNamespace

import sacrebleu
import torch
from bert_score import BERTScorer
from nltk import bigrams
from nltk.translate.meteor_score import single_meteor_score
from rouge_score.rouge_scorer import RougeScorer
from transformers import AutoModelForCausalLM, AutoTokenizer

from dyemark.settings import Works
from dyemark_detectors.works.words import words


class Stock:
    def __init__(self, settings: Works) -> None:
        self._rouge = RougeScorer(["rouge1"], tokenizer=SimpleNamespace(tokenize=words))
        self._bert = BERTScorer(settings.encoder, num_layers=settings.encoder_layer, use_fast_tokenizer=True)
        self._judge = AutoModelForCausalLM.from_pretrained(settings.base, dtype=torch.float32)
        self._tokenizer = AutoTokenizer.from_pretrained(settings.base)

    @torch.inference_mode()
    def measure(self, truth: str, text: str) -> list[float]:
        own, said = words(truth), words(text)
        tokens = torch.tensor([[self._tokenizer.bos_token_id, *self._tokenizer.encode(text)]])
        return [
            sacrebleu.sentence_bleu(" ".join(said), [" ".join(own)], tokenize="none").score / 100,
            self._rouge.score(truth, text)["rouge1"].recall,
            single_meteor_score(own, said, wordnet=SimpleNamespace(synsets=lambda word: ())),
            float(self._bert.score([text], [truth])[2]),
            float(self._judge(tokens, labels=tokens).loss.exp()),
            len(set(said)) / max(1, len(said)),
            len(set(bigrams(said))) / max(1, len(said) - 1),
        ]
