"""Small charts that come out the same, byte for byte, each time. Nothing here knows about results."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from tabagent_cli.base.errors import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which survives colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31")
_GREY = "#555555"
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.edgecolor": "#888888",
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": False,  # A name with two dollar signs is still a name.
}
DOTS_PER_INCH = 130
_LONGEST_NAME = 44


class Point(NamedTuple):
    row: str
    """Its place along the axis of names. Lines read it as a number."""
    series: str
    value: float | None
    low: float | None = None
    high: float | None = None
    reference: float | None = None
    """A published value, drawn hollow."""


@dataclass
class Panel:
    title: str
    points: list[Point]
    x: str = ""
    y: str = ""

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(point.row for point in self.points))

    @property
    def series(self) -> list[str]:
        return list(dict.fromkeys(point.series for point in self.points))


class Picture(NamedTuple):
    png: bytes
    pdf: bytes


Colours = dict[str, str]
Chart = Callable[["Axes", Panel, Colours], None]


def draw(chart: Chart, panels: Sequence[Panel]) -> Picture:
    """Draw the panels two abreast, over one legend."""
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from PIL import Image

    names = dict.fromkeys(name for panel in panels for name in panel.series)
    colours = {name: _COLOURS[at % len(_COLOURS)] for at, name in enumerate(names)}
    abreast = min(len(panels), 2)
    heights = [max(_height(chart, each) for each in panels[at : at + abreast]) for at in range(0, len(panels), abreast)]
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((3 + 3.7 * abreast, sum(heights) + 0.4), layout="constrained")
        places = figure.add_gridspec(len(heights), abreast, height_ratios=heights)
        for at, panel in enumerate(panels):
            axes = figure.add_subplot(places[divmod(at, abreast)], xlabel=panel.x, ylabel=panel.y)
            axes.set_title(printable(panel.title))
            chart(axes, panel, colours)
        coloured = colours if len(colours) > 1 and chart not in (heatmap, pareto) else {}
        keys = [Line2D([], [], marker="o", ls="", color=colour, label=_name(name)) for name, colour in coloured.items()]
        if chart is not heatmap and any(point.reference is not None for panel in panels for point in panel.points):
            keys.append(Line2D([], [], marker="D", ls="", color=_GREY, mfc="white", label="the paper's value"))
        if keys:
            figure.legend(
                handles=keys, loc="outside lower center", ncols=abreast + (2 if max(map(len, names)) < 20 else 1)
            )
        pdf, full, small = io.BytesIO(), io.BytesIO(), io.BytesIO()
        figure.savefig(full, format="png", dpi=DOTS_PER_INCH)
        figure.set_layout_engine("none")  # Laying out is half of the time, and once is enough.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None})
    Image.open(full).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(small, "png", optimize=True)
    return Picture(small.getvalue(), pdf.getvalue())


def dots(axes: "Axes", panel: Panel, colours: Colours) -> None:
    """Draw each value as a dot on its interval, or at the end of a bar where it has none."""
    rows, series = panel.rows, panel.series
    for point in panel.points:
        at = rows.index(point.row) + 0.7 * ((series.index(point.series) + 0.5) / len(series) - 0.5)
        colour = colours[point.series]
        if point.low is not None and point.high is not None:
            axes.plot([point.low, point.high], [at, at], color=colour, lw=1.3)
        elif point.value is not None:
            axes.barh(at, point.value, 0.6 / len(series), color=colour, alpha=0.25)
        if point.reference is not None:
            axes.plot(point.reference, at, "D", color=colour, mfc="white", ms=4.5)
        if point.value is not None:
            axes.plot(point.value, at, "o", color=colour, ms=4.5)
    axes.set_yticks(range(len(rows)), map(_name, rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlim(left=min(0, axes.get_xlim()[0]) if any((each.low or 0) < 0 for each in panel.points) else 0)
    axes.grid(axis="x")
    for edge in range(1, len(rows) if len(series) > 1 else 0):
        axes.axhline(edge - 0.5, color="#e6e6e6", lw=0.6)


def lines(axes: "Axes", panel: Panel, colours: Colours) -> None:
    for name in panel.series:
        points = sorted((point for point in panel.points if point.series == name), key=lambda point: float(point.row))
        x = [float(point.row) for point in points]
        value, low, high, reference = (
            [math.nan if each is None else each for each in column] for column in list(zip(*points, strict=True))[2:]
        )
        axes.fill_between(x, low, high, color=colours[name], alpha=0.13, lw=0)
        axes.plot(x, reference, "D:", color=colours[name], mfc="white", ms=3.5, lw=1)
        axes.plot(x, value, "o-", color=colours[name], ms=3.5, lw=1.4)
    axes.grid()


def log_lines(axes: "Axes", panel: Panel, colours: Colours) -> None:
    lines(axes, panel, colours)
    axes.set_xscale("log")
    axes.set_xticks(list(map(float, panel.rows)), panel.rows, fontsize=8)
    axes.minorticks_off()


def heatmap(axes: "Axes", panel: Panel, colours: Colours) -> None:
    measured = Panel(panel.title, [point for point in panel.points if point.value is not None])
    rows, series = measured.rows, measured.series
    values = [[math.nan] * len(series) for _ in rows]
    for point in measured.points:
        row, column = rows.index(point.row), series.index(point.series)
        values[row][column] = point.value or 0
        text = f"{point.value:.1f}" + ("" if point.reference is None else f" ({point.reference:g})")
        axes.text(column, row, text, ha="center", va="center", fontsize=8)
    image = axes.imshow(values, cmap="Blues", aspect="auto")
    low, high = image.get_clim()
    image.set_clim(low, 2 * high - low)  # Keeps to the light half, where black text can be read.
    axes.set_xticks(range(len(series)), map(_name, series), fontsize=8)
    axes.set_yticks(range(len(rows)), map(_name, rows))


def pareto(axes: "Axes", panel: Panel, colours: Colours) -> None:
    """Draw each row as one point. Its series are, in order: x, y, size, and whether it is on the Pareto front."""
    front = []
    placed = set()
    for row, published in product(panel.rows, (True, False)):
        parts = [point.reference if published else point.value for point in panel.points if point.row == row]
        x, y, size, on_front, *_ = parts + [None] * 3
        if on_front and x and y is not None:
            front.append((x, y))
        if not x or y is None or (row, x, y) in placed:  # A value quoted from the paper is not also ours.
            continue
        placed.add((row, x, y))
        width = 3.5 * math.sqrt(max(1, 9 + math.log10(size))) if size and size > 0 else 3.5
        if published:
            axes.plot(x, y, "D", ms=0.7 * width, color=_GREY, mfc="white")
        else:
            axes.plot(x, y, "o", ms=width, color=_COLOURS[0])
        # Names go to opposite sides, so that ours and the published ones do not collide.
        offset, align, colour = (8, "left", _GREY) if published else (-9, "right", _COLOURS[0])
        axes.annotate(
            _name(row), (x, y), (offset, 0), textcoords="offset points", ha=align, va="center", size=7.5, color=colour
        )
    axes.plot(*zip(*sorted(front), strict=True), color=_COLOURS[0], lw=1, ls="--", zorder=0)
    axes.set_xscale("log")
    axes.margins(x=0.25, y=0.08)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.grid()


def _height(chart: Chart, panel: Panel) -> float:
    """Return a panel's height in inches."""
    if chart is heatmap:
        return 0.8 + 0.35 * len({point.row for point in panel.points if point.value is not None})
    if chart is dots:
        return 0.9 + len(panel.rows) * (0.14 + 0.08 * len(panel.series))
    return 5.2 if chart is pareto else 3


def _name(text: str) -> str:
    text = printable(text.replace("\n", " "))
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"
