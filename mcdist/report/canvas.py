"""What all pictures share."""

import io
import itertools
import textwrap
from collections.abc import Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib import font_manager, rcParams, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from mcdist.report.words import called

Series = TypeVar("Series")

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
FONT, FONT_SIZE = "DejaVu Sans", 12  # it comes with Matplotlib


class Picture(Figure):
    def __init__(self, title: str, size: tuple[float, float] | None = None) -> None:
        super().__init__(size, layout="constrained")
        self.suptitle(title)

    def _repr_png_(self) -> bytes:
        """A notebook shows a plain Figure only once pyplot has been used."""
        return encoded(self, "png")


def panels(title: str, count: int = 1, height: float = 4.8, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = Picture(title, (8.5, height) if count == 1 else (5.2 * columns, 0.85 * height * rows))
    axes = figure.subplots(rows, columns, squeeze=False, sharey=sharey).ravel()
    for spare in axes[count:]:
        spare.remove()
    return figure, list(axes[:count])


def _drawable(text: str) -> str:
    """A letter that the font lacks would draw a warning."""
    font = font_manager.get_font(font_manager.findfont(FONT))
    return "".join(letter if letter == "\n" or font.get_char_index(ord(letter)) else "?" for letter in text)


def shortened(name: str, most: int = 32) -> str:
    """The end of a long name, as that is where paths differ."""
    name = called(name)
    return _drawable(name if len(name) <= most else "…" + name[1 - most :])


def column(table: pa.Table, name: str) -> np.ndarray:
    return np.asarray(table[name].cast(pa.float64()))


def groups(table: pa.Table, *keys: str) -> dict[str, pa.Table]:
    """The rows for each value of the keys, named by those keys that vary, or else by the first."""
    keys = tuple(key for key in keys if key in table.column_names)
    varying = [key for key in keys if len(table[key].unique()) > 1] or keys[:1]
    if not varying:
        return {"": table}
    names = pc.binary_join_element_wise(*(table[key].cast(pa.string()) for key in varying), ", ")
    coded = names.fill_null("").combine_chunks().dictionary_encode()
    in_order = table.take(np.argsort(coded.indices, kind="stable"))
    sizes = np.bincount(coded.indices)
    slices = zip(coded.dictionary.to_pylist(), sizes.cumsum() - sizes, sizes, strict=True)
    return {name: in_order.slice(first, size) for name, first, size in slices}


def coloured(series: dict[str, Series]) -> Iterator[tuple[str, Series, str]]:
    return zip(series, series.values(), itertools.cycle(COLOURS), strict=False)


def _legend_below(figure: Figure) -> None:
    """One legend for all panels, where it hides no data."""
    keys: dict[str, Artist] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            keys.setdefault(label, handle)
    if keys:
        fitting = max(int(figure.get_figwidth() * 10.5 // (max(map(len, keys)) + 7)), 1)
        figure.legend(keys.values(), keys, loc="outside lower center", ncols=fitting, fontsize="small", frameon=False)


def styled(figure: Figure) -> Figure:
    """Style each part by itself: Matplotlib's rcParams belong to the host program, and to all its threads."""
    _legend_below(figure)
    figure.suptitle(textwrap.fill(figure.get_suptitle(), int(8.5 * figure.get_figwidth())))
    for text in set(figure.findobj(Text)):  # plain text, so that a $ in a user's label stays a $
        size = float(text.get_fontsize()) * FONT_SIZE / rcParams["font.size"]
        text.set(text=_drawable(text.get_text()), usetex=False, parse_math=False, fontfamily=FONT, fontsize=size)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=FONT_SIZE, labelfontfamily=FONT)
    for axis in figure.findobj(Axis):
        if isinstance(formatter := axis.get_major_formatter(), ticker.ScalarFormatter):
            formatter.set_usetex(False)
            formatter.set_useMathText(False)
    return figure


def encoded(figure: Figure, kind: str) -> bytes:
    """The figure as the bytes of a PNG, PDF or SVG file."""
    buffer = io.BytesIO()
    if kind == "png":  # savefig would lay the figure out twice
        figure.set_dpi(110)
        FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})
    else:
        figure.savefig(buffer, format=kind)
    return buffer.getvalue()
