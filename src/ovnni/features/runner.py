"""Runs networks over splits on one device. With a store, it loads members and caches features."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import TypeVar

import torch
from torch import Tensor, nn

from ovnni.core.labels import is_known, resize_labels
from ovnni.core.member import Member
from ovnni.core.prediction import as_rows
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.progress import Progress
from ovnni.core.seeds import generator, seeded
from ovnni.core.threads import read_ahead
from ovnni.core.transfer import to_device_async
from ovnni.data.split import Lazy, Split
from ovnni.features.cache import MAX_CACHED_POSITIONS, FeatureCache, Features
from ovnni.networks.factory import build, ready_to_score
from ovnni.networks.network import Memo, Network, Outputs, network_uses, remembering
from ovnni.store.members import Store

Name = TypeVar("Name")
Maps = tuple[Tensor, ...]
"""Tensors (B, ...) or (B, D, ...) on one grid."""
MIN_SAMPLES_PER_MASK = 50
MAX_MASKS = 8
"""In a batch, since they are held at their own size."""


@dataclass(frozen=True)
class Batch:
    indices: Tensor
    inputs: Tensor
    truth: Tensor | list[Tensor]
    cached: dict[Network, Outputs]
    shared: Collection[Network]

    on_done: Callable[[Tensor, Memo], None]

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Within this, no network runs twice on the inputs."""
        memo = Memo(self.inputs, self.shared, dict(self.cached))
        with remembering(memo):
            yield
        self.on_done(self.indices, memo)


@dataclass(frozen=True)
class Sample:
    """What was computed at N known images or positions: tensors (N,) or (N, D)."""

    values: Maps
    labels: Tensor


@dataclass
class Runner:
    device: torch.device
    store: Store | None = None
    workers: int = 0
    progress: Progress = field(default_factory=Progress)
    watched: Network | None = None
    """Its embeddings are kept as images pass, so that asking for them later costs no pass."""
    _embeddings: dict[str, Tensor] = field(default_factory=dict)
    _networks: dict[Member, Network] = field(default_factory=dict)
    _caches: dict[tuple[Member, Preprocessing], FeatureCache] = field(default_factory=dict)

    def network(self, member: Member) -> Network:
        """The same object each time, so that methods share it."""
        if member not in self._networks:
            trunk = self.network(member.trunk) if member.trunk else None
            network = Network(member.name, member.blueprint, self.stored_body(member), trunk)
            self._networks[member] = network.eval()
        return self._networks[member]

    def stored_body(self, member: Member) -> nn.Module:
        assert self.store
        with seeded():  # Building draws random numbers, which are not the caller's to lose.
            body = build(member.blueprint)
        body.load_state_dict(self.store.read(member).part("weights"))
        return ready_to_score(body, member.blueprint).requires_grad_(False).to(self.device)

    def features(self, trunk: Member, split: Split, preprocessing: Preprocessing) -> Features:
        """Only images that the store has not seen go through the trunk."""
        assert self.store
        cache = self._caches.setdefault(
            (trunk, preprocessing), FeatureCache(self.store, trunk, preprocessing, self.progress)
        )
        return cache.features(split, partial(self._computed_features, trunk, preprocessing))

    def batches(
        self,
        split: Split,
        preprocessing: Preprocessing,
        users: Iterable[nn.Module] = (),
        chunks: Sequence[Tensor] | None = None,
    ) -> Iterator[Batch]:
        """In order and normalised. `users` are the modules that will run on them, whose passes are
        shared and whose encoders' features come from the store."""
        if chunks is None:
            chunks = in_chunks(split, preprocessing)
        if not chunks:
            return
        uses = network_uses(users)
        shared = {
            network for network, count in uses.items() if count > 1 or network is self.watched
        }
        cached = {
            network: self.features(member, split, preprocessing)
            for member, network in list(self._networks.items())
            if network in uses and self._is_cached_whole(member)
        }
        workers = self.workers if isinstance(split.images, Lazy) else 0
        read = partial(_read, split, preprocessing)
        for chunk, (images, truth) in zip(chunks, read_ahead(read, chunks, workers), strict=True):
            outputs = {
                network: Outputs.of_encoder(features.of_images(chunk).to(self.device))
                for network, features in cached.items()
            }
            inputs = preprocessing.normalise(
                preprocessing.resize(to_device_async(images, self.device))
            )
            yield Batch(
                chunk, inputs, truth, outputs, shared, partial(self._note_embeddings, split)
            )

    @torch.no_grad()
    def sample(
        self,
        split: Split,
        preprocessing: Preprocessing,
        computations: Mapping[Name, Callable[[Tensor], Maps]],
        users: Iterable[nn.Module],
        most: int,
    ) -> dict[Name, Sample]:
        """Each computation at a seeded sample of about `most` known images or positions, from one
        pass over the split."""
        chosen, state = _chosen_images(split, most)
        samplers = {name: _Sampler(state, most / len(chosen)) for name in computations}
        for batch in self.batches(
            split, preprocessing, users, in_chunks(split, preprocessing, chosen)
        ):
            with batch.sharing():
                for name, compute in computations.items():
                    samplers[name].add(compute(batch.inputs), batch.truth)
        return {name: sampler.joined() for name, sampler in samplers.items()}

    def outputs(
        self,
        network: Network,
        split: Split,
        preprocessing: Preprocessing,
        indices: Tensor | None = None,
    ) -> Iterator[tuple[Tensor, Outputs]]:
        """Batch by batch, with their indices. Where its trunk is cached, no image is decoded."""
        chunks, encoder = in_chunks(split, preprocessing, indices), network.trunk or network
        trunk = next((m for m, loaded in self._networks.items() if loaded is encoder), None)
        if trunk is None or not self._is_cached_whole(trunk):
            for batch in self.batches(split, preprocessing, [network], chunks):
                with torch.no_grad(), batch.sharing():
                    outputs = network.outputs(batch.inputs)
                yield batch.indices, outputs
            return
        cached = self.features(trunk, split, preprocessing)
        for chunk in chunks:
            features = cached.of_images(chunk).to(self.device)
            with torch.no_grad():
                outputs = (
                    network.body_outputs(features)
                    if network.trunk
                    else Outputs.of_encoder(features)
                )
            yield chunk, outputs

    def sample_outputs(
        self,
        network: Network,
        split: Split,
        preprocessing: Preprocessing,
        compute: Callable[[Outputs], Maps],
        most: int,
    ) -> Sample:
        """`sample` for one network's outputs."""
        chosen, state = _chosen_images(split, most)
        sampler = _Sampler(state, most / len(chosen))
        for indices, outputs in self.outputs(network, split, preprocessing, chosen):
            sampler.add(compute(outputs), split.read_truth(indices))
        return sampler.joined()

    def embeddings(self, network: Network, split: Split, preprocessing: Preprocessing) -> Tensor:
        """(N, D) in half precision: each image's embedding, averaged over its positions."""
        known = self._embeddings if network is self.watched else {}
        missing = torch.tensor([i for i, each in enumerate(split.identities) if each not in known])
        for indices, outputs in self.outputs(network, split, preprocessing, missing):
            known.update(_by_identity(split, indices, outputs))
        return torch.stack([known[identity] for identity in split.identities])

    def _note_embeddings(self, split: Split, indices: Tensor, memo: Memo) -> None:
        if self.watched in memo.outputs and isinstance(split.images, Lazy):
            self._embeddings.update(_by_identity(split, indices, memo.outputs[self.watched]))

    def _is_cached_whole(self, member: Member) -> bool:
        is_encoder = member.blueprint.outputs == 0
        return is_encoder and prod(member.feature_shape[1:]) <= MAX_CACHED_POSITIONS

    def _computed_features(
        self, trunk: Member, preprocessing: Preprocessing, split: Split
    ) -> Iterator[Tensor]:
        network = self.network(trunk)
        steps = len(in_chunks(split, preprocessing))
        batches = self.batches(split, preprocessing, [network.trunk] if network.trunk else [])
        for batch in self.progress.track(batches, f"Features of {len(split):,} images", steps):
            with torch.no_grad(), batch.sharing():
                features = network.outputs(batch.inputs).features
            yield features


