"""`ovnni predict`, which imports torch only if it has to."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from shutil import which
from typing import Any

from ovnni.core.errors import OvnniError, bullets, check_number, printable
from ovnni.core.prediction_sets import PredictionSets
from ovnni.core.process import importing, prepare_process
from ovnni.model.folders import has_graphs, model_folder, read_description, saved_array
from ovnni.workflows.predict import Tally, find_inputs, write_answers, write_map_answers

GPU_IMAGES = 500
"""Fewer are done on a CPU before torch has started a GPU."""


def predict(arguments: Namespace) -> None:
    folder, out = model_folder(arguments.model), arguments.out
    description = read_description(folder)
    if arguments.batch_size is not None:
        check_number("--batch-size", arguments.batch_size, minimum=1, whole=True)
    sets = None
    if arguments.sets or arguments.coverage is not None:
        sets = PredictionSets(
            saved_array(folder, description, "calibration_standings"),
            len(description["classes"]),
            arguments.sets or "lac",
            0.9 if arguments.coverage is None else arguments.coverage,
        )
    notes: list[str] = []
    left_out: list[str] = []
    images = find_inputs(arguments.inputs, out, left_out)
    paths = list(images)
    may_have_gpu = which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    on_cpu = arguments.device == "cpu" or not (
        arguments.device or (may_have_gpu and len(paths) > GPU_IMAGES)
    )
    if on_cpu and not arguments.float32 and has_graphs(folder, description):
        from ovnni.model.backends.openvino import GraphClassifier

        tally = Tally(False, description["keep"], left_out=left_out)
        classifier = GraphClassifier(folder, description, len(paths))
        write_answers(paths, classifier.answers(paths), out, tally, sets)
    else:
        model = load_on_device(arguments)
        tally = Tally(model.is_segmentation, model.keep, left_out=left_out)
        answers = _on_torch(model, paths, arguments, notes)
        if model.is_segmentation:
            write_map_answers(
                images, answers, model.classes, model.preprocessing.levels, out, tally
            )
        else:
            write_answers(paths, answers, out, tally, sets)

    if notes:
        print(printable(bullets(notes, 10)))
    print(
        printable(
            "\n".join([f"Predictions for {tally.images:,} images are in {out}", *tally.summary()])
        )
    )
    if left_out:
        raise OvnniError(
            f"{len(left_out):,} files were left out:\n{bullets(left_out, len(left_out))}"
        )


def load_on_device(arguments: Namespace) -> Any:
    prepare_process()
    with importing():
        import torch

        from ovnni.model.model import load

        model = load(arguments.model, allow_imports=arguments.allow_imports)
    try:
        best = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        return model.to(torch.empty(0, device=arguments.device or best).device)
    except (RuntimeError, AssertionError) as error:
        raise OvnniError(f"The device '{arguments.device}' is not available here.") from error


def _on_torch(
    model: Any, paths: Sequence[Path], arguments: Namespace, notes: list[str]
) -> Iterator[Any]:
    from contextlib import nullcontext

    from ovnni.devices.hardware import float_settings
    from ovnni.networks.encoder import in_float32

    with float_settings(), in_float32(model) if arguments.float32 else nullcontext():
        for path, (prepared, answer) in zip(
            paths, model.answers(paths, arguments.batch_size), strict=True
        ):
            if prepared and prepared.has_transparency and model.provenance.get("is_from_version_1"):
                notes.append(
                    f"{path} is read on white. This model is from ovnni 0.1.0, which dropped "
                    "transparency: if its training images had any, train it again."
                )
            yield answer
