"""Saves a job's state after each epoch and takes it up again.

Lightning's own checkpoints are pickles, and are not written atomically on every file system.
"""

import time
from math import isfinite
from typing import Any

from lightning import Callback, Trainer

from ovnni.training.modules import MemberModule
from ovnni.training.optimisers import optimizer_tensors, restore_optimizer
from ovnni.training.plan import Job
from ovnni.training.reader import Reader
from ovnni.training.store import DamagedEntryError, read_entry, write_entry
from ovnni.training.weight_tracker import WeightTracker


class EpochCheckpoint(Callback):
    def __init__(
        self,
        job: Job,
        module: MemberModule,
        tracker: WeightTracker | None,
        reader: Reader,
    ) -> None:
        self.job, self.module, self.tracker = job, module, tracker
        self.watcher, self.dataset = reader.watcher, reader.benchmark.name
        self.path = reader.store.resume_path(job.members)
        self.losses: list[dict[str, list[float]]] = []
        self.seconds = 0.0
        self._optimizer_state: dict[str, Any] = {}

    def restore(self) -> None:
        if not self.path.exists():
            return
        try:
            entry = read_entry(self.path)
        except DamagedEntryError as error:
            self.watcher.note(f"{error}, so {self.job.name} starts again.")
            return
        self.module.pack.load_state_dict(entry.part("weights"))
        self._optimizer_state = entry.part("optimizer")
        if self.tracker:
            self.tracker.tensors.update({k: v.clone() for k, v in entry.part("tracker").items()})
        self.losses, self.seconds = entry.info["losses"], entry.info["seconds"]
        self.module.batches.epoch = len(self.losses)
        self.watcher.note(f"Resuming {self.job.name} after epoch {len(self.losses)}.")

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        restore_optimizer(trainer.optimizers[0], self._optimizer_state)

    def on_train_epoch_start(self, *_: Any) -> None:
        self._started = time.perf_counter()

    def on_train_batch_end(self, *_: Any) -> None:
        self.watcher.stepped()

    def on_train_epoch_end(self, trainer: Trainer, _: Any) -> None:
        module = self.module
        self.losses.append(module.epoch_losses())
        self.seconds += time.perf_counter() - self._started
        module.batches.epoch += 1
        if module.batches.shard == 0:
            parts = {
                "weights": module.pack.state_dict(),
                "optimizer": optimizer_tensors(trainer.optimizers[0]),
                "tracker": self.tracker.tensors if self.tracker else {},
            }
            keys = [member.key for member in self.job.members]
            info = {"members": keys, "losses": self.losses, "seconds": self.seconds}
            write_entry(self.path, parts, {"name": self.job.name, "dataset": self.dataset, **info})
        self.watcher.epoch_ended(self.job, len(self.losses), self.losses[-1])
        trainer.should_stop = not any(map(isfinite, self.losses[-1]["train_loss"]))
