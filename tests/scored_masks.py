"""A segmenter whose logits are its inputs, on masks of several sizes."""

from math import log

import pytest
import torch
from torch.nn import functional as F

from ovnni.core.labels import OUTLIER, VOID
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.process import quiet_lightning
from ovnni.data.plan import ScoredSets
from ovnni.data.samples import Samples
from ovnni.data.split import Split
from ovnni.evaluation.loop import evaluate
from ovnni.features.runner import Runner
from ovnni.methods.ensembles import EnsembleRule
from ovnni.model.calibration import Calibration
from ovnni.model.model import Model
from ovnni.tasks.segment import SEGMENT

DEVICES = [
    "cpu",
    pytest.param(
        "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
    ),
]
INPUT = 8, 12
SIZES = [(16, 24)] * 11 + [INPUT] * 2 + [(32, 48)] + [(16, 24)] * 5
DEVIATION = 0.25
LEAST_CONFIDENCE = 0.6


def drawn(sizes):
    """Test images, their masks, and outlier images. The third mask is all void, the fourth has no
    outlier, and the fifth has nothing else."""
    draws = torch.Generator().manual_seed(0)
    images, far = torch.rand(len(sizes) + 3, 3, *INPUT, generator=draws).split([len(sizes), 3])
    masks = [torch.randint(OUTLIER, 3, size, generator=draws, dtype=torch.int16) for size in sizes]
    if len(masks) >= 5:
        masks[2].fill_(VOID)
        masks[3].clamp_(min=VOID)
        masks[4].fill_(OUTLIER)
    return images, masks, far


def evaluated(device, sizes=SIZES):
    images, masks, far = drawn(sizes)
    model = Model(
        method="mcp",
        task=SEGMENT,
        classes=tuple("abc"),
        preprocessing=Preprocessing(3, INPUT, (0.0,), (DEVIATION,)),
        weights=EnsembleRule([torch.nn.Identity()]),
        calibration=Calibration(log(LEAST_CONFIDENCE / (1 - LEAST_CONFIDENCE))),
    )
    test = Split(images, Samples.of(torch.clone, masks))
    data = ScoredSets(test, {"far": Split.of_outliers(far)}, has_held_out=True)
    runner = Runner(torch.device("cuda:0" if device == "cuda" else device))
    with quiet_lightning():
        return evaluate({"mcp": model}, data, runner)["mcp"]


def pixels():
    """Every pixel's probabilities (N, 3), confidence, truth, and the number of its image."""
    images, masks, far = drawn(SIZES)
    masks += [torch.full(INPUT, OUTLIER)] * len(far)
    columns = []
    for number, (image, mask) in enumerate(zip([*images, *far], masks, strict=True)):
        logits = image.double() / DEVIATION
        maps = torch.cat([logits.log_softmax(0), logits.softmax(0).amax(0).logit()[None]])
        rows = F.interpolate(maps[None], mask.shape, mode="bilinear")[0].flatten(1).T
        numbers = torch.full((len(rows),), number)
        columns.append((rows[:, :3].softmax(1), rows[:, 3].sigmoid(), mask.flatten(), numbers))
    return [torch.cat(column).numpy() for column in zip(*columns, strict=True)]
