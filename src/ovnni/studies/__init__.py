"""The papers' figures that take more than the methods' metrics."""

from ovnni.studies.embeddings import Embeddings
from ovnni.studies.entropy import EntropyHistograms
from ovnni.studies.examples import Examples
from ovnni.studies.pool import Pool
from ovnni.studies.simplex import Simplex
from ovnni.studies.sine_inputs import SineInputs
from ovnni.studies.study import Study
from ovnni.studies.toys import Plane, Regression

STUDIES: dict[str, Study] = {
    "embeddings": Embeddings(),
    "entropy": EntropyHistograms(),
    "examples": Examples(),
    "plane": Plane(),
    "pool": Pool(),
    "regression": Regression(),
    "simplex": Simplex(),
    "sine_inputs": SineInputs(),
}
