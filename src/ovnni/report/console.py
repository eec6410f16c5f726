"""What a person sees of a run: the plan, progress, and the table."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Self, TypeVar

import rich.box
import rich.console
import rich.table
from tqdm import tqdm

from ovnni.core.errors import bullets, printable
from ovnni.core.member import Member
from ovnni.core.progress import progress_bar
from ovnni.data.plan import DataPlan
from ovnni.report.cells import with_marks
from ovnni.report.census import census_table
from ovnni.report.markup import Table
from ovnni.report.run_record import RunRecord
from ovnni.report.study_tables import study_tables
from ovnni.report.tables import headline
from ovnni.training.plan import Job, TrainingPlan
from ovnni.training.watcher import Watcher

Item = TypeVar("Item")
LOG_SECONDS = 60
"""Between progress lines, when the output is not a terminal."""
LONG_SECONDS = 30 * 60


def duration(seconds: float) -> str:
    for unit, length in [("days", 86400), ("h", 3600), ("min", 60)]:
        if seconds >= 2 * length:
            return (
                f"{seconds / length:.0f} {unit}"
                if unit == "min"
                else f"{seconds / length:.1f} {unit}"
            )
    return f"{seconds:.0f} s"


def print_table(table: Table) -> None:
    shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, heading in enumerate(table.header):
        shown.add_column(heading, justify="left" if column < table.text_columns else "right")
    for row in table.rows:
        shown.add_row(*map(printable, row))
    print()
    rich.console.Console(markup=False, emoji=False, highlight=False, width=200).print(shown)
    print(f"\n{printable(table.caption)}", flush=True)


class Console(Watcher):
    def __init__(self, slow_run_advice: str = "") -> None:
        self.slow_run_advice = slow_run_advice

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def data_understood(self, plan: DataPlan, *, in_full: bool = False) -> None:
        """A public data set's counts are shown only on request."""
        if (plan.policy.is_reviewed or in_full) and (table := census_table(plan)):
            print_table(table)
        if notes := plan.notes:
            self.note(
                f"Notes on the data:\n{bullets(_varied(notes), len(notes) if in_full else 12)}"
            )

    def finished(self, record: RunRecord) -> None:
        if record.leads_with_verdict and record.verdict:
            lines = ["", record.headline]
            for reason in record.verdict["reasons"]:
                lines += [f"  - {reason['text']}", f"    Next: {reason['next_step']}"]
            self.note(
                "\n".join([*lines, "Measured:", *(f"  {fact}" for fact in record.verdict["facts"])])
            )
        for table in [*headline(record), *with_marks(study_tables([record]), [record])]:
            print_table(table)
        for line in record.caveats:
            self.note(line)

    def note(self, text: str) -> None:
        tqdm.write(printable(text))
        print(end="", flush=True)

    def planned(self, plan: TrainingPlan) -> None:
        new = plan.to_train
        self.note(f"Plan: {len(new)} members to train, {len(plan.reused)} reused.")
        for member in plan.damaged:
            self.note(f"  damaged in the store, so trained again: {member.name} ({member.key})")
        for verb, members in [("train", new), ("reuse", plan.reused)]:
            if members:
                self.note(f"  {verb}: {_names(members)}")
        if flops := sum(member.flops for member in new):
            times = flops / max(member.flops for member in new)
            megabytes = 4 * sum(member.parameters for member in new) / 1e6
            self.note(
                f"  cost: {tqdm.format_sizeof(flops, 'FLOP')}, which is {times:,.1f} times the "
                f"largest member's, and {megabytes:,.1f} MB in the store"
            )

    def track(self, items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
        meter = _Meter(self, title, 0, total)
        try:
            for item in items:
                yield item
                meter.advance()
        finally:
            meter.bar.close()

    def job_started(self, job: Job, steps_done: int, steps: int, flops_after: float) -> None:
        self._meter = _Meter(self, f"Training {job.name}", steps_done, steps)
        self._meter.steps_after = steps * flops_after / max(1, job.flops)

    def stepped(self) -> None:
        meter = self._meter
        meter.advance()
        if self.slow_run_advice and meter.is_settled and meter.seconds_left > LONG_SECONDS:
            self.note(
                f"Training will take about {duration(meter.seconds_left)}. {self.slow_run_advice}"
            )
            self.slow_run_advice = ""

    def job_ended(self) -> None:
        meter = self._meter
        meter.bar.close()
        if meter.done == meter.total:
            left = (
                f", about {duration(meter.seconds_left)} of training left"
                if meter.steps_after
                else ""
            )
            self.note(f"{meter.title}: done in {duration(time.monotonic() - meter.started)}{left}")


class _Meter:
    """A bar on a terminal, and now and then a line in a log."""

    def __init__(self, console: Console, title: str, done: int, total: int) -> None:
        self.console, self.title, self.done, self.total = console, printable(title), done, total
        self.bar = progress_bar(None, self.title, total, done)
        self.started = self._warm = time.monotonic()
        self._next_line = self.started + LOG_SECONDS / 4
        self._first = done + 1  # The first step is slow, and says little about the rest.
        self.steps_after = 0.0

    @property
    def is_settled(self) -> bool:
        return time.monotonic() - self._warm > 5 and self.done > self._first

    @property
    def seconds_left(self) -> float:
        pace = (time.monotonic() - self._warm) / max(1, self.done - self._first)
        return pace * (self.total - self.done + self.steps_after)

    def advance(self) -> None:
        self.done += 1
        now = time.monotonic()
        if self.done == self._first:
            self._warm = now
        elif self.bar.disable and now > self._next_line:
            self._next_line = now + LOG_SECONDS
            share = self.done / self.total
            self.console.note(
                f"{self.title}: {share:.0%}, about {duration(self.seconds_left)} left in all"
            )
        if self.bar.update() and self.steps_after:
            self.bar.set_postfix_str(
                f"{duration(self.seconds_left)} for all members", refresh=False
            )


def _varied(notes: Sequence[str]) -> list[str]:
    """Notes on the whole data set first, so that a long list of skipped files cannot hide them."""
    return sorted(notes, key=lambda note: note.startswith("Skipped"))


def _names(members: Sequence[Member], most: int = 12) -> str:
    more = f" and {len(members) - most} more" if len(members) > most else ""
    return ", ".join(member.name for member in members[:most]) + more
