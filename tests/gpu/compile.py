"""Compile the kernel for an A100 and an H100, in each of its types."""

import triton
from triton.backends.compiler import GPUTarget

from dyemark.marks import GAMMA_DIGITS, MAX_LAYERS
from dyemark_middleware.kernel_gpu import GROUPS_A_BLOCK, WARPS, mark


def compiled(capability, dtype):
    constants = {"GROUPS": GROUPS_A_BLOCK, "LAYERS": MAX_LAYERS, "DIGITS": GAMMA_DIGITS}
    types = {"logits": f"*{dtype}", "stride": "i32", "width": "i32", "shares": "*u8"}
    types |= {"greens": "*fp32", "reds": "*fp32"}
    signature = {
        name: "constexpr" if name in constants else types.get(name, "*i32") for name in mark.arg_names
    }
    aligned = {(place,): [["tt.divisibility", 16]] for place in range(3)}
    source = triton.compiler.ASTSource(mark, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": WARPS})


if __name__ == "__main__":
    for capability in 80, 90:
        for dtype in "fp32", "fp16", "bf16":
            print(capability, dtype, "cubin", len(compiled(capability, dtype).asm["cubin"]))
