"""An epoch of ten 784-200-200-10 members on all of MNIST, against the machine's matrix-product
rate and against torch-uncertainty, which has to be installed for that part."""

import argparse
from dataclasses import replace
from importlib.util import find_spec

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from ovnni.core.member import Architecture, Recipe
from ovnni.core.process import prepare_process
from ovnni.data.corpus import DataSettings
from ovnni.data.formats import mnist
from ovnni.data.splits.assembly import assemble
from ovnni.methods import Setup
from timing import machine, megabytes, seconds, train_afresh

MEMBERS, BATCH, EPOCHS = 10, 128, 2
# Forward, weight gradient and input gradient for each layer; the first needs no input gradient.
FLOPS_PER_EPOCH = 60_000 * MEMBERS * 2 * (2 * 784 * 200 + 3 * 200 * 200 + 3 * 200 * 10)


def product_rate() -> float:
    """Sustained for seconds, as an epoch is."""
    square, product = torch.randn(2, 2048, 2048)
    return (
        30
        * 2
        * 2048**3
        / seconds(lambda: [torch.mm(square, square, out=product) for _ in range(30)])
    )


def peer_epoch(**data: object) -> float:
    from torch_uncertainty import TUTrainer
    from torch_uncertainty.methods import deep_ensembles
    from torch_uncertainty.models.mlp import mlp
    from torch_uncertainty.routines import ClassificationRoutine
    from torch_uncertainty.transforms import RepeatTarget

    ensemble = deep_ensembles(mlp(784, 10, [200, 200], flatten_start_dim=1), MEMBERS)
    routine = ClassificationRoutine(
        ensemble,
        10,
        nn.CrossEntropyLoss(),
        is_ensemble=True,
        format_batch_fn=RepeatTarget(MEMBERS),
        optim_recipe=torch.optim.Adam(ensemble.parameters()),
    )
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = TUTrainer(
        accelerator="cpu", max_epochs=1, limit_val_batches=0, enable_model_summary=False, **quiet
    )
    return seconds(lambda: trainer.fit(routine, **data))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="data")
    data = parser.parse_args().data
    if has_peer := find_spec("torch_uncertainty"):
        from torch_uncertainty.datamodules import MNISTDataModule
    prepare_process()
    corpus = mnist.load(data, cache="")
    drawn = assemble(corpus, DataSettings()).training
    training = replace(drawn, train=corpus.train, validation=corpus.train.emptied())
    members = Setup(training, Architecture("mlp"), Recipe(EPOCHS, BATCH)).ensemble(MEMBERS)

    rates, times = [], []
    for _ in range(3):
        rates.append(product_rate())
        times.append(seconds(lambda: train_afresh(members, training, torch.device("cpu"))))
    limit, ours = FLOPS_PER_EPOCH / max(rates), min(times) / EPOCHS
    print(f"{machine()}\nmatrix-product limit: {limit:.2f} s an epoch")
    print(f"ovnni: {ours:.2f} s, {limit / ours:.0%} of that rate; peak memory {megabytes():.0f} MB")
    if has_peer:
        tensors = TensorDataset(corpus.train.images / 127.5 - 1, corpus.train.labels)
        feeds = {
            "its MNISTDataModule": {
                "datamodule": MNISTDataModule(data, BATCH, val_split=0, basic_augment=False)
            },
            "tensors in memory": {"train_dataloaders": DataLoader(tensors, BATCH, shuffle=True)},
        }
        for name, feed in feeds.items():
            theirs = peer_epoch(**feed)
            print(f"torch-uncertainty with {name}: {theirs:.1f} s, {theirs / ours:.1f} times ours")


if __name__ == "__main__":
    main()
