"""The commands other than `train`."""

import os
from argparse import Namespace
from pathlib import Path

from ovnni.core.errors import OvnniError
from ovnni.core.process import importing, prepare_process


def predict(arguments: Namespace) -> None:
    from ovnni.cli import predicting

    predicting.predict(arguments)


def export(arguments: Namespace) -> None:
    prepare_process()
    with importing():
        from ovnni.model.export import OUTPUTS, export_onnx
        from ovnni.model.model import load

        model = load(arguments.model, allow_imports=arguments.allow_imports)
    export_onnx(model, arguments.onnx, is_fixed=arguments.fixed_size)
    sides = ", ".join(map(str, model.preprocessing.size)) if arguments.fixed_size else "H, W"
    shape = f"(N, {model.preprocessing.channels}, {sides})"
    print(f"Wrote {arguments.onnx}: images, uint8 {shape} -> {', '.join(OUTPUTS)}")


def evaluate(arguments: Namespace) -> None:
    from ovnni.cli.predicting import load_on_device
    from ovnni.core.run_folder import check_run_folder
    from ovnni.report.console import Console
    from ovnni.workflows import evaluate as saved_models

    check_run_folder(arguments.out, [arguments.model])
    model, console = load_on_device(arguments), Console()
    options = {
        name: getattr(arguments, name) for name in ("out", "outliers", "anomalies", "classes")
    }
    console.finished(saved_models.evaluate(model, arguments.data, progress=console, **options))
    print(f"\nOutputs are in {arguments.out}: report.html and results.csv")


def calibrate(arguments: Namespace) -> None:
    from ovnni.cli.predicting import load_on_device
    from ovnni.report.console import Console
    from ovnni.workflows import evaluate as saved_models

    before = load_on_device(arguments)
    options = {
        name: getattr(arguments, name) for name in ("keep", "outliers", "accept", "classes", "out")
    }
    after = saved_models.calibrate(before, arguments.data, progress=Console(), **options)
    print(
        f"The new model is {arguments.out}. Its threshold is {after.threshold:.3g}, and was "
        f"{before.threshold:.3g}."
    )
    if after.calibration_certainties is None:
        print("It holds no scores of known images, so how many of those it keeps is not known.")
    else:
        print(f"It should keep {after.keep:.1%} of known data.")


def suggest(arguments: Namespace) -> None:
    from ovnni.cli.predicting import load_on_device
    from ovnni.report.console import Console
    from ovnni.workflows.suggest import write_suggestions

    model, out = load_on_device(arguments), arguments.out
    clusters = write_suggestions(model, arguments.pool, arguments.count, out, Console())
    print(f"The images to label are in {out / 'suggestions.csv'}, and shown in suggestions.html.")
    print(f"Groups of unknown images that may be new classes: {clusters}.")


def report(arguments: Namespace) -> None:
    from ovnni.report.console import print_table
    from ovnni.report.page import find_runs, write_report

    prepare_process()
    out = arguments.out or (Path("report") if len(arguments.runs) > 1 else arguments.runs[0])
    for table in write_report(find_runs(arguments.runs), out)[0].tables[:1]:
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
