"""Draws the splits that a corpus lacks, class by class."""

from collections import Counter, defaultdict
from math import ceil, log2
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ovnni.core.seeds import derive_seed, generator
from ovnni.data.corpus import Corpus, DataSettings
from ovnni.data.images.listing import normalised_name
from ovnni.data.split import Split

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.2
"""Of the training images, half of it for calibration, and about MAX_HELD_BACK images at most."""
MAX_HELD_BACK = 5000


class Splits(NamedTuple):
    train: Split
    validation: Split
    calibration: Split
    test: Split


def four_splits(corpus: Corpus, settings: DataSettings) -> Splits:
    """For development, the test images are set aside, and others take their place."""
    train, validation, test = corpus.train, corpus.validation, corpus.test
    by_name, seed = corpus.policy.splits_by_name, settings.split_seed

    def drawn(split: Split, share: float, role: str, least: int, left: int) -> tuple[Split, Split]:
        if by_name:
            return _parted(split, _drawn_groups(split, corpus, share, (role, seed), least, left))
        return _seeded_share(split, share, least, seed)

    def capped(share: float) -> float:
        """By halves for names, so that the share seldom changes as a data set grows."""
        excess = share * len(train) / MAX_HELD_BACK
        if by_name:
            return share / 2 ** max(0, ceil(log2(excess)))
        return min(share, MAX_HELD_BACK / len(train))

    to_keep = 1 if validation is not None else 3  # Groups, to train, validate and calibrate on.
    if test is None:
        test, train = drawn(train, TEST_SHARE, "test", 1, to_keep + settings.development)
    if settings.development and validation and len(validation.group_numbers.unique()) > 3:
        test, validation = drawn(validation, 0.5, "development", 1, 1)
    elif settings.development:
        test, train = drawn(train, capped(TEST_SHARE), "development", 1, to_keep)
    if validation is None:
        validation, train = drawn(train, capped(VALIDATION_SHARE), "validation", 2, 1)
    if by_name:
        calibration, validation = _halves_by_name(validation, corpus, seed)
    else:
        alternating = torch.cat(_shuffled(validation, seed))
        validation, calibration = (validation[alternating[n::2].sort().values] for n in (0, 1))
    return Splits(train, validation, calibration, test)


def _halves_by_name(split: Split, corpus: Corpus, seed: int) -> tuple[Split, Split]:
    """A class of two groups or more is in both. A single group goes to the first."""
    taken = _drawn_groups(split, corpus, 0.5, ("calibration", seed), 1, 1)
    if not taken.any():
        taken = torch.isin(split.group_numbers, split.group_numbers.unique()[::2])
    return _parted(split, taken)


def _drawn_groups(
    split: Split, corpus: Corpus, share: float, stream: tuple[object, ...], least: int, left: int
) -> Tensor:
    """Which images are in groups whose draw is below `share`. A group's draw follows from its own
    name, so other images can come and go. So that small classes reach every split, each gives at
    least `least` groups and keeps at least `left`."""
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
    return [rows[torch.randperm(len(rows), generator=order)] for rows in indices_by_class(split)]


def _seeded_share(split: Split, share: float, at_least: int, seed: int) -> tuple[Split, Split]:
    taken = torch.zeros(len(split), dtype=torch.bool)
    for stratum in _shuffled(split, seed):
        taken[stratum[: max(at_least, round(share * len(stratum)))]] = True
    return _parted(split, taken)


def _parted(split: Split, taken: Tensor) -> tuple[Split, Split]:
    return split.where(taken), split.where(~taken)
