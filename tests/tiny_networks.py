import signal

from lightning import Callback
from torch import distributed, nn

from ovnni.devices import watchdog


def segmenter(outputs):
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, outputs, 1))


def strided_segmenter(outputs):
    layers = nn.Conv2d(3, 6, 2, stride=2), nn.ReLU(), nn.Dropout2d(0.1)
    return nn.Sequential(*layers, nn.ConvTranspose2d(6, outputs, 2, stride=2))


class KillsTheSecondRank(Callback):
    def on_train_start(self, *_):
        watchdog.GRACE_SECONDS = 1  # The first rank is busy, and will not notice by itself.

    def on_train_epoch_end(self, *_):
        if distributed.get_rank() == 1:
            signal.raise_signal(signal.SIGKILL)
