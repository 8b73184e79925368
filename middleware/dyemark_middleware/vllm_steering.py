"""Steering in vLLM, which has no API for it: a general plugin that wraps the worker and the engine's core."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch

from dyemark import self_test
from dyemark.bits import vectors
from dyemark.errors import DyemarkError, InputError
from dyemark.models.residual import Residual, first, shifted
from dyemark_middleware.directives import steering_layers
from dyemark_middleware.vllm_directives import open_directives

_SALTED = "dyemark_salted"
"""The core's word to the workers. Without it they don't steer, which the gateway's self-test then shows."""

registered = False


def register() -> None:
    """vLLM calls this in each of its processes; in the core's, from inside its constructor."""
    global registered
    if registered or not steering_layers():
        return
    from vllm.v1.engine.core import EngineCore
    from vllm.v1.worker.worker_base import WorkerBase

    _after(WorkerBase, "__init__", lambda worker, *_: _after(worker, "load_model", lambda: _steer(worker)))
    EngineCore.preprocess_add_request = _splitting_the_cache(EngineCore.preprocess_add_request)
    registered = True


def _after(holder: Any, name: str, then: Callable[..., object]) -> None:
    original = getattr(holder, name)

    @wraps(original)
    def both(*arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        then(*arguments)
        return result

    setattr(holder, name, both)


def _splitting_the_cache(admit: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Cached keys and values carry the vector that made them. This also covers requests past the gateway."""
    directives = cache(lambda core: open_directives(core.vllm_config.model_config)[0])

    @wraps(admit)
    def salting(core: Any, request: Any) -> Any:
        if params := request.sampling_params:
            salt = directives(core).cache_salt(params.extra_args, request.cache_salt)
            if salt != request.cache_salt:
                # A front end's hashes were made without our salt.
                request.cache_salt, request.block_hashes = salt, None
                params.extra_args = {**(params.extra_args or {}), _SALTED: 1}
        return admit(core, request)

    return salting


def _steer(worker: Any) -> None:
    config = worker.vllm_config
    parallel = config.parallel_config
    # These hand a block only some of a step's tokens, or keep it from the start-up test.
    splitting = {
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "prefill context parallelism": parallel.prefill_context_parallel_size > 1,
        "microbatching": parallel.use_ubatching,
    }
    for name in filter(splitting.get, splitting):
        raise InputError(f"dyemark can't steer under {name}; turn that off, or use a token mark")
    steering = Steering(worker.model_runner)
    # The compile cache's hash knows nothing of hooks, and would serve a graph without them.
    config.additional_config["dyemark_steering"] = [*steering.tables, *steering.shape]
    _after(worker, "compile_or_warm_up_model", steering.test)


def _add(block: Any, _: Any, output: Any) -> Any:
    # vLLM's own models have no batch axis, and those that it runs through transformers have one of size 1.
    return shifted(output, block.dyemark_table[block.dyemark_slots[: first(output).shape[-2]]])


class Steering:
    """Fixed buffers, which compiled and captured graphs read: each slot's vector, and each token's slot."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._directives, _ = open_directives(runner.model_config)
        assert self._directives.sites
        residual = Residual(runner.model, self._directives.sites)
        self.shape = runner.max_num_reqs, residual.sites.width
        self._places = torch.arange(runner.max_num_tokens, dtype=torch.int32, device=runner.device)
        self._slots = torch.zeros_like(self._places)
        self.tables = {}
        for layer in self._directives.steered:
            block = residual.blocks[layer]
            self.tables[layer] = torch.zeros(self.shape, dtype=runner.dtype, device=runner.device)
            block.register_buffer("dyemark_table", self.tables[layer], persistent=False)
            block.register_buffer("dyemark_slots", self._slots, persistent=False)
            block.register_forward_hook(_add)
        _after(runner.model_state, "add_request", self._assign)
        _after(runner.model_state, "prepare_inputs", self._locate)

    def _assign(self, slot: int, request: Any) -> None:
        extra_args = (request.sampling_params and request.sampling_params.extra_args) or {}
        own = vectors(self._directives.layers(extra_args), self.shape[1]) if _SALTED in extra_args else {}
        for layer, table in self.tables.items():
            if layer in own:
                vector = torch.from_numpy(own[layer]).to(table.dtype)
                table[slot].copy_(vector.pin_memory() if table.is_cuda else vector, non_blocking=True)
            else:
                table[slot].zero_()

    def _locate(self, batch: Any, _: Any) -> None:
        """On the device, whose lengths alone are right under speculative decoding."""
        places, later_starts = self._places[: batch.num_tokens], batch.query_start_loc[1 : batch.num_reqs]
        self._slots[: batch.num_tokens] = batch.idx_mapping[torch.bucketize(places, later_starts, right=True)]

    def test(self) -> None:
        """Through the graph that will serve: steering the last row of a batch must move it, and no other."""
        rows = min(2, self.shape[0])

        def run() -> Any:
            return self._runner._dummy_run(rows)[1].float().clone()

        for layer, table in self.tables.items():
            table.zero_()
            plain, again = run(), run()
            table[rows - 1, ::2], table[rows - 1, 1::2] = self_test.OVERWHELMING, -self_test.OVERWHELMING
            noise = 10 * (again - plain).norm(dim=1) + 0.01 * plain.norm(dim=1)
            *others, last = ((run() - plain).norm(dim=1) > noise).tolist()
            table.zero_()
            if any(others) or not last:
                fault = "steers the wrong rows" if any(others) else "does nothing"
                raise DyemarkError(
                    f"dyemark's hook on layer {layer} {fault}; "
                    "clear vLLM's compile cache, or serve with --enforce-eager"
                )
