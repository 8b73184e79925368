"""A model's residual stream. Layer n is the output of block n, from 0."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dyemark.models.sites import Sites


class Residual:
    def __init__(self, network: Any, sites: Sites) -> None:
        """`network` is transformers' or vLLM's."""
        self.sites = sites
        self.blocks = next(
            part
            for part in network.modules()
            if isinstance(part, torch.nn.ModuleList) and len(part) == sites.depth
        )

    @contextmanager
    def adding(self, shifts: Mapping[int, Any]) -> Iterator[None]:
        """By layer: one vector for all tokens, or one for each."""
        with ExitStack() as hooks:
            for layer, shift in shifts.items():
                hook = partial(lambda by, _, __, output: shifted(output, by), torch.as_tensor(shift))
                hooks.enter_context(self.blocks[layer].register_forward_hook(hook))
            yield

    @contextmanager
    def reading(self, layers: Iterable[int]) -> Iterator[dict[int, NDArray[np.float32]]]:
        """Holds the stream of transformers' last pass over one sequence. By layer: [position, coordinate]."""
        streams: dict[int, NDArray[np.float32]] = {}

        def keep(layer: int, block: Any, inputs: Any, output: Any) -> None:
            streams[layer] = first(output)[0].detach().numpy()

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(self.blocks[layer].register_forward_hook(partial(keep, layer)))
            yield streams


def first(output: Any) -> Any:
    """A block returns the stream, or a tuple that begins with it or with one of its two terms."""
    return output[0] if isinstance(output, tuple) else output


def shifted(output: Any, shift: torch.Tensor) -> Any:
    return (output[0] + shift, *output[1:]) if isinstance(output, tuple) else output + shift
