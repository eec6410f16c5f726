"""Whether a corpus, as checked, can be split and trained on. Problems go to its findings."""

import torch

from ovnni.data.checks.census import label_counts
from ovnni.data.checks.files import some_of
from ovnni.data.corpus import Corpus


def check_sizes(corpus: Corpus, known: list[int], has_test: bool, is_development: bool) -> None:
    needed = 1  # To train on.
    if is_development:
        needed += 1
    if not has_test:
        needed += 1
    if corpus.validation is None:
        needed += 2
    train, problems = corpus.train, corpus.findings.problems
    names = {0: "The data set"}
    if not train.has_masks:
        names = {j: f"The class '{corpus.classes[j]}'" for j in known}
    for stratum, name in names.items():
        groups = train.group_numbers[train.strata == stratum]
        if len(groups) < needed:
            problem = (
                f"{name} has {len(groups)} usable training images; splitting it needs {needed}."
            )
            if not train.has_masks:
                problem += " If it is meant as outliers, name it in dataset.held_out."
            problems.append(problem)
        elif (count := len(groups.unique())) < needed:
            problems.append(
                f"{name} has {len(groups)} training images, but in only {count} groups of related "
                f"images; splitting it needs {needed}. Add images of other objects."
            )

    others = {"validation split": corpus.validation, "test split": corpus.test}
    others |= {f"outlier set '{name}'": split for name, split in corpus.outliers.items()}
    for name, split in others.items():
        least = 2 if split is corpus.validation else 1
        if split is not None and len(split) < least:
            problems.append(f"The {name} has {len(split)} usable images; it needs {least}.")


def check_doubtful_classes(corpus: Corpus) -> None:
    if corpus.doubts:
        counts = [label_counts(split, corpus) for split in corpus.splits.values()]
        for label, problem in corpus.doubts.items():
            if not any(of_split.by_class[label] for of_split in counts):
                corpus.findings.problems.append(problem)


def check_outliers(corpus: Corpus, known: list[int]) -> None:
    if not corpus.test:
        return
    is_known_class = torch.isin(corpus.test.strata, torch.tensor(known)) | corpus.test.has_masks
    known_sources = corpus.test.where(is_known_class).sources_by_identity
    for split in corpus.outliers.values():
        corpus.findings.problems += [
            f"The outlier {source} is the same image as the known {known_sources[identity]}."
            for identity, source in split.sources_by_identity.items()
            if identity in known_sources
        ]


def note_turned_images(corpus: Corpus) -> None:
    inspections = corpus.findings.inspections
    turned = [
        source for source, found in inspections.items() if found.was_turned and found.mask_digest
    ]
    if turned:
        corpus.findings.notes.append(
            "These images were turned upright as their EXIF tags say, so their masks must have "
            f"been drawn that way up: {some_of(turned, 20)}."
        )
