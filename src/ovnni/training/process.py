"""Settings for a process that is ours alone: the command, a rank, or a Slurm job."""

import logging
import os
import warnings

import torch


def prepare_process() -> None:
    if not os.environ.get("OVNNI_DEBUG"):
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
    # Threads inherit this when they start, so it has to come before the first parallel operation.
    torch.set_flush_denormal(True)
    torch.zeros(2**20).add_(1)
    torch.set_flush_denormal(False)
