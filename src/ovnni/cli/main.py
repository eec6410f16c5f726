"""`ovnni`. Each command imports what it needs when it runs."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from ovnni.cli.failures import short_messages
from ovnni.core.process import outlive_closed_pipes


def share(text: str) -> float:
    return float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)


def parsed(argv: Sequence[str]) -> argparse.Namespace:
    top = argparse.ArgumentParser("ovnni", description="Models that know when they don't know.")
    top.add_argument("--version", action="version", version=version("ovnni"))
    commands = top.add_subparsers(dest="command", required=True)
    commands.add_parser("train", help="train and compare methods; `ovnni train --help` has more")
    commands.add_parser("check", help="show how `train` with the same arguments reads the data")

    rerun = commands.add_parser("rerun", help="repeat a run, and say what differs from then")
    rerun.add_argument("run", type=Path, help="a run's folder")
    rerun.add_argument("overrides", nargs="*", metavar="SETTING=VALUE", help="as for train")
    rerun.add_argument("--out", type=Path, required=True, metavar="NEW", help="the new folder")

    predict = commands.add_parser("predict", help="label image files with a saved model")
    export = commands.add_parser("export", help="write a saved model as ONNX")
    evaluate = commands.add_parser("evaluate", help="measure a saved model on labelled images")
    calibrate = commands.add_parser("calibrate", help="save a model with another threshold")
    suggest = commands.add_parser("suggest", help="find the unlabelled images most worth labelling")
    for command in (predict, export, evaluate, calibrate, suggest):
        command.add_argument(
            "model", type=Path, help="a model's folder, or a run's for its recommended model"
        )
        command.add_argument(
            "--allow-imports", action="store_true", help="trust the model to import outside code"
        )
    predict.add_argument("inputs", type=Path, nargs="+", help="image files, or folders of them")
    predict.add_argument("--out", type=Path, required=True, help="a folder for the predictions")
    predict.add_argument("--batch-size", type=int, help="by default, chosen from the input size")
    for command in (predict, evaluate, calibrate, suggest):
        command.add_argument("--device", help="such as cpu or cuda:1; by default, the best present")
    for command in (evaluate, calibrate):
        command.add_argument("--classes", help="the masks' class table, if they have another")
    evaluate.add_argument("data", type=Path, nargs="?", help="any labelled layout that train reads")
    evaluate.add_argument(
        "--anomalies",
        type=Path,
        nargs="+",
        metavar="DIR",
        help="images whose masks say only known or not",
    )
    evaluate.add_argument("--out", type=Path, required=True, help="a folder for the results")
    evaluate.add_argument(
        "--outliers", type=Path, nargs="+", metavar="DIR", help="folders of unknowns"
    )
    calibrate.add_argument(
        "data", type=Path, nargs="?", help="known images that it was not trained on"
    )
    calibrate.add_argument(
        "--keep", type=share, metavar="SHARE", help="of known images, such as 0.9"
    )
    calibrate.add_argument(
        "--outliers", type=Path, metavar="DIR", help="unknowns to aim at instead"
    )
    calibrate.add_argument("--accept", type=share, metavar="SHARE", help="of those unknowns")
    calibrate.add_argument(
        "--out", type=Path, required=True, metavar="NEW", help="the new model's folder"
    )
    suggest.add_argument("pool", type=Path, help="a folder of unlabelled images")
    suggest.add_argument("--count", type=int, default=20, help="how many to suggest; 20 by default")
    suggest.add_argument("--out", type=Path, required=True, help="a folder for the suggestions")
    predict.add_argument("--float32", action="store_true", help="leave bf16 aside; slower")
    predict.add_argument(
        "--sets",
        metavar="KIND",
        help="add prediction sets: lac, aps, raps, or one of those with _by_class",
    )
    predict.add_argument(
        "--coverage", type=share, metavar="SHARE", help="of the sets; 0.9 by default"
    )
    export.add_argument(
        "--fixed-size", action="store_true", help="leave the resizing out, as for TensorRT"
    )
    export.add_argument("--onnx", type=Path, required=True, metavar="FILE")

    report = commands.add_parser("report", help="one report over runs, seeds or a sweep")
    report.add_argument("runs", type=Path, nargs="+", metavar="RUN_OR_SWEEP")
    report.add_argument("--out", type=Path, help="by default the one folder given, else ./report")

    store = commands.add_parser("store", help="list or prune the member store")
    store.add_argument("action", nargs="?", choices=["list", "prune"], default="list")
    store.add_argument("keys", nargs="*", help="prune these entries; a key's start is enough")
    store.add_argument("--store", type=Path, help="by default $OVNNI_STORE, else ./store")
    store.add_argument("--dataset", help="prune this data set's members")
    store.add_argument("--older-than", type=float, metavar="DAYS", help="prune older entries")
    store.add_argument("--features", action="store_true", help="prune cached features")
    store.add_argument("--dry-run", action="store_true", help="only say what would be pruned")

    dashboard = commands.add_parser("dashboard", help="publish a W&B workspace for a run's keys")
    dashboard.add_argument("run", type=Path, help="a finished run or sweep")
    dashboard.add_argument("--entity", required=True, help="your W&B user or team")
    dashboard.add_argument("--project", default="ovnni")
    if argv and argv[0] in commands.choices:  # Only so may an optional DATA follow a flag.
        named = argparse.Namespace(command=argv[0])
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:], named)
    return top.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # A name must not end a run in any locale.
    outlive_closed_pipes()
    with short_messages():
        if argv and argv[0] in ("train", "check"):
            from ovnni.cli.train import train

            train(list(argv[1:]), only_check=argv[0] == "check")
        else:
            arguments = parsed(argv)
            from ovnni.cli import commands

            getattr(commands, arguments.command)(arguments)
