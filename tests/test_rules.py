"""Each rule against a hand-computed value or an independent formula."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.covariance import LedoitWolf, ShrunkCovariance, shrunk_covariance
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import OneClassSVM
from torch import nn
from torch.nn import functional as F

from ovnni.core.errors import OvnniError
from ovnni.core.member import Architecture, Blueprint
from ovnni.methods.detectors.energy import Energy
from ovnni.methods.detectors.knn import NearestNeighbours
from ovnni.methods.detectors.mahalanobis import Mahalanobis, class_means_and_whitening
from ovnni.methods.detectors.max_logit import MaxLogit
from ovnni.methods.detectors.ocsvm import OneClassSvm
from ovnni.methods.detectors.vim import Vim
from ovnni.methods.ensembles import FLOOR, EnsembleRule, EntropyRule
from ovnni.methods.evidence import Evidence, Weights, fit_regression, kernel
from ovnni.methods.fast_ovnni import FastOvnniRule
from ovnni.methods.kernel_ovnni import shared_among_alike
from ovnni.methods.mc_dropout import McDropoutRule
from ovnni.methods.odin import OdinRule
from ovnni.methods.ovnni import equation_2
from ovnni.methods.reader import Rows
from ovnni.methods.tradi import sample_weight
from ovnni.networks.network import Network
from ovnni.training.weight_tracker import WeightTracker


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def network(body, outputs=3):
    return Network("test", Blueprint(Architecture("test"), (4,), outputs), body).eval()


def test_equation_2_matches_a_hand_computed_value():
    one_vs_all = torch.tensor([[0.2, 0.9, 0.5]]).logit()
    scores = equation_2(one_vs_all, torch.tensor([[0.6, 0.3, 0.1]]).log())
    assert scores.log_scores.exp()[0].tolist() == pytest.approx([0.12, 0.27, 0.05])
    assert float(scores.certainty.sigmoid()) == pytest.approx(0.27)


def test_certainty_keeps_rising_where_a_float32_softmax_is_one():
    logits = torch.tensor([[gap, 0.0] for gap in (20, 40, 200, 900)])
    assert EnsembleRule([nn.Identity()])(logits).certainty.tolist() == pytest.approx(
        [20, 40, 200, 900]
    )
    expected = [gap - math.log(2) for gap in (20, 40, 200, 900)]
    assert equation_2(logits, logits.log_softmax(1)).certainty.tolist() == pytest.approx(expected)


def test_ensembles_average_probabilities_and_split_their_entropy():
    members, inputs = [nn.Linear(4, 3) for _ in range(3)], 3 * torch.randn(6, 4)
    each = torch.stack([member(inputs).softmax(1) for member in members])
    torch.testing.assert_close(
        EnsembleRule(members)(inputs).certainty.sigmoid(), each.mean(0).amax(1)
    )
    total = entropy(each.mean(0), axis=1)
    for is_mutual, nats in [(False, total), (True, total - entropy(each, axis=2).mean(0))]:
        found = (-EntropyRule(members, is_mutual)(inputs).certainty).exp() - FLOOR
        np.testing.assert_allclose(found, nats, atol=1e-5)


def test_max_logit_and_energy():
    logits = torch.tensor([[1.0, 3.0]]).log()
    assert float(MaxLogit.certainty(logits, None)) == pytest.approx(math.log(3))
    assert float(Energy.certainty(logits, None)) == pytest.approx(math.log(4))


class BareDropout(nn.Linear):
    def forward(self, inputs):
        return super().forward(F.dropout(inputs, 0.5, self.training))


@pytest.mark.parametrize(
    "body", [BareDropout(4, 3), nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))]
)
def test_mc_dropout_drops_and_leaves_batch_norm_alone(body):
    inputs, before = 5 * torch.randn(6, 4), {k: v.clone() for k, v in body.state_dict().items()}
    sampled = McDropoutRule(network(body), 8, 0)(inputs).certainty
    assert (sampled - EnsembleRule([body])(inputs).certainty).abs().max() > 0.1
    assert not torch.allclose(sampled, McDropoutRule(network(body), 1, 0)(inputs).certainty)
    torch.testing.assert_close(
        McDropoutRule(network(body), 8, 0)(inputs[4:]).certainty, sampled[4:]
    )
    torch.testing.assert_close(body.state_dict(), before)


def test_mc_dropout_without_dropout_is_an_error():
    with pytest.raises(OvnniError, match="applies none"):
        McDropoutRule(network(nn.Sequential(nn.Dropout(0), nn.Linear(4, 3))), 2, 0)(
            torch.ones(1, 4)
        )


@pytest.mark.parametrize("temperature", [1, 1000])
def test_odin_moves_the_input_as_the_formula_for_a_linear_network_says(temperature):
    layer, inputs = nn.Linear(4, 3), 3 * torch.randn(9, 4)
    logits = layer(inputs)
    gradient = ((logits / temperature).softmax(1) - F.one_hot(logits.argmax(1), 3)) @ layer.weight
    expected = (layer(inputs - 0.1 * gradient.sign()).double() / temperature).softmax(1).amax(1)
    odin = OdinRule(network(layer), temperature, torch.tensor(0.1))
    with torch.inference_mode():
        scores = odin(inputs)
    torch.testing.assert_close(
        odin.confidence(scores.certainty.double()), expected, rtol=0, atol=2e-7
    )
    torch.testing.assert_close(scores.log_scores, logits.log_softmax(1))
    assert (
        scores.certainty
        > OdinRule(network(layer), temperature, torch.tensor(0.0))(inputs).certainty
    ).all()


def test_the_svm_rule_is_scikit_learns_decision_function():
    svm, queries = OneClassSVM(gamma=0.3, nu=0.2).fit(torch.randn(80, 3)), 2 * torch.randn(9, 3)
    fitted = (torch.tensor(each).float() for each in (svm.support_vectors_, svm.dual_coef_[0]))
    certainty = OneClassSvm.certainty(queries, None, *fitted, 0.3)
    np.testing.assert_allclose(certainty.exp(), svm.score_samples(queries), rtol=1e-4)


def test_mahalanobis_and_nearest_neighbours_equal_scipys_distances():
    labels = torch.arange(3000) % 3
    features, queries = (
        torch.randn(3000, 4) @ torch.randn(4, 4) + labels[:, None],
        3 * torch.randn(7, 4),
    )
    means, whitening = class_means_and_whitening(features, labels)
    precision = LedoitWolf(assume_centered=True).fit(features - means[labels]).precision_
    found = Mahalanobis.certainty(None, queries, means, whitening)
    np.testing.assert_allclose(
        (-found).exp() - 1e-3,
        cdist(queries, means, "mahalanobis", VI=precision).min(1) ** 2,
        rtol=1e-3,
    )
    found = NearestNeighbours.certainty(None, queries, F.normalize(features), 5)
    np.testing.assert_allclose(
        (-found).exp() - 1e-3, np.sort(cdist(queries, features, "cosine"))[:, 4], atol=1e-5
    )


def test_vim_matches_a_hand_computed_value():
    weight, bias = torch.tensor([[1.0, 0], [0, 2]]), torch.tensor([-1.0, -2])
    features = 1 + torch.tensor([[4, 0.5], [4, -0.5]])  # Around the origin (1, 1), mostly along x.
    rows = Rows(features @ weight.T + bias, features, torch.zeros(2), lambda: (weight, bias))
    query = torch.tensor([[1.0, 4]])
    certainty = Vim.certainty(query @ weight.T + bias, query, **Vim().fit(rows))
    assert float(certainty) == pytest.approx(math.log(1 + math.exp(6)) - 4 / 0.5 * 3, abs=1e-4)


def test_fast_ovnni_doubts_a_far_input_that_the_classifier_is_sure_of():
    layer = nn.Linear(3, 2, bias=False)
    layer.weight.copy_(torch.tensor([[5.0, 0, 5], [0, 5, 0]]))
    rule = FastOvnniRule(network(layer, 2), torch.eye(3)[:2, None].expand(2, 5, 3), 7, 20, False)
    near, far = rule(torch.tensor([[1.0, 0, 0], [0, 0, 1]])).certainty.sigmoid().tolist()
    sure = 1 / (1 + math.exp(-5))
    assert near == pytest.approx(sure)
    assert far == pytest.approx(sure / (1 + math.exp(20 - 5 + 7 * math.log(1.001))), rel=1e-3)


def test_tradi_follows_its_two_kalman_filters():
    body = nn.Sequential(nn.Linear(2, 1, bias=False), nn.BatchNorm1d(1))
    weight = body[0].weight.copy_(torch.tensor([[1.0, 3.0]]))
    tracker = WeightTracker(body)
    tracker.rate, weight.grad = 0.1, torch.tensor([[2.0, 0.0]])
    weight[0, 0] = 0.5
    tracker.on_train_batch_end()
    mean_gain, variance_gain = 1.0001 / 11.0001, 1.00005 / 11.00005
    mean = (1 - mean_gain) * (1 - 0.2) + mean_gain * 0.5
    variance = (1 - variance_gain) * (1 + 0.2**2) + variance_gain * (0.5 - mean) ** 2
    assert set(tracker.tensors) == {"uncertainty", "mean.0.weight", "variance.0.weight"}
    assert float(tracker.tensors["mean.0.weight"][0, 0]) == pytest.approx(mean)
    assert float(tracker.tensors["variance.0.weight"][0, 0]) == pytest.approx(variance)


def test_tradi_samples_have_the_tracked_mean_and_variance():
    weight, draws = torch.randn(20), torch.Generator().manual_seed(0)
    samples = torch.stack(
        [sample_weight(weight, weight + 1, torch.full((20,), 4.0), draws) for _ in range(1500)]
    )
    assert float((samples - weight).mean()) == pytest.approx(1, abs=0.05)
    assert float(samples.var(0).mean()) == pytest.approx(4, rel=0.1)


def test_the_kernel_regression_is_scikit_learns_and_shrinkage_its_formula():
    features, labels, queries = torch.randn(12, 40), torch.arange(12) % 3, torch.randn(5, 40)
    coefficients, gamma = fit_regression(features, labels, 3)
    oracle = KernelRidge(alpha=0.02, kernel="rbf", gamma=gamma).fit(features, F.one_hot(labels))
    np.testing.assert_allclose(
        kernel(queries, features, gamma) @ coefficients, oracle.predict(queries), atol=1e-4
    )
    means, whitening = class_means_and_whitening(features, labels, 0.2)
    shrunk = ShrunkCovariance(shrinkage=0.2, assume_centered=True).fit(features - means[labels])
    np.testing.assert_allclose(whitening @ whitening.T, shrunk.precision_, atol=1e-3)


def test_positions_that_look_alike_share_their_values():
    features = torch.tensor([[3.0, 0], [1, 0], [0, 2], [-1, 0]]).T.reshape(1, 2, 2, 2)
    shared = shared_among_alike(torch.tensor([[[[0.0, 4], [7, -5]]]]), features)
    assert shared.flatten().tolist() == pytest.approx([2, 2, 7, -5], abs=2e-3)


def test_the_evidences_distances_are_scipys():
    draws, labels = torch.manual_seed(0), torch.tensor([0] * 30 + [1] * 10 + [3] * 20)
    features = torch.randn(60, 5, generator=draws) + 2 * torch.randn(4, 5, generator=draws)[labels]
    queries = 3 * torch.randn(7, 5, generator=draws)
    means = torch.stack([features[labels == label].mean(0) for label in labels])
    within = shrunk_covariance(np.cov((features - means).T, bias=True), 0.2)
    total = within + np.cov(means.T, bias=True)
    nearest, to_all = (
        cdist(queries, centres, "mahalanobis", VI=np.linalg.inv(covariance)).min(1) ** 2
        for centres, covariance in [(means, within), (features.mean(0, keepdim=True), total)]
    )
    rows = Rows(features, features, labels, None)
    evidence = Evidence.fitted(rows, torch.arange(60), 4, Weights(0, 2, 3)).of(queries)
    expected = -2 * np.log(nearest) - 3 * np.log(nearest / to_all)
    assert evidence[:, 0].tolist() == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("rows", [7, 11, 12, 40])
@pytest.mark.parametrize("shrinkage", [0.01, 0.2])
def test_the_whitening_inverts_the_shrunk_covariance_of_few_rows_or_many(rows, shrinkage):
    features, labels = torch.randn(rows, 12, generator=torch.manual_seed(0)), torch.arange(rows) % 3
    means, whitening = class_means_and_whitening(features, labels, shrinkage)
    covariance = shrunk_covariance(np.cov((features - means[labels]).T, bias=True), shrinkage)
    assert (whitening @ whitening.T).numpy() @ covariance == pytest.approx(np.eye(12), abs=1e-3)
