"""COCO's JSON of instances, as COCO, CVAT, Roboflow and Label Studio lay it out."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ovnni.core.errors import OvnniError
from ovnni.data.checks.files import some_of
from ovnni.data.formats.layout import SPLIT_NAMES, role_of
from ovnni.data.formats.masked import Masked, Request
from ovnni.data.formats.outlines import Drawing, from_drawings, run_lengths
from ovnni.data.formats.text_table import read_text
from ovnni.data.images.listing import ImageIndex, is_image, name_order, normalised_name, walk

OTHER_TASKS = ("captions", "person_keypoints", "image_info", "panoptic", "labels_")


def read(request: Request) -> Masked | None:
    top = request.top
    files = list(walk(top))
    documents = {path: document for path in files if (document := _document(path, top))}
    if not documents:
        return None
    images = [path for path in files if is_image(path)]
    index = ImageIndex(top, images)
    folders = sorted({path.parent for path in images})
    names: dict[str, None] = {}
    drawings: dict[str, list[Drawing]] = defaultdict(list)
    for path, document in documents.items():
        role = role_of(path.stem) or (path.parent != top and role_of(path.parent.name)) or "train"
        near = [
            each for each in folders if each == path.parent != top or role_of(each.name) == role
        ]
        try:
            categories = _categories(document)
            drawings[role] += _drawings(path, document, categories, index, near, request)
        except (KeyError, TypeError, AttributeError) as error:
            raise OvnniError(f"{path} is not in COCO's format: {error!r}.") from error
        names |= dict.fromkeys(categories.values())
    used = {each.image for listed in drawings.values() for each in listed}
    unused = [
        path
        for path in images
        if path not in used and not any(map(path.resolve().is_relative_to, request.excluded))
    ]
    if unused:
        request.findings.notes.append(f"Skipped {some_of(unused)}: not in the annotations.")
    ordered = {
        role: sorted(drawings[role], key=lambda each: name_order(each.image))
        for role in SPLIT_NAMES
        if role in drawings
    }
    return from_drawings(request, list(names), ordered)


def _document(path: Path, top: Path) -> Mapping[str, Any] | None:
    is_near_top = len(path.relative_to(top).parts) <= 3
    if path.suffix.lower() != ".json" or not is_near_top or path.name.startswith(OTHER_TASKS):
        return None
    try:
        document = json.loads(read_text(path))
    except ValueError as error:
        raise OvnniError(f"{path} is not valid JSON: {error}.") from error
    is_coco = (
        isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()
    )
    return document if is_coco else None


def _categories(document: Mapping[str, Any]) -> dict[Any, str]:
    """Less the parent of all, which Roboflow lists as a category without objects."""
    used = {annotation["category_id"] for annotation in document["annotations"]}
    categories = sorted(document["categories"], key=lambda category: category["id"])
    return {
        category["id"]: normalised_name(str(category["name"]).strip())
        for category in categories
        if category["id"] in used
        or not any(
            other is not category and other.get("supercategory") == category["name"]
            for other in categories
        )
    }


def _drawings(
    path: Path,
    document: Mapping[str, Any],
    categories: Mapping[Any, str],
    index: ImageIndex,
    near: list[Path],
    request: Request,
) -> list[Drawing]:
    sizes = {each["id"]: (int(each["height"]), int(each["width"])) for each in document["images"]}
    objects = defaultdict(list)
    for annotation in document["annotations"]:
        where, image = f"{path}, annotation {annotation.get('id')}", annotation["image_id"]
        if image not in sizes or annotation["category_id"] not in categories:
            raise OvnniError(f"{where}: its image or its category is not in the file.")
        if not annotation.get("segmentation"):
            raise OvnniError(f"{where}: it has no outline. Boxes alone cannot train a segmenter.")
        try:
            shape = run_lengths(annotation["segmentation"], sizes[image])
        except ValueError as error:
            raise OvnniError(f"{where}: {error}.") from error
        objects[image].append((categories[annotation["category_id"]], shape))

    drawings = []
    for image in document["images"]:
        matches = index.find(image["file_name"], near)
        if len(matches) == 1:
            drawings.append(Drawing(path, matches[0], sizes[image["id"]], objects[image["id"]]))
        else:
            cause = f"could be {some_of(matches)}" if matches else f"is not in {request.top}"
            request.findings.problems.append(f"{path}: the image '{image['file_name']}' {cause}.")
    return drawings
