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
from ovnni.core.files import read_versioned_json, write_text
from ovnni.core.output_kinds import FAILURE_FILE, REPORT
from ovnni.core.outputs import Output
from ovnni.report.markup import Table
from ovnni.report.run_record import RunRecord, chance_note
from ovnni.report.style import Figures
from ovnni.report.sweep import draw_sweeps, failures_table, sweep_table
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


def _found(folder: Path, name: str) -> list[Path]:
    return [p for p in sorted(folder.rglob(name)) if not is_set_aside(p.relative_to(folder))]


def find_failures(folders: Sequence[Path]) -> dict[str, str]:
    """The errors of sweeps' jobs, but for those that have been run again in their place."""
    paths = [path for folder in folders for path in _found(folder, FAILURE_FILE)]
    failures = [read_versioned_json(p, 1) for p in paths if not p.with_name("run.json").exists()]
    return {failure["job"]: failure["error"] for failure in failures}


def find_runs(folders: Sequence[Path]) -> dict[Path, RunRecord]:
    runs: dict[Path, RunRecord] = {}
    for folder in folders:
        if not (paths := _found(folder, "run.json")):
            raise OvnniError(f"There is no finished run in {folder}: it holds no run.json.")
        runs |= {path.parent.resolve(): RunRecord.load(path.parent) for path in paths}
    return runs


def seed_groups(runs: Mapping[Path, RunRecord]) -> dict[str, dict[Path, RunRecord]]:
    """Runs with equal settings and code, under a title. A seed that was run twice counts once."""
    groups: dict[str, dict[int, Path]] = {}
    for folder, run in runs.items():
        in_use = _compared_settings(run, runs.values())
        groups.setdefault(digest(run.name, in_use, run.code), {})[run.seed] = folder
    titled: dict[str, dict[Path, RunRecord]] = {}
    for by_seed in groups.values():
        group = {by_seed[seed]: runs[by_seed[seed]] for seed in sorted(by_seed)}
        title = _title(next(iter(group.values())), runs.values())
        titled[f"{title} ({len(titled) + 1})" if title in titled else title] = group
    return titled


def _compared_settings(run: RunRecord, others: Iterable[RunRecord]) -> dict[str, Any]:
    """A setting that is off equals one that another run's version did not have, unless the runs
    have it off in several ways, such as 0 and null. A method without settings is not off."""

    def is_off(key: str, value: Any) -> bool:
        if value or (value == {} and key.startswith(("method.", "study."))):
            return False
        values = (other.settings.get(key, value) for other in others)
        return all(other == value for other in values if not other)

    others = [other for other in others if other.name == run.name]
    return {key: value for key, value in run.settings.items() if not is_off(key, value)}


def _title(run: RunRecord, others: Iterable[RunRecord]) -> str:
    """Its name, and the settings that tell it from its namesakes."""
    namesakes = [other.settings for other in others if other.name == run.name]
    compared = _compared_settings(run, others)
    differing = [
        f"{key}={'null' if value is None else value}"
        for key, value in run.settings.items()
        if any(other[key] != value if key in other else key in compared for other in namesakes)
    ]
    readable = [text for text in differing if not text.startswith(("data=", "networks="))]
    if any(other.code != run.code and other.settings == run.settings for other in others):
        readable.insert(0, f"code={digest(run.code)[:6]}")
    return " ".join([run.name, *(readable or differing)[:6]])


def publish_report(
    runs: Mapping[Path, RunRecord], out: Path, failures: Mapping[str, str] | None = None
) -> list[Section]:
    with Output(out, REPORT).writing() as draft:
        return write_report(runs, draft, failures)


def write_report(
    runs: Mapping[Path, RunRecord], out: Path, failures: Mapping[str, str] | None = None
) -> list[Section]:
    """`out` is a draft of a report or of a run."""
    groups, sections = seed_groups(runs), []
    if len(groups) > 1 or failures:
        drawn = Figures(out / "figures")
        records = {title: list(group.values()) for title, group in groups.items()}
        draw_sweeps(drawn, list(records.values()))
        figures = _embedded(drawn.folder, drawn.captions)
        overview = [*sweep_table(records), *failures_table(failures or {})]
        sections.append(Section("Across settings", overview, figures))
    for title, group in groups.items():
        folder, first = next(iter(group.items()))
        which = f" Seed {first.seed}." if len(group) > 1 else ""
        which = f"{which} {chance_note([first])}".rstrip()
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
