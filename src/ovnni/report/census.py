"""What was understood of a data set, in a table and a few lines."""

from ovnni.core.labels import OUTLIER, VOID
from ovnni.data.plan import DataPlan
from ovnni.report.markup import Table

MAX_CLASSES = 100


def census_table(plan: DataPlan) -> Table | None:
    census = plan.census
    if not census:
        return None
    names = {
        label: f"{name} (held out)" if name in plan.settings.held_out else name
        for label, name in enumerate(census.classes[:MAX_CLASSES])
    }
    if any(counts.outliers for counts in census.counts.values()):
        names[OUTLIER] = "(outliers)"
    header = ["Class", *(role.capitalize() for role in census.counts)]
    if plan.task.has_masks:
        names[VOID] = "(void)"
        header.insert(1, "Stored as")
    rows = [[name, *_cells(plan, label)] for label, name in names.items()]
    caption = " ".join(_sentences(plan))
    return Table("The data", caption, header, rows, len(header) - len(census.counts))


def _cells(plan: DataPlan, label: int) -> list[str]:
    census = plan.census
    assert census
    counts = {role: of_split.of(label) for role, of_split in census.counts.items()}
    if plan.task.has_masks:
        shares = [count / max(1, census.counts[role].total) for role, count in counts.items()]
        return [census.stored_as.get(label, ""), *(f"{share:.2%}" for share in shares)]
    is_held_out = label >= 0 and census.classes[label] in plan.settings.held_out
    return [
        "unused" if is_held_out and role != "test" else f"{count:,}"
        for role, count in counts.items()
    ]


def _sentences(plan: DataPlan) -> list[str]:
    census = plan.census
    assert census
    sentences = ["Images of each class."]
    if plan.task.has_masks:
        sizes = ", ".join(f"{len(getattr(plan, role)):,} {role}" for role in census.counts)
        sentences = [f"Each class's share of the pixels. Images: {sizes}."]
    if len(census.classes) > MAX_CLASSES:
        sentences.append(f"There are {len(census.classes) - MAX_CLASSES:,} more classes.")
    sentences += [f"Outliers '{name}': {len(split):,}." for name, split in plan.outliers.items()]
    if sizes_of_groups := census.group_sizes:
        sentences.append(
            f"{sum(sizes_of_groups):,} images are in {len(sizes_of_groups):,} groups of related "
            f"images, the largest of {sizes_of_groups[0]:,}; each group stays in one split."
        )
    elif plan.policy.groups_related_images:
        sentences.append("No images are grouped.")
    return sentences
