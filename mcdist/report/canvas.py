"""What all pictures share. Importing this imports matplotlib, so only a run that draws does."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib import ticker
from matplotlib.figure import Figure

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
STYLE: Any = {
    "font.size": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 11,
    "text.parse_math": False,  # a $ in a user's label stays a $
}
MOST_PANELS = 6


def panels(count: int, width: float = 8.5, height: float = 4.8, **options: Any) -> tuple[Figure, list[Any]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    size = (width, height) if count == 1 else (min(width, 5.2) * columns, 0.85 * height * rows)
    figure = Figure(size, layout="constrained" if count > 1 else None)
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    if count == 1:
        figure.subplots_adjust(0.12, 0.13, 0.97, 0.91)
    for spare in axes[count:]:
        spare.remove()
    return figure, list(axes[:count])


def _short(value: float, _: Any) -> str:
    return (
        f"{value:g}"
        if 1e-3 <= value < 1e4
        else f"{value:.0e}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
    )


def logarithmic(axes: Any, which: str, label: str) -> None:
    axes.set(**{f"{which}scale": "log", f"{which}label": label})
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(ticker.FuncFormatter(_short))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_minor_formatter(ticker.NullFormatter())


def column(table: pa.Table, name: str) -> np.ndarray:
    return np.asarray(table[name].cast(pa.float64()))


def groups(table: pa.Table, *keys: str) -> dict[str, pa.Table]:
    """The rows for each value of the keys, named by those keys that vary, or else by the first."""
    keys = tuple(key for key in keys if key in table.column_names)
    varying = [key for key in keys if len(table[key].unique()) > 1] or keys[:1]
    if not varying:
        return {"": table}
    names = pc.binary_join_element_wise(*(table[key].cast(pa.string()) for key in varying), ", ")
    return {name: table.filter(pc.equal(names, name)) for name in names.unique().to_pylist()}


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()
