"""COCO's JSON of instances, as COCO, CVAT, Roboflow, makesense and Label Studio lay it out."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ovnni.core.errors import FileError, OvnniError
from ovnni.data.checks.files import Findings, some_of
from ovnni.data.class_names import plain_class_name
from ovnni.data.formats.layout import folders_by_split, role_of
from ovnni.data.formats.masked import Masked, Request
from ovnni.data.formats.outlines import Drawing, Shape, from_drawings, refuse_objects
from ovnni.data.formats.run_lengths import Size, check_size, run_lengths
from ovnni.data.formats.text_table import read_text
from ovnni.data.images.decoding import opened, upright_size
from ovnni.data.images.index import ImageIndex
from ovnni.data.images.listing import is_image, name_order, walk

OTHER_TASKS = ("captions", "person_keypoints", "image_info", "panoptic")
MAX_DEPTH = 3
LABEL_STUDIO_FILE = "result.json"
ROBOFLOW_FILE = "_annotations.coco.json"
"""Roboflow exports an image without objects only if it was marked as having none."""
Entry = Mapping[str, Any]


def read(request: Request) -> Masked | None:
    top, findings = request.top, request.findings
    files = list(walk(top))
    documents = {path: document for path in files if (document := _document(path, top))}
    if not documents:
        return None
    images = [path for path in files if is_image(path)]
    index = ImageIndex(top, images)
    split_folders = folders_by_split(top, images)
    names: dict[str, None] = {}
    drawings: dict[str | None, list[Drawing]] = defaultdict(list)
    bad_objects: dict[str, list[str]] = defaultdict(list)
    for path, document in documents.items():
        role = role_of(path.stem) or (role_of(path.parent.name) if path.parent != top else None)
        near = split_folders[role or "train"]
        if path.parent != top:
            near = [
                *(folder for folder in near if path.parent in folder.parents),
                path.parent,
                *near,
            ]
        try:
            categories = _categories(document)
            located = _located(path, document["images"], index, near, findings)
            drawings[role] += _drawings(path, document, categories, located, bad_objects, findings)
        except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
            cause = f"an entry has no {error}" if isinstance(error, KeyError) else error
            raise OvnniError(
                f"{path} is not in COCO's format: {cause}. Export it again."
            ) from error
        if role and split_folders[role]:
            _note_other_splits(path, role, located.values(), top, findings)
        names |= dict.fromkeys(categories.values())
    refuse_objects(bad_objects, findings)
    used = {drawing.image for listed in drawings.values() for drawing in listed}
    unused = [
        path
        for path in images
        if path not in used and not any(map(path.resolve().is_relative_to, request.excluded))
    ]
    if unused:
        findings.notes.append(f"Skipped {some_of(unused)}: not in the annotations.")
    return from_drawings(request, list(names), _joined(drawings, findings))


def _document(path: Path, top: Path) -> Entry | None:
    if path.suffix.lower() != ".json" or path.name.startswith(OTHER_TASKS):
        return None
    if len(path.relative_to(top).parts) > MAX_DEPTH:
        return None
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise OvnniError(f"{path} is not valid JSON: {error}.") from error
    is_coco = (
        isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()
    )
    return document if is_coco else None


def _by_id(entries: Sequence[Entry], kind: str) -> dict[Any, Entry]:
    by_id: dict[Any, Entry] = {}
    for entry in entries:
        if by_id.setdefault(entry["id"], entry) != entry:
            raise ValueError(f"two {kind} have the id {entry['id']}")
    return by_id


def _categories(document: Entry) -> dict[Any, str]:
    """Less the parent of all, which Roboflow lists as a category without objects."""
    used = {annotation["category_id"] for annotation in document["annotations"]}
    categories = _by_id(document["categories"], "categories")
    names = {}
    for number, category in sorted(categories.items()):
        others = (other for other in categories.values() if other is not category)
        if number in used or all(
            other.get("supercategory") != category["name"] for other in others
        ):
            names[number] = plain_class_name(str(category["name"]))
            if category["name"] is None or not names[number]:
                raise ValueError(f"the category {number} has no name")
    return names


def _located(
    path: Path, entries: Sequence[Entry], index: ImageIndex, near: list[Path], findings: Findings
) -> dict[Any, Path]:
    """The file of each image's id. Those that have none go to the findings."""
    matches = {entry["id"]: index.find(_file_name(entry), near) for entry in entries}
    # A file that lies with its images does not mean their namesakes in other folders.
    has_own = any(found[0].is_relative_to(path.parent) for found in matches.values() if found)
    located, written_as = {}, dict[Path, str]()
    for entry in entries:
        found, written = matches[entry["id"]], entry["file_name"]
        if not found and _size(entry) is None:
            continue  # Label Studio lists a skipped task, but does not export its image.
        if len(found) != 1 or (has_own and not found[0].is_relative_to(path.parent)):
            findings.problems.append(f"{path}: {index.problem(written, found)}")
        elif written_as.setdefault(found[0], written) != written:
            findings.problems.append(
                f"{path}: '{written_as[found[0]]}' and '{written}' both fit only {found[0]}. Add "
                "the image that is missing, or remove its entry."
            )
        else:
            located[entry["id"]] = found[0]
    return located


