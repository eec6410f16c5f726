"""The commands other than `train`."""

import os
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from ovnni.core.errors import OvnniError, bullets, check_number, printable
from ovnni.core.process import importing, prepare_process, quiet_libraries

if TYPE_CHECKING:
    from ovnni.model.model import Model


def _load(arguments: Namespace, *, float32: bool = False) -> "Model":
    with importing():
        from ovnni.model.loading import load

        return load(arguments.model, allow_imports=arguments.allow_imports, float32=float32)


def _load_on_device(arguments: Namespace) -> "Model":
    from ovnni.model.placement import on_device

    prepare_process()
    return on_device(_load(arguments), arguments.device)


def rerun(arguments: Namespace) -> None:
    prepare_process()
    with importing():
        from ovnni.cli.rerun import rerun

    rerun(arguments.run, arguments.out, arguments.overrides)


def predict(arguments: Namespace) -> None:
    from ovnni.core.output_kinds import MAPS, PREDICTIONS
    from ovnni.core.outputs import Output
    from ovnni.model.placement import is_fastest_on_graphs, on_device
    from ovnni.workflows.predict import find_inputs, predict_files

    if arguments.batch_size is not None:
        check_number("--batch-size", arguments.batch_size, minimum=1, whole=True)
    quiet_libraries()
    model, sets, out = _load(arguments, float32=arguments.float32), None, arguments.out
    if arguments.sets or arguments.coverage is not None:
        coverage = 0.9 if arguments.coverage is None else arguments.coverage
        sets = model.prediction_sets(arguments.sets or "lac", coverage)
    left_out: list[str] = []
    output = Output(out, MAPS if model.task.has_masks else PREDICTIONS, arguments.inputs)
    images = find_inputs(arguments.inputs, output, left_out)
    with ExitStack() as settings:
        if not is_fastest_on_graphs(model, arguments.device, len(images)):
            prepare_process()
            from ovnni.devices.hardware import float_settings

            on_device(model, arguments.device)
            settings.enter_context(float_settings())
        predicted = predict_files(model, images, output, sets, arguments.batch_size)

    lines = [bullets(predicted.notes, 10)] if predicted.notes else []
    lines += [f"Predictions for {predicted.images:,} images are in {out}", *predicted.summary]
    print(printable("\n".join(lines)))
    if left_out := left_out + predicted.left_out:
        raise OvnniError(
            f"{len(left_out):,} files were left out:\n{bullets(left_out, len(left_out))}"
        )


def export(arguments: Namespace) -> None:
    prepare_process()
    with importing():
        from ovnni.model.export import OUTPUTS, export_onnx

    model = _load(arguments)
    advice = export_onnx(model, arguments.onnx, is_fixed=arguments.fixed_size)
    sides = ", ".join(map(str, model.preprocessing.size)) if arguments.fixed_size else "H, W"
    shape = f"(N, {model.preprocessing.channels}, {sides})"
    print(f"Wrote {arguments.onnx}: images, uint8 {shape} -> {', '.join(OUTPUTS)}")
    for line in advice:
        print(line)


def evaluate(arguments: Namespace) -> None:
    model = _load_on_device(arguments)
    with importing():
        from ovnni.report.console import Console
        from ovnni.workflows.evaluate import evaluate

    console = Console()
    options = {
        name: getattr(arguments, name) for name in ("out", "outliers", "anomalies", "classes")
    }
    console.finished(evaluate(model, arguments.data, progress=console, **options))
    print(f"\nOutputs are in {arguments.out}: report.html and results.csv")


def calibrate(arguments: Namespace) -> None:
    before = _load_on_device(arguments)
    with importing():
        from ovnni.report.console import Console
        from ovnni.workflows.calibrate import calibrate

    options = {
        name: getattr(arguments, name) for name in ("keep", "outliers", "accept", "classes", "out")
    }
    after = calibrate(before, arguments.data, progress=Console(), **options)
    print(
        f"The new model is {arguments.out}. Its threshold is {after.threshold:.3g}, and was "
        f"{before.threshold:.3g}."
    )
    if after.calibration.certainties is None:
        print("It holds no scores of known images, so how many of those it keeps is not known.")
    else:
        print(f"It should keep {after.keep:.1%} of known data.")


def suggest(arguments: Namespace) -> None:
    model, out = _load_on_device(arguments), arguments.out
    with importing():
        from ovnni.report.console import Console
        from ovnni.workflows.suggest import write_suggestions

    clusters = write_suggestions(model, arguments.pool, arguments.count, out, Console())
    print(f"The images to label are in {out / 'suggestions.csv'}, and shown in suggestions.html.")
    print(f"Groups of unknown images that may be new classes: {clusters}.")


def report(arguments: Namespace) -> None:
    from ovnni.report.console import print_table
    from ovnni.report.page import find_failures, find_runs, publish_report

    prepare_process()
    out = arguments.out or (Path("report") if len(arguments.runs) > 1 else arguments.runs[0])
    sections = publish_report(find_runs(arguments.runs), out, find_failures(arguments.runs))
    for table in sections[0].tables[:1]:
        print_table(table)
    print(f"\nThe report is {out / 'report.html'}, with tables.md and tables.tex beside it")


def store(arguments: Namespace) -> None:
    from ovnni.report.console import print_table
    from ovnni.report.markup import Table
    from ovnni.store.housekeeping import list_store, prune
    from ovnni.store.members import Store

    root = (arguments.store or Path(os.environ.get("OVNNI_STORE", "store"))).expanduser()
    if not (root / "locks").is_dir() and not (root / "members").is_dir():
        raise OvnniError(f"There is no store in {root}. Name it with --store.")
    items, verb = list_store(Store(root)), "In the store"
    if arguments.action == "prune":
        choice = arguments.keys, arguments.dataset, arguments.older_than, arguments.features
        items = prune(Store(root), items, *choice, dry_run=arguments.dry_run)
        verb = "Would prune" if arguments.dry_run else "Pruned"
    rows = [
        [
            item.key,
            item.kind,
            item.dataset,
            item.name,
            f"{item.days:.1f}",
            f"{item.size / 1e6:,.2f}",
        ]
        for item in items
    ]
    caption = f"{verb}: {len(items)} entries, {sum(item.size for item in items) / 1e6:,.1f} MB."
    print_table(Table("Store", caption, ["Key", "Kind", "Data", "Name", "Days old", "MB"], rows, 4))


def dashboard(arguments: Namespace) -> None:
    from ovnni.report.dashboard import publish
    from ovnni.report.page import find_runs

    run = next(iter(find_runs([arguments.run]).values()))
    print(f"The dashboard is at {publish(run, arguments.entity, arguments.project)}")
