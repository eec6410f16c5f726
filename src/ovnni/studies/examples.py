"""The sine paper's Figures 12 to 14: what the outlier sets look like, and their mask."""

import torch

from ovnni.core.resizing import to_unit
from ovnni.evaluation.intervals import Result
from ovnni.studies.study import Materials, Study, known_test, outliers

SHOWN = 6
MASK_LEVELS = (0, 0.0001, 0.001, 0.01, 0.1)


class Examples(Study):
    def run(self, materials: Materials) -> list[Result]:
        plan, figures = materials.plan, materials.figures
        splits = {plan.name: known_test(plan, SHOWN)}
        splits |= {name: outliers(plan, name, SHOWN) for name in plan.outlier_sets}
        caption = "Random images of each set."
        with figures.figure("examples", caption, len(splits), size=(3.4, 0.9)) as axes:
            for ax, (name, split) in zip(axes, splits.items(), strict=True):
                images = split.read_images(torch.arange(len(split)), plan.preprocessing)
                strip = torch.cat(list(to_unit(images)), 2)
                ax.imshow(strip.permute(1, 2, 0), cmap="gray_r", vmin=0, vmax=1)
                ax.set(title=name, xticks=[], yticks=[], frame_on=False)

        chunks = torch.arange(len(plan.train)).split(1024)
        batches = (to_unit(plan.train.read_images(chunk, plan.preprocessing)) for chunk in chunks)
        mean = torch.stack([images.mean(1).sum(0) for images in batches]).sum(0) / len(plan.train)
        caption = "In black, the pixels whose training mean is at most each level. Masks use 0.01."
        with figures.figure("masks", caption, len(MASK_LEVELS), 5, (1.6, 1.8)) as axes:
            for ax, level in zip(axes, MASK_LEVELS, strict=True):
                ax.imshow(mean <= level, cmap="gray_r", vmin=0, vmax=1)
                ax.set(title=f"{level:g}", xticks=[], yticks=[])
                ax.spines[:].set_visible(True)
        return []
