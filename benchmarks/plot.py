"""The comparison with istiod as an SVG: a panel of bars for each figure and fleet."""

from xml.sax.saxutils import escape

from benchmarks.servers import ISTIOD, ISTIOD_TUNED, MESHCTL
from benchmarks.tables import COMPARED, FIGURES, amount, fleet_title

COLOURS = {MESHCTL: "#1a7f64", ISTIOD: "#6e7781", ISTIOD_TUNED: "#afb8c1"}
MARGIN, NAMES, PANEL, LONGEST_BAR = 16, 84, 280, 190
TOP, ROW, BAR = 56, 92, 18


def _text(x, y, content, weight="normal"):
    return f'<text x="{x:.0f}" y="{y}" font-weight="{weight}">{escape(content)}</text>'


def _panel(x, y, values, unit):
    longest = max(values.values(), default=0) or 1
    for line, (name, colour) in enumerate(COLOURS.items()):
        if name in values:
            width, top = max(1, LONGEST_BAR * values[name] / longest), y + line * BAR
            yield f'<rect x="{x}" y="{top}" width="{width:.1f}" height="{BAR - 4}" fill="{colour}"/>'
            yield _text(x + width + 6, top + 11, amount(values[name], unit))


def svg(results):
    fleets = {name: results[name] for name in COMPARED if name in results}
    width, height = 2 * MARGIN + NAMES + PANEL * max(1, len(fleets)), TOP + ROW * len(FIGURES) + 24
    columns = [MARGIN + NAMES + PANEL * column for column in range(len(fleets))]
    parts = [
        _text(x, 22 + 16 * line, words, "bold")
        for x, fleet in zip(columns, fleets.items(), strict=True)
        for line, words in enumerate(fleet_title(*fleet).split(", "))
    ]
    for row, (figure, (title, unit)) in enumerate(FIGURES.items()):
        y = TOP + ROW * row
        parts.append(f'<rect x="{MARGIN}" y="{y - 6}" width="{width - 2 * MARGIN}" height="1" fill="#d0d7de"/>')
        parts.append(_text(MARGIN, y + 13, title, "bold"))
        parts += (_text(MARGIN, y + 35 + line * BAR, name) for line, name in enumerate(COLOURS))
        for x, result in zip(columns, fleets.values(), strict=True):
            parts += _panel(x, y + 24, {name: each[figure] for name, each in result["servers"].items()}, unit)
    parts.append(_text(MARGIN, height - 12, "Shorter is better. Each panel has a linear scale of its own, from zero."))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">',
            f'<rect width="{width}" height="{height}" fill="#ffffff"/>',
            '<g font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">',
            *parts,
            "</g></svg>\n",
        ]
    )
