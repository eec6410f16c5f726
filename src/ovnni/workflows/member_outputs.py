"""Every class score and every member's logits on a run's test data, for a paper's own analysis."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from ovnni.data.plan import ScoredSets
from ovnni.features.runner import Runner
from ovnni.model.model import Model
from ovnni.networks.network import member_logits


def write_outputs(folder: Path, model: Model, data: ScoredSets, runner: Runner) -> None:
    """Its rows are in the order of the method's records."""
    columns = defaultdict(list)
    for name, split in data.splits.items():
        for batch in runner.batches(split, model.preprocessing, [model.rule]):
            with batch.sharing():
                scores, logits = model.rule(batch.inputs), member_logits(model.rule, batch.inputs)
            values = scores._asdict() | {f"logits/{member}": logits[member] for member in logits}
            for key, value in values.items():
                columns[key].append(value.cpu().numpy())
            truth = split.read_labels(batch.indices, model.preprocessing.size).cpu().numpy()
            columns["truth"].append(truth.clip(min=-1))
            columns["outlier_set"].append(np.where(truth < 0, name, ""))
    arrays = {key: np.concatenate(parts) for key, parts in columns.items()}
    np.savez(folder / f"{model.method}.outputs.npz", **arrays)  # type: ignore[arg-type]
