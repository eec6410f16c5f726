"""The OVNNI paper's panels: image, truth, prediction, and two methods' confidence."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import safetensors.torch
import torch
from matplotlib.patches import Patch
from torch import Tensor

from ovnni.core.files import atomic_write
from ovnni.core.labels import FIRST_OUTLIER_SET, OUTLIER
from ovnni.core.recommendation import recommended
from ovnni.core.resizing import to_unit
from ovnni.data.plan import DataPlan
from ovnni.model.model import Model
from ovnni.report.style import BELOW, Figures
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
    figures: Figures,
    models: Mapping[str, Model],
    plan: DataPlan,
    indices: np.ndarray,
    device: torch.device,
) -> None:
    main = recommended(models)
    assert main
    shown = list(dict.fromkeys([next(iter(models)), main]))
    height, width = plan.preprocessing.size
    caption = f"Test images, evenly spaced among those with most outliers, at {width}x{height}."
    columns, size = 3 + len(shown), (2.3, 2.3 * min(2, height / width) + 0.2)
    chosen = torch.from_numpy(indices)
    images = plan.test.read_images(chosen, plan.preprocessing)
    truth = plan.test.read_labels(chosen, plan.preprocessing.size)
    maps: dict[str, list[Tensor]] = defaultdict(list, truth=list(truth))
    with figures.figure("panels", caption, columns * len(images), columns, size) as axes:
        for row, (image, mask) in enumerate(zip(images, truth, strict=True)):
            predictions = {name: models[name](image[None].to(device)) for name in shown}
            maps["image"].append(to_unit(image).expand(3, -1, -1).permute(1, 2, 0).clamp(0, 1))
            prediction = predictions[main]
            maps["label"].append(prediction.label[0].cpu().short())
            maps["confidence"].append(prediction.confidence[0].cpu())
            answer = prediction.label.masked_fill(prediction.unknown, OUTLIER)[0].cpu()
            pictures = {
                "Image": maps["image"][-1],
                "Truth": painted(mask, len(plan.classes)),
                f"Prediction: {main}": painted(answer, len(plan.classes)),
                **{f"Confidence: {name}": predictions[name].confidence[0].cpu() for name in shown},
            }
            for ax, (title, picture) in zip(axes[row * columns :], pictures.items(), strict=False):
                drawn = ax.imshow(picture, cmap="cividis", vmin=0, vmax=1, interpolation="nearest")
                ax.set(title=title if row == 0 else "", xticks=[], yticks=[], frame_on=False)
        figure = axes[0].figure
        figure.colorbar(drawn, ax=axes, shrink=0.5, pad=0.01, label="Confidence")
        named = list(zip(plan.classes, class_colours(len(plan.classes)), strict=True))
        named = [*named[:MAX_LEGEND], ("unknown", UNKNOWN_COLOUR), ("void", VOID_COLOUR)]
        colours = np.divide([colour for _, colour in named], 255).tolist()
        patches = [Patch(facecolor=colour, edgecolor="black") for colour in colours]
        figure.legend(patches, [name for name, _ in named], loc=BELOW, ncols=10)
    with atomic_write(figures.folder / PANEL_ARRAYS) as file:
        file.write(safetensors.torch.save({name: torch.stack(maps[name]) for name in maps}))
