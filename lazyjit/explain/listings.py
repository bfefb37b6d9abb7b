"""The code at each stage: a lazy value's graph, and each kernel from loop IR to assembly."""

from __future__ import annotations

from typing import Any

from lazyjit import backends, settings
from lazyjit.frontend import pending_node
from lazyjit.ir.dump import graph_dot, graph_text, kernel_text
from lazyjit.ir.graph import Output, capture
from lazyjit.ir.loops import Kernel
from lazyjit.ir.plan import Launch
from lazyjit.runtime import cache

GRAPH_FORMATS = {"text": graph_text, "dot": graph_dot}


def _kernel_formats(backend: str) -> tuple[str, ...]:
    stages = backends.load(backend).stages
    return ("loops", *stages) if stages else ()


def _check(stage: str, allowed: tuple[str, ...], backend: str) -> None:
    if stage not in allowed:
        raise ValueError(
            f"the format must be one of {', '.join(allowed)} on the {backend} backend, "
            f"not {stage!r}"
        )


def listing(kernel: Kernel, backend: str, stage: str) -> str:
    _check(stage, _kernel_formats(backend), backend)
    if stage == "loops":
        return kernel_text(kernel)
    return backends.load(backend).listings(kernel)[stage]


def dump_ir(array: Any, format: str = "text") -> str:
    """What a lazy array is waiting to compute, without computing it.

    "text" and "dot" give the graph. "loops" gives its kernels, as do "llvm" and "assembly" on the
    CPU, and "cuda" and "ptx" on CUDA.
    """
    backend = settings.current().backend
    _check(format, (*GRAPH_FORMATS, *_kernel_formats(backend)), backend)
    graph, nodes, _, _ = capture([Output(pending_node(array))])
    if format in GRAPH_FORMATS:
        return GRAPH_FORMATS[format](graph, [node.site for node in nodes])
    plan = cache.prepare(backend, graph).plan
    steps = plan.steps if plan else ()
    kernels = {step.kernel.digest: step.kernel for step in steps if isinstance(step, Launch)}
    return "\n\n".join(listing(kernel, backend, format) for kernel in kernels.values())
