"""Each detector's formula on numbers worked out by hand, and the posteriors against oracles."""

from math import exp, log, sqrt

import pytest
import torch
from torch import nn, tensor
from torch.nn import functional as F

import fake_data
from ovnni.methods import METHODS
from ovnni.methods.laplace import fit_posterior
from ovnni.methods.reader import Rows
from ovnni.methods.swag import sample_weights
from ovnni.training.weight_moments import WeightMoments
from running import train

WEIGHT, BIAS = tensor([[1.0, 0], [0, 2]]), tensor([0.0, -1])
FEATURES = tensor([[2.0, 0], [4, 0], [0, 1], [0, 3]])
TRAIN = Rows(FEATURES @ WEIGHT.T + BIAS, FEATURES, tensor([0, 0, 1, 1]), lambda: (WEIGHT, BIAS))
"""The logits are (2, -1), (4, -1), (0, 1) and (0, 5), and the mean feature is (1.5, 1)."""


def energy(*logits):
    return log(sum(map(exp, logits)))


def certainty(name, features, train=TRAIN, **settings):
    detector = type(METHODS[name])(**settings)
    return detector.certainty(features @ WEIGHT.T + BIAS, features, **detector.fit(train))


# The query is (4, 3), of length 5, with the logits (4, 5).
@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("fdbd", {}, (5 - 4) / sqrt(5) / sqrt(2.5**2 + 2**2)),
        ("nci", {"alpha": 0.1}, 2 * 2 / sqrt(2.5**2 + 2**2) + 0.1 * 7),
        ("she", {}, 3 * 2),
        ("sml", {}, (5 - 3) / sqrt(8)),
        ("gen", {}, -log(2 * (exp(1) / (1 + exp(1)) ** 2) ** 0.1)),
        ("nnguide", {"k": 2}, energy(4, 5) * (0.8 * energy(4, -1) + 0.6 * energy(0, 5)) / 2),
        ("react", {"quantile": 6 / 7}, energy(3, 5)),
        ("scale", {"share": 0.5}, energy(4 * exp(7 / 4), 6 * exp(7 / 4) - 1)),
        ("ash", {"share": 0.5}, energy(4 * exp(7 / 4), -1)),
    ],
)
def test_the_formula(name, settings, expected):
    assert float(certainty(name, tensor([[4.0, 3]]), **settings)) == pytest.approx(expected, 1e-5)


def test_gen_tells_apart_probabilities_that_round_to_1():
    assert certainty("gen", tensor([[30.0, 0], [40, 0]])).diff() == pytest.approx(1, 1e-4)


def test_the_unit_length_distances_equal_the_textbooks():
    draws, labels = torch.manual_seed(0), torch.arange(60) % 2
    features = torch.randn(60, 2, generator=draws) + 2 * F.one_hot(labels)
    train, queries = Rows(features, features, labels, None), torch.randn(5, 2, generator=draws)
    unit = F.normalize(features).double()

    def squared(means, residuals):
        gaps = F.normalize(queries).double()[:, None] - means
        return (gaps @ torch.linalg.inv(residuals.T @ residuals / 60) * gaps).sum(2).amin(1).float()

    means = torch.stack([unit[labels == j].mean(0) for j in (0, 1)])
    nearest = squared(means, unit - means[labels])
    relative = squared(unit.mean(0, True), unit - unit.mean(0)) - nearest
    for name, expected in [
        ("mahalanobis_pp", -(nearest + 1e-3).log()),
        ("relative_mahalanobis", relative),
    ]:
        assert certainty(name, queries, train, shrinkage=0) == pytest.approx(expected, abs=1e-3)


def test_relative_distances_from_few_images_shrink_only_the_classes_covariance():
    draws, labels = torch.manual_seed(0), torch.arange(12) % 3
    features = (torch.randn(12, 40, generator=draws) + 5 * F.one_hot(labels, 40)).double()
    queries = torch.randn(5, 40, generator=draws).double()
    means = torch.stack([features[labels == j].mean(0) for j in range(3)])
    within = (features - means[labels]).T.cov(correction=0)
    within = 0.7 * within + 0.3 * within.diag().mean() * torch.eye(40)

    def squared(centres, covariance):
        gaps = queries[:, None] - centres
        return (gaps @ covariance.inverse() * gaps).sum(2).amin(1)

    to_all = squared(means.mean(0, True), within + means.T.cov(correction=0))
    detector = type(METHODS["relative_mahalanobis"])(shrinkage=0.3, unit_length=False)
    fitted = detector.fit(Rows(features, features.float(), labels, None))
    assert detector.certainty(queries, queries.float(), **fitted) == pytest.approx(
        (to_all - squared(means, within)).float(), abs=1e-3
    )


def test_laplace_inverts_the_kronecker_product_at_the_likeliest_prior():
    p, query = TRAIN.logits.double().softmax(1), tensor([4.0, 3]).double()
    hessians = sum(each.diag() - each.outer(each) for each in p)
    precision = torch.block_diag(hessians.kron((FEATURES.T @ FEATURES / 4).double()), hessians)
    priors = torch.logspace(-3, 2, 2000).double()[:, None, None] * torch.eye(6)
    evidence = priors.logdet() - (precision + priors).logdet() - priors[:, 0, 0] * (1 + 4 + 1)
    jacobian = torch.cat([torch.eye(2).kron(query[None]), torch.eye(2)], 1)
    expected = jacobian @ torch.linalg.inv(precision + priors[evidence.argmax()]) @ jacobian.T
    axes, spreads, of_bias = fit_posterior(TRAIN, 4)
    assert (query.float() @ axes).square() @ spreads + of_bias == pytest.approx(
        expected.diag().float(), 0.01
    )


def test_swags_samples_have_the_papers_covariance():
    layer, draws = nn.Linear(2, 1, bias=False), torch.manual_seed(0)
    path = torch.randn(30, 1, 2, generator=draws) @ tensor([[1.0, 1], [0, 0.5]]) + 100
    moments = WeightMoments(layer, 30, 30)
    for weight in path:
        layer.weight.data = weight
        moments.add_snapshot()
    deviations = (path - path.cumsum(0) / torch.arange(1, 31)[:, None, None])[-20:, 0]
    expected = (path[:, 0].var(0, correction=0).diag() + deviations.T @ deviations / 19) / 2
    samples = torch.cat([sample_weights(moments.tensors, draws)["weight"] for _ in range(3000)])
    assert samples.mean(0) == pytest.approx(path.mean(0)[0], abs=0.08)
    assert samples.T.cov().flatten() == pytest.approx(expected.flatten(), abs=0.1)


def test_a_detector_that_does_not_fit_the_network_is_refused_before_training(tmp_path):
    fake_data.write_tints(tmp_path / "pets", {"red": 8, "blue": 8})
    outcome = train(
        tmp_path,
        *("dataset=folder", "dataset.root=pets", "dataset.size=[16,16]", "trunk=none"),
        *("architecture=timm", "architecture.model=test_vit", "architecture.pretrained=false"),
        "method=[mcp,ash]",
        fails=True,
    )
    assert "ash needs features that are never negative" in outcome.text
    assert not list(tmp_path.glob("store/members/*"))
