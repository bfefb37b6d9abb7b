"""A short script that prints one result, and the kernels that it compiled for it."""

import json
import sys

import numpy as np


def attention_entropy(scores: np.ndarray) -> float:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return float(-(weights * np.log(weights)).sum(axis=-1).mean())


scores = np.tile(np.sin(np.arange(250_000.0)).reshape(500, 500), (int(sys.argv[2]), 1))
if sys.argv[1] == "lazyjit":
    import lazyjit

    entropy = lazyjit.trace(attention_entropy)(scores)
    compiled = lazyjit.metrics.counter_value("KernelCompile")
else:
    entropy, compiled = attention_entropy(scores), 0
print(json.dumps({"entropy": entropy, "compiled": compiled, "numba": "numba" in sys.modules}))
