"""A table of text, and its Markdown and LaTeX. Users' names stay text in both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "\n": " ",
}


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: Sequence[str]
    rows: list[list[str]]
    text_columns: int = 1
    """The rest hold numbers."""

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return f"| {' | '.join(cells)} |"

        rule = ["---"] * self.text_columns + ["---:"] * (len(self.header) - self.text_columns)
        header, *rows = ([_markdown(cell) for cell in row] for row in [self.header, *self.rows])
        body = "\n".join(map(line, [header, rule, *rows]))
        return f"## {_markdown(self.title)}\n\n{body}\n\n{_markdown(self.caption)}\n"

    def latex(self) -> str:
        """Needs the booktabs package."""
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in [self.header, *self.rows])
        alignment = ("l" * self.text_columns).ljust(len(self.header), "r")
        lines = [
            r"\begin{table}\centering\small",
            rf"\caption{{{_latex(self.title)}. {_latex(self.caption)}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*<>|&$~#!]|(?<![^\W_])_|_(?![^\W_])|\](?=[(:\[])", r"\\\g<0>", text)
    return " ".join(escaped.split())


def _latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX))
