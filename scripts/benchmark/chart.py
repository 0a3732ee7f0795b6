"""Rates as an SVG of horizontal bars, all on one linear scale."""

from html import escape

from benchmark.report import per_second

Panel = dict[str, float | str]
"""Each engine's rate, or why it has none. The first is highlighted."""

WIDTH = 720
LABEL_WIDTH = 150
LONGEST_BAR = 480
LINE_HEIGHT = 22
BAR_HEIGHT = 14

# The background is transparent, so each colour must stand out from both white and near-black.
TEXT = "#747d88"
HIGHLIGHT = "#2f81f7"
BAR = "#8c959f"


def bar_chart(caption: str, panels: dict[str, Panel]) -> str:
    fastest = max(rate for panel in panels.values() for rate in panel.values() if not isinstance(rate, str))
    shapes = [text(0, LINE_HEIGHT // 2, caption)]
    y = LINE_HEIGHT // 2
    for title, panel in panels.items():
        y += LINE_HEIGHT * 3 // 2
        shapes.append(text(0, y, title, 'font-weight="bold"'))
        for place, (engine, rate) in enumerate(panel.items()):
            y += LINE_HEIGHT
            shapes.append(text(LABEL_WIDTH - 8, y, engine, 'text-anchor="end"'))
            if isinstance(rate, str):
                shapes.append(text(LABEL_WIDTH, y, rate, 'font-style="italic"'))
                continue
            length = max(1, round(LONGEST_BAR * rate / fastest))
            box = f'x="{LABEL_WIDTH}" y="{y - BAR_HEIGHT // 2}" width="{length}" height="{BAR_HEIGHT}"'
            shapes.append(f'<rect {box} fill="{BAR if place else HIGHLIGHT}"/>')
            shapes.append(text(LABEL_WIDTH + length + 6, y, per_second(rate)))

    height = y + LINE_HEIGHT
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="14" fill="{TEXT}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>'
    return "\n".join([opening, f"<title>{escape(caption)}</title>", *shapes, "</svg>\n"])


def text(x: int, middle: int, content: str, *attributes: str) -> str:
    opening = " ".join([f'text x="{x}" y="{middle + 5}"', *attributes])
    return f"<{opening}>{escape(content)}</text>"
