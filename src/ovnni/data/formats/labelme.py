"""labelme's export of single images: a folder for each, with its own numbering of the classes."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from torch import Tensor

from ovnni.core.labels import VOID
from ovnni.data.class_names import in_class_order
from ovnni.data.formats.layout import SPLIT_NAMES, role_of
from ovnni.data.formats.masked import USUAL_VOID, Masked, Request, class_names, label_of
from ovnni.data.formats.masks import MaskCoding
from ovnni.data.formats.text_table import read_text
from ovnni.data.images.listing import normalised_name, walk
from ovnni.data.samples import Samples, image_files
from ovnni.data.split import Split

NAMES = "label_names.txt"


def read(request: Request) -> Masked | None:
    top = request.top
    if not any(top.glob(f"*/{NAMES}")) and not any(top.glob(f"*/*/{NAMES}")):
        return None
    folders = [path.parent for path in walk(top) if path.name == NAMES]
    names_in = {folder: _names(folder) for folder in folders}
    names = {name for listed in names_in.values() for name in listed}
    classes = class_names(sorted(in_class_order(names), key=lambda name: name != "_background_"))
    roles = [None if folder.parent == top else role_of(folder.parent.name) for folder in folders]
    splits = {}
    for role in SPLIT_NAMES:
        chosen = [
            folder
            for folder, named in zip(folders, roles, strict=True)
            if (named or "train") == role
        ]
        if chosen:
            masks = Samples.of(
                partial(_read_mask, classes, names_in), [folder / "label.png" for folder in chosen]
            )
            splits[role] = Split(image_files([folder / "img.png" for folder in chosen]), masks)
    return Masked(classes, splits)


def _names(folder: Path) -> list[str]:
    return [
        normalised_name(line.strip()) for line in read_text(folder / NAMES).strip().splitlines()
    ]


def _read_mask(classes: Sequence[str], names_in: Mapping[Path, list[str]], path: Path) -> Tensor:
    values = {value: label_of(name, classes) for value, name in enumerate(names_in[path.parent])}
    return MaskCoding({USUAL_VOID: VOID, **values}).read(path)