def in_chunks(
    split: Split, preprocessing: Preprocessing, indices: Tensor | None = None
) -> Sequence[Tensor]:
    """The indices of each batch."""
    indices = torch.arange(len(split)) if indices is None else indices
    size = min(preprocessing.batch_size, MAX_MASKS) if split.has_masks else preprocessing.batch_size
    return indices.split(size) if len(indices) else []


def _by_identity(split: Split, indices: Tensor, outputs: Outputs) -> dict[str, Tensor]:
    embedding = outputs.embedding.detach()
    pooled = embedding.flatten(2).mean(2) if embedding.ndim > 2 else embedding
    return dict(
        zip((split.identities[i] for i in indices.tolist()), pooled.half().cpu(), strict=True)
    )


def _read(
    split: Split, preprocessing: Preprocessing, indices: Tensor
) -> tuple[Tensor, Tensor | list[Tensor]]:
    return split.read_compact(indices, preprocessing), split.read_truth(indices)


def _chosen_images(split: Split, most: int) -> tuple[Tensor, Tensor]:
    """Their indices, and the state of the generator that drew them."""
    draws = generator("sample")
    count = max(1, most // MIN_SAMPLES_PER_MASK) if split.has_masks else most
    return torch.randperm(len(split), generator=draws)[:count].sort().values, draws.get_state()


class _Sampler:
    """Keeps up to `per_image` known positions for each image that it is shown."""

    def __init__(self, generator_state: Tensor, per_image: float) -> None:
        self.draws = torch.Generator().set_state(generator_state)
        self.per_image = per_image
        self.values: list[Maps] = []
        self.labels: list[Tensor] = []

    def add(self, maps: Maps, truth: Tensor | list[Tensor]) -> None:
        if truth[0].ndim:
            grid = tuple(maps[0].shape[-2:])
            labels = torch.cat([resize_labels(mask[None], grid) for mask in truth]).flatten().long()
        else:
            grid, labels = (), torch.as_tensor(truth).long()
        kept = is_known(labels).nonzero()[:, 0]
        quota = int(len(truth) * self.per_image + 1e-9)
        if len(kept) > quota:
            kept = kept[torch.randperm(len(kept), generator=self.draws)[:quota]]
        self.values.append(tuple(_rows(each, len(grid))[kept].cpu() for each in maps))
        self.labels.append(labels[kept])

    def joined(self) -> Sample:
        columns = zip(*self.values, strict=True)
        return Sample(tuple(torch.cat(column) for column in columns), torch.cat(self.labels))


def _rows(maps: Tensor, grid_axes: int) -> Tensor:
    has_channels = maps.ndim > 1 + grid_axes
    return as_rows(maps) if has_channels else maps.flatten()
