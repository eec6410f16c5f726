"""Roboflow's semantic masks: NAME_mask.png beside each image, and a class table in each split."""

from ovnni.data.formats.class_table import read_class_table
from ovnni.data.formats.layout import by_role, roboflow_tables
from ovnni.data.formats.masked import Masked, Request, class_rows, from_mask_files
from ovnni.data.formats.masks import pair_by_name
from ovnni.data.images.listing import contents, is_image

MASK_SUFFIX = "_mask"


def read(request: Request) -> Masked | None:
    tables, pairs = roboflow_tables(request.top), {}
    folders = [table.parent for table in tables]
    by_split = {"train": request.top} if request.top in folders else by_role(folders)
    for role, folder in by_split.items():
        files = list(filter(is_image, contents(folder)))
        masks = [path for path in files if path.stem.endswith(MASK_SUFFIX)]
        images = [path for path in files if not path.stem.endswith(MASK_SUFFIX)]
        if masks:
            problems = request.findings.problems
            pairs[role] = pair_by_name(images, folder, masks, folder, problems, [MASK_SUFFIX])
        elif pairs:
            request.findings.notes.append(f"Skipped {folder}: it has no masks.")
    if not pairs:
        return None
    if request.classes is None:
        rows = list(dict.fromkeys(row for table in tables for row in read_class_table(table)))
    else:
        rows = class_rows(request) or []
    return from_mask_files(request, pairs, rows)
