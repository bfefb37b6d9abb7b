"""What a suite is given and what it gives back, with the formatting of its tables."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from tqdm import tqdm

Row = dict[str, Any]


class Named(Protocol):
    @property
    def name(self) -> str: ...


W = TypeVar("W", bound=Named)


@dataclass(frozen=True)
class Settings:
    peers: Sequence[str]
    scale: float
    patience: float | None = None
    keywords: Sequence[str] = ()
    earlier: Sequence[Row] = ()
    failures: list[str] = field(default_factory=list)

    def rows(self, workloads: Sequence[W], measure: Callable[[W], Row]) -> list[Row]:
        """Measure those that the keywords select. The others keep their earlier rows."""
        found = {row["name"]: row for row in self.earlier}
        chosen = [w for w in workloads if any(word in w.name for word in self.keywords or [""])]
        for workload in (bar := tqdm(chosen, leave=False, disable=None)):
            bar.set_description(workload.name)
            try:
                found[workload.name] = measure(workload)
            except Exception as error:
                traceback.print_exc()
                found.pop(workload.name, None)
                self.failures.append(f"{workload.name}: {error!r}")
        return [found[w.name] for w in workloads if w.name in found]


@dataclass(frozen=True)
class Report:
    markdown: str
    rows: list[Row]  # every figure, for JSON


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table, with its first column to the left and the others to the right."""
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    body = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    return f"{caption}\n\n{body}\n"


def ratio(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1}f}×"  # noqa: RUF001
