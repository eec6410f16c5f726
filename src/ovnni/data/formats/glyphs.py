"""Rendered letters, as development outliers for MNIST that share no letter with notMNIST."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Generator, Tensor

LETTERS = "KLMNPRSTUVWXYZkmnpqrstuvwxyzΓΔΘΛΞΠΣΦΨΩβδζλξπςφψБЖИЛЦЧШЪЭЮЯ"
"""None of A to J, and none that is simply a digit."""
FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono"),
    *("DejaVuSerif", "DejaVuSerif-Bold", "DejaVuSerif-Italic"),
    *("STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic", "STIXGeneralBolIta"),
)
"""Those that matplotlib brings."""
FONT_SIZE = 64


@cache
def _font(name: str) -> ImageFont.FreeTypeFont:
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), f"fonts/ttf/{name}.ttf"), FONT_SIZE)


def rendered_letters(train: Tensor, count: int, generator: Generator) -> Tensor:
    """White on black and as large as fits, as in notMNIST, each in a random font, weight and
    width."""
    height, width = train.shape[2:]
    images = []
    for letter, font, weight, stretch in torch.rand(count, 4, generator=generator).tolist():
        canvas = Image.new("L", (2 * FONT_SIZE, 2 * FONT_SIZE))
        ImageDraw.Draw(canvas).text(
            (FONT_SIZE, FONT_SIZE),
            LETTERS[int(letter * len(LETTERS))],
            fill=255,
            font=_font(FONTS[int(font * len(FONTS))]),
            anchor="mm",
            stroke_width=int(7 * weight**2),
        )
        glyph = canvas.crop(canvas.getbbox())
        across = glyph.width * (0.4 + 0.8 * stretch)
        scale = min(width / across, height / glyph.height)
        glyph = glyph.resize((max(1, round(across * scale)), max(1, round(glyph.height * scale))))
        image = Image.new("L", (width, height))
        image.paste(glyph, ((width - glyph.width) // 2, (height - glyph.height) // 2))
        images.append(np.asarray(image))
    return torch.from_numpy(np.stack(images))[:, None]
