"""Files as people have them give the same result as clean ones, or a message that says why not."""

import shutil
import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image

import fake_data
from ovnni.core.errors import OvnniError
from ovnni.core.labels import VOID
from ovnni.data.corpus import DataSettings
from ovnni.data.formats import folder, mask_folder
from ovnni.data.formats.class_table import ClassRow, read_class_table
from ovnni.data.formats.masked import mask_coding
from ovnni.data.residency import resident
from ovnni.data.samples import Samples
from ovnni.data.splits.assembly import assemble


def load_folder(root, outliers=None, **protocol):
    return assemble(folder.load(root, outliers), DataSettings(size=(8, 8), **protocol))


def test_system_files_and_spellings_of_names_change_nothing(tmp_path):
    for root, name in {
        "clean": "café crème",
        "messy": unicodedata.normalize("NFD", "café crème"),
    }.items():
        fake_data.write_images(tmp_path / root / name, "red", 10)
        fake_data.write_images(tmp_path / root / "train", "blue", 10)
    messy = tmp_path / "messy"
    for junk in [".DS_Store", "train/._001.png", "train/Thumbs.db", "__MACOSX/train/002.png"]:
        (messy / junk).parent.mkdir(parents=True, exist_ok=True)
        (messy / junk).write_bytes(b"junk")
    (messy / "train/003.png").rename(messy / "train/003.PNG")
    clean, found = load_folder(tmp_path / "clean"), load_folder(messy)
    assert (found.classes, found.notes) == (("café crème", "train"), [])
    assert (found.digest, found.test.digest(None)) == (
        clean.digest,
        clean.test.digest(None),
    )
    assert found.test.labels.unique().tolist() == [0, 1]
    assert load_folder(messy, split_seed=1).test.identities != found.test.identities


def test_outlier_folders_may_be_flat_nested_or_inside_the_root(tmp_path):
    fake_data.class_folders(tmp_path / "pets", 5, 2)
    fake_data.write_images(tmp_path / "pets/flat", "noise", 3)
    fake_data.write_images(tmp_path / "nested/a/b", "other", 4)
    plan = load_folder(tmp_path / "pets", ["pets/flat", "nested"], held_out="red")
    assert {name: len(split) for name, split in plan.outliers.items()} == {
        "flat": 3,
        "nested": 4,
    }
    assert (plan.outlier_sets[0], plan.notes) == ("held_out", [])


def test_a_test_image_never_trains_and_all_problems_come_at_once(tmp_path):
    fake_data.class_folders(tmp_path, 6, 2)
    before = load_folder(tmp_path)
    Image.open(tmp_path / "test/red/000.png").save(tmp_path / "train/red/leak.bmp")
    (tmp_path / "train/red/cut.png").write_bytes(
        (tmp_path / "train/red/001.png").read_bytes()[:200]
    )
    (tmp_path / "train/red/notes.txt").touch()
    (tmp_path / "train/loose.png").touch()
    found = load_folder(tmp_path)
    assert found.digest == before.digest
    assert len(found.notes) == 4

    fake_data.write_images(tmp_path / "train/rare", "rare", 2)
    (tmp_path / "train/blue/huge.png").touch()
    with pytest.raises(OvnniError) as raised:
        load_folder(tmp_path)
    for part in [
        "'rare' has 2",
        "huge.png",
        "leak.bmp: the same image as",
        "cut.png",
        "notes.txt",
        "loose.png",
    ]:
        assert part in str(raised.value)


def test_a_set_too_large_for_memory_is_read_from_its_files(tmp_path, monkeypatch):
    fake_data.class_folders(tmp_path, 6, 2)
    plan, indices = load_folder(tmp_path), torch.tensor([3, 0])
    train, preprocessing = plan.train, plan.preprocessing
    decoded = resident(train, preprocessing, torch.device("cpu"))
    assert torch.equal(*(split.read_images(indices, preprocessing) for split in (decoded, train)))
    monkeypatch.setattr("ovnni.data.residency.RESIDENT_BYTES", 1000)
    assert isinstance(resident(train, preprocessing, torch.device("cpu")).images, Samples)


TABLE = [ClassRow("sky, clear", 0, (1, 2, 3)), ClassRow("café", 5, (255, 0, 16))]


