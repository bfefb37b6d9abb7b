"""The records that an explanation holds."""

from __future__ import annotations

from dataclasses import dataclass, field

from lazyjit.events import Site
from lazyjit.explain.listings import listing
from lazyjit.ir.loops import Kernel


@dataclass(frozen=True)
class Finding:
    """Something that happened `count` times at a line of the user's."""

    site: Site | None
    reason: str
    remedy: str = ""
    count: int = 1
    seconds: float = 0  # in all, for a fallback, a foreign call or the largest cost
    inside: Site | None = None  # the line of a library to which the user's led

    @property
    def line(self) -> object:
        """What findings on the same line have in common."""
        return self.site and self.site[1:], self.inside and self.inside[1:]


@dataclass
class KernelReport:
    """A kernel or a library call, over all its launches from the same lines."""

    name: str
    operations: tuple[Site, ...]
    backend: str
    kernel: Kernel | None = field(repr=False)
    launches: int = 0
    bytes_moved: int = 0
    seconds: float = 0

    def listing(self, stage: str = "loops") -> str:
        """Its code: "loops"; "llvm" or "assembly" on the CPU; "cuda" or "ptx" on CUDA."""
        if self.kernel is None:
            raise ValueError(f"{self.name} is not generated code")
        return listing(self.kernel, self.backend, stage)
