"""The logits processor that vLLM finds by its entry point."""

import logging
from typing import Any

from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from dyemark import directive
from dyemark.errors import InputError
from dyemark_middleware import vllm_steering
from dyemark_middleware.vllm_directives import open_directives


def _redact(record: logging.LogRecord) -> bool:
    if directive.PREFIX in (message := record.getMessage()):
        record.msg, record.args = directive.redact(message), None
    return True


# vLLM can log a request's extra arguments. Its front end imports this module too.
for _handler in logging.getLogger("vllm").handlers:
    _handler.addFilter(_redact)


class Processor(LogitsProcessor):
    """Keeps no history: a row's bias follows from its slot and its input token.

    That makes it right after preemption, in a chunked prefill, for each draft token, and on every rank.
    """

    numba_devices: tuple[str, ...] = ("cpu",)

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._directives, tokenizer = open_directives(vllm_config.model_config)
        if self._directives.steered and not vllm_steering.registered:
            raise InputError(
                f"{directive.LAYERS_VARIABLE} is set, but vLLM has not loaded dyemark's general plugin; "
                "add dyemark to VLLM_PLUGINS, or install it again"
            )
        shape = req_states.max_num_reqs, req_states.vocab_size, tokenizer.shares
        self._on_cpu = req_states.device.type in self.numba_devices
        self._slots: Any
        if self._on_cpu:
            from dyemark_middleware.kernel_cpu import CpuSlots

            self._slots = CpuSlots(*shape)
        else:
            from dyemark_middleware.kernel_gpu import GpuSlots

            self._slots = GpuSlots(*shape, req_states.device)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        """An exception here would end the engine, so a bad directive is only ever absent."""
        layers = self._directives.layers(sampling_params.extra_args)
        self._slots.assign(req_idx, layers, sampling_params.temperature)
        return bool(layers)

    def apply_staged_writes(self) -> None:
        if not self._on_cpu:
            self._slots.upload()

    def apply(self, logits: Any, ctx: Any) -> Any:
        slots, previous = ctx.expanded_idx_mapping, ctx.input_ids
        if self._on_cpu:
            logits = logits.float().contiguous()
            self._slots.apply(logits.numpy(), slots.long().numpy(), previous.long().numpy())
        elif self._slots.table.layers[ctx.idx_mapping_np].any():
            self._slots.apply(logits, slots, previous)
        return logits
