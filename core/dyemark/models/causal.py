"""A local causal language model, on the CPU."""

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from dyemark.errors import InputError, first_line
from dyemark.models.tokenizer import Tokenizer

MAX_CONTEXT = 2048
"""Bounds the memory that a batch of long requests can take."""


class CausalModel:
    def __init__(self, source: str, tokenizer: Tokenizer | None = None) -> None:
        self.source = source
        self.tokenizer = tokenizer or Tokenizer(source)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self.network = transformers.AutoModelForCausalLM.from_pretrained(
                source, dtype=torch.float32, trust_remote_code=False
            )
        except Exception as error:  # each loader of a weight format has errors of its own
            raise InputError(
                f"{source} has no weights that load as a causal language model ({first_line(error)}); "
                "name another model, or an engine that serves this one"
            ) from None
        config = self.network.config
        # Within its sliding window, a model attends to everything.
        limits = (getattr(config, name, None) for name in ("max_position_embeddings", "sliding_window"))
        self.context: int = min([MAX_CONTEXT, *filter(None, limits)])
        self.width: int = self.network.get_output_embeddings().weight.shape[0]
        stops = self.network.generation_config.eos_token_id
        self.stop_ids = {*(stops if isinstance(stops, list) else [stops]), self.tokenizer.full.eos_token_id}

    @torch.inference_mode()
    def logprobs(self, tokens: list[int]) -> torch.Tensor:
        """Row i is the distribution of token i + 1."""
        logits = self.network(torch.tensor([tokens]), use_cache=False).logits[0, :-1]
        for rows in logits.split(16):  # few enough to stay in the cache
            rows -= rows.logsumexp(-1, keepdim=True)
        return logits

    def top_logprobs(self, tokens: list[int], count: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """The likeliest IDs for each token after the first, and their logprobs."""
        values, ids = self.logprobs(tokens).topk(count)
        return ids.numpy(), values.numpy()
