"""One look for all figures, legible in print and to colour-blind readers."""

import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from ovnni.core.files import atomic_write

BLACK, ORANGE, SKY, GREEN = "#000000", "#e69f00", "#56b4e9", "#009e73"
BLUE, RED, PINK, GREY = "#0072b2", "#d55e00", "#cc79a7", "#888888"
WINE, INDIGO, OLIVE, BROWN, SILVER = "#882255", "#332288", "#999933", "#663300", "#c8c8c8"
COLOURS = [BLUE, ORANGE, GREEN, RED, SKY, PINK, INDIGO, OLIVE, WINE, GREY, BROWN, BLACK]
DASHES = ["-", "--", "-.", ":"]
MARKERS = "os^vDPX*<>ph"
CLASS_COLOURS = COLOURS[:-1]
"""Black is kept for outliers."""
CROSSES: dict[str, Any] = {"color": BLACK, "marker": "x"}
BELOW: Any = "outside lower center"
MAX_CURVES = 10
LOOKS = {
    "mcp": (BLACK, "--", "o"),
    "ova": (ORANGE, "-.", "^"),
    "ovnni": (RED, "-", "s"),
    "deep_ensemble": (BLUE, ":", "D"),
    "sine_ensemble": (GREEN, "-", "v"),
    "large_init_ensemble": (SKY, "--", "P"),
    "adversarial_ensemble": (INDIGO, "-.", "X"),
    "mc_dropout": (PINK, "--", "<"),
    "tradi": (OLIVE, "-.", ">"),
    "odin": (GREY, "-", "p"),
    "confidnet": (WINE, ":", "h"),
    "ocsvm": (BROWN, "-.", "*"),
    "max_logit": (GREY, "-.", "X"),
    "energy": (OLIVE, ":", "P"),
    "mahalanobis": (SKY, "-.", "h"),
    "knn": (PINK, "-", "*"),
    "sine_ovnni": (WINE, "-", "o"),
    "fast_ovnni": (INDIGO, "-", "s"),
    "kernel_ovnni": (GREEN, "-", "D"),
}
SETTINGS: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "lines.markersize": 4,
    "text.parse_math": False,  # A class may be called $5.
}


def in_legible_groups(methods: Collection[str]) -> dict[str, list[str]]:
    """As few curves as one figure can show, by the ending of its name. MCP is in each."""
    if len(methods) <= MAX_CURVES:
        return {"": list(methods)}
    baseline = [name for name in methods if name == "mcp"]
    others = [name for name in methods if name != "mcp"]
    parts = np.array_split(others, ceil(len(others) / (MAX_CURVES - len(baseline))))
    return {f"_{n + 1}" if n else "": baseline + part.tolist() for n, part in enumerate(parts)}


def look(method: str) -> dict[str, Any]:
    """A method has the same colour, dash and marker in every figure of every run."""
    code = zlib.crc32(method.encode())
    fallback = COLOURS[code % 12], DASHES[code // 12 % 4], MARKERS[code // 48 % 12]
    colour, dash, marker = LOOKS.get(method, fallback)
    return {"color": colour, "linestyle": dash, "marker": marker, "label": method}


@dataclass
class Figures:
    """A run's figures/ folder, and the captions of what was drawn into it."""

    folder: Path
    captions: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def figure(
        self,
        name: str,
        caption: str,
        panels: int,
        columns: int = 3,
        size: tuple[float, float] = (3.4, 2.9),
        legend: bool = False,
        **options: Any,
    ) -> Iterator[list[Any]]:
        """Yields the panels' axes, row by row. `legend` puts the first one's below them all."""
        columns = min(columns, panels)
        rows = ceil(panels / columns)
        with mpl.rc_context(SETTINGS):
            width = max(size[0] * columns, 5)
            figure = Figure((width, size[1] * rows + 0.6 * legend), layout="constrained")
            axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
            for unused in axes[panels:]:
                unused.remove()
            yield axes[:panels]
            if legend:
                handles, labels = axes[0].get_legend_handles_labels()
                across = min(len(labels), int(width / 1.7))
                figure.legend(handles, labels, loc=BELOW, ncols=across, handlelength=3)
            with atomic_write(self.folder / f"{name}.png") as file:
                figure.savefig(file, format="png", dpi=130)
        self.captions[f"{name}.png"] = caption
