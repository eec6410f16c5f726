"""Each rule against a hand-computed value or an independent formula."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.covariance import LedoitWolf
from sklearn.svm import OneClassSVM
from torch import nn
from torch.nn import functional as F

from ovnni.errors import OvnniError
from ovnni.member import Architecture, Blueprint
from ovnni.methods.distances import class_means_and_whitening
from ovnni.methods.tradi import sample_weight
from ovnni.networks.network import Network
from ovnni.predictors import distances, logit_scores
from ovnni.predictors.disagreement import FLOOR, Entropy
from ovnni.predictors.ensemble import Ensemble
from ovnni.predictors.fast_ovnni import FastOvnni
from ovnni.predictors.mc_dropout import McDropout
from ovnni.predictors.ocsvm import OneClassSvm
from ovnni.predictors.odin import Odin
from ovnni.predictors.ovnni import equation_2
from ovnni.predictors.predictor import conformal_threshold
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
    assert Ensemble([nn.Identity()])(logits).certainty.tolist() == pytest.approx([20, 40, 200, 900])
    expected = [gap - math.log(2) for gap in (20, 40, 200, 900)]
    assert equation_2(logits, logits.log_softmax(1)).certainty.tolist() == pytest.approx(expected)


def test_ensembles_average_probabilities_and_split_their_entropy():
    members, inputs = [nn.Linear(4, 3) for _ in range(3)], 3 * torch.randn(6, 4)
    each = torch.stack([member(inputs).softmax(1) for member in members])
    torch.testing.assert_close(Ensemble(members)(inputs).certainty.sigmoid(), each.mean(0).amax(1))
    total = entropy(each.mean(0), axis=1)
    for is_mutual, nats in [(False, total), (True, total - entropy(each, axis=2).mean(0))]:
        found = (-Entropy(members, is_mutual)(inputs).certainty).exp() - FLOOR
        np.testing.assert_allclose(found, nats, atol=1e-5)


def test_max_logit_and_energy():
    logits = torch.tensor([[1.0, 3.0]]).log()
    assert float(logit_scores.MaxLogit(nn.Identity())(logits).certainty) == pytest.approx(
        math.log(3)
    )
    assert float(logit_scores.Energy(nn.Identity())(logits).certainty) == pytest.approx(math.log(4))


class BareDropout(nn.Linear):
    def forward(self, inputs):
        return super().forward(F.dropout(inputs, 0.5, self.training))


@pytest.mark.parametrize(
    "body", [BareDropout(4, 3), nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))]
)
def test_mc_dropout_drops_and_leaves_batch_norm_alone(body):
    inputs, before = 5 * torch.randn(6, 4), {k: v.clone() for k, v in body.state_dict().items()}
    sampled = McDropout(network(body), 8, 0)(inputs).certainty
    assert (sampled - Ensemble([body])(inputs).certainty).abs().max() > 0.1
    assert not torch.allclose(sampled, McDropout(network(body), 1, 0)(inputs).certainty)
    torch.testing.assert_close(McDropout(network(body), 8, 0)(inputs[4:]).certainty, sampled[4:])
    torch.testing.assert_close(body.state_dict(), before)


def test_mc_dropout_without_dropout_is_an_error():
    with pytest.raises(OvnniError, match="applies none"):
        McDropout(network(nn.Sequential(nn.Dropout(0), nn.Linear(4, 3))), 2, 0)(torch.ones(1, 4))


@pytest.mark.parametrize("temperature", [1, 1000])
def test_odin_moves_the_input_as_the_formula_for_a_linear_network_says(temperature):
    layer, inputs = nn.Linear(4, 3), 3 * torch.randn(9, 4)
    logits = layer(inputs)
    gradient = ((logits / temperature).softmax(1) - F.one_hot(logits.argmax(1), 3)) @ layer.weight
    expected = (layer(inputs - 0.1 * gradient.sign()).double() / temperature).softmax(1).amax(1)
    odin = Odin(network(layer), temperature, torch.tensor(0.1))
    with torch.inference_mode():
        scores = odin(inputs)
    torch.testing.assert_close(
        odin.confidence(scores.certainty.double()), expected, rtol=0, atol=2e-7
    )
    torch.testing.assert_close(scores.log_scores, logits.log_softmax(1))
    assert (
        scores.certainty > Odin(network(layer), temperature, torch.tensor(0.0))(inputs).certainty
    ).all()


def test_the_svm_rule_is_scikit_learns_decision_function():
    svm, queries = OneClassSVM(gamma=0.3, nu=0.2).fit(torch.randn(80, 3)), 2 * torch.randn(9, 3)
    fitted = (torch.tensor(each).float() for each in (svm.support_vectors_, svm.dual_coef_[0]))
    certainty = OneClassSvm(nn.Identity(), *fitted, 0.3)(queries).certainty
    np.testing.assert_allclose(certainty.exp(), svm.score_samples(queries), rtol=1e-4)


def test_mahalanobis_and_nearest_neighbours_equal_scipys_distances():
    labels = torch.arange(3000) % 3
    features, queries = (
        torch.randn(3000, 4) @ torch.randn(4, 4) + labels[:, None],
        3 * torch.randn(7, 4),
    )
    classifier = network(nn.Linear(4, 3))
    means, whitening = class_means_and_whitening(features, labels)
    precision = LedoitWolf(assume_centered=True).fit(features - means[labels]).precision_
    found = distances.Mahalanobis(classifier, means, whitening)(queries).certainty
    np.testing.assert_allclose(
        (-found).exp() - 1e-3,
        cdist(queries, means, "mahalanobis", VI=precision).min(1) ** 2,
        rtol=1e-3,
    )
    found = distances.NearestNeighbours(classifier, F.normalize(features), 5)(queries).certainty
    np.testing.assert_allclose(
        (-found).exp() - 1e-3, np.sort(cdist(queries, features, "cosine"))[:, 4], atol=1e-5
    )


def test_fast_ovnni_doubts_a_far_input_that_the_classifier_is_sure_of():
    layer = nn.Linear(3, 2, bias=False)
    layer.weight.copy_(torch.tensor([[5.0, 0, 5], [0, 5, 0]]))
    rule = FastOvnni(network(layer, 2), torch.eye(3)[:2, None].expand(2, 5, 3), 7, 20, False)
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


@pytest.mark.parametrize(
    ("count", "expected"), [(18, -math.inf), (19, 0), (38, 0), (39, 1), (99, 4)]
)
def test_the_conformal_rank(count, expected):
    assert conformal_threshold(torch.randperm(count).float(), 0.95) == expected


def test_the_conformal_threshold_keeps_the_promised_share_on_average():
    kept = [1 - conformal_threshold(torch.rand(39), 0.9) for _ in range(3000)]
    assert np.mean(kept) == pytest.approx(0.9, abs=0.003)
