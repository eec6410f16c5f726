"""Related images, which must stay on one side of every split."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ovnni.core.errors import OvnniError
from ovnni.data.checks.near_copies import Thumbnails
from ovnni.data.images.listing import normalised_name
from ovnni.data.plan import Corpus
from ovnni.data.split import Split
from ovnni.data.splits.look_alikes import look_alike_pairs
from ovnni.data.splits.pairs import Pairs, chained, components

MIN_SUBFOLDERS = 5
"""A class with fewer could not be split by them."""


def with_groups(corpus: Corpus, thumbnails: Thumbnails | None) -> Corpus:
    """Each image gets its group. Where one spans the user's own splits, the images on the training
    side are dropped."""
    splits = {role: split for role, split in corpus.splits.items() if len(split)}
    if not splits:
        return corpus
    sources = [source for split in splits.values() for source in split.sources]
    classes = torch.cat([split.strata for split in splits.values()]).numpy()
    sides = np.repeat(np.arange(len(splits)), [len(split) for split in splits.values()])

    pairs = _named_pairs(corpus, sources, classes, sides)
    pairs += _subfolder_pairs(corpus, sources, classes, sides)
    if thumbnails:
        pairs += look_alike_pairs(corpus.findings, thumbnails, sources, classes, sides)
    groups = components(len(sources), pairs)

    last_of_group = dict(zip(groups.tolist(), range(len(sources)), strict=True))
    grouped = {}
    for side, (role, split) in enumerate(splits.items()):
        kept = []
        for position, index in enumerate(np.flatnonzero(sides == side)):
            relative = last_of_group[groups[index]]
            if sides[relative] == side:
                kept.append(position)
            else:
                corpus.findings.notes.append(
                    f"Skipped {sources[index]}: a near-copy of {sources[relative]}, or in one "
                    "group with it."
                )
        labelled = replace(split, groups=torch.from_numpy(groups[sides == side]))
        grouped[role] = labelled[torch.tensor(kept, dtype=torch.int64)]
    return replace(corpus, **grouped)  # type: ignore[arg-type]


def group_names(pattern: str, root: Path, paths: Iterable[Path]) -> dict[Path, str]:
    """What the pattern's parentheses, or else all of it, match in each path below the root."""
    try:
        compiled = re.compile(str(pattern))
    except re.error as error:
        raise OvnniError(f"dataset.group is not a regular expression: {error}.") from error
    names, example = {}, ""
    for path in paths:
        below = path.relative_to(root) if path.is_relative_to(root) else path
        example = normalised_name(below.as_posix())
        if match := compiled.search(example):
            names[path] = repr(match.groups() or match[0])
    if example and not names:
        raise OvnniError(f"dataset.group='{pattern}' matches no path. They look like {example}.")
    return names


def _named_pairs(
    corpus: Corpus, sources: Sequence[Any], classes: np.ndarray, sides: np.ndarray
) -> Pairs:
    """A name joins images of any class within a split. Across the user's own splits it does so only
    within a class, since classes often number their groups each from 1."""
    pairs = []
    for names in corpus.group_names:
        named = [(index, names[each]) for index, each in enumerate(sources) if each in names]
        pairs += chained((index, (name, sides[index])) for index, name in named)
        pairs += chained((index, (name, classes[index])) for index, name in named)
    return pairs


def _subfolder_pairs(
    corpus: Corpus, sources: Sequence[Any], classes: np.ndarray, sides: np.ndarray
) -> Pairs:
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
    conflicts = _conflicts(corpus) if corpus.is_users else set()
    seen: dict[str, object] = {}
    for split in [corpus.test, *corpus.outliers.values()]:
        if split:
            seen |= sources_by_identity(split)
    cleaned = {}
    for role, split in reversed(corpus.splits.items()):
        if isinstance(split.images, Tensor):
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
    return replace(corpus, **cleaned)  # type: ignore[arg-type]


def sources_by_identity(split: Split) -> Mapping[str, object]:
    if isinstance(split.images, Tensor):
        return {}
    return dict(zip(split.identities, split.sources, strict=True))


def _conflicts(corpus: Corpus) -> set[str]:
    sources_by_label: dict[str, dict[object, object]] = defaultdict(dict)
    for split in corpus.splits.values():
        if not isinstance(split.images, Tensor):
            labels = (
                split.labels.tolist() if isinstance(split.labels, Tensor) else split.labels.digests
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
