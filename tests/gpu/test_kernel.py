"""The Triton kernel: on a GPU where there is one, and else in Triton's interpreter.

These run in vLLM's environment, which has Triton.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dyemark import directive
from dyemark.keys import Secret, decoy
from dyemark.marks import KeySpec, Mark, Shape
from dyemark.shares import even_shares
from dyemark_middleware.kernel_cpu import CpuSlots
from dyemark_middleware.kernel_gpu import GpuSlots

DEVICE = torch.device("cpu" if os.environ.get("TRITON_INTERPRET") else "cuda")
GOLDEN = json.loads((Path(__file__).parents[1] / "core" / "golden.json").read_text())
SECRET = Secret(bytes(range(32)))


def on_device(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


@pytest.mark.parametrize("case", GOLDEN["keys"], ids=lambda case: case["id"])
def test_the_kernel_gives_the_golden_bits(case):
    slots = GpuSlots(1, 128_256, even_shares(128_256), DEVICE)
    slots.assign(
        0,
        [
            (
                SECRET.key(
                    SECRET.spec(Shape(scheme=case["scheme"], gamma=case["gamma"]), GOLDEN["tokenizer"])
                ),
                1.0,
            )
        ],
        1.0,
    )
    slots.upload()
    logits = torch.zeros(2, 128_256, device=DEVICE)
    slots.apply(logits, on_device([0, 0]), on_device([run["context"] for run in case["runs"]]))
    for row, run in zip(logits.cpu().numpy(), case["runs"], strict=True):
        assert np.packbits(row[run["start"] :][:256] > 0).tobytes().hex() == run["bits"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [97, 9001])
def test_it_equals_numba_for_any_mix_of_layers_slots_and_shares(dtype, width):
    random = np.random.default_rng(width)
    shares = random.integers(0, 3, (2, width - 3), np.uint8)
    ours, numba = GpuSlots(5, width, shares, DEVICE), CpuSlots(5, width, shares)
    for slot, count in [(0, 4), (0, 0), (1, 4), (1, 1), (2, 2), (3, 3), (4, 4)]:
        schemes, steps = (
            random.choice(["words", "unigram", "kgw"], count),
            random.choice([1, 45, 64, 128, 255], count),
        )
        specs = [
            KeySpec(id="", scheme=s, gamma=n / 256, tokenizer="") for s, n in zip(schemes, steps, strict=True)
        ]
        layers = [(decoy(spec), random.uniform(0.5, 3)) for spec in specs]
        for slots in ours, numba:
            slots.assign(slot, layers, temperature=slot / 2)
    ours.upload()
    # Draft tokens give a slot several rows, and padding has none.
    rows, previous = np.array([4, 4, 0, 1, 3, 2, -1]), random.integers(0, 2**18, 7)
    wider = torch.from_numpy(random.normal(size=(7, width + 5))).to(dtype)
    wider[:, 3] = -torch.inf
    expected = wider[:, :width].float().contiguous().clone()
    numba.apply(expected.numpy(), rows, previous)
    found = wider.to(DEVICE, copy=True)
    ours.apply(found[:, :width], on_device(rows), on_device(previous))
    found = found.cpu()
    # The interpreter cuts to bfloat16 where a GPU rounds.
    exact = {} if dtype == torch.bfloat16 and DEVICE.type == "cpu" else {"rtol": 0, "atol": 0}
    torch.testing.assert_close(found[:, :width], expected.to(dtype), **exact)
    assert torch.equal(found[:, width:], wider[:, width:])
    assert torch.equal(found[[2, 6]], wider[[2, 6]])


def test_the_plugin_drives_it_as_it_drives_numba(monkeypatch):
    from vllm import SamplingParams

    from dyemark_middleware.vllm_plugin import Processor

    monkeypatch.setenv("DYEMARK_SECRET", SECRET.material.hex())
    model = SimpleNamespace(tokenizer="HuggingFaceTB/SmolLM2-135M-Instruct", tokenizer_revision=None)
    marks = [Mark(key=SECRET.spec(Shape(scheme="kgw", gamma=0.25), GOLDEN["tokenizer"]), delta=2)]

    def step(device, numba_devices):
        monkeypatch.setattr(Processor, "numba_devices", numba_devices)
        states = SimpleNamespace(max_num_reqs=3, vocab_size=5000, device=device)
        processor = Processor(SimpleNamespace(model_config=model), states)
        for slot, sealed in (2, directive.seal(SECRET, marks)), (0, "forged"):
            assert processor.add_request(slot, SamplingParams(extra_args={"dyemark": sealed})) == (slot == 2)
        processor.apply_staged_writes()
        rows, inputs = torch.tensor([[0, 2, 2], [7, 8, 9]], dtype=torch.int32, device=device)
        context = SimpleNamespace(
            expanded_idx_mapping=rows, idx_mapping_np=np.array([0, 2]), input_ids=inputs
        )
        return processor.apply(torch.zeros(3, 5000, device=device), context).cpu()

    found = step(DEVICE, ())
    assert found.any(dim=1).tolist() == [False, True, True]
    assert torch.equal(found, step(torch.device("cpu"), ("cpu",)))


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_a_step_never_waits_for_the_device():
    slots, rows = GpuSlots(4, 50_000, even_shares(50_000), DEVICE), on_device([0, 1, 2, 3])
    logits = torch.zeros(4, 50_000, device=DEVICE)
    torch.cuda.set_sync_debug_mode("error")
    try:
        slots.assign(1, [(decoy(KeySpec(id="", scheme="kgw", gamma=0.25, tokenizer="")), 1.0)], 1.0)
        slots.upload()
        slots.apply(logits, rows, rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.any(dim=1).tolist() == [False, True, False, False]


def test_it_compiles_for_real_gpus():
    """The interpreter takes more than the compiler does, and compiling needs no GPU."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    program = Path(__file__).with_name("compile.py")
    done = subprocess.run([sys.executable, program], env=environment, capture_output=True, text=True)
    assert done.stdout.count("cubin") == 6, done.stderr
