"""A list of rows that prints as a table, in a terminal and in a notebook."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from lazyjit.ir.dump import printable

Row = TypeVar("Row")

_MOST_ROWS = 25  # shown; the list holds them all


class Table(list[Row]):
    """Rows are named tuples, so `pandas.DataFrame(table)` works. Headings with `<` align left."""

    def __init__(self, rows: Iterable[Row], columns: Mapping[str, Callable[[Row], object]]) -> None:
        super().__init__(rows)
        self._columns = columns

    def _cells(self) -> list[list[str]]:
        shown = self[:_MOST_ROWS]
        rows = [[printable(str(cell(row))) for cell in self._columns.values()] for row in shown]
        if len(self) > len(shown):
            rows.append([f"and {len(self) - len(shown):,} more"] + [""] * (len(self._columns) - 1))
        return [[heading.lstrip("<") for heading in self._columns], *rows]

    def __repr__(self) -> str:
        rows = self._cells()
        formats = [
            f"{'<' if heading.startswith('<') else '>'}{max(map(len, column))}"
            for heading, column in zip(self._columns, zip(*rows, strict=True), strict=True)
        ]
        return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        sides = ["left" if heading.startswith("<") else "right" for heading in self._columns]

        def line(tag: str, cells: list[str]) -> str:
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                    for cell, side in zip(cells, sides, strict=True)
                )
            )

        headings, *rows = self._cells()
        return f"<table>{line('th', headings)}{''.join(line('td', row) for row in rows)}</table>"
