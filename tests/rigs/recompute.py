"""docs/statistics.md and docs/formats.md, followed with numpy alone: `recompute.py BUNDLE KEY…`."""

import hashlib
import json
import sys
import zipfile
from pathlib import Path

import numpy as np

LOW = np.uint64(0xFFFFFFFF)


def philox(c0, c1, c2, c3, k0, k1):
    for _ in range(10):
        first, second = np.uint64(0xD2511F53) * c0, np.uint64(0xCD9E8D57) * c2
        c0, c1, c2, c3 = (second >> 32) ^ c1 ^ k0, second & LOW, (first >> 32) ^ c3 ^ k1, first & LOW
        k0, k1 = (k0 + np.uint64(0x9E3779B9)) & LOW, (k1 + np.uint64(0xBB67AE85)) & LOW
    return np.stack(np.broadcast_arrays(c0, c1, c2, c3))


def bits(seed, gamma, contexts, tokens):
    s0, s1, s2, s3 = np.frombuffer(seed, "<u4").astype(np.uint64)
    fraction = 0
    for digit in range(8):
        words = philox(8 * (tokens // 128) + np.uint64(digit), contexts, s2, s3, s0, s1)
        fraction += (words[tokens // 32 % 4, np.arange(len(tokens))] >> tokens % 32 & 1) / 2 ** (digit + 1)
    return fraction < gamma


def log10_p(bundle, disclosed):
    case, score, log_mass, least = json.loads(bundle.read("case.json")), 0, np.zeros(1), 0
    for number, key in enumerate(case["keys"]):
        seed, gamma = disclosed[key["spec"]["id"]], key["spec"]["gamma"]
        data = np.frombuffer(bundle.read(f"weights/{number}.bin"), np.uint8)
        stream = hashlib.shake_256(f"dyemark/1/weights\n{case['finding']['id']}\n{seed}".encode()).digest(
            len(data)
        )
        cells = (data ^ np.frombuffer(stream, np.uint8)).view([("c", "<u4"), ("t", "<u4"), ("w", "i1")])
        weights = cells["w"].astype(int)
        score += weights @ bits(
            bytes.fromhex(seed), gamma, cells["c"].astype(np.uint64), cells["t"].astype(np.uint64)
        )
        for weight in sorted(weights[weights != 0], key=abs):
            gap = np.full(abs(weight), -np.inf)
            low, high = np.log([1 - gamma, gamma] if weight > 0 else [gamma, 1 - gamma])
            log_mass = np.logaddexp(np.r_[log_mass + low, gap], np.r_[gap, log_mass + high])
            least += min(weight, 0)
    return np.logaddexp.reduce(log_mass[score - least :]) / np.log(10)


if __name__ == "__main__":
    files = [json.loads(Path(name).read_text()) for name in sys.argv[2:]]
    print(log10_p(zipfile.ZipFile(sys.argv[1]), {one["spec"]["id"]: one["seed"] for one in files}))
    assert not any(name.startswith("dyemark") for name in sys.modules)
