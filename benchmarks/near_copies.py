"""Time and memory of finding near-copies among generated images, a tenth of which have one."""

import argparse
import time
from contextlib import closing

import numpy as np
import torch
from torch.nn import functional as F

from ovnni.data.checks.near_copies import Thumbnails, look_alikes, thumbnail_of
from timing import machine, megabytes


def main(count: int) -> None:
    torch.manual_seed(0)
    seconds, before, listed = 0.0, megabytes(), []
    with closing(Thumbnails()) as thumbnails:
        while len(listed) < count:
            image = F.interpolate(torch.rand(1, 3, 24, 24), (232, 232), mode="bicubic")[0]
            views = [image[:, :224, :224]]
            if len(listed) % 11 == 0:
                copy = 1.1 * image[:, 6:230, 4:228]
                views.append((copy.mT if len(listed) % 8 < 4 else copy).rot90(len(listed), (1, 2)))
            started = time.perf_counter()
            listed += [thumbnails.add(thumbnail_of(view), view.shape[1:]) for view in views]
            seconds += time.perf_counter() - started
        started = time.perf_counter()
        candidates = look_alikes(thumbnails, listed, np.zeros(len(listed), np.int64))
        pairs = candidates.pairs[candidates.is_near_copy]
        seconds += time.perf_counter() - started
    true = int(((pairs[:, 0] % 11 == 0) & (pairs[:, 1] - pairs[:, 0] == 1)).sum())
    print(f"{machine()}; {count:,} images: {seconds:.1f} s, {megabytes() - before:.0f} MB more")
    print(f"{true:,} of {-(-count // 11):,} copies found, and {len(pairs) - true} false pairs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int)
    main(parser.parse_args().images)
