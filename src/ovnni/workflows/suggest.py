"""`ovnni suggest`: scores a pool of unlabelled images, and writes which to label."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ovnni.core.errors import OvnniError, bullets, check_number
from ovnni.core.files import path_text, write_text
from ovnni.core.output_kinds import SUGGESTIONS
from ovnni.core.outputs import Output
from ovnni.core.prediction import resize_maps
from ovnni.core.progress import Progress
from ovnni.core.spreadsheet import csv_rows
from ovnni.core.threads import in_threads
from ovnni.data.checks.files import Findings
from ovnni.data.for_model import unlabelled
from ovnni.data.split import Split
from ovnni.devices.hardware import float_settings
from ovnni.features.batches import in_chunks
from ovnni.features.runner import Runner
from ovnni.methods.rule import Rule
from ovnni.model.model import Model
from ovnni.report.templates import TEMPLATES
from ovnni.review.pictures import encoded, small_image
from ovnni.review.suggestions import MAX_CANDIDATES, suggest

COLUMNS = ["rank", "file", "label", "confidence", "unknown", "new_class"]
MAX_SHOWN, MAX_CLUSTERS, SHOWN_OF_A_CLUSTER = 200, 12, 8
LEAST_CERTAIN_SHARE = 0.05
"""These pixels stand for a segmented image."""


def write_suggestions(model: Model, pool: Path, count: int, out: Path, progress: Progress) -> int:
    """Writes suggestions.csv, new_classes.csv and suggestions.html. Returns the number of candidate
    new classes."""
    check_number("--count", count, minimum=1, whole=True)
    if count > MAX_CANDIDATES:
        raise OvnniError(
            f"--count can be at most {MAX_CANDIDATES:,}. Label those, and train again for more."
        )
    output = Output(out, SUGGESTIONS)
    findings = Findings()
    split = unlabelled(pool, model.reading, findings)
    if findings.notes:
        progress.note(bullets(findings.notes, 10))
    split = split[torch.tensor(sorted({key: i for i, key in enumerate(split.identities)}.values()))]
    if len(split) > MAX_CANDIDATES:
        progress.note(
            f"Of the {len(split):,} images, the {MAX_CANDIDATES:,} least certain are candidates. "
            "Other unknown images can join a candidate class, but not start one."
        )
    embeddings, certainty, labels = score_pool(
        model, split, Runner(model.module.device, progress=progress)
    )
    unknown, confidence = certainty < model.threshold, model.rule.confidence(certainty)
    picks, clusters = suggest(embeddings, certainty, unknown, count, training_embeddings(model))

    def row(index: int) -> list[Any]:
        file, cluster = path_text(split.sources[index]), int(clusters[index])
        return [
            file,
            model.classes[labels[index]],
            float(confidence[index]),
            bool(unknown[index]),
            cluster or "",
        ]

    def item(index: int) -> dict[str, Any]:
        file, label, sure, is_unknown, cluster = row(index)
        text = f"unknown, nearest to {label}" if is_unknown else f"{label} at confidence {sure:.2f}"
        picture = encoded(small_image(split, index, model.preprocessing))
        text += f"; candidate class {cluster}" if cluster else ""
        return {"file": file, "text": text, "pictures": {"": picture}, "neighbours": []}

    def gallery(title: str, caption: str, indices: list[int]) -> dict[str, Any]:
        return {"title": title, "caption": caption, "items": list(in_threads(item, indices))}

    members = [(clusters == n).nonzero()[:, 0].tolist() for n in range(1, int(clusters.max()) + 1)]
    galleries = [
        gallery(
            "Label these", f"Of {len(split):,} images, the most useful first.", picks[:MAX_SHOWN]
        )
    ]
    for number, cluster in enumerate(members[:MAX_CLUSTERS], start=1):
        caption = f"{len(cluster):,} unknown images that look alike; new_classes.csv lists them."
        galleries.append(
            gallery(f"Candidate class {number}", caption, cluster[:SHOWN_OF_A_CLUSTER])
        )
    page = TEMPLATES.get_template("suggestions.html.jinja").render(galleries=galleries)
    with output.writing(progress.note) as draft:
        with csv_rows(draft / "suggestions.csv", COLUMNS) as write:
            for rank, index in enumerate(picks, start=1):
                write([rank, *row(index)])
        with csv_rows(draft / "new_classes.csv", COLUMNS[1:]) as write:
            for index in (index for cluster in members for index in cluster):
                write(row(index))
        write_text(draft / "suggestions.html", page)
    return len(members)


def training_embeddings(model: Model) -> Tensor | None:
    """A segmenter's are of single positions, and do not compare with an image's."""
    held = (rule.training_embeddings for rule in model.rule.modules() if isinstance(rule, Rule))
    embeddings = next((tensor.cpu() for tensor in held if tensor is not None), None)
    return None if model.task.has_masks else embeddings


@torch.no_grad()
def score_pool(model: Model, split: Split, runner: Runner) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's embedding (N, D), certainty and label."""
    if not (network := model.module.main_network):
        raise OvnniError(f"{model.method} has no network to take features from.")
    rows = []
    batches = runner.batches(split, model.preprocessing, [model.rule, network])
    steps = len(in_chunks(split, model.preprocessing))
    with float_settings():
        for batch in runner.progress.track(batches, "Scoring", steps):
            with batch.sharing():
                log_scores, certainty = model.rule(batch.inputs)
                embedding = network.outputs(batch.inputs).embedding
            if model.task.has_masks:
                embedding, certainty, log_scores = _where_least_certain(
                    embedding, certainty, log_scores
                )
            rows.append((embedding.half().cpu(), certainty.cpu(), log_scores.argmax(1).cpu()))
    embeddings, certainties, labels = map(torch.cat, zip(*rows, strict=True))
    return embeddings, certainties, labels


def _where_least_certain(
    embedding: Tensor, certainty: Tensor, log_scores: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    grid = embedding.shape[2:]
    maps = [
        resize_maps(tensor, grid).flatten(2)
        for tensor in (embedding, certainty[:, None], log_scores)
    ]
    count = max(1, round(LEAST_CERTAIN_SHARE * maps[1].shape[2]))
    cells = maps[1].topk(count, largest=False).indices
    embedding, certainty, log_scores = (tensor.take_along_dim(cells, 2).mean(2) for tensor in maps)
    return embedding, certainty[:, 0], log_scores
