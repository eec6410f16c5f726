"""How many members train on a GPU at once."""

import pytest
import torch

from ovnni.core.errors import OvnniError
from ovnni.core.member import Architecture, Blueprint, Member, Objective, Recipe
from ovnni.devices.hardware import Hardware
from ovnni.store.members import Store
from ovnni.training.plan import make_plan


@pytest.fixture(autouse=True)
def four_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr("torch.accelerator.is_available", lambda: True)


def ensemble(count, architecture="enet", batch=10, **recipe):
    blueprint = Blueprint(Architecture(architecture), (3, 360, 480), 8)
    objective, recipe = Objective("all_vs_all"), Recipe(1, batch, **recipe)
    return [Member("", blueprint, "", objective, recipe=recipe, index=n) for n in range(count)]


@pytest.mark.parametrize(
    ("members", "options", "gigabytes", "packs"),
    [
        (ensemble(8), {}, 80, [8]),
        (ensemble(9), {}, 80, [5, 4]),
        (ensemble(5), {}, 15, [2, 2, 1]),
        (ensemble(2), {}, 4, [1, 1]),
        (ensemble(8), {"devices": 4}, 80, [2, 2, 2, 2]),
        (ensemble(3), {"devices": 4}, 80, [1, 1, 1]),
        (ensemble(2), {"accelerator": "cpu"}, 80, [1, 1]),
        (ensemble(2), {"members_per_device": 1}, 80, [1, 1]),
        (ensemble(2), {"compile": True}, 80, [1, 1]),
        (ensemble(2), {"parallel": "slurm"}, 80, [1, 1]),
        (ensemble(2, "smp"), {}, 80, [1, 1]),
        (ensemble(2, batch=64), {}, 80, [1, 1]),
        (ensemble(2, track_weights=True), {}, 80, [1, 1]),
    ],
)
def test_small_networks_share_a_gpu_as_far_as_it_has_room_and_no_other_is_idle(
    members, options, gigabytes, packs, tmp_path, monkeypatch
):
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (gigabytes * 2**30, 80 * 2**30))
    plan = make_plan(members, Store(tmp_path), Hardware(**{"accelerator": "cuda"} | options))
    assert [len(job.members) for job in plan.jobs] == packs


def test_ranks_are_spread_evenly_and_never_share_under_ddp():
    hardware = Hardware("cuda", devices=2, members_per_device=3)
    assert [hardware.device(rank) for rank in range(6)] == [
        torch.device("cuda", index) for index in (0, 0, 0, 1, 1, 1)
    ]
    with pytest.raises(OvnniError, match="is for parallel=members"):
        Hardware("cuda", parallel="ddp", members_per_device=2)
