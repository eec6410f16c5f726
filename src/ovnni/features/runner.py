"""Runs networks over splits on one device. With a store, it loads members and caches features."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod

import torch
from torch import Tensor, nn

from ovnni.core.member import Member
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.progress import Progress
from ovnni.data.split import Split
from ovnni.features.batches import Batch, in_chunks, read_batches
from ovnni.features.cache import MAX_CACHED_POSITIONS, FeatureCache, Features
from ovnni.networks.factory import build_trained
from ovnni.networks.network import Network, Outputs, network_uses
from ovnni.store.members import Store


@dataclass(frozen=True)
class Runner:
    device: torch.device
    store: Store | None = None
    workers: int = 0
    progress: Progress = field(default_factory=Progress)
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
        body = build_trained(member.blueprint, self.store.read(member).part("weights"))
        return body.requires_grad_(False).to(self.device)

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
        shared = {network for network, count in uses.items() if count > 1}
        cached = {
            network: self.features(member, split, preprocessing)
            for member, network in list(self._networks.items())
            if network in uses and self._is_cached_whole(member)
        }
        for batch in read_batches(split, preprocessing, chunks, self.device, self.workers):
            outputs = {
                network: Outputs.of_encoder(features.of_images(batch.indices).to(self.device))
                for network, features in cached.items()
            }
            yield replace(batch, cached=outputs, shared=shared)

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
        outputs_of = network.body_outputs if network.trunk else Outputs.of_encoder
        for chunk in chunks:
            features = cached.of_images(chunk).to(self.device)
            with torch.no_grad():
                outputs = outputs_of(features)
            yield chunk, outputs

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
