import os

import pytest

# Before any library is imported. Nothing in the suite may reach beyond this machine.
os.environ |= {
    "ORT_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "OVNNI_MIRROR": "http://127.0.0.1:9",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
    "NO_PROXY": "127.0.0.1",
}
# glibc hands freed tensors back to the system, and then pays for each page again. These settings
# reach the processes that start from here, such as xdist's workers.
os.environ |= dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(2**28))
for name in ("OVNNI_DATA", "OVNNI_STORE", "OVNNI_DEBUG"):
    os.environ.pop(name, None)


def pytest_configure(config):
    """xdist's controller runs no test, and its workers would wait for it to import torch."""
    if not config.getoption("numprocesses", None) or config.getoption("collectonly"):
        pytest.register_assert_rewrite("exporting", "running")
        config.pluginmanager.import_plugin("shared_fixtures")
