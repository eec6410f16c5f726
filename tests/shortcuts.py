"""Work that the tests' processes would repeat hundreds of times without checking anything more.

Cold starts take none of these shortcuts.
"""

import gc
import io
import os
import pickle
import re
from functools import cache
from pathlib import Path
from timeit import timeit

from hydra._internal.hydra import Hydra
from lightning.pytorch.trainer.connectors import callback_connector
from matplotlib.figure import Figure
from omegaconf import OmegaConf
from omegaconf import base as omegaconf_base
from PIL import Image

from ovnni.evaluation import costs

DRAW_ALL = "TESTS_DRAW_ALL_FIGURES"


def take(*, draws_each_figure_once):
    costs.MAX_IMAGES = 2  # Every run times its methods, and no test depends on how exactly.
    costs._best_time = lambda work: timeit(lambda: work().cpu(), number=1)
    os.fsync = lambda _: None  # Only a power cut would show the difference.
    gc.set_threshold(50_000, 20, 100)  # Tracing a graph or composing a config makes many objects.
    # Each Trainer would search the metadata of every installed package for plugins.
    callback_connector._load_external_callbacks = lambda _: []
    _compose_quickly()
    _render_few_figures(draws_each_figure_once)


def trace_quickly():
    """torch builds the same tables of operators for every export, which takes a second each time.
    With a store each, tests would also trace one trunk many times."""
    from torch.onnx._internal.exporter import _decomp
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    from ovnni.model.backends import graphs

    ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))
    table = cache(_decomp.create_onnx_friendly_decomposition_table)
    _decomp.create_onnx_friendly_decomposition_table = lambda known: dict(table(frozenset(known)))
    trace, traced = graphs.trunk_graph, {}

    def trunk_graph(trunk, preprocessing, weights_file):
        key = graphs.trunk_graph_key(trunk, preprocessing)
        if key not in traced:
            traced[key] = trace(trunk, preprocessing, weights_file)
        return traced[key]

    graphs.trunk_graph = trunk_graph


def _compose_quickly():
    """Hydra composes each config twice, first only to look for hydra.mode, which none of ours
    sets. Both times it parses every file anew."""
    load = OmegaConf.load

    @cache
    def parsed(text):
        return pickle.dumps(load(io.StringIO(text)))

    def load_from_cache(file):
        return pickle.loads(parsed(file.read())) if isinstance(file, io.TextIOBase) else load(file)

    OmegaConf.load = staticmethod(load_from_cache)
    omegaconf_base.parse = cache(omegaconf_base.parse)  # The grammar of interpolations.
    Hydra.get_mode = lambda *_, **__: None


def _render_few_figures(draws_each_figure_once):
    """Every figure is still composed and written, but mostly as a blank picture. Laying it out and
    rendering it is half of a tiny run."""
    render, rendered = Figure.savefig, set()

    def savefig(figure, file, **options):
        kind = re.sub(r"(_\d+)?\.png.*", "", Path(getattr(file, "name", file)).name)
        if DRAW_ALL in os.environ or (draws_each_figure_once and kind not in rendered):
            rendered.add(kind)
            render(figure, file, **options)
        else:
            Image.new("RGB", (8, 8), "white").save(file, "png")

    Figure.savefig = savefig
