"""Faster arithmetic gives torch's own results, and leaves the caller's settings alone."""

import pytest
import torch
from torch import nn

from ovnni.devices.hardware import float_settings
from ovnni.networks.enet import PReLU


@pytest.mark.parametrize("slope", [0.25, -0.5, 0.0])
def test_prelu_has_torchs_values_and_gradients(slope):
    def results(layer):
        inputs = torch.randn(2, 3, 4, 5, generator=torch.manual_seed(0), requires_grad=True)
        outputs = layer(inputs)
        return outputs, torch.autograd.grad(outputs.exp().sum(), [inputs, layer.weight])

    torch.testing.assert_close(results(PReLU(init=slope)), results(nn.PReLU(init=slope)))


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("level", ["highest", "high", "medium", "the newer switch"])
def test_float_settings_hold_whatever_the_caller_chose_and_give_it_back(level, tf32):
    matmul = torch.backends.cuda.matmul
    with float_settings():  # So that this test leaves nothing behind.
        if level == "the newer switch":
            matmul.fp32_precision = "tf32"
        else:
            torch.set_float32_matmul_precision(level)
        before = matmul.fp32_precision
        with float_settings(tf32=tf32):
            assert (matmul.allow_tf32, torch.backends.cudnn.allow_tf32) == (tf32, tf32)
            assert torch.get_float32_matmul_precision() == ("high" if tf32 else "highest")
        assert matmul.fp32_precision == before
        assert level in (torch.get_float32_matmul_precision(), "the newer switch")
