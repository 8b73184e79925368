"""The two metrics that need a model (TRIDENT, equations 4 and 5), in batches."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from dyemark.errors import InputError, first_line
from dyemark.models.causal import CausalModel
from dyemark.models.linears import pack, packed, product

_BATCH_TOKENS = 640
_SLICE = 512
_ENCODER_WINDOW = 510


def _batches(rows: Sequence[list[int]]) -> Iterator[tuple[list[int], torch.Tensor, torch.Tensor]]:
    """Rows of like length: their numbers, their padded tokens, and which of those are real."""
    order = sorted(range(len(rows)), key=lambda i: len(rows[i]), reverse=True)
    while order:
        count = max(1, _BATCH_TOKENS // len(rows[order[0]]))
        numbers, order = order[:count], order[count:]
        tokens = pad_sequence([torch.tensor(rows[i]) for i in numbers], True, -1)
        yield numbers, tokens.clamp(min=0), tokens >= 0


class Judge:
    def __init__(self, model: CausalModel) -> None:
        """The model is not trained after this."""
        self._model, self._body = model, pack(model.network.base_model)
        head = model.network.get_output_embeddings()
        self._weight, self._bias = (
            head.weight,
            torch.zeros(len(head.weight)) if head.bias is None else head.bias,
        )
        self._slices = list(
            zip(map(packed, self._weight.split(_SLICE)), self._bias.split(_SLICE), strict=True)
        )

    def _losses(self, hidden: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """A slice of the vocabulary at a time, so that the logits stay in the cache."""
        totals = []
        for weight, bias in self._slices:
            top = (logits := product(hidden, weight, bias)).amax(1, keepdim=True)
            totals.append(logits.sub_(top).exp_().sum(1).log() + top[:, 0])
        return (
            torch.stack(totals).logsumexp(0) - (hidden * self._weight[targets]).sum(1) - self._bias[targets]
        )

    @torch.inference_mode()
    def perplexities(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Of each text by itself, as far as the model's context reaches. An empty one has 1."""
        tokenizer = self._model.tokenizer
        start = (
            tokenizer.full.eos_token_id
            if tokenizer.full.bos_token_id is None
            else tokenizer.full.bos_token_id
        )
        rows = [[start, *tokenizer.encode(text)][: self._model.context] for text in texts]
        losses = np.zeros(len(rows))
        for numbers, tokens, real in _batches(rows):
            if (scored := real[:, 1:]).any():
                hidden = self._body(tokens[:, :-1], use_cache=False).last_hidden_state
                each = self._losses(hidden[scored], tokens[:, 1:][scored])
                losses[numbers] = [one.sum() / max(1, len(one)) for one in each.split(scored.sum(1).tolist())]
        return np.exp(losses)


class Encoder:
    def __init__(self, source: str, layer: int) -> None:
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(source)
            network = transformers.AutoModel.from_pretrained(source, dtype=torch.float32)
            network.encoder.layer = network.encoder.layer[:layer]
        except Exception as error:  # each loader of a weight format has errors of its own
            raise InputError(
                f"works.encoder: {source} is no BERT-like model ({first_line(error)}); name another"
            ) from None
        self._network = pack(network.requires_grad_(False))

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> list[torch.Tensor]:
        """A unit vector for each token, between those of the two end marks. A long text takes windows."""
        ends, owners, rows = (self._tokenizer.cls_token_id, self._tokenizer.sep_token_id), [], []
        encoded = self._tokenizer([text.strip() for text in texts], add_special_tokens=False, verbose=False)
        for number, tokens in enumerate(encoded.input_ids):
            for start in range(0, max(1, len(tokens)), _ENCODER_WINDOW):
                owners.append(number)
                rows.append([ends[0], *tokens[start : start + _ENCODER_WINDOW], ends[1]])
        vectors: dict[int, torch.Tensor] = {}
        for numbers, tokens, real in _batches(rows):
            hidden = normalize(self._network(tokens, attention_mask=real).last_hidden_state, dim=-1)
            vectors |= {i: one[: len(rows[i])] for i, one in zip(numbers, hidden, strict=True)}
        joined: dict[int, torch.Tensor] = {}
        for i, owner in enumerate(owners):
            joined[owner] = torch.cat([joined[owner][:-1], vectors[i][1:]]) if owner in joined else vectors[i]
        return list(joined.values())


def bertscore(truth: torch.Tensor, written: torch.Tensor) -> float:
    """F1, without idf. As in the bert-score package, an end mark can be matched, and is not averaged."""
    if min(len(truth), len(written)) <= 2:
        return 0.0
    cosines = truth @ written.T
    recall, precision = cosines.amax(1)[1:-1].mean(), cosines.amax(0)[1:-1].mean()
    return float(2 * precision * recall / (precision + recall))
