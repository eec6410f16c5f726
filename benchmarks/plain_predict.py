"""What a user would write in place of `ovnni predict`: timm in float32, Pillow, batches of 16.

plain_predict.py FOLDER HEIGHT WIDTH [MAPS]. With MAPS, it writes a mask for each image there.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

folder, height, width, *maps = sys.argv[1:]
size = int(height), int(width)
model = timm.create_model("vit_small_patch14_dinov2.lvd142m", True, num_classes=8, img_size=size)
mean, deviation = (torch.tensor(model.pretrained_cfg[n])[:, None, None] for n in ("mean", "std"))
paths = sorted(Path(folder).iterdir())
with torch.inference_mode():
    for start in range(0, len(paths), 16):
        batch = paths[start : start + 16]
        pictures = [Image.open(path).convert("RGB") for path in batch]
        resized = np.stack([each.resize(size[::-1], Image.Resampling.BICUBIC) for each in pictures])
        images = (torch.from_numpy(resized).permute(0, 3, 1, 2) / 255 - mean) / deviation
        if maps:
            logits = model.head(model.eval().forward_features(images)[:, 1:])
            grids = logits.mT.unflatten(2, (size[0] // 14, -1))
            for path, picture, grid in zip(batch, pictures, grids, strict=True):
                full = torch.nn.functional.interpolate(
                    grid[None], picture.size[::-1], mode="bilinear"
                )
                Image.fromarray(full[0].max(0).indices.byte().numpy()).save(
                    Path(maps[0], f"{path.stem}.png")
                )
        else:
            for path, label in zip(batch, model.eval()(images).argmax(1).tolist(), strict=True):
                print(path, label)
