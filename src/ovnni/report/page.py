"""One self-contained report.html over runs, with its tables also as Markdown and LaTeX."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ovnni.core.digests import digest
from ovnni.core.drafts import is_set_aside
from ovnni.core.errors import OvnniError
from ovnni.core.files import write_text
from ovnni.core.output_kinds import REPORT
from ovnni.core.outputs import Output
from ovnni.report.markup import Table
from ovnni.report.run_record import RunRecord
from ovnni.report.style import Figures
from ovnni.report.sweep import draw_sweeps, sweep_table
from ovnni.report.tables import all_tables
from ovnni.report.templates import TEMPLATES
from ovnni.tasks.colours import class_colours

GALLERIES_FILE = "galleries.json"


@dataclass(frozen=True)
class Section:
    title: str
    tables: list[Table]
    figures: dict[str, str]
    """Base64 PNG -> caption."""
    runs: Sequence[RunRecord] = ()
    galleries: Sequence[Mapping[str, Any]] = ()

    @property
    def legend(self) -> list[tuple[str, str]]:
        classes = self.runs[0].classes[:50]
        codes = [f"#{bytes(colour).hex()}" for colour in class_colours(len(classes))]
        return list(zip(classes, codes, strict=True))


def find_runs(folders: Sequence[Path]) -> dict[Path, RunRecord]:
    runs: dict[Path, RunRecord] = {}
    for folder in folders:
        paths = [
            p for p in sorted(folder.rglob("run.json")) if not is_set_aside(p.relative_to(folder))
        ]
        if not paths:
            raise OvnniError(f"There is no finished run in {folder}: it holds no run.json.")
        runs |= {path.parent.resolve(): RunRecord.load(path.parent) for path in paths}
    return runs


def seed_groups(runs: Mapping[Path, RunRecord]) -> dict[str, dict[Path, RunRecord]]:
    """Runs with equal settings, under a title. A seed that was run twice counts once."""
    groups: dict[str, dict[int, Path]] = {}
    for folder, run in runs.items():
        # A setting that is off equals one that the run's version did not have.
        in_use = {key: value for key, value in run.settings.items() if value}
        groups.setdefault(digest(run.name, in_use, run.code), {})[run.seed] = folder
    titled: dict[str, dict[Path, RunRecord]] = {}
    for by_seed in groups.values():
        group = {by_seed[seed]: runs[by_seed[seed]] for seed in sorted(by_seed)}
        title = _title(next(iter(group.values())), runs.values())
        titled[f"{title} ({len(titled) + 1})" if title in titled else title] = group
    return titled


def _title(run: RunRecord, others: Iterable[RunRecord]) -> str:
    """Its name, and the settings that tell it from its namesakes."""
    namesakes = [other.settings for other in others if other.name == run.name]
    differing = [
        f"{key}={value}"
        for key, value in run.settings.items()
        if any((other.get(key) or None) != (value or None) for other in namesakes)
    ]
    readable = [text for text in differing if not text.startswith(("data=", "networks="))]
    return " ".join([run.name, *(readable or differing)[:6]])


def publish_report(runs: Mapping[Path, RunRecord], out: Path) -> list[Section]:
    with Output(out, REPORT).writing() as draft:
        return write_report(runs, draft)


def write_report(runs: Mapping[Path, RunRecord], out: Path) -> list[Section]:
    """`out` is a draft of a report or of a run."""
    groups, sections = seed_groups(runs), []
    if len(groups) > 1:
        drawn = Figures(out / "figures")
        records = {title: list(group.values()) for title, group in groups.items()}
        draw_sweeps(drawn, list(records.values()))
        figures = _embedded(drawn.folder, drawn.captions)
        sections.append(Section("Across settings", sweep_table(records), figures))
    for title, group in groups.items():
        folder, first = next(iter(group.items()))
        which = f" Seed {first.seed}." if len(group) > 1 else ""
        captions = {name: caption + which for name, caption in first.figures.items()}
        seeds = list(group.values())
        figures, saved = _embedded(folder / "figures", captions), folder / GALLERIES_FILE
        galleries = json.loads(saved.read_bytes()) if saved.exists() else []
        sections.append(Section(title, all_tables(seeds), figures, seeds, galleries))
    tables = [table for section in sections for table in section.tables]
    write_text(out / "tables.md", "\n".join(table.markdown() for table in tables))
    write_text(out / "tables.tex", "\n".join(table.latex() for table in tables))
    write_text(
        out / "report.html", TEMPLATES.get_template("report.html.jinja").render(sections=sections)
    )
    return sections


def _embedded(folder: Path, captions: Mapping[str, str]) -> dict[str, str]:
    paths = {folder / Path(name).name: caption for name, caption in captions.items()}
    return {
        base64.b64encode(p.read_bytes()).decode(): text for p, text in paths.items() if p.exists()
    }
