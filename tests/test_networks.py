import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ovnni.core.errors import OvnniError
from ovnni.core.member import Architecture, Blueprint
from ovnni.networks.enet import Up
from ovnni.networks.factory import build, pretrained_scale, ready_to_score
from ovnni.networks.libraries import pooled_by_products
from ovnni.networks.network import Memo, Network, remembering, shared_networks


def built(name, shape, outputs=5, **options):
    return build(Blueprint(Architecture(name, options), shape, outputs))


def test_every_parameter_of_pspnet_gets_a_gradient_and_its_stride_is_8():
    torch.manual_seed(0)
    pspnet = built("smp", (3, 50, 66), model="pspnet", encoder="tu-resnet50.a1_in1k", dropout=0.1)
    for layer in pspnet.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.ones_(layer.weight)  # timm starts each residual branch switched off.
    logits = pspnet(torch.randn(2, 3, 50, 66))
    logits.square().mean().backward()
    assert logits.shape == (2, 5, 50, 66)
    assert [
        name for name, p in pspnet.named_parameters() if p.grad is None or not p.grad.any()
    ] == []
    assert pspnet.segmenter.encoder(torch.randn(1, 3, 64, 64))[-1].shape == (1, 2048, 8, 8)


def test_enet_has_the_papers_size_and_takes_odd_sides():
    enet = built("enet", (3, 45, 61), 11)
    assert 0.34e6 < sum(p.numel() for p in enet.parameters()) < 0.38e6
    assert enet(torch.randn(2, 3, 45, 61)).shape == (2, 11, 45, 61)


def test_enets_scatter_is_max_unpooling():
    up, inputs = Up(8, 4, 0).eval(), torch.randn(2, 8, 3, 5)
    _, indices = F.max_pool2d(torch.randn(2, 4, 6, 10), 2, return_indices=True)
    expected = torch.relu(up.branch(inputs) + F.max_unpool2d(up.skip(inputs), indices, 2))
    torch.testing.assert_close(up(inputs, indices), expected)


def test_the_cifar_resnet_keeps_its_resolution_through_the_stem():
    resnet = built("cifar_resnet", (3, 32, 32)).eval()
    assert resnet.forward_features(torch.randn(1, 3, 32, 32)).shape == (1, 2048, 4, 4)


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("smp", {"model": "unet", "encoder": "resnet18"}, (2, 5, 48, 80)),
        ("timm", {"model": "test_vit", "pretrained": True}, (2, 5)),
        ("encoder", {"model": "test_vit", "dense": True, "layers": [-2, -1]}, (2, 128, 3, 5)),
        (
            "encoder",
            {"library": "smp", "model": "resnet18", "dense": True, "layers": [-2, -1]},
            (2, 768, 3, 5),
        ),
    ],
)
def test_library_networks_build_by_name_without_a_download(name, options, shape):
    assert built(name, (3, 48, 80), **options)(torch.randn(2, 3, 48, 80)).shape == shape


@pytest.mark.parametrize("model", ["hf-hub:someone/resnet18", "local-dir:resnet18", "resnet1800"])
def test_only_registered_timm_names_are_taken(model):
    with pytest.raises(OvnniError, match="Unknown timm model"):
        built("timm", (3, 8, 8), model=model)


@pytest.mark.parametrize("order", [1, -1])
def test_a_trunk_runs_once_for_all_its_heads_and_features_keep_their_places(order):
    blueprint = Blueprint(Architecture("mlp", {"hidden": [6]}), (3,), 2)
    trunk, calls = Network("trunk", blueprint, build(blueprint)), []
    trunk.body.register_forward_hook(lambda *_: calls.append(1))
    networks = [trunk, *(Network("head", blueprint, built("mlp", (6,)), trunk) for _ in range(3))]
    inputs = torch.randn(2, 3, 4, 5)
    with remembering(Memo(inputs, shared_networks(networks))):
        for network in networks[::order]:
            network(inputs)
        assert len(calls) == 1
        trunk(inputs + 1)
        assert len(calls) == 2
    torch.testing.assert_close(
        networks[1].outputs(inputs).embedding[1, :, 2, 3], trunk.body.layers[:2](inputs[1, :, 2, 3])
    )


@pytest.mark.parametrize(
    ("name", "options"), [("mlp", {}), ("enet", {}), ("timm", {"model": "test_vit"})]
)
def test_the_last_layer_turns_features_into_logits(name, options):
    blueprint = Blueprint(Architecture(name, options), (3, 16, 32), 5)
    network = Network(name, blueprint, build(blueprint)).eval()
    logits, features, *_ = network.outputs(torch.randn(2, 3, 16, 32))
    coarse = F.avg_pool2d(logits, 2) if name == "enet" else logits
    mapped = F.linear(features.movedim(1, -1), *network.last_layer()).movedim(-1, 1)
    torch.testing.assert_close(mapped, coarse, rtol=1e-4, atol=1e-4)


def test_smps_own_encoders_get_their_own_statistics(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}')
    monkeypatch.setattr(
        "segmentation_models_pytorch.encoders.hf_hub_download", lambda *_, **__: "config.json"
    )
    architecture = Architecture("smp", {"encoder": "resnet34", "pretrained": True})
    assert pretrained_scale(architecture) == ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))


@pytest.mark.parametrize("size", [(1, 1), (3, 3), (6, 6), (2, 9)])
def test_pooling_for_apples_gpus_is_torchs_adaptive_pooling(size):
    maps = torch.randn(2, 3, 5, 13, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.adaptive_avg_pool2d(maps, size)
    torch.testing.assert_close(pooled_by_products(maps, size), expected)


@pytest.mark.parametrize("flatten", [torch.Tensor.view, torch.Tensor.reshape])
def test_a_users_network_scores_channels_last_only_if_it_can(flatten):
    class Own(torch.nn.Conv2d):
        def forward(self, images):
            return flatten(super().forward(images), len(images), -1)

    torch.manual_seed(0)
    network, images = Own(3, 4, 3), torch.randn(5, 3, 6, 6)
    expected = network(images)
    ready = ready_to_score(network, Blueprint(Architecture("own:Own", factory=Own), (3, 6, 6), 64))
    assert ready.weight.is_contiguous() == (flatten is torch.Tensor.view)
    torch.testing.assert_close(ready(images), expected)
