"""How many members train on a GPU at once."""

import pytest
import torch

from ovnni.devices.hardware import Hardware
from ovnni.errors import OvnniError
from ovnni.member import Architecture, Blueprint, Member, Objective, Recipe
from ovnni.training.plan import Job, Plan
from ovnni.training.sharing import with_sharing


@pytest.fixture(autouse=True)
def four_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr("ovnni.training.sharing.cores", lambda: 32)


def plan_of(count, architecture="enet", batch=10, flops=1e15):
    blueprint = Blueprint(Architecture(architecture), (3, 360, 480), 8)
    member = Member(
        "", blueprint, "", Objective("all_vs_all"), recipe=Recipe(1, batch), flops=flops
    )
    return Plan([Job((member,))] * count, [], [])


@pytest.mark.parametrize(
    ("plan", "options", "gigabytes", "processes"),
    [
        (plan_of(9), {}, 80, 5),
        (plan_of(9), {}, 15, 2),
        (plan_of(9), {}, 4, 1),
        (plan_of(9), {"devices": 4}, 80, 8),
        (plan_of(3), {"devices": 4}, 80, 4),
        (plan_of(9), {"members_per_device": 1}, 80, 1),
        (plan_of(9), {"parallel": "ddp", "devices": 2}, 80, 2),
        (plan_of(9, "smp"), {}, 80, 1),
        (plan_of(9, batch=64), {}, 80, 1),
        (plan_of(9, flops=1e9), {}, 80, 1),
    ],
)
def test_only_long_trainings_of_small_networks_share(
    plan, options, gigabytes, processes, monkeypatch
):
    monkeypatch.setattr("ovnni.training.sharing.free_gpu_bytes", lambda _: gigabytes * 2**30)
    assert with_sharing(Hardware("cuda", **options), plan).processes == processes


def test_ranks_are_spread_evenly_and_never_share_under_ddp():
    hardware = Hardware("cuda", devices=2, members_per_device=3)
    assert [hardware.device(rank) for rank in range(6)] == [
        torch.device("cuda", index) for index in (0, 0, 0, 1, 1, 1)
    ]
    with pytest.raises(OvnniError, match="is for parallel=members"):
        Hardware("cuda", parallel="ddp", members_per_device=2)
