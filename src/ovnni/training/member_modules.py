"""From a job's members to the LightningModule that trains them."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from ovnni.core.errors import OvnniError
from ovnni.core.member import Augmentation, Member
from ovnni.core.seeds import derive_seed, generator, seeded
from ovnni.networks.convnet import ConvNet
from ovnni.networks.encoder import Encoder
from ovnni.networks.factory import build
from ovnni.networks.initialisation import initialise
from ovnni.networks.mlp import Mlp
from ovnni.store.members import Store
from ovnni.training import modules
from ovnni.training.adaptation import TrunkAdapter
from ovnni.training.context import TrainingContext
from ovnni.training.pack_module import PackModule
from ovnni.training.plan import Job


def make_module(job: Job, context: TrainingContext) -> PackModule:
    """With its members' initial weights."""
    first = job.members[0]
    with seeded("initialiser", *first.stream):
        module = _module_for(job.members, context)
    module.blueprints = [member.blueprint for member in job.members]
    module.augmentation = Augmentation()  # The batches bring theirs, drawn repeatably.
    if first.allows_packing and isinstance(module.networks[0], Mlp):
        module.run_as_one()
    return module


def _module_for(members: Sequence[Member], context: TrainingContext) -> PackModule:
    first = members[0]
    data = context.data_of(first)
    recipe, objective = first.recipe, first.objective
    dtype = torch.float64 if recipe.precision == "float64" else torch.float32
    preprocessing = None if first.trunk else data.preprocessing
    module: PackModule
    if objective.kind == "regression":
        networks = [initial_network(member, context.store) for member in members]
        return modules.Regressor(networks, recipe, preprocessing).to(dtype)

    counts = data.class_counts.clamp(min=1).to(dtype)
    shares = counts / counts.sum()
    if first.adaptation:
        assert first.parent
        train = data.train
        pretrained = context.runner.features(first.parent, train, data.preprocessing)
        return TrunkAdapter(
            cast(Encoder, initial_network(first, context.store)),
            pretrained.of_images(torch.arange(len(train))),
            train.strata,
            shares,
            first.adaptation,
            recipe,
            data.preprocessing,
        )
    if _is_sine_classifier(first):
        return modules.SineEnsembleClassifier(
            [_built(member) for member in members],
            recipe,
            shares,
            preprocessing,
            init=[member.init for member in members],
            seeds=[derive_seed("init", *member.stream) for member in members],
        ).to(dtype)

    networks = [initial_network(member, context.store) for member in members]
    if objective.kind == "one_vs_all":
        module = modules.OneVsAllClassifier(
            networks,
            shares,
            recipe,
            preprocessing,
            positive_classes=[member.objective.classes for member in members],
            unlabelled_negative=objective.unlabelled_negative,
        )
    elif objective.kind == "confidence":
        assert first.parent
        classifier = context.runner.stored_body(first.parent)
        module = modules.ConfidenceRegressor(networks[0], classifier, recipe, preprocessing)
    elif len(networks) > 1:
        module = modules.EnsembleClassifier(networks, recipe, shares, preprocessing)
    else:
        module = modules.AllVsAllClassifier(networks[0], recipe, shares, preprocessing)
    return module.to(dtype)


def _is_sine_classifier(member: Member) -> bool:
    architecture = member.blueprint.architecture
    is_sine = not architecture.factory and architecture.options.get("activation") == "sine"
    return is_sine and member.objective.kind == "all_vs_all" and not member.parent


def _built(member: Member) -> nn.Module:
    with seeded("init", *member.stream):
        try:
            # An adapted trunk's parent has the pretrained weights.
            return build(member.blueprint, pretrained=not member.adaptation).train()
        except OSError as error:
            raise OvnniError(f"Could not fetch the pretrained weights: {error}") from error


def initial_network(member: Member, store: Store) -> nn.Module:
    body = _built(member)
    if isinstance(body, Mlp | ConvNet) and not member.blueprint.architecture.factory:
        initialise(body, member.init, generator("init", *member.stream))
    if member.parent and member.objective.kind != "confidence":
        _warm_start(body, store.read(member.parent).part("weights"))
    return body.double() if member.recipe.precision == "float64" else body


def _warm_start(body: nn.Module, parent: dict[str, Tensor]) -> None:
    """Takes all the parent's weights but the output layer's, whose shape differs."""
    shapes = {name: tensor.shape for name, tensor in body.state_dict().items()}
    fitting = {name: tensor for name, tensor in parent.items() if shapes.get(name) == tensor.shape}
    body.load_state_dict(fitting, strict=False)
