"""A classifier's saved graphs on OpenVINO, which needs no torch and starts in a moment."""

import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from ovnni.core.errors import OvnniError
from ovnni.core.threads import in_threads, thread_count
from ovnni.model.backends.backend import Prepare
from ovnni.model.folders import SCORING_GRAPH, TRUNK_GRAPH, TRUNK_WEIGHTS
from ovnni.tasks.answers import ScoredImage

FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32", "SNIPPETS_MODE": "DISABLE"}
"""In float32, OpenVINO's fusing compiler crashes on some small scoring graphs and gets some tiny
trunks wrong, and it makes DINOv2 no faster. In bf16 it stays on, since fused steps round less."""
_COMPILING = threading.Lock()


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


def has_bf16(core: Any) -> bool:
    return "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoBackend:
    """Each thread takes one image at a time through decoding, the trunk and the scoring. So no
    result depends on a batch."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files
        self._compiled: dict[int, _CompiledGraphs] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.files,)

    def score(self, images: Sequence[Any], prepare: Prepare) -> Iterator[ScoredImage | OvnniError]:
        threads = thread_count() if len(images) >= thread_count() else 1
        with _COMPILING:
            if threads not in self._compiled:
                self._compiled[threads] = _CompiledGraphs(self.files, threads)

        def scored(image: Any) -> ScoredImage | OvnniError:
            prepared = prepare(image)
            if isinstance(prepared, OvnniError):
                return prepared
            return self._compiled[threads].score(prepared.inputs)

        return in_threads(scored, images, threads) if threads > 1 else map(scored, images)


class _CompiledGraphs:
    """For so many images at once, which share the cores."""

    def __init__(self, files: Mapping[str, bytes], streams: int) -> None:
        core = openvino().Core()
        core.set_property({"ENABLE_MMAP": False})
        shared = {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": thread_count()}
        shared |= {"ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
        precision = {"INFERENCE_PRECISION_HINT": "bf16"} if has_bf16(core) else FLOAT32
        # It reads weights only from a plain file, and the model's own may be gone or be a link.
        with tempfile.TemporaryDirectory() as scratch:
            for name in (TRUNK_GRAPH, TRUNK_WEIGHTS, SCORING_GRAPH):
                Path(scratch, name).write_bytes(files[name])
            trunk = core.compile_model(Path(scratch, TRUNK_GRAPH), "CPU", shared | precision)
            scoring = core.compile_model(Path(scratch, SCORING_GRAPH), "CPU", shared | FLOAT32)
        self.idle: SimpleQueue[tuple[Any, Any]] = SimpleQueue()
        for _ in range(streams):
            self.idle.put((trunk.create_infer_request(), scoring.create_infer_request()))
        # OpenVINO's bindings deadlock if two threads are the first to use them at once.
        self.score(np.zeros(tuple(trunk.input().shape), np.float32))

    def score(self, inputs: np.ndarray) -> ScoredImage:
        trunk, scoring = requests = self.idle.get()
        try:
            log_scores, certainty, confidence = scoring.infer([trunk.infer([inputs])[0]]).values()
        finally:
            self.idle.put(requests)
        return ScoredImage(log_scores[0].argmax(), confidence[0], certainty[0], log_scores[0])