def _note_other_splits(
    path: Path, role: str, images: Iterable[Path], top: Path, findings: Findings
) -> None:
    """Some data sets mean this, as LVIS does. In others, it is the namesake of a missing image."""
    roles = {image: set(map(role_of, image.relative_to(top).parts[:-1])) for image in images}
    if others := [image for image, named in roles.items() if role not in named and any(named)]:
        findings.notes.append(
            f"{path} labels images in the folder of another split: {some_of(others)}. If it means "
            "others of those names, add them."
        )


def _file_name(image: Entry) -> str:
    if not isinstance(image["file_name"], str):
        raise TypeError(f"the file_name of the image {image['id']} is no text")
    return image["file_name"]


def _size(image: Entry) -> Size | None:
    if image["height"] is None and image["width"] is None:
        return None
    size = int(image["height"]), int(image["width"])
    check_size(size)
    return size


def _drawings(
    path: Path,
    document: Entry,
    categories: Mapping[Any, str],
    located: Mapping[Any, Path],
    bad_objects: dict[str, list[str]],
    findings: Findings,
) -> Iterator[Drawing]:
    images = _by_id(document["images"], "images")
    annotations = defaultdict(list)
    for position, annotation in enumerate(document["annotations"], start=1):
        where = f"{path}, annotation {annotation.get('id', position)}"
        if annotation["image_id"] not in images or annotation["category_id"] not in categories:
            bad_objects["its image or its category is not in the file"].append(where)
        elif not annotation.get("segmentation"):
            bad_objects["it has no outline, and a box cannot train a segmenter"].append(where)
        elif _size(images[annotation["image_id"]]) is None:
            bad_objects["its image has no width and height"].append(where)
        else:
            annotations[annotation["image_id"]].append((where, annotation))

    if skipped := [entry["file_name"] for entry in images.values() if _size(entry) is None]:
        findings.notes.append(
            f"Skipped {some_of(skipped)}: {path} has no size or objects for them."
        )
    for number, image in located.items():
        if (written := _size(images[number])) is None:
            continue
        size = _label_studio_size(image, written) if path.name == LABEL_STUDIO_FILE else written
        stretch = (1.0, 1.0) if size == written else (size[1] / size[0], size[0] / size[1])
        objects = []
        for where, annotation in annotations[number]:
            try:
                shape = run_lengths(annotation["segmentation"], size, stretch)
                objects.append(Shape(categories[annotation["category_id"]], shape))
            except ValueError as error:
                bad_objects[str(error)].append(where)
        yield Drawing(path, image, size, objects, is_finished=path.name == ROBOFLOW_FILE)


def _label_studio_size(image: Path, written: Size) -> Size:
    """Label Studio shows a photo upright, but scales its points by the size that is stored."""
    with suppress(FileError), opened(image) as stored:  # The check of all files reports a fault.
        if (stored.height, stored.width) == written:
            return upright_size(image)
    return written


def _joined(
    drawings: Mapping[str | None, Sequence[Drawing]], findings: Findings
) -> dict[str, list[Drawing]]:
    """One drawing for each image of a split. A file that names no split follows those that do."""
    roles = {drawing.image: role for role in drawings if role for drawing in drawings[role]}
    joined: dict[str, dict[Path, Drawing]] = defaultdict(dict)
    for role, listed in drawings.items():
        for drawing in listed:
            of_split = joined[role or roles.get(drawing.image, "train")]
            first = of_split.setdefault(drawing.image, drawing)
            if first.size != drawing.size:
                findings.problems.append(
                    f"{first.label_file} and {drawing.label_file} give {drawing.image} different "
                    "sizes. Correct one of them."
                )
            elif first is not drawing:
                added = [shape for shape in drawing.objects if shape not in first.objects]
                of_split[drawing.image] = replace(
                    first,
                    objects=[*first.objects, *added],
                    is_finished=first.is_finished or drawing.is_finished,
                )
    return {
        role: sorted(of_split.values(), key=lambda drawing: name_order(drawing.image))
        for role, of_split in joined.items()
    }
