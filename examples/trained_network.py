"""Teach a network that you have already trained to say "unknown". Its weights stay as they are."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

import ovnni

digits = load_digits()
images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
labels = torch.tensor(digits.target)
known, others = TensorDataset(images[labels < 5], labels[labels < 5]), images[labels >= 5]
train, validation, test = (TensorDataset(*known[start::3]) for start in range(3))

torch.manual_seed(0)
network = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 5))
optimizer = torch.optim.Adam(network.parameters(), 0.01)
for _ in range(100):
    optimizer.zero_grad()
    nn.functional.cross_entropy(network(train[:][0]), train[:][1]).backward()
    optimizer.step()

# The threshold comes from `validation`, so that must be data the network has never seen.
data = ovnni.from_datasets(
    train, classes=list("01234"), validation=validation, test=test, outliers={"others": others}
)
comparison = ovnni.compare(
    data, ["mcp", "fast_ovnni", "ovnni_heads"], trained=network, out="outputs/trained_network"
)
model = comparison.predictor("fast_ovnni")
print(f"Called unknown: {model(others).unknown.float().mean():.0%} of the other digits")
