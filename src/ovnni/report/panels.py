"""The OVNNI paper's panels: image, truth, prediction, and two methods' confidence."""

from collections.abc import Mapping

import numpy as np
import safetensors.torch
import torch
from matplotlib.patches import Patch
from torch import Tensor

from ovnni.core.files import atomic_write
from ovnni.core.labels import OUTLIER
from ovnni.core.preprocessing import to_unit
from ovnni.core.recommendation import recommended
from ovnni.data.plan import DataPlan
from ovnni.metrics.outcomes import FIRST_OUTLIER_SET
from ovnni.model.predictor import Predictor
from ovnni.report.style import Gallery
from ovnni.tasks.colours import UNKNOWN_COLOUR, VOID_COLOUR, class_colours, painted

IMAGES = 4
MAX_LEGEND = 24
PANEL_ARRAYS = "panels.safetensors"
"""What the panels show, for W&B's interactive masks."""


def panel_images(records: np.ndarray) -> np.ndarray:
    """Evenly spaced among the half of the test images with most outlier pixels. No method's
    output has a say, so they are not picked for looking good."""
    test = records[records["part"] == 0]
    outliers = test["binned"][:, FIRST_OUTLIER_SET:].sum((1, 2))
    candidates = test["index"][outliers >= np.median(outliers)]
    return np.unique(candidates[np.linspace(0, len(candidates) - 1, IMAGES).astype(int)])


@torch.no_grad()
def draw_panels(
    gallery: Gallery,
    predictors: Mapping[str, Predictor],
    benchmark: DataPlan,
    indices: np.ndarray,
    device: torch.device,
) -> None:
    main = recommended(predictors)
    assert main
    shown = list(dict.fromkeys([next(iter(predictors)), main]))
    height, width = benchmark.preprocessing.size
    caption = f"Test images, evenly spaced among those with most outliers, at {width}x{height}."
    columns, size = 3 + len(shown), (2.3, 2.3 * min(2, height / width) + 0.2)
    chosen = torch.from_numpy(indices)
    images = benchmark.test.read_images(chosen, benchmark.preprocessing)
    truth = benchmark.test.read_labels(chosen, benchmark.preprocessing.size)
    maps: dict[str, list[Tensor]] = {
        "image": [],
        "truth": list(truth),
        "label": [],
        "confidence": [],
    }
    with gallery.figure("panels", caption, columns * len(images), columns, size) as axes:
        for row, (image, mask) in enumerate(zip(images, truth, strict=True)):
            predictions = {name: predictors[name](image[None].to(device)) for name in shown}
            maps["image"].append(to_unit(image).expand(3, -1, -1).permute(1, 2, 0).clamp(0, 1))
            maps["label"].append(predictions[main].label[0].cpu().short())
            maps["confidence"].append(predictions[main].confidence[0].cpu())
            pictures = {
                "Image": maps["image"][-1],
                "Truth": painted(mask, len(benchmark.classes)),
                f"Prediction: {main}": painted(
                    predictions[main]
                    .label.masked_fill(predictions[main].unknown, OUTLIER)[0]
                    .cpu(),
                    len(benchmark.classes),
                ),
                **{
                    f"Confidence: {name}": each.confidence[0].cpu()
                    for name, each in predictions.items()
                },
            }
            for ax, (title, picture) in zip(axes[row * columns :], pictures.items(), strict=False):
                drawn = ax.imshow(picture, cmap="cividis", vmin=0, vmax=1, interpolation="nearest")
                ax.set(title=title if row == 0 else "", xticks=[], yticks=[], frame_on=False)
        figure = axes[0].figure
        figure.colorbar(drawn, ax=axes, shrink=0.5, pad=0.01, label="Confidence")
        named = list(zip(benchmark.classes, class_colours(len(benchmark.classes)), strict=True))
        named = [*named[:MAX_LEGEND], ("unknown", UNKNOWN_COLOUR), ("void", VOID_COLOUR)]
        patches = [
            Patch(facecolor=np.divide(colour, 255).tolist(), edgecolor="black")
            for _, colour in named
        ]
        figure.legend(patches, [name for name, _ in named], loc="outside lower center", ncols=10)
    with atomic_write(gallery.folder / PANEL_ARRAYS) as file:
        file.write(safetensors.torch.save({name: torch.stack(each) for name, each in maps.items()}))
