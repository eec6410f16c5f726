"""YOLO's polygons: a text file for each image, under labels/ where the image is under images/."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ovnni.core.errors import FileError, OvnniError, UnreadableImageError
from ovnni.data.checks.files import some_of
from ovnni.data.formats.layout import SPLIT_NAMES, role_of
from ovnni.data.formats.masked import Masked, Request, class_rows
from ovnni.data.formats.outlines import Drawing, from_drawings, run_lengths
from ovnni.data.formats.text_table import read_text
from ovnni.data.images.decoding import upright_size
from ovnni.data.images.listing import ImageIndex, contents, is_image, normalised_name, walk


def read(request: Request) -> Masked | None:
    top, findings = request.top, request.findings
    if not any(top.glob("labels/**/*.txt")) and not any(top.glob("*/labels/**/*.txt")):
        return None
    files, settings = list(walk(top)), _settings(top)
    images = [path for path in files if is_image(path) and "images" in path.relative_to(top).parts]
    label_files = {
        path
        for path in files
        if path.suffix == ".txt"
        and "labels" in path.relative_to(top).parts[:-1]
        and path.name != "classes.txt"
    }
    names, roles = _names(settings, request), _roles(settings, images, request)
    drawings, unlabelled = defaultdict(list), []
    for image in images:
        label_file = _label_file(image, top)
        if label_file not in label_files:
            unlabelled.append(image)
        label_files.discard(label_file)
        try:
            size = upright_size(image)
        except UnreadableImageError as error:
            findings.notes.append(f"Skipped: {error}")
        except FileError as error:
            findings.faults.append(error)
        else:
            if image in roles:
                objects = _objects(label_file, names, size) if label_file.is_file() else []
                drawings[roles[image]].append(Drawing(label_file, image, size, objects))
    findings.problems += [f"The labels {path} have no image." for path in sorted(label_files)]
    if unlabelled:
        findings.notes.append(f"No label file, so taken to show no object: {some_of(unlabelled)}.")
    for role in [role for role in drawings if not any(each.objects for each in drawings[role])]:
        findings.notes.append(f"Skipped the {role} images: none of them has labels.")
        del drawings[role]
    ordered = {role: drawings[role] for role in SPLIT_NAMES if role in drawings}
    return from_drawings(request, list(names.values()), ordered)


def _settings(top: Path) -> Mapping[str, Any]:
    """The data set's YAML file. Everything in it is read as text, so a class may be called 'no'."""
    for path in contents(top):
        if path.suffix in (".yaml", ".yml"):
            try:
                settings = yaml.load(read_text(path), yaml.BaseLoader)
            except yaml.YAMLError as error:
                raise OvnniError(f"{path} is not valid YAML: {error}") from error
            if isinstance(settings, dict) and "names" in settings:
                return settings
    return {}


def _names(settings: Mapping[str, Any], request: Request) -> dict[str, str]:
    """By their number, as text."""
    if settings and request.classes is None:
        names = settings["names"]
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return {str(number): normalised_name(name) for number, name in numbered}
    if not (rows := class_rows(request) or class_rows(request, request.top / "labels")):
        raise OvnniError(
            f"{request.top} needs a data.yaml or a classes.txt that names the classes."
        )
    return {str(i if row.value is None else row.value): row.name for i, row in enumerate(rows)}


def _roles(
    settings: Mapping[str, Any], images: Sequence[Path], request: Request
) -> dict[Path, str]:
    """From the folders and lists that the YAML file names, or else from the folders' own names."""
    top = request.top
    roles: dict[Path, str] = {}
    index = ImageIndex(top, images)
    for key, role in {"train": "train", "val": "validation", "test": "test"}.items():
        entries = settings.get(key) or []
        for entry in [entries] if isinstance(entries, str) else entries:
            if not (path := _within(top, entry)):
                continue
            if path.is_dir():
                listed = [image for image in images if image.is_relative_to(path)]
            else:
                lines = read_text(path).splitlines()
                listed = [image for line in lines for image in index.find(line.strip())]
            for image in listed:
                roles.setdefault(image, role)  # Where val repeats train, it is no split of its own.
    for image in images:
        named = next(filter(None, map(role_of, image.relative_to(top).parent.parts)), None)
        if image not in roles and (named or "train" not in settings):
            roles[image] = named or "train"
    if skipped := [image for image in images if image not in roles]:
        if len(skipped) == len(images):
            return dict.fromkeys(images, "train")
        request.findings.notes.append(f"Skipped {some_of(skipped)}: in no split.")
    return roles


def _within(top: Path, written: str) -> Path | None:
    """Tools write paths from their own machine, so the longest ending that exists here counts."""
    parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    candidates = (top.joinpath(*parts[start:]) for start in range(len(parts)))
    return next(filter(Path.exists, candidates), None)


def _label_file(image: Path, top: Path) -> Path:
    parts = list(image.relative_to(top).with_suffix(".txt").parts)
    parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return top.joinpath(*parts)


def _objects(path: Path, names: Mapping[str, str], size: tuple[int, int]) -> list[tuple[str, Any]]:
    objects = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not line.strip():
            continue
        written, *coordinates = line.split()
        try:
            if (name := names.get(f"{float(written):g}")) is None:
                raise ValueError(f"no class has the number {written}")
            if len(coordinates) == 4:
                raise ValueError("it is a box, and boxes alone cannot train a segmenter")
            if len(coordinates) < 6 or len(coordinates) % 2:
                raise ValueError("a polygon needs three or more pairs of x and y")
            points = np.array(coordinates, float).reshape(-1, 2)
            if not (abs(points - 0.5) < 1).all():
                raise ValueError("its x and y must be shares of the image, from 0 to 1")
            objects.append((name, run_lengths([points * size[::-1]], size)))
        except ValueError as error:
            raise OvnniError(f"{path}, line {number}: {error}.") from error
    return objects
