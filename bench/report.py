"""What a suite is given and what it gives back, with the formatting of its tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from bench.workloads.spec import Workload


@dataclass(frozen=True)
class Settings:
    peers: Sequence[str]
    scale: float
    keyword: str

    def chosen(self, workloads: Iterable[Workload]) -> Iterable[Workload]:
        """Those that the keyword selects, under a progress bar."""
        bar = tqdm([w for w in workloads if self.keyword in w.name], leave=False, disable=None)
        for workload in bar:
            bar.set_description(workload.name)
            yield workload


@dataclass(frozen=True)
class Report:
    markdown: str
    rows: list[dict[str, Any]]  # every figure, for JSON


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table, with its first column to the left and the others to the right."""
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    body = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    return f"{caption}\n\n{body}\n"


def ratio(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1}f}×"  # noqa: RUF001
