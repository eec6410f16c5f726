"""Trained networks and data on one device, with trunks' features cached in the store."""

import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from math import ceil, prod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ovnni.data.benchmark import Benchmark
from ovnni.data.loading import read_ahead
from ovnni.data.split import Lazy, Split
from ovnni.files import atomic_write, digest
from ovnni.labels import is_known, resize_labels
from ovnni.member import Member
from ovnni.networks.factory import build
from ovnni.networks.network import Memo, Network, remembering
from ovnni.seeds import generator, seeded
from ovnni.training.store import Store
from ovnni.training.watcher import Watcher

MAX_CACHED_POSITIONS = 2048
"""Larger feature maps are thinned to this for training, and computed afresh for evaluation."""


@dataclass(frozen=True)
class Batch:
    indices: Tensor
    inputs: Tensor
    truth: Tensor | list[Tensor]
    features: dict[Network, Tensor]

    def shared(self, networks: Collection[Network] = ()) -> AbstractContextManager[None]:
        """Within this, each trunk and each of `networks` runs at most once on the inputs."""
        return remembering(Memo(self.inputs, networks, dict(self.features)))


@dataclass
class Reader:
    benchmark: Benchmark
    store: Store
    device: torch.device
    workers: int = 0
    watcher: Watcher = field(default_factory=Watcher)
    _networks: dict[Member, Network] = field(default_factory=dict)
    _features: dict[str, Tensor] = field(default_factory=dict)

    def network(self, member: Member) -> Network:
        """The same object each time, so that methods share it."""
        if member not in self._networks:
            trunk = self.network(member.trunk) if member.trunk else None
            network = Network(member.name, member.blueprint, self.stored_body(member), trunk)
            self._networks[member] = network.eval()
        return self._networks[member]

    def stored_body(self, member: Member) -> nn.Module:
        with seeded():  # Building draws random numbers, which are not the caller's to lose.
            body = build(member.blueprint)
        body.load_state_dict(self.store.read(member).part("weights"))
        return body.requires_grad_(False).eval().to(self.device)

    def batches(
        self,
        split: Split,
        indices: Tensor | None = None,
        *,
        making: Member | None = None,
        only_through: Network | None = None,
    ) -> Iterator[Batch]:
        """In order, normalised, and with the features of the encoders in use. If the images go
        `only_through` one of those, they are not even read."""
        chunks = self.chunks(torch.arange(len(split)) if indices is None else indices)
        encoders = [m for m in self._networks if not m.blueprint.outputs and m != making]
        cached = {
            self.network(member): self.features(member, split)
            for member in encoders
            if prod(member.feature_shape[1:]) <= MAX_CACHED_POSITIONS
        }
        workers = self.workers if isinstance(split.images, Lazy) else 0
        read = partial(_read, split, only_through not in cached)
        for chunk, (images, truth) in zip(
            chunks, read_ahead(read, chunks, workers, self.device), strict=True
        ):
            inputs = self.benchmark.preprocessing.normalise(images.to(self.device))
            features = {n: all_[chunk].movedim(-1, 1).to(self.device) for n, all_ in cached.items()}
            yield Batch(chunk, inputs, truth, features)

    def chunks(self, indices: Tensor) -> Sequence[Tensor]:
        size = self.benchmark.preprocessing.batch_size
        return indices.split(size) if len(indices) else []

    @torch.no_grad()
    def sample(
        self,
        split: Split,
        compute: Callable[[Tensor], Tensor],
        most: int,
        *,
        shared: Collection[Network] = (),
        only_through: Network | None = None,
    ) -> tuple[Tensor, Tensor]:
        """`compute` maps inputs to (B, D, ...). Returns it at a seeded sample of the split's known
        images or positions, as (N, D) with N about `most` at most, and their labels (N,)."""
        draws = generator("sample")
        images = min(len(split), max(1, most // 50) if split.has_masks else most)
        chosen = torch.randperm(len(split), generator=draws)[:images].sort().values
        values, labels = [], []
        for batch in self.batches(split, chosen, only_through=only_through):
            with batch.shared(shared):
                computed = compute(batch.inputs).cpu()
            truth = batch.truth
            if split.has_masks:
                truth = [resize_labels(mask[None], computed.shape[2:]) for mask in truth]
            flat = (torch.cat(truth) if isinstance(truth, list) else truth).flatten().long()
            kept = is_known(flat).nonzero()[:, 0]
            if len(kept) > (quota := len(computed) * most // images):
                kept = kept[torch.randperm(len(kept), generator=draws)[:quota]]
            values.append(computed.movedim(1, -1).flatten(0, -2)[kept])
            labels.append(flat[kept])
        return torch.cat(values), torch.cat(labels)

    def features(self, member: Member, split: Split) -> Tensor:
        """(N, ..., D), mapped from a file in the store that is written on first use."""
        key = digest(member.key, split.images_digest, vars(self.benchmark.preprocessing))
        if key not in self._features:
            path = self.store.root / "features" / f"{key}.features"
            width, *grid = member.feature_shape
            shape = (len(split), *cached_grid(grid), width)
            if not _is_whole(path, shape):
                with self.store.locked([key]):
                    if not _is_whole(path, shape):
                        self._write_features(member, split, path)
            self._features[key] = torch.from_numpy(np.memmap(path, "<f4", "c", shape=shape))
        return self._features[key]

    @torch.no_grad()
    def _write_features(self, member: Member, split: Split, path: Path) -> None:
        if path.exists():
            self.watcher.note(f"The cached features {path} are damaged, and are computed again.")
        network, checksum = self.network(member), 0
        batches = self.batches(split, making=member)
        steps = len(self.chunks(torch.arange(len(split))))
        with atomic_write(path) as file:
            for batch in self.watcher.track(batches, f"Features of {len(split):,} images", steps):
                with batch.shared():
                    maps = network.features(batch.inputs)
                if maps.ndim == 4:
                    maps = F.interpolate(maps, cached_grid(maps.shape[2:]), mode="nearest-exact")
                content = maps.movedim(1, -1).cpu().numpy().astype("<f4").tobytes()
                checksum = zlib.crc32(content, checksum)
                file.write(content)
            file.write(checksum.to_bytes(4))


def _read(split: Split, with_images: bool, indices: Tensor) -> tuple[Tensor, Tensor | list[Tensor]]:
    images = split.read_images(indices) if with_images else torch.empty(len(indices), 1, 0, 0)
    return images, split.read_truth(indices)


def cached_grid(grid: Sequence[int]) -> list[int]:
    stride = ceil((prod(grid) / MAX_CACHED_POSITIONS) ** 0.5)
    return [max(1, side // stride) for side in grid]


def _is_whole(path: Path, shape: Sequence[int]) -> bool:
    left, checksum = 4 * prod(shape), 0
    if not path.exists() or path.stat().st_size != left + 4:
        return False
    with path.open("rb") as file:
        while content := file.read(min(left, 2**22)):
            checksum, left = zlib.crc32(content, checksum), left - len(content)
        return file.read() == checksum.to_bytes(4)
