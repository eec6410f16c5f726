"""`dataset=masks`: the user's images and masks paired by name, or a labelling tool's export."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ovnni.core.errors import OvnniError
from ovnni.data.corpus import Corpus
from ovnni.data.formats import cityscapes, coco, labelme, roboflow, voc, yolo
from ovnni.data.formats.class_table import ClassRow
from ovnni.data.formats.layout import (
    HELD_BACK_NAMES,
    MASK_FOLDERS,
    MASK_SUFFIXES,
    OutlierFolders,
    by_role,
    images_and_masks,
    named_folder,
    outlier_folders,
    own_corpus,
    role_of,
    unplaced_error,
)
from ovnni.data.formats.masked import Classes, Masked, Request, Void, class_rows, from_mask_files
from ovnni.data.formats.masks import pair_folders
from ovnni.data.images.listing import contents, has_images, is_image, subfolders
from ovnni.data.images.own_outputs import has_predicted_maps

Folders = dict[str, tuple[Path, Path]]
"""Each split's images and masks."""


class NoMasksError(OvnniError):
    """The folder is in none of the layouts."""


def load(
    root: str,
    classes: Classes = None,
    void: Void = "auto",
    background: str = "auto",
    outliers: OutlierFolders = None,
    group: str | None = None,
    near_copies: bool = True,
    development: bool = False,
    usual_classes: Sequence[ClassRow] = (),
    empty_images: str = "auto",
) -> Corpus:
    outlier_sets = outlier_folders(outliers)
    excluded = [folder.resolve() for folder in outlier_sets.values()]
    top = Path(str(root)).expanduser()
    request = Request(
        top, classes, void, str(background), str(empty_images), excluded, usual_classes
    )
    readers = (
        voc.read,
        cityscapes.read,
        labelme.read,
        _read_folders,
        roboflow.read,
        yolo.read,
        coco.read,
    )
    masked = next(filter(None, (read(request) for read in readers)), None)
    if not masked and has_predicted_maps(top):
        raise NoMasksError(
            f"The masks in {top} are a model's answers, which are no labels. If you have corrected "
            "them, copy them and their images to masks/ and images/ in another folder."
        )
    if not masked:
        raise NoMasksError(
            f"{top} needs images/ and masks/ folders, or train/ with those inside. Exports as "
            "Pascal VOC, COCO, YOLO, Cityscapes, or the masks of CVAT, labelme or Roboflow work as "
            "they are."
        )
    return own_corpus(
        request.top,
        masked.classes,
        masked.splits,
        request.findings,
        outlier_sets,
        group,
        near_copies,
        development,
        stored_as=masked.stored_as,
        doubts=masked.doubts,
        provenance={
            "mask_classes": [[row.name, row.value, row.colour] for row in masked.rows],
            "void": void,
            "background": masked.background or background,
            "empty_images": empty_images,
        },
    )


def _read_folders(request: Request) -> Masked | None:
    folders = _folders(request)
    if not any(has_images(masks) for _, masks in folders.values()):
        return None
    if not (rows := class_rows(request)):
        raise OvnniError(
            f"There is no class table {request.top / 'classes.csv'}. Write one, or name the "
            "classes in the order of their mask values: dataset.classes=[background,cat,dog]."
        )
    _account_for_other_folders(request, [folder for pair in folders.values() for folder in pair])
    pairs = {
        role: pair_folders(images, masks, request.findings, MASK_SUFFIXES)
        for role, (images, masks) in folders.items()
    }
    return from_mask_files(request, pairs, rows)


def _folders(request: Request) -> Folders:
    """images/[SPLIT], SPLIT/images, or SPLIT beside SPLIT_masks, in any mixture."""
    top = request.top
    folders = _within(*pair) if (pair := images_and_masks(top)) else {}
    candidates = [folder for folder in subfolders(top) if folder.resolve() not in request.excluded]
    pairs = {folder: pair for folder in candidates if (pair := _pair_at(folder))}
    for role, folder in by_role(pairs).items():
        if role in folders:
            raise OvnniError(
                f"{folders[role][0]} and {folder} have the same role. Keep one of them."
            )
        folders[role] = pairs[folder]
    return folders


def _pair_at(folder: Path) -> tuple[Path, Path] | None:
    name = folder.name.lower()
    stem = name.removesuffix("_images")
    siblings = [f"{stem}{gap}{kind}" for gap in ("", "_") for kind in MASK_FOLDERS]
    beside = named_folder(folder.parent, siblings)
    return images_and_masks(folder) or ((folder, beside) if beside else None)


def _within(images: Path, masks: Path) -> Folders:
    """Split folders inside images/ and masks/, if one is for training or all are splits."""
    entries = [entry for entry in contents(images) if is_image(entry) or entry.is_dir()]
    folders = subfolders(images)
    held_back = [folder for folder in folders if folder.name.lower() in HELD_BACK_NAMES]
    has_only_splits = bool(held_back) and held_back == entries
    if not has_only_splits and not any(role_of(folder.name) == "train" for folder in folders):
        if held_back:
            raise OvnniError(
                f"{held_back[0]} is a split. Move the other images to {images / 'train'}."
            )
        return {"train": (images, masks)}
    image_folders, mask_folders = by_role(subfolders(images)), by_role(subfolders(masks))
    if image_folders.keys() != mask_folders.keys() and has_images(masks):
        raise OvnniError(f"{images} and {masks} do not have the same split folders.")
    for entry in entries:
        if entry not in image_folders.values():
            raise unplaced_error(entry)
    return {
        role: (image_folders[role], mask_folders[role])
        for role in mask_folders
        if role in image_folders
    }


def _account_for_other_folders(request: Request, used: Collection[Path]) -> None:
    for folder in subfolders(request.top):
        is_used = any(path.is_relative_to(folder) for path in used)
        if is_used or folder.resolve() in request.excluded or not has_images(folder):
            continue
        if _pair_at(folder):
            raise unplaced_error(folder)
        if role_of(folder.name) in ("train", "validation"):
            raise OvnniError(f"Found no masks for {folder}. Give it images/ and masks/ folders.")
        request.findings.notes.append(f"Skipped {folder}: it has no images/ and masks/ folders.")
