"""Leaving out of new data what a saved model has seen."""

from collections.abc import Mapping

import torch

from ovnni.core.errors import OvnniError
from ovnni.core.image_set import ImageSet
from ovnni.data.split import Split


class AllSeenError(OvnniError):
    """No image is new to the model."""

    def __init__(self, message: str, images: Split) -> None:
        super().__init__(message)
        self.images = images


def unseen_part(split: Split, seen: Mapping[str, ImageSet], name: str, notes: list[str]) -> Split:
    """Less the images that the model has seen, and all that are in a group with one."""
    remaining, causes = split, []
    for what_they_did, images in seen.items():
        is_same = torch.from_numpy(images.contains(remaining.identities))
        in_seen_group = [images.contains(names).any() for names in remaining.declared_groups]
        is_copy = torch.from_numpy(images.has_originals_of(remaining.sketches)) & ~is_same
        is_linked = is_same | is_copy | torch.tensor(in_seen_group, dtype=torch.bool)
        groups = remaining.group_numbers
        is_related = torch.isin(groups, groups[is_linked]) & ~is_same & ~is_copy
        if count := int(is_same.sum()):
            causes.append(f"{count:,} that {what_they_did}")
        if count := int(is_copy.sum()):
            causes.append(f"{count:,} that look like copies of images that {what_they_did}")
        if count := int(is_related.sum()):
            causes.append(f"{count:,} in one group with images that {what_they_did}")
        remaining = remaining.where(~(is_same | is_copy | is_related))
    listed = ", and ".join(causes)
    if causes and not len(remaining):
        raise AllSeenError(
            f"All {len(split):,} images of {name} are left out: {listed}. Give images that are "
            "new to the model.",
            split,
        )
    if causes:
        notes.append(f"Of the {len(split):,} images of {name}, these are left out: {listed}.")
    return remaining
