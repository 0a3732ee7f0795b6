"""Results as Markdown, ready to paste into the docs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    """A titled table. Each line maps the same headings to its cells: a label first, then figures."""

    title: str
    lines: list[dict[str, str]]

    def markdown(self) -> str:
        headings = list(self.lines[0])
        body = [[line[heading] for heading in headings] for line in self.lines]
        widths = [max(map(len, column)) for column in zip(headings, *body, strict=True)]
        rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]
        table = "\n".join(table_row(cells, widths) for cells in [headings, rule, *body])
        return f"### {self.title}\n\n{table}"


def per_second(rate: float) -> str:
    """To the nearest thousand: runs vary by more than that."""
    return f"{round(rate, -3):,.0f}"


def table_row(cells: list[str], widths: list[int]) -> str:
    label = cells[0].ljust(widths[0])
    figures = [cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True)]
    return "| " + " | ".join([label, *figures]) + " |"
