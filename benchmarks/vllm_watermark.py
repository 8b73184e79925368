"""Milliseconds for a step of vLLM's own watermark on one thread. Arguments: the vocabulary, then batches."""

import json
import sys
import timeit
from functools import partial

import torch
from vllm.v1.watermarking.gumbel import GumbelWatermarker

vocabulary, *batches = map(int, sys.argv[1:])
peer = GumbelWatermarker(key=1)
steps = [partial(peer.sample, torch.randn(n, vocabulary), torch.randint(vocabulary, (n, 4))) for n in batches]
steps[0]()
print(json.dumps([1000 * timeit.timeit(step, number=1) for step in steps]))
