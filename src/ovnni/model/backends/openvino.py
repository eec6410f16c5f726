"""A classifier's saved graphs on OpenVINO, which needs no torch and starts in a moment."""

import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ovnni.core.errors import OvnniError
from ovnni.core.levels import to_8_bits
from ovnni.core.threads import in_threads, thread_count
from ovnni.data.images.decoding import Decoded, decode
from ovnni.model.folders import SCORING_GRAPH, TRUNK_GRAPH, saved_array
from ovnni.tasks.answers import Answer, Judge

FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}


def openvino() -> Any:
    """Importing it would send a usage event. Without its telemetry package, it sends none."""
    is_blocked = "openvino_telemetry" not in sys.modules
    if is_blocked:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        if is_blocked:
            del sys.modules["openvino_telemetry"]


class GraphClassifier:
    """Each thread takes one image at a time through decoding, the trunk and the scoring. So no
    result depends on a batch."""

    def __init__(self, folder: Path, description: Mapping[str, Any], images: int) -> None:
        self.preprocessing = description["preprocessing"]
        threshold = -inf if description["threshold"] is None else description["threshold"]
        known = saved_array(folder, description, "calibration_certainties")
        typical = None if known is None else float(np.median(known))
        self.judge = Judge(description["classes"], threshold, typical)
        core, self.threads = openvino().Core(), min(thread_count(), images)
        shared = {"NUM_STREAMS": self.threads, "INFERENCE_NUM_THREADS": thread_count()}
        shared |= {"ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
        has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        precision = {"INFERENCE_PRECISION_HINT": "bf16"} if has_bf16 else FLOAT32
        self.trunk = core.compile_model(folder / TRUNK_GRAPH, "CPU", shared | precision)
        # OpenVINO's fusing compiler crashes on some small scoring graphs, and saves nothing there.
        unfused = FLOAT32 | {"SNIPPETS_MODE": "DISABLE"}
        self.scoring = core.compile_model(folder / SCORING_GRAPH, "CPU", shared | unfused)
        self.local = threading.local()
        if self.threads > 1:
            # OpenVINO's bindings deadlock if two threads are the first to use them at once.
            shape = 1, self.preprocessing["channels"], *self.preprocessing["size"]
            self._scored(np.zeros(shape, np.float32))

    def answers(self, paths: Iterable[Path]) -> Iterator[Answer | OvnniError]:
        return in_threads(self._answer, paths, self.threads)

    def _answer(self, path: Path) -> Answer | OvnniError:
        try:
            decoded = decode(
                path, self.preprocessing["channels"], self.preprocessing.get("jpeg_side")
            )
        except OvnniError as error:
            return error
        return self._scored(self._resized(decoded))

    def _scored(self, images: np.ndarray) -> Answer:
        if not hasattr(self.local, "requests"):
            self.local.requests = [
                each.create_infer_request() for each in (self.trunk, self.scoring)
            ]
        trunk, scoring = self.local.requests
        features = trunk.infer([images])[0]
        log_scores, certainty, confidence = scoring.infer([features]).values()
        return self.judge.answer(log_scores[0], float(certainty[0]), float(confidence[0]))

    def _resized(self, decoded: Decoded) -> np.ndarray:
        """(1, C, H, W) from 0 to 1. torch's antialiased resize is Pillow's, on floats."""
        pixels, (height, width) = decoded.pixels, self.preprocessing["size"]
        if pixels.dtype != np.uint8:
            pixels = to_8_bits(pixels.astype(np.int64), self.preprocessing.get("levels"))
        kind = Image.Resampling[self.preprocessing.get("interpolation", "bilinear").upper()]
        planes = [
            np.asarray(Image.fromarray(plane.astype(np.float32)).resize((width, height), kind))
            for plane in pixels.transpose(2, 0, 1)
        ]
        return (np.stack(planes)[None] / np.float32(255)).clip(0, 1)
