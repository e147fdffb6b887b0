"""The comparison with istiod as an SVG: a panel of bars for each figure and fleet."""

from xml.sax.saxutils import escape

from benchmarks.servers import ISTIOD, ISTIOD_TUNED, MESHCTL, MESHCTL_ON_DEMAND
from benchmarks.tables import COMPARED, FIGURES, SIDECAR_FIGURES, amount, fleet_title, sidecar_title

COLOURS = {MESHCTL: "#1a7f64", MESHCTL_ON_DEMAND: "#4ac29a", ISTIOD: "#6e7781", ISTIOD_TUNED: "#afb8c1"}
MARGIN, NAMES, PANEL, LONGEST_BAR = 16, 128, 225, 140
TOP, ROW, BAR = 56, 92, 18
FLEET_SERVERS, SIDECAR_ROWS = (MESHCTL, ISTIOD, ISTIOD_TUNED), 3


def _text(x, y, content, weight="normal"):
    return f'<text x="{x:.0f}" y="{y}" font-weight="{weight}">{escape(content)}</text>'


def _heading(y, width, content):
    yield f'<rect x="{MARGIN}" y="{y - 6}" width="{width - 2 * MARGIN}" height="1" fill="#d0d7de"/>'
    yield _text(MARGIN, y + 13, content, "bold")


def _names(x, y, servers):
    return (_text(x, y + 11 + line * BAR, name) for line, name in enumerate(servers))


def _panel(x, y, servers, result, figure, unit):
    values = {name: figures[figure] for name, figures in result["servers"].items()}
    longest = max(values.values(), default=0) or 1
    for line, name in enumerate(servers):
        if name in values:
            width, top = max(1, LONGEST_BAR * values[name] / longest), y + line * BAR
            yield f'<rect x="{x}" y="{top}" width="{width:.1f}" height="{BAR - 4}" fill="{COLOURS[name]}"/>'
            yield _text(x + width + 6, top + 11, amount(values[name], unit))


def _fleets(fleets, width):
    columns = [MARGIN + NAMES + PANEL * column for column in range(len(fleets))]
    for x, fleet in zip(columns, fleets.items(), strict=True):
        for line, words in enumerate(fleet_title(*fleet).split(", ")):
            yield _text(x, 22 + 16 * line, words, "bold")
    for row, (figure, (title, unit)) in enumerate(FIGURES.items()):
        y = TOP + ROW * row
        yield from _heading(y, width, title)
        yield from _names(MARGIN, y + 24, FLEET_SERVERS)
        for x, result in zip(columns, fleets.values(), strict=True):
            yield from _panel(x, y + 24, FLEET_SERVERS, result, figure, unit)


def _sidecar(result, top, width):
    yield from _heading(top, width, sidecar_title(result))
    for number, (figure, (title, unit)) in enumerate(SIDECAR_FIGURES.items()):
        column, row = divmod(number, SIDECAR_ROWS)
        x, y = MARGIN + 2 * PANEL * column, top + 24 + (ROW + BAR) * row
        yield _text(x, y + 13, title, "bold")
        yield from _names(x, y + 24, COLOURS)
        yield from _panel(x + NAMES, y + 24, COLOURS, result, figure, unit)


def svg(results):
    fleets = {name: results[name] for name in COMPARED if name in results}
    width, height = 2 * MARGIN + NAMES + PANEL * len(COMPARED), TOP + ROW * len(FIGURES)
    parts = list(_fleets(fleets, width))
    if "sidecar" in results:
        parts += _sidecar(results["sidecar"], height, width)
        height += 24 + (ROW + BAR) * SIDECAR_ROWS
    height += 24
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
