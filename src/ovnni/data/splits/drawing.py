"""Draws the splits that a corpus lacks, class by class."""

from collections import Counter, defaultdict
from math import ceil, log2
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ovnni.core.seeds import derive_seed, generator
from ovnni.data.images.listing import normalised_name
from ovnni.data.plan import Corpus
from ovnni.data.split import Split

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.2
"""Of the training images, half of it for calibration, and about MAX_VALIDATION images at most."""
MAX_VALIDATION = 5000


class Splits(NamedTuple):
    train: Split
    validation: Split
    calibration: Split
    test: Split


def four_splits(corpus: Corpus, seed: int) -> Splits:
    return _by_name(corpus, seed) if corpus.is_users else _by_position(corpus, seed)


def _by_name(corpus: Corpus, seed: int) -> Splits:
    """Each group's side follows from its own name, so other images can come and go."""
    train, validation, test = corpus.train, corpus.validation, corpus.test

    def divided(
        split: Split, share: float, purpose: str, least: int, left: int
    ) -> tuple[Split, Split]:
        taken = _drawn_groups(split, corpus, share, (purpose, seed), least, left)
        return _parted(split, taken)

    if test is None:
        test, train = divided(train, TEST_SHARE, "test", 1, 3 if validation is None else 1)
    if validation is None:
        halvings = max(0, ceil(log2(VALIDATION_SHARE * len(train) / MAX_VALIDATION)))
        validation, train = divided(train, VALIDATION_SHARE / 2**halvings, "validation", 2, 1)
    taken = _drawn_groups(validation, corpus, 0.5, ("calibration", seed), 0, 0)
    if taken.all() or not taken.any():
        groups = validation.group_numbers
        taken = (
            groups == groups[0]
            if (groups != groups[0]).any()
            else torch.arange(len(groups)) % 2 == 0
        )
    calibration, validation = _parted(validation, taken)
    return Splits(train, validation, calibration, test)


def _drawn_groups(
    split: Split, corpus: Corpus, share: float, stream: tuple[object, ...], least: int, left: int
) -> Tensor:
    """Which images are in groups whose draw is below `share`. So that small classes reach every
    split, each gives at least `least` groups and keeps at least `left`."""
    groups, strata = split.group_numbers.tolist(), split.strata.tolist()
    names: dict[int, str] = {}
    groups_of_class = defaultdict(set)
    for group, stratum, name in zip(groups, strata, _names(split, corpus), strict=True):
        names[group] = min(name, names.get(group, name))
        groups_of_class[stratum].add(group)
    draws = {group: derive_seed(*stream, name) / 2**56 for group, name in names.items()}
    taken = {group for group, draw in draws.items() if draw < share}
    ordered = [sorted(members, key=draws.__getitem__) for members in groups_of_class.values()]
    for members in ordered:
        taken.update(members[:least])
    for members in ordered:
        taken.difference_update(members[max(0, len(members) - left) :])
    return torch.tensor([group in taken for group in groups], dtype=torch.bool)


def _names(split: Split, corpus: Corpus) -> list[str]:
    """A file goes by its class and its name less the extension, so saving it again or moving the
    data set changes nothing. Namesakes add their folder, and other images go by their pixels."""
    if not all(isinstance(source, Path) for source in split.sources):
        return list(split.identities)
    classes = [""] * len(split) if split.has_masks else [corpus.classes[j] for j in split.strata]
    names = [f"{name}/{path.stem}" for name, path in zip(classes, split.sources, strict=True)]
    counts = Counter(names)
    return [
        normalised_name(name if counts[name] == 1 else f"{name}/{path.parent.name}")
        for name, path in zip(names, split.sources, strict=True)
    ]


def _by_position(corpus: Corpus, seed: int) -> Splits:
    """For the public data sets, which do not change: exact shares of each class."""
    train, validation, test = corpus.train, corpus.validation, corpus.test
    if test is None:
        test, train = _seeded_share(train, TEST_SHARE, 1, seed)
    if validation is None:
        share = min(VALIDATION_SHARE, MAX_VALIDATION / len(train))
        validation, train = _seeded_share(train, share, 2, seed)
    alternating = torch.cat(_shuffled(validation, seed))
    halves = [validation[alternating[start::2].sort().values] for start in (0, 1)]
    return Splits(train, halves[0], halves[1], test)


def fold_numbers(split: Split, folds: int) -> Tensor:
    """Each image's fold. A group stays whole, and each class's groups are dealt out in turn."""
    groups = split.group_numbers.tolist()
    fold_of_group: dict[int, int] = {}
    for index in torch.cat(indices_by_class(split)).tolist():
        fold_of_group.setdefault(groups[index], len(fold_of_group) % folds)
    return torch.tensor([fold_of_group[group] for group in groups])


def indices_by_class(split: Split) -> list[Tensor]:
    strata = split.strata
    return list(strata.argsort(stable=True).split(strata.unique(return_counts=True)[1].tolist()))


def _shuffled(split: Split, seed: int) -> list[Tensor]:
    order = generator("split", seed)
    return [each[torch.randperm(len(each), generator=order)] for each in indices_by_class(split)]


def _seeded_share(split: Split, share: float, at_least: int, seed: int) -> tuple[Split, Split]:
    taken = torch.zeros(len(split), dtype=torch.bool)
    for stratum in _shuffled(split, seed):
        taken[stratum[: max(at_least, round(share * len(stratum)))]] = True
    return _parted(split, taken)


def _parted(split: Split, taken: Tensor) -> tuple[Split, Split]:
    return split[taken.nonzero()[:, 0]], split[(~taken).nonzero()[:, 0]]
