"""Compare methods on your own `Dataset` and network factory, then load the model you want."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

import ovnni


def small_network(outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(0.2), nn.Linear(576, outputs)
    )


digits = load_digits()
images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
dataset = TensorDataset(images, torch.tensor(digits.target))

comparison = ovnni.compare(
    ovnni.from_datasets(dataset, classes=list("0123456789")),
    ["mcp", "mc_dropout", "ovnni"],
    network=small_network,
    recipe=ovnni.Recipe(epochs=5, batch_size=64, learning_rate=0.02),
    held_out=["5", "6", "7", "8", "9"],
    out="outputs/own_network",
)
print(f"AUROC: {comparison.value('ovnni', 'auroc', 'held_out'):.3f}")

# A model file holds no code, so whoever loads this one hands over the factory.
model = ovnni.load(
    "outputs/own_network/models/ovnni", code={"__main__:small_network": small_network}
)
prediction = model(images[:10])
for label, unknown in zip(prediction.label, prediction.unknown, strict=True):
    print("unknown" if unknown else model.classes[label], end=" ")
