"""Against a real Slurm. tests/with_slurm.sh starts one and runs these."""

import subprocess
import time

import pytest

from ovnni.store.members import Store, read_info
from running import PATIENCE, TINY, finish, start, stored_members, train, train_in_subprocess

pytestmark = pytest.mark.slurm
# A cancelled job goes on until it is killed, so a member must train for longer than KillWait.
RUN = (
    *("architecture=convnet", "architecture.margin=0", "dataset.held_out=[3,4,5,6,7,8,9]"),
    *("recipe.epochs=300", "method=[ovnni]", "bootstrap=5"),
)
ON_SLURM = "parallel=slurm", "slurm.gpus_per_node=0", "slurm.cpus_per_task=1", "slurm.time=20"


def task_midway(top, member, process):
    """The array task that is training `member`, once it has saved an epoch."""
    deadline = time.monotonic() + PATIENCE
    while member not in [read_info(path)["name"] for path in Store(top / "store").files("resume")]:
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.05)
    array = max(int(path.name.partition("_")[0]) for path in top.glob("run/slurm/*_submitted.pkl"))
    return f"{array}_{['all-vs-all', '0 vs rest'].index(member)}"


def test_an_array_survives_pre_emption_and_is_completed_after_a_cancelled_job(tmp_path):
    process = start(tmp_path, *RUN, *ON_SLURM, cold=True)
    cancelled = task_midway(tmp_path, "0 vs rest", process)
    warned = task_midway(tmp_path, "all-vs-all", process)
    subprocess.run(["scancel", cancelled], check=True)
    for name in ("TERM", "USR2"):  # As in a pre-emption. A time-out sends only the second.
        subprocess.run(["scancel", f"--signal={name}", f"{warned}.0"], check=True)
        time.sleep(0.5)
    first = finish(process, tmp_path)
    assert first.status == 1
    assert f"0 vs rest: Slurm job {cancelled} was cancelled" in first.text
    assert set(stored_members(first.store)) == {"all-vs-all", "1 vs rest", "2 vs rest"}
    assert (first.out / f"slurm/{warned}_0_log.out").read_text().count("Starting with") == 2

    second = train_in_subprocess(tmp_path, *RUN, *ON_SLURM, cold=True)
    assert "Plan: 1 members to train, 3 reused" in second.text
    assert second.results == pytest.approx(train(tmp_path / "local", *RUN).results, abs=1e-3)


def test_a_sweep_through_hydras_submitit_launcher(tmp_path):
    sweep = (
        "-m",
        "seed=0,1",
        "hydra/launcher=submitit_slurm",
        f"hydra.sweep.dir={tmp_path / 'sweep'}",
    )
    train_in_subprocess(tmp_path, *TINY, "method=[ovnni]", *sweep, cold=True)
    assert "over seeds 0, 1" in (tmp_path / "sweep/report.html").read_text()
    (script,) = tmp_path.glob("sweep/.submitit/*/*_submission.sh")
    assert "--time=1440" in script.read_text()
