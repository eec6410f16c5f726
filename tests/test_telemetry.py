"""No library reports to its makers. The real ONNX Runtime is never imported with telemetry on."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ovnni.core.telemetry import OPT_OUTS, turn_off_telemetry

STAND_IN = """
import os, pathlib
if os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
    pathlib.Path.home().joinpath("deviceid").touch()
"""
"""What ONNX Runtime does on import, by its Privacy.md, but for the uploader."""
GUARD = """
import os, sys

def refuse_telemetry(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1", "Its telemetry would be on."

sys.addaudithook(refuse_telemetry)
"""
"""Stops the import of the real one before it starts, should ovnni fail to set the variable."""


def run_python(program, home):
    """With a home of its own, and none of the variables that the suite sets."""
    home.mkdir()
    unset = {*OPT_OUTS, "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"}
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"HOME": str(home), "USERPROFILE": str(home)}
    finished = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.parametrize(
    ("first_import", "has_id"), [("json", True), ("ovnni", False), ("ovnni.cli.main", False)]
)
def test_importing_ovnni_keeps_a_later_import_from_making_a_device_id(
    first_import, has_id, tmp_path
):
    Path("onnxruntime.py").write_text(STAND_IN)
    program = f"import sys; sys.path.insert(0, '.'); import {first_import}, onnxruntime"
    run_python(program, tmp_path / "home")
    assert (tmp_path / "home/deviceid").exists() == has_id


def test_the_real_runtimes_leave_nothing_in_a_commands_home(tmp_path):
    """Every command starts in `ovnni.cli.main`, so what holds after its import holds for all."""
    program = f"""{GUARD}
import ovnni.cli.main
import onnxruntime
from onnxruntime.datasets import get_example
from huggingface_hub import constants
from ovnni.model.backends.openvino import openvino

onnxruntime.InferenceSession(get_example("mul_1.onnx"))
openvino().Core().compile_model(get_example("mul_1.onnx"), "CPU")
assert constants.HF_HUB_DISABLE_TELEMETRY and os.environ["WANDB_ERROR_REPORTING"] == "false"
assert "openvino_telemetry" not in sys.modules
"""
    run_python(program, tmp_path / "home")
    assert list((tmp_path / "home").rglob("*")) == []


def test_a_users_own_choice_stays(monkeypatch):
    monkeypatch.setattr(
        "os.environ", {"WANDB_ERROR_REPORTING": "true", "ORT_DISABLE_TELEMETRY": ""}
    )
    turn_off_telemetry()
    assert os.environ == OPT_OUTS | {"WANDB_ERROR_REPORTING": "true"}
