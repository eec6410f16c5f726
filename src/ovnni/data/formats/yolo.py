"""YOLO's polygons: a text file for each image, under labels/ where the image is under images/."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ovnni.core.errors import FileError, OvnniError, UnreadableImageError
from ovnni.data.checks.files import Findings, some_of
from ovnni.data.class_names import plain_class_name
from ovnni.data.formats.layout import folders_by_split, role_of
from ovnni.data.formats.masked import Masked, Request, class_rows
from ovnni.data.formats.outlines import Drawing, Shape, from_drawings, refuse_objects
from ovnni.data.formats.run_lengths import Size, run_lengths
from ovnni.data.formats.text_table import read_text
from ovnni.data.images.decoding import upright_size
from ovnni.data.images.index import ImageIndex
from ovnni.data.images.listing import contents, is_image, walk

SPLIT_KEYS = {"train": "train", "val": "validation", "test": "test"}
CLASS_NUMBER = re.compile(r"[0-9]{1,9}")
NOT_IN_NAMES = re.compile(r"[\0\ud800-\udfff]")
BOX_NUMBERS = 4
MIN_POLYGON_NUMBERS = 6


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
    drawings = defaultdict(list)
    bad_objects: dict[str, list[str]] = defaultdict(list)
    strays = label_files - {_label_file(image, top) for image in images}
    findings.problems += [f"The labels {path} have no image." for path in sorted(strays)]
    for image in filter(roles.__contains__, images):
        try:
            size = upright_size(image)
        except UnreadableImageError as error:
            findings.notes.append(f"Skipped: {error}")
        except FileError as error:
            findings.faults.append(error)
        else:
            label_file = _label_file(image, top)
            is_finished = label_file.is_file()  # An empty file is YOLO's way to say "no object".
            objects = _objects(label_file, names, size, bad_objects) if is_finished else []
            drawings[roles[image]].append(Drawing(label_file, image, size, objects, is_finished))
    refuse_objects(bad_objects, findings)
    return from_drawings(request, list(names.values()), drawings)


def _settings(top: Path) -> Mapping[str, Any]:
    """The data set's YAML file. Everything in it is read as text, so a class may be called 'no'."""
    for path in contents(top):
        if path.suffix in (".yaml", ".yml"):
            try:
                settings = yaml.load(read_text(path), yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
                raise OvnniError(f"{path} is not valid YAML: {error}") from error
            if isinstance(settings, dict) and "names" in settings:
                _check_settings(path, settings)
                return settings
    return {}


def _check_settings(path: Path, settings: Mapping[str, Any]) -> None:
    if "kpt_shape" in settings:
        raise OvnniError(
            f"{path} has kpt_shape, so its labels are keypoints, which cannot train a segmenter. "
            "Export polygons."
        )
    names = settings["names"]
    if not _are_texts(list(names.values()) if isinstance(names, dict) else names) or not names:
        raise OvnniError(f"{path}: names must list the classes, as in names: [cat, dog].")
    if isinstance(names, dict) and not all(map(CLASS_NUMBER.fullmatch, names)):
        raise OvnniError(f"{path}: names must give each number its class, as in 0: cat.")
    for key in SPLIT_KEYS:
        if not isinstance(entries := settings.get(key, ""), str) and not _are_texts(entries):
            raise OvnniError(f"{path}: {key} must be a folder, a text file or a list of those.")


def _are_texts(values: Any) -> bool:
    return isinstance(values, list) and all(
        isinstance(value, str) and value.strip() and not NOT_IN_NAMES.search(value)
        for value in values
    )


def _names(settings: Mapping[str, Any], request: Request) -> dict[int, str]:
    """The classes by their numbers."""
    if settings and request.classes is None:
        names = settings["names"]
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): plain_class_name(name) for number, name in numbered}
    if not (rows := class_rows(request) or class_rows(request, request.top / "labels")):
        raise OvnniError(
            f"{request.top} needs a data.yaml or a classes.txt that names the classes."
        )
    return {i if row.value is None else row.value: row.name for i, row in enumerate(rows)}


def _roles(
    settings: Mapping[str, Any], images: Sequence[Path], request: Request
) -> dict[Path, str]:
    """From the folders and lists that the YAML file names, or else from the folders' own names."""
    top = request.top
    roles: dict[Path, str] = {}
    index, split_folders = ImageIndex(top, images), folders_by_split(top, images)
    for key, role in SPLIT_KEYS.items():
        entries = settings.get(key) or []
        for entry in [entries] if isinstance(entries, str) else entries:
            if not (path := _within(top, entry)):
                continue
            if path.is_dir():
                listed = [image for image in images if image.is_relative_to(path)]
            else:
                listed = _listed_images(path, index, split_folders[role], request.findings)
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


def _listed_images(
    path: Path, index: ImageIndex, near: Sequence[Path], findings: Findings
) -> list[Path]:
    images = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not (written := line.strip()) or written.startswith("#"):
            continue
        if len(matches := index.find(written, near)) == 1:
            images += matches
        elif matches:
            findings.problems.append(f"{path}, line {number}: {index.problem(written, matches)}")
        else:
            findings.notes.append(f"Skipped {path}, line {number}: {index.problem(written)}")
    return images


def _within(top: Path, written: str) -> Path | None:
    """Tools write paths from their own machine, so the longest ending that exists here counts."""
    parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    for start in range(len(parts)):
        with suppress(OSError, ValueError):  # Not every text can be a path.
            if (path := top.joinpath(*parts[start:])).exists():
                return path
    return None


def _label_file(image: Path, top: Path) -> Path:
    parts = list(image.relative_to(top).with_suffix(".txt").parts)
    parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return top.joinpath(*parts)


def _objects(
    path: Path, names: Mapping[int, str], size: Size, bad_objects: dict[str, list[str]]
) -> list[Shape]:
    objects = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        try:
            if line.strip():
                objects.append(_shape(line, names, size))
        except ValueError as error:
            bad_objects[str(error)].append(f"{path}, line {number}")
    return objects


def _shape(line: str, names: Mapping[int, str], size: Size) -> Shape:
    try:
        label, *coordinates = map(float, line.split())
    except ValueError as error:
        raise ValueError("it must hold only numbers like 0.25, with spaces between") from error
    if not label.is_integer() or int(label) not in names:
        raise ValueError(f"no class has the number {label:g}")
    if len(coordinates) == BOX_NUMBERS:
        raise ValueError("it is a box, and a box cannot train a segmenter")
    if len(coordinates) < MIN_POLYGON_NUMBERS or len(coordinates) % 2:
        raise ValueError("a polygon needs three or more pairs of x and y")
    points = np.reshape(coordinates, (-1, 2))
    if not (abs(points - 0.5) < 1).all():
        raise ValueError("its x and y must be shares of the image, from 0 to 1")
    return Shape(names[int(label)], run_lengths([points * size[::-1]], size))
