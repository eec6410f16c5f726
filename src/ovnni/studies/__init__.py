"""Figures and measures that take more than the methods' metrics."""

from ovnni.studies.anomalies import Anomalies
from ovnni.studies.embeddings import Embeddings
from ovnni.studies.entropy import EntropyHistograms
from ovnni.studies.examples import Examples
from ovnni.studies.pool import Pool
from ovnni.studies.sets import Sets
from ovnni.studies.shift import Shift
from ovnni.studies.simplex import Simplex
from ovnni.studies.sine_inputs import SineInputs
from ovnni.studies.study import Study
from ovnni.studies.toys import Plane, Regression

STUDIES: dict[str, Study] = {
    "anomalies": Anomalies(),
    "embeddings": Embeddings(),
    "entropy": EntropyHistograms(),
    "examples": Examples(),
    "plane": Plane(),
    "pool": Pool(),
    "regression": Regression(),
    "sets": Sets(),
    "shift": Shift(),
    "simplex": Simplex(),
    "sine_inputs": SineInputs(),
}
