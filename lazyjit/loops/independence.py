"""x"""

from __future__ import annotations

from lazyjit.loops.inference import Inference


class Independence: ...


def independence_of(inference: Inference) -> Independence | None:
    return None
