"""The share of vLLM's throughput that marking costs on a GPU, with CUDA graphs on.

One engine takes turns at marked and unmarked batches. An unmarked batch skips the processor altogether.
Arguments: the model, then any options for vLLM's `LLM`, as JSON.
"""

import json
import os
import secrets
import sys
from functools import partial

from benchmarks.harness import at_most, print_table, report, side_by_side
from dyemark import directive
from dyemark.keys import Secret
from dyemark.marks import Mark, Shape
from dyemark.models.tokenizer import Tokenizer


def cost(model: str, batch: int, tokens: int, rounds: int, **options: object) -> dict[str, float]:
    """Tokens a second, by the schemes that are layered. Each row has keys of its own."""
    secret = Secret.generate()
    os.environ["DYEMARK_SECRET"] = secret.material.hex()
    from vllm import LLM, SamplingParams

    engine, fingerprint = (
        LLM(model, max_num_seqs=batch, max_model_len=512, **options),
        Tokenizer(model).fingerprint,
    )

    def sampling(schemes: list[str], **fields: object) -> SamplingParams:
        marks = [
            Mark(key=secret.spec(Shape(scheme=s, gamma=0.25), fingerprint, 0, secrets.token_hex(4)), delta=1)
            for s in schemes
        ]
        extra = {"dyemark": directive.seal(secret, marks)}
        return SamplingParams(max_tokens=tokens, ignore_eos=True, extra_args=extra, **fields)

    prompts = [f"Story {number}:" for number in range(batch)]
    greedy = engine.generate(prompts[:1] * 2, [sampling(s, temperature=0) for s in ([], ["unigram", "kgw"])])
    assert len({reply.outputs[0].text for reply in greedy}) == 2, "the plugin does not mark"
    ways = {"unmarked": [], "words": ["words"], "layered": ["words", "kgw"]}
    rivals = {
        name: partial(
            engine.generate, prompts, [sampling(s, temperature=0.8) for _ in prompts], use_tqdm=False
        )
        for name, s in ways.items()
    }
    side_by_side(rivals, rounds=1)
    return {name: batch * tokens / seconds for name, seconds in side_by_side(rivals, rounds).items()}


if __name__ == "__main__":
    rates = cost(
        sys.argv[1], batch=256, tokens=256, rounds=9, **json.loads(sys.argv[2] if sys.argv[2:] else "{}")
    )
    print_table(("", "tokens a second"), ((name, f"{rate:,.0f}") for name, rate in rates.items()))
    lost = 1 - min(rates["words"], rates["layered"]) / rates["unmarked"]
    report("gpu", {"throughput_cost": at_most(lost, 0.003, model=sys.argv[1], tokens_a_second=rates)})
