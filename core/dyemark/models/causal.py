"""A local causal language model, on the CPU."""

import threading
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from dyemark.errors import InputError, first_line
from dyemark.models.linears import accelerate, coarsen
from dyemark.models.residual import Residual
from dyemark.models.sites import Sites
from dyemark.models.tokenizer import Tokenizer

MAX_CONTEXT = 2048
"""Bounds the memory that a batch of long requests can take."""


class CausalModel:
    def __init__(self, source: str, tokenizer: Tokenizer | None = None, coarse: bool = False) -> None:
        self.source, self.coarse = source, False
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
        accelerate(self.network)
        if coarse:
            self.coarsen()
        config = self.network.config
        # Within its sliding window, a model attends to everything.
        limits = (getattr(config, name, None) for name in ("max_position_embeddings", "sliding_window"))
        self.context: int = min([MAX_CONTEXT, *filter(None, limits)])
        self.width: int = self.network.get_output_embeddings().weight.shape[0]
        stops = self.network.generation_config.eos_token_id
        self.stop_ids = {*(stops if isinstance(stops, list) else [stops]), self.tokenizer.full.eos_token_id}

    def coarsen(self) -> None:
        """Make it quicker and a little less exact. It has no gradients after this."""
        coarsen(self.network)
        self.coarse = True

    @cached_property
    def residual(self) -> Residual:
        return Residual(self.network, Sites.of(self.source, self.network.config))

    def steered(self, shifts: Mapping[int, Any]) -> AbstractContextManager[None]:
        """Without shifts, this suits any architecture."""
        return self.residual.adding(shifts) if shifts else nullcontext()

    def reading(self, layers: Collection[int]) -> AbstractContextManager[dict[int, NDArray[np.float32]]]:
        """So does this, without layers."""
        return self.residual.reading(layers) if layers else nullcontext({})

    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)
        self.tokenizer.full.save_pretrained(folder)

    @torch.inference_mode()
    def logprobs(self, tokens: list[int], last: int | None = None) -> torch.Tensor:
        """The distribution of each token after the first, or of only the `last` so many."""
        keep = last + 1 if last else 0
        logits = self.network(torch.tensor([tokens]), use_cache=False, logits_to_keep=keep).logits[0, :-1]
        for rows in logits.split(16):  # few enough to stay in the cache
            rows -= rows.logsumexp(-1, keepdim=True)
        return logits

    def top_logprobs(self, tokens: list[int], count: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """The likeliest IDs for each token after the first, and their logprobs."""
        values, ids = self.logprobs(tokens).topk(count)
        return ids.numpy(), values.numpy()


_in_use: WeakValueDictionary[str, CausalModel] = WeakValueDictionary()
_loading = threading.Lock()


def shared(source: str) -> CausalModel:
    """One copy for all who read with it at the same time. They take turns if they steer it."""
    with _loading:
        if (model := _in_use.get(source)) is None:
            model = _in_use[source] = CausalModel(source)
        return model
