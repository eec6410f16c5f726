"""Keeps the libraries that we use from reporting to their makers."""

import os

OPT_OUTS = {
    # On import, ONNX Runtime would write a device id and start an uploader. Its own
    # `disable_telemetry_events()` comes too late for that.
    "ORT_DISABLE_TELEMETRY": "1",
    # A download of pretrained weights would report on the transfer and on the caller's tools.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # W&B would report its own errors and usage, apart from the run that the user asked it to log.
    "WANDB_ERROR_REPORTING": "false",
}


def turn_off_telemetry() -> None:
    """Call it before those libraries are imported. Child processes inherit it, and a value that
    the user has set stays."""
    for name, value in OPT_OUTS.items():
        os.environ[name] = os.environ.get(name) or value
