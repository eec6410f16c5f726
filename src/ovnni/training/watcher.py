"""How a run tells a console or a logger what it is doing."""

from collections.abc import Mapping, Sequence

from ovnni.core.progress import Progress
from ovnni.training.plan import Job, TrainingPlan


class Watcher(Progress):
    """Ignores everything."""

    def planned(self, plan: TrainingPlan) -> None:
        pass

    def job_started(self, job: Job, steps_done: int, steps: int, flops_after: float) -> None:
        """`flops_after` is the training that this device has left once `job` is done."""

    def stepped(self) -> None:
        pass

    def epoch_ended(self, job: Job, epoch: int, losses: Mapping[str, Sequence[float]]) -> None:
        """`losses` has a value for each member of the job."""

    def job_ended(self) -> None:
        pass
