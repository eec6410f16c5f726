"""The report's galleries, as JSON with their pictures inside. Their size is bounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ovnni.core.files import path_text
from ovnni.core.labels import OUTLIER
from ovnni.core.prediction import Scores
from ovnni.core.threads import in_threads
from ovnni.data.plan import DataPlan
from ovnni.data.split import Split
from ovnni.features.runner import Runner
from ovnni.features.sampling import embeddings
from ovnni.model.model import Model
from ovnni.review.doubtful_labels import Doubts
from ovnni.review.pictures import TrainingPictures, encoded, small_image
from ovnni.tasks.colours import painted

Gallery = dict[str, Any]
"""A title, a caption, and items, each with a file, a text, `pictures` and `neighbours`."""
Item = tuple[Split, int, str]


@dataclass(frozen=True)
class Galleries:
    model: Model
    plan: DataPlan
    runner: Runner
    training: TrainingPictures | None

    def of_test_data(self, records: np.ndarray) -> list[Gallery]:
        task, splits, galleries = self.plan.task, list(self.plan.scored.splits.values()), []
        for title, caption, rows, describe in task.galleries(
            records, self.plan.classes, self._truth
        ):
            items = [
                (splits[records[row]["part"]], int(records[row]["index"]), describe(row))
                for row in rows[: task.gallery_size]
            ]
            galleries.append(self._gallery(title, caption, items, len(rows)))
        return galleries

    def of_doubts(self, doubts: Doubts) -> Gallery:
        split, classes = doubts.split, self.plan.classes
        ranked = [i for i in doubts.doubt.argsort(descending=True).tolist() if doubts.doubt[i] > 0]
        items = []
        for index in ranked[: self.plan.task.gallery_size]:
            other = classes[doubts.likelier[index]]
            if split.has_masks:
                text = f"{float(doubts.doubt[index]):.0%} of its mask looks otherwise, as {other}"
            else:
                text = f"labelled {classes[split.strata[index]]}, but looks like {other}"
            items.append((split, index, text))
        caption = "Training images that look like another class. Some are only hard."
        return self._gallery("Doubtful labels", caption, items, len(ranked))

    def _truth(self, record: Any) -> str:
        if record["truth"] >= 0:
            return self.plan.classes[record["truth"]]
        name, split = list(self.plan.scored.splits.items())[record["part"]]
        census = self.plan.census
        return census.class_of.get(split.sources[record["index"]], name) if census else name

    def _gallery(self, title: str, caption: str, items: Sequence[Item], total: int) -> Gallery:
        preprocessing = self.model.preprocessing
        images = in_threads(lambda item: small_image(item[0], item[1], preprocessing), items)
        shown = []
        for (split, index, text), image in zip(items, images, strict=True):
            single, file = split[torch.tensor([index])], path_text(split.sources[index])
            pictures = {"": image}
            if self.plan.task.has_masks:
                pictures = {"image": image, **self._masks(single, image.shape[:2])}
            shown.append(
                {
                    "file": file,
                    "text": text,
                    "pictures": {name: encoded(picture) for name, picture in pictures.items()},
                    "neighbours": self._neighbours(single, file),
                }
            )
        if total > len(items):
            caption += f" {len(items)} of {total:,} are shown; images.csv has them all."
        return {"title": title, "caption": caption, "items": shown}

    def _masks(self, single: Split, size: Sequence[int]) -> dict[str, np.ndarray]:
        predictor, classes = self.model.module, len(self.plan.classes)
        (batch,) = self.runner.batches(single, predictor.preprocessing, [predictor])
        with batch.sharing():
            prediction = predictor.finish(Scores(*predictor.rule(batch.inputs)), size)
        truth = single.read_labels(torch.tensor([0]), size)[0].expand(*size)
        shipped = prediction.label.masked_fill(prediction.unknown, OUTLIER)[0].cpu()
        return {"truth": painted(truth, classes), "model": painted(shipped, classes)}

    def _neighbours(self, single: Split, file: str) -> list[dict[str, str]]:
        training, network = self.training, self.model.module.main_network
        if not training or not network:
            return []
        (embedding,) = embeddings(self.runner, network, single, self.model.preprocessing)
        count = self.plan.task.neighbours_shown
        return [
            {"file": training.files[i], "label": training.labels[i], "picture": training.picture(i)}
            for i in training.nearest(embedding, count, but=file)
        ]
