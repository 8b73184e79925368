"""Where a model can be steered, and whether a steering key was made for it."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dyemark.errors import InputError
from dyemark.marks import Shape

ARCHITECTURES = ("gpt2", "llama", "mistral", "qwen2", "qwen3")
"""In these, a block's first output goes into the stream unchanged, in transformers and in vLLM."""

_SAMPLE = 64


def weight_files(source: str, revision: str | None = None) -> list[Path]:
    """Those that are on this machine."""
    folder = Path(source)
    if not folder.is_dir():
        from huggingface_hub import hf_hub_download

        folder = Path(hf_hub_download(source, "config.json", revision=revision)).parent
    return sorted(folder.glob("model*.safetensors"))


def fingerprint(source: str, revision: str | None = None) -> str:
    """Of the start of each tensor: quick at any size, and the same however the files are sharded."""
    from safetensors import safe_open

    if not (files := weight_files(source, revision)):
        raise InputError(f"{source}: steering needs weights in model*.safetensors; save them in that format")
    samples = {}
    for file in files:
        with safe_open(file, "pt") as tensors:
            for name in tensors.offset_keys():
                tensor = tensors.get_slice(name)
                start = tensor[:1] if tensor.get_shape() else tensors.get_tensor(name)
                samples[name] = start.flatten()[:_SAMPLE].float().numpy().astype("<f4").tobytes().hex()
    return hashlib.sha256(json.dumps(sorted(samples.items()), separators=(",", ":")).encode()).hexdigest()[
        :16
    ]


@dataclass(frozen=True)
class Sites:
    model: str
    weights: str
    width: int
    depth: int

    @classmethod
    def of(cls, source: str, config: Any, revision: str | None = None) -> Sites:
        """`config` is transformers'."""
        if config.model_type not in ARCHITECTURES:
            raise InputError(
                f"{source}: steering does not support the {config.model_type} architecture, "
                f"only {', '.join(ARCHITECTURES)}; use a token mark"
            )
        return cls(source, fingerprint(source, revision), config.hidden_size, config.num_hidden_layers)

    def require_layers(self, layers: Collection[int]) -> None:
        if beyond := [layer for layer in layers if not 0 <= layer < self.depth]:
            raise InputError(f"{self.model} has no layer {beyond[0]}; steer one of 0 to {self.depth - 1}")

    def require(self, steering: Shape) -> None:
        assert steering.layer is not None and steering.coordinates
        if steering.weights != self.weights:
            raise InputError(
                f"the steering key was made for other weights ({steering.weights}) than those of "
                f"{self.model} ({self.weights}); use those, or run `dyemark calibrate --scheme steering`"
            )
        self.require_layers([steering.layer])
        if steering.coordinates > self.width:
            raise InputError(f"{self.model} is {self.width} wide; steer no more coordinates than that")
