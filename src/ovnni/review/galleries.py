"""The report's galleries, as JSON with their pictures inside. Their size is bounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ovnni.core.labels import OUTLIER
from ovnni.core.prediction import Scores
from ovnni.core.threads import in_threads
from ovnni.data.images.listing import normalised_name
from ovnni.data.plan import DataPlan
from ovnni.data.split import Split
from ovnni.features.runner import Runner
from ovnni.metrics.outcomes import FIRST_OUTLIER_SET, RIGHT, WRONG
from ovnni.model.predictor import Predictor
from ovnni.review.doubtful_labels import Doubts
from ovnni.review.pictures import TrainingPictures, encoded, small_image
from ovnni.tasks.colours import painted

MAX_IMAGES, MAX_MASKS = 12, 4
NEIGHBOURS = 2
Gallery = dict[str, Any]
"""A title, a caption, and items, each with a file, a text, `pictures` and `neighbours`."""
Item = tuple[Split, int, str]


@dataclass(frozen=True)
class Galleries:
    predictor: Predictor
    benchmark: DataPlan
    runner: Runner
    training: TrainingPictures | None

    def of_test_data(self, records: np.ndarray) -> list[Gallery]:
        if self.predictor.is_segmentation:
            return self._of_masks(records)
        is_outlier, rejected = records["group"] >= FIRST_OUTLIER_SET, records["unknown"]
        certainty = records["certainty"]
        kinds = [
            (
                "Mistakes",
                "Known images with a wrong label, the surest first.",
                records["group"] == WRONG,
                -certainty,
            ),
            (
                "Accepted unknowns",
                "Unknown images that passed the threshold, the surest first.",
                is_outlier & ~rejected,
                -certainty,
            ),
            (
                "Rejected known images",
                "Known images that were called unknown, the least certain first.",
                ~is_outlier & rejected,
                certainty,
            ),
        ]
        galleries = []
        for title, caption, is_chosen, order in kinds:
            rows = records[is_chosen][np.argsort(order[is_chosen], kind="stable")]
            items = [self._item(row, self._answer_text(row)) for row in rows[:MAX_IMAGES]]
            galleries.append(self._gallery(title, caption, items, len(rows)))
        return galleries

    def of_doubts(self, doubts: Doubts) -> Gallery:
        split, classes = doubts.split, self.benchmark.classes
        ranked = [i for i in doubts.doubt.argsort(descending=True).tolist() if doubts.doubt[i] > 0]
        items = []
        for index in ranked[: MAX_MASKS if split.has_masks else MAX_IMAGES]:
            other = classes[doubts.likelier[index]]
            if split.has_masks:
                text = f"{float(doubts.doubt[index]):.0%} of its mask looks otherwise, as {other}"
            else:
                text = f"labelled {classes[split.strata[index]]}, but looks like {other}"
            items.append((split, index, text))
        caption = "Training images that look like another class. Some are only hard."
        return self._gallery("Doubtful labels", caption, items, len(ranked))

    def _of_masks(self, records: np.ndarray) -> list[Gallery]:
        pixels, rejected = records["binned"].sum(2), records["rejected"]
        known = pixels[:, [RIGHT, WRONG]].sum(1)
        outliers = pixels[:, FIRST_OUTLIER_SET:].sum(1)
        accepted = outliers - rejected[:, FIRST_OUTLIER_SET:].sum(1)
        kinds = [
            ("Mistakes", "known pixels have a wrong label", pixels[:, WRONG], known),
            ("Accepted unknowns", "unknown pixels passed the threshold", accepted, outliers),
            (
                "Rejected known pixels",
                "known pixels were called unknown",
                rejected[:, [RIGHT, WRONG]].sum(1),
                known,
            ),
        ]
        galleries = []
        for title, text, counts, totals in kinds:
            worst = [
                row
                for row in np.argsort(-counts / pixels.sum(1).clip(1), kind="stable")
                if counts[row]
            ]
            items = [
                self._item(records[row], f"{counts[row] / totals[row]:.0%} of its {text}")
                for row in worst[:MAX_MASKS]
            ]
            caption = f"Images in which most {text}. Unknown is white, and unlabelled black."
            galleries.append(self._gallery(title, caption, items, len(worst)))
        return galleries

    def _item(self, row: Any, text: str) -> Item:
        return list(self.benchmark.scored.splits.values())[row["part"]], int(row["index"]), text

    def _answer_text(self, row: Any) -> str:
        classes = self.benchmark.classes
        truth = classes[row["truth"]] if row["truth"] >= 0 else self._outlier_name(row)
        verb = "rejected, as nearest to" if row["unknown"] else "taken for"
        return f"{truth}, {verb} {classes[row['label']]} at confidence {row['confidence']:.2f}"

    def _outlier_name(self, row: Any) -> str:
        name, split = list(self.benchmark.scored.splits.items())[row["part"]]
        census = self.benchmark.census
        return census.class_of.get(split.sources[row["index"]], name) if census else name

    def _gallery(self, title: str, caption: str, items: Sequence[Item], total: int) -> Gallery:
        preprocessing = self.predictor.preprocessing
        images = in_threads(lambda item: small_image(item[0], item[1], preprocessing), items)
        shown = []
        for (split, index, text), image in zip(items, images, strict=True):
            single, file = split[torch.tensor([index])], normalised_name(str(split.sources[index]))
            pictures = {"": image}
            if self.predictor.is_segmentation:
                pictures = {"image": image, **self._masks(single, image.shape[:2])}
            shown.append(
                {
                    "file": file,
                    "text": text,
                    "pictures": {name: encoded(each) for name, each in pictures.items()},
                    "neighbours": self._neighbours(single, file),
                }
            )
        if total > len(items):
            caption += f" {len(items)} of {total:,} are shown; images.csv has them all."
        return {"title": title, "caption": caption, "items": shown}

    def _masks(self, single: Split, size: Sequence[int]) -> dict[str, np.ndarray]:
        predictor, classes = self.predictor, len(self.benchmark.classes)
        (batch,) = self.runner.batches(single, predictor.preprocessing, [predictor])
        with batch.sharing():
            prediction = predictor.finish(Scores(*predictor.rule(batch.inputs)), size)
        truth = single.read_labels(torch.tensor([0]), size)[0].expand(*size)
        shipped = prediction.label.masked_fill(prediction.unknown, OUTLIER)[0].cpu()
        return {"truth": painted(truth, classes), "model": painted(shipped, classes)}

    def _neighbours(self, single: Split, file: str) -> list[dict[str, str]]:
        training, network = self.training, self.predictor.main_network
        if not training or not network:
            return []
        (embedding,) = self.runner.embeddings(network, single, self.predictor.preprocessing)
        count = 1 if self.predictor.is_segmentation else NEIGHBOURS
        return [
            {"file": training.files[i], "label": training.labels[i], "picture": training.picture(i)}
            for i in training.nearest(embedding, count, but=file)
        ]
