"""Related images, which must stay on one side of every split."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ovnni.core.errors import OvnniError
from ovnni.data.checks.near_copies import Thumbnails
from ovnni.data.corpus import Corpus
from ovnni.data.images.listing import normalised_name
from ovnni.data.split import Split
from ovnni.data.splits.look_alikes import look_alike_pairs
from ovnni.data.splits.pairs import Pairs, chained, components

MANY = 10
"""So many images dropped for one cause get a line with their count."""
MIN_SUBFOLDERS = 5
"""A class with fewer could not be split by them."""


def with_groups(corpus: Corpus, thumbnails: Thumbnails | None) -> Corpus:
    """Each image gets its group. Where one spans the user's own splits, the images on the training
    side are dropped."""
    images = Split.joined(list(corpus.splits.values()))
    sources, classes = images.sources, images.strata.numpy()
    sides = np.repeat(np.arange(len(corpus.splits)), list(map(len, corpus.splits.values())))

    declared = chained(
        (index, name) for index, names in enumerate(images.declared_groups) for name in names
    )
    pairs = declared + _subfolder_pairs(sources, classes, sides)
    if thumbnails and len(images):
        pairs += look_alike_pairs(corpus.findings, thumbnails, sources, classes, sides)
    groups = components(len(images), pairs)

    relatives = _last_of_group(groups)
    is_dropped = sides[relatives] != sides
    is_declared = sides[_last_of_group(components(len(images), declared))] != sides
    causes = [
        (is_declared, "in one group with", "the table's column group, or dataset.group"),
        (is_dropped & ~is_declared, "a near-copy of", "dataset.near_copies"),
    ]
    for is_affected, relation, setting in causes:
        affected = np.flatnonzero(is_affected).tolist()
        examples = [(sources[index], sources[int(relatives[index])]) for index in affected]
        corpus.findings.notes += _notes_on_dropped(examples, relation, setting)

    grouped: dict[str, Any] = {
        role: replace(split, groups=torch.from_numpy(groups[sides == side])).where(
            torch.from_numpy(~is_dropped[sides == side])
        )
        for side, (role, split) in enumerate(corpus.splits.items())
    }
    return replace(corpus, **grouped)


def each_on_its_own(corpus: Corpus) -> Corpus:
    """Every image gets a group of its own."""
    sizes = [len(split) for split in corpus.splits.values()]
    numbers = torch.arange(sum(sizes)).split(sizes)
    grouped: dict[str, Any] = {
        role: replace(split, groups=groups)
        for (role, split), groups in zip(corpus.splits.items(), numbers, strict=True)
    }
    return replace(corpus, **grouped)


def _last_of_group(groups: np.ndarray) -> np.ndarray:
    """For each image, the index of its group's last, which is the furthest from training."""
    last = np.zeros(len(groups), np.int64)
    np.maximum.at(last, groups, np.arange(len(groups)))
    return last[groups]


def _notes_on_dropped(pairs: Sequence[tuple[Any, Any]], relation: str, setting: str) -> list[str]:
    notes = [f"Skipped {source}: {relation} {relative}." for source, relative in pairs]
    if len(pairs) < MANY:
        return notes
    return [
        f"{len(pairs):,} images are left out, since each is {relation} an image of your validation "
        f"or test split. If they are not related, see {setting}.",
        *notes,
    ]


def groups_by_pattern(pattern: str, root: Path, paths: Iterable[Path]) -> dict[Path, str]:
    """What the pattern's parentheses, or else all of it, match in each path below the root."""
    try:
        compiled = re.compile(str(pattern))
    except re.error as error:
        raise OvnniError(f"dataset.group is not a regular expression: {error}.") from error
    matches = {path: compiled.search(path_below(path, root)) for path in paths}
    return {path: repr(match.groups() or match[0]) for path, match in matches.items() if match}


def path_below(path: Path, root: Path) -> str:
    below = path.relative_to(root) if path.is_relative_to(root) else path
    return normalised_name(below.as_posix())


def _subfolder_pairs(sources: Sequence[Any], classes: np.ndarray, sides: np.ndarray) -> Pairs:
    """At the highest level at which a class has enough subfolders."""
    by_class: dict[Hashable, dict[int, Path]] = defaultdict(dict)
    for index, source in enumerate(sources):
        if isinstance(source, Path):
            by_class[sides[index], classes[index]][index] = source.parent
    pairs = []
    for parents in by_class.values():
        top = min(len(parent.parts) for parent in parents.values())
        for depth in range(1, max(len(parent.parts) for parent in parents.values()) + 1):
            if len({parent.parts[:depth] for parent in parents.values()}) >= MIN_SUBFOLDERS:
                shared = len({parent.parts[:top] for parent in parents.values()}) == 1
                pairs += chained(
                    (index, parent.parts[:depth])
                    for index, parent in parents.items()
                    if not (shared and len(parent.parts) == top)  # Loose in the class's own folder.
                )
                break
    return pairs


def without_copies(corpus: Corpus) -> Corpus:
    """Drops the training side's exact copies of any other image, so that none can be on both sides
    of a split. One picture in two classes is used in neither."""
    conflicts = _conflicts(corpus) if corpus.policy.groups_related_images else set()
    seen: dict[str, object] = {}
    for split in [corpus.test, *corpus.outliers.values()]:
        if split:
            seen |= split.sources_by_identity
    cleaned: dict[str, Any] = {}
    for role, split in reversed(corpus.splits.items()):
        if split.is_in_memory:
            continue
        kept = []
        for index, (identity, source) in enumerate(
            zip(split.identities, split.sources, strict=True)
        ):
            if identity in conflicts:
                continue
            if role != "test" and identity in seen:
                corpus.findings.notes.append(
                    f"Skipped {source}: the same image as {seen[identity]}."
                )
            else:
                seen.setdefault(identity, source)
                kept.append(index)
        cleaned[role] = split[torch.tensor(kept, dtype=torch.int64)]
    return replace(corpus, **cleaned)


def _conflicts(corpus: Corpus) -> set[str]:
    sources_by_label: dict[str, dict[object, object]] = defaultdict(dict)
    for split in corpus.splits.values():
        if not split.is_in_memory:
            labels = (
                split.labels.tolist()
                if isinstance(split.labels, Tensor)
                else split.labels.identities
            )
            for identity, source, label in zip(
                split.identities, split.sources, labels, strict=True
            ):
                sources_by_label[identity].setdefault(label, source)
    conflicts = {key: sources for key, sources in sources_by_label.items() if len(sources) > 1}
    for sources in conflicts.values():
        listed = " and ".join(map(str, sources.values()))
        corpus.findings.notes.append(f"Skipped {listed}: one picture with conflicting labels.")
    return set(conflicts)