@pytest.mark.parametrize(
    "text",
    [
        'name,value,r,g,b\n"sky, clear",0,1,2,3\ncafé,5,255,0,16\n',
        "\ufeffClass Name;ID;Red;G;B;;\r\nsky, clear;0;1;2;3;;\r\n;;;;\r\n café ;5,0;255;0;16",
        "My classes\n\nindex\tcolor\tlabel\n0\t#010203\tsky, clear\n5\t(255, 0, 16)\tcafe\u0301\n",
        'id,category,pixel value,hex\n8,"sky, clear",0,010203\n9,café,5,ff0010',
        'label, name, r, g, b\n0, "sky, clear", 1, 2, 3\n5.0, café, 255, 0, 16\n',
    ],
)
def test_class_tables_as_people_save_them(text, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read_class_table(tmp_path / "t.csv") == TABLE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name\ncafé".encode("cp1252"), "not UTF-8"),
        ("name\ncat".encode("utf-16"), "not UTF-8"),
        (b"cat,0\ndog,1", "line 1: several columns need a heading row"),
        (b"name,value\ncat,0\ndog,one", "line 3: 'one' is not a whole number"),
        (b"name,value\ncat,1.000", "line 2: '1.000' is not a whole number"),
        (b"name,r,g,b\ncat,0,0,256", "line 2: '256'"),
        (b"name,value\ncat, black,0", "line 2: 3 cells under 2 headings"),
        (b"name,code\ncat,7", "'code'"),
        (b"id,name,train_id,color\n0,cat,7,#010203", "'train_id'"),
        (b"bottle\nlabel\ncap", "is 'label' a heading or a class"),
        (b"\n", "lists no class"),
    ],
)
def test_an_ambiguous_class_table_names_the_cause(content, message, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(OvnniError, match=message):
        read_class_table(tmp_path / "t.csv")


MASK = np.array([[0, 1], [2, 255]], "u1")
PAINTS = {0: (9, 9, 9), 1: (200, 0, 0), 2: (0, 200, 0), 255: (0, 0, 0)}
PAINTED = np.array([[PAINTS[value] for value in row] for row in MASK.tolist()], "u1")


def with_palette(values, palette):
    mask = Image.fromarray(values)
    mask.putpalette(palette)
    return mask


@pytest.mark.parametrize(
    "stored",
    [
        MASK,
        MASK.astype("u2"),
        np.dstack([MASK] * 3),
        with_palette(MASK, list(range(256)) * 3),
        PAINTED,
        Image.fromarray(PAINTED).convert("RGBA"),
        Image.fromarray(PAINTED).quantize(4),
    ],
)
def test_masks_as_indices_palette_or_colours(stored, tmp_path):
    names = {0: "a", 1: "b", 2: "c", 255: "Void"}
    _, coding = mask_coding([ClassRow(names[v], v, PAINTS[v]) for v in names], None)
    assert coding.read(fake_data.save(stored, tmp_path / "m.png")).tolist() == [[0, 1], [2, VOID]]


def test_masks_that_cannot_be_read_as_labels(tmp_path):
    _, coding = mask_coding([ClassRow("no"), ClassRow("yes")], [255])
    for stored, name, message in [
        (MASK, "m.png", "value 2"),
        (PAINTED, "m.png", "holds colours"),
        (MASK, "m.jpg", "JPEG"),
    ]:
        with pytest.raises(OvnniError, match=message):
            coding.read(fake_data.save(stored, tmp_path / name))


@pytest.mark.parametrize(
    ("images", "masks"), [("images/{}", "Masks/{}"), ("{}", "{}annot"), ("{}", "{}_labels")]
)
def test_layouts_of_mask_folders(images, masks, tmp_path):
    fake_data.mask_folders(tmp_path / "usual")
    for split in ("train", "val", "test"):
        for kind, place in {"images": images, "masks": masks}.items():
            shutil.copytree(
                tmp_path / "usual" / split / kind, tmp_path / "other" / place.format(split)
            )
    for mask in (tmp_path / "other" / masks.format("train")).iterdir():
        mask.rename(mask.with_stem(f"{mask.stem}_mask"))
    usual = assemble(mask_folder.load("usual"), DataSettings())
    other = assemble(mask_folder.load("other", list(fake_data.TINTS)), DataSettings())
    assert (other.classes, other.digest, other.test.digest(None)) == (
        usual.classes,
        usual.digest,
        usual.test.digest(None),
    )


def test_masks_are_never_read_by_row_order_or_by_a_reordered_palette(tmp_path):
    rows = [ClassRow("crack", None, (255, 255, 255)), ClassRow("road", None, (0, 0, 0))]
    _, coding = mask_coding(rows, [255])
    for stored in (MASK == 1, 255 * (MASK == 1).astype("u1")):
        assert coding.read(fake_data.save(stored, tmp_path / "m.png")).tolist() == [[1, 0], [1, 1]]
    _, coding = mask_coding([ClassRow(str(v), v, PAINTS[v]) for v in range(3)], [255])
    reordered = with_palette(MASK % 3, [*PAINTS[1], *PAINTS[0], 0, 199, 0])
    with pytest.raises(OvnniError, match=r"colour \(0, 199, 0\)"):
        coding.read(fake_data.save(reordered, tmp_path / "m.png"))


def test_an_image_cannot_be_both_known_and_an_outlier(tmp_path):
    fake_data.class_folders(tmp_path / "pets", 5, 2)
    shutil.copytree(tmp_path / "pets/test/red", tmp_path / "reds")
    with pytest.raises(OvnniError, match="is the same image as the known"):
        load_folder(tmp_path / "pets", "reds")
    assert len(load_folder(tmp_path / "pets", "reds", held_out=["red"]).outliers["reds"]) == 2
