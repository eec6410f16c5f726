"""Makes a job's training repeatable: seeds each epoch, saves the state now and then, and resumes.

Lightning's own checkpoints are pickles, and are not written atomically on every file system.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from math import isfinite
from typing import Any

from lightning import Callback, Trainer

from ovnni.core.seeds import derive_seed
from ovnni.store.members import DamagedEntryError, Entry, Store, read_entry
from ovnni.training.batches import Batches
from ovnni.training.optimisers import optimizer_tensors, restore_optimizer
from ovnni.training.pack_module import PackModule
from ovnni.training.plan import Job
from ovnni.training.watcher import Watcher
from ovnni.training.weight_moments import WeightMoments
from ovnni.training.weight_tracker import WeightTracker

LEAST_SECONDS_BETWEEN_SAVES = 30
MOST_SECONDS_BETWEEN_SAVES = 300
BYTES_SAVED_PER_SECOND = 2**20
"""Of training, which spaces out the saves of large networks."""
FIRST_EPOCHS = 2
"""These are saved in any case, and waited for, so that a full disk shows early."""


class EpochCheckpoint(Callback):
    def __init__(
        self,
        job: Job,
        module: PackModule,
        batches: Batches,
        tracker: WeightTracker | WeightMoments | None,
        store: Store,
        dataset: str,
        watcher: Watcher,
    ) -> None:
        self.job, self.module, self.batches, self.tracker = job, module, batches, tracker
        self.store, self.dataset, self.watcher = store, dataset, watcher
        self.path = store.resume_path(job.members)
        self.losses: list[dict[str, list[float]]] = []
        self.seconds = 0.0
        self.is_resumable = True
        self._saved_at = 0.0
        self._interval: float = LEAST_SECONDS_BETWEEN_SAVES
        self._writing: Future[None] | None = None
        self._optimizer_state: dict[str, Any] = {}

    def restore(self, trainer: Trainer) -> None:
        if not self.path.exists():
            return
        try:
            entry = read_entry(self.path)
        except DamagedEntryError as error:
            self.watcher.note(f"{error}, so {self.job.name} starts again.")
            return
        if reason := self.store.why_stale(self.job.members[0], entry.info):
            self.watcher.note(f"{self.job.name} starts again, since {reason}.")
            return
        self.module.pack.load_state_dict(entry.part("weights"))
        # Copies, since Windows cannot replace a file that is still mapped.
        self._optimizer_state = {k: v.clone() for k, v in entry.part("optimizer").items()}
        if self.tracker:
            self.tracker.tensors.update({k: v.clone() for k, v in entry.part("tracker").items()})
        self.losses, self.seconds = entry.info["losses"], entry.info["seconds"]
        self.batches.epoch = len(self.losses)
        self.module.steps_done = len(self.losses) * len(self.batches)
        epochs: Any = trainer.fit_loop.epoch_progress.current
        epochs.processed = epochs.completed = len(self.losses)
        self.watcher.note(f"Resuming {self.job.name} after epoch {len(self.losses)}.")

    def on_fit_start(self, *_: Any) -> None:
        if self.batches.shards > 1:
            # Some of smp's decoders have layers that they never call, and so may a user's network.
            architecture = self.job.members[0].blueprint.architecture
            may_skip = architecture.name == "smp" or bool(architecture.factory)
            self.module.share_batches(self.batches.shards, may_skip)

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        restore_optimizer(trainer.optimizers[0], self._optimizer_state)
        self._optimizer_state = {}

    def on_train_epoch_start(self, *_: Any) -> None:
        where = self.batches.epoch, self.batches.shard
        seeds = [derive_seed("dropout", *member.stream, *where) for member in self.job.members]
        self.module.pack.reseed(seeds)
        self._started = time.perf_counter()

    def on_train_batch_end(self, *_: Any) -> None:
        self.watcher.stepped()

    def on_train_epoch_end(self, trainer: Trainer, _: Any) -> None:
        module = self.module
        self.losses.append({name: module.mean_losses(name).tolist() for name in module.loss_sums})
        self.seconds += time.perf_counter() - self._started
        self.batches.epoch += 1
        is_early = len(self.losses) <= FIRST_EPOCHS
        is_due = is_early or self.seconds - self._saved_at >= self._interval
        if self.batches.shard == 0 and self.is_resumable and is_due:
            self._start_saving(trainer)
            if is_early:
                self.finish_saving()
        self.watcher.epoch_ended(self.job, len(self.losses), self.losses[-1])
        if not any(map(isfinite, self.losses[-1]["train_loss"])):
            trainer.should_stop = True

    def finish_saving(self) -> None:
        """Raises what went wrong with the file."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _start_saving(self, trainer: Trainer) -> None:
        """Training waits only for a copy in main memory, which a thread then writes."""
        self.finish_saving()
        parts = {
            "weights": self.module.pack.state_dict(),
            "optimizer": optimizer_tensors(trainer.optimizers[0]),
            "tracker": self.tracker.tensors if self.tracker else {},
        }
        info = {
            "name": self.job.name,
            "dataset": self.dataset,
            "members": [member.key for member in self.job.members],
            "losses": list(self.losses),
            "seconds": self.seconds,
            **self.store.origins(self.job.members[0]),
        }
        writer = ThreadPoolExecutor(1)
        self._writing = writer.submit(Entry.copied(parts, info).write, self.path)
        writer.shutdown(wait=False)

        size = sum(tensor.nbytes for part in parts.values() for tensor in part.values())
        interval = max(LEAST_SECONDS_BETWEEN_SAVES, size / BYTES_SAVED_PER_SECOND)
        self._saved_at, self._interval = self.seconds, min(interval, MOST_SECONDS_BETWEEN_SAVES)
