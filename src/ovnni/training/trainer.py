"""Lightning's Trainer, as this project runs it."""

import os
import signal
import threading
from collections.abc import Sequence
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment

PRECISIONS: dict[str, Any] = {"float32": "32-true", "bf16": "bf16-mixed", "float64": "64-true"}


class _CallersSigterm(Callback):
    """Lightning would end the run at a SIGTERM that the caller ignores. Slurm's pre-emption sends
    one before the signal on which submitit requeues the job."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *_: Any) -> None:
        if self.handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)

    def on_test_start(self, *_: Any) -> None:
        self.on_train_start()


def make_trainer(
    device: torch.device,
    callbacks: Sequence[Callback],
    precision: str = "float32",
    **options: Any,
) -> Trainer:
    """A silent Trainer for one device. It takes no notice of torchrun's or Slurm's variables:
    ranks are ours to use, since they mostly train different members."""
    if device.type != "cuda":
        # Lightning sets this, and torch then searches for NVIDIA's library at every optimiser step.
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    return Trainer(
        accelerator=device.type,
        devices=[device.index] if device.type == "cuda" else 1,
        precision=PRECISIONS[precision],
        plugins=[LightningEnvironment()],
        callbacks=[_CallersSigterm(), *callbacks],
        logger=options.pop("logger", False),
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=any(isinstance(callback, ModelSummary) for callback in callbacks),
        num_sanity_val_steps=0,
        inference_mode=False,  # ODIN needs gradients.
        **options,
    )
