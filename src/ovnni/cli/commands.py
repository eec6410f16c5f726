"""The commands other than `train`."""

import os
from argparse import Namespace
from pathlib import Path

from ovnni.errors import OvnniError, bullets, printable
from ovnni.process import prepare_process


def predict(arguments: Namespace) -> None:
    import torch

    from ovnni.inference.predict import find_inputs, predict_files
    from ovnni.inference.saving import load

    prepare_process()
    predictor = load(arguments.model, allow_imports=arguments.allow_imports)
    try:
        best = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        device = torch.empty(0, device=arguments.device or best).device
    except (RuntimeError, AssertionError) as error:
        raise OvnniError(f"The device '{arguments.device}' is not available here.") from error
    torch.backends.cudnn.allow_tf32 = False  # As in evaluation.
    notes: list[str] = []
    left_out: list[str] = []
    images = find_inputs(arguments.inputs, arguments.out, left_out)
    refused = predict_files(predictor, images, arguments.out, arguments.batch_size, device, notes)
    left_out += refused
    if notes:
        print(printable(bullets(notes, 10)))
    print(f"Predictions for {len(images) - len(refused):,} images are in {arguments.out}")
    if left_out:
        raise OvnniError(
            f"{len(left_out):,} files were left out:\n{bullets(left_out, len(left_out))}"
        )


def export(arguments: Namespace) -> None:
    from ovnni.inference.export import export_onnx
    from ovnni.inference.saving import load

    prepare_process()
    export_onnx(load(arguments.model, allow_imports=arguments.allow_imports), arguments.onnx)
    print(f"Wrote {arguments.onnx}: images (uint8, NCHW) -> label, confidence, unknown")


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
