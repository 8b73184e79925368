"""Scoring beside transformers' detector, and beside the forward pass that `residual` can't do without."""

from itertools import islice

import numpy as np
import torch
from transformers import AutoConfig, WatermarkDetector, WatermarkingConfig

from benchmarks.harness import (
    MODEL,
    at_least,
    at_most,
    innocent_transcripts,
    print_table,
    report,
    side_by_side,
)
from dyemark.keys import decoy
from dyemark.marks import KeySpec
from dyemark.models.tokenizer import Tokenizer
from dyemark.transcripts import TranscriptFile
from dyemark_detectors.reference import LocalReference
from dyemark_detectors.scoring import examine, score
from dyemark_detectors.tokens.weights import TokenWeights
from dyemark_detectors.weighing import Weigher
from dyemark_detectors.windows import cut

TOKENS = 100_000
EXCHANGES = 10


def main() -> None:
    tokenizer = Tokenizer(MODEL)
    transcript = TranscriptFile(innocent_transcripts()[-1])
    unigram, kgw = (
        decoy(KeySpec(id="", scheme=scheme, gamma=0.25, tokenizer=tokenizer.fingerprint))
        for scheme in ("unigram", "kgw")
    )
    ids = [token for exchange in transcript for token in tokenizer.encode(exchange.reply)][:TOKENS]
    counts, special = Weigher(tokenizer, TokenWeights(tokenizer)), np.array(tokenizer.special_ids)

    def count() -> float:
        [weighing] = counts.weigh_windows(cut([], ids, ([], []), special), [kgw.spec])
        return score(weighing.replies, [kgw]).p_value

    config = AutoConfig.from_pretrained(MODEL)

    def peer() -> object:
        # A new one each time, since it remembers the pairs of tokens that it has scored.
        detector = WatermarkDetector(config, "cpu", WatermarkingConfig(greenlist_ratio=0.25, context_width=1))
        return detector(torch.tensor([ids]), return_dict=True).p_value

    reference = LocalReference(MODEL, tokenizer)
    exchanges = list(islice(transcript, EXCHANGES))
    texts = [
        tokenizer.encode_chat([{"role": "user", "content": exchange.prompt}])
        + tokenizer.encode(exchange.reply)
        for exchange in exchanges
    ]

    @torch.inference_mode()
    def forward() -> None:
        for text in texts:
            reference.model.network(torch.tensor([text]), use_cache=False)

    def residual() -> object:
        return examine(
            Weigher(tokenizer, TokenWeights(tokenizer, reference)), exchanges, [unigram], 1e-4, origin="audit"
        )

    count(), residual()
    seconds = side_by_side({"forward pass": forward, "dyemark residual": residual}, rounds=3)
    rates = {name: sum(map(len, texts)) / time for name, time in seconds.items()}
    torch.set_num_threads(1)
    seconds = side_by_side({"transformers": peer, "dyemark counts": count}, rounds=3)
    rates |= {name: len(ids) / time for name, time in seconds.items()}

    print_table(("", "tokens a second"), ((name, f"{rate:,.0f}") for name, rate in rates.items()))
    report(
        "scoring",
        {
            "vs_transformers": at_least(
                rates["dyemark counts"] / rates["transformers"], 100, tokens=len(ids), tokens_a_second=rates
            ),
            "vs_forward_pass": at_most(rates["forward pass"] / rates["dyemark residual"], 1.25),
        },
    )


if __name__ == "__main__":
    main()
