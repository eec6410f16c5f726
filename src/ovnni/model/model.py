"""What a user ships. A classifier that has graphs predicts without importing torch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ovnni.core.errors import OvnniError
from ovnni.core.image_set import ImageSet
from ovnni.core.output_kinds import MODEL
from ovnni.core.outputs import Output
from ovnni.core.prediction_sets import PredictionSets
from ovnni.core.preprocessing import Preprocessing
from ovnni.data.images.inputs import ImageLike, read_pixels
from ovnni.model.backends.backend import Backend, Prepared
from ovnni.model.calibration import Calibration
from ovnni.model.saved_rule import SavedRule
from ovnni.tasks.answers import Answer, MapAnswer
from ovnni.tasks.task import Task

if TYPE_CHECKING:
    import torch

    from ovnni.core.prediction import Prediction
    from ovnni.methods.rule import Rule
    from ovnni.model.predictor import Predictor

CANNOT_CHECK = (
    "This model is from before ovnni 0.3 and holds no record of its images, so ovnni cannot check "
    "that these are new to it. If it trained on some, the result is too good."
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """Threads may share one."""

    method: str
    task: Task
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    weights: "Rule | SavedRule"
    calibration: Calibration = field(default_factory=Calibration)
    training_images: ImageSet | None = None
    """None if it is from before ovnni 0.3, which kept no record."""
    calibration_images: ImageSet | None = None
    """Those that its confidence or its threshold was fitted on."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """How its labels were read, for reading more of the kind."""
    extra_files: Mapping[str, bytes] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<ovnni.Model {self.method}: {self.task.name}, {len(self.classes)} classes>"

    @property
    def threshold(self) -> float:
        return self.calibration.threshold

    @property
    def keep(self) -> float:
        return self.calibration.keep

    @property
    def seen_images(self) -> dict[str, ImageSet]:
        """By what they did, as far as it is on record."""
        seen = {
            "trained the model": self.training_images,
            "set its threshold": self.calibration_images,
        }
        return {role: images for role, images in seen.items() if images}

    @property
    def reading(self) -> Preprocessing:
        """Its preprocessing, with the levels that 0.1.0 took for granted in deep images."""
        if self.provenance.get("is_from_version_1"):
            return replace(self.preprocessing, levels=(0, 65535))
        return self.preprocessing

    @property
    def rule(self) -> "Rule":
        return self.weights.rule if isinstance(self.weights, SavedRule) else self.weights

    @cached_property
    def module(self) -> "Predictor":
        """The model as an `nn.Module`."""
        from ovnni.model.predictor import Predictor

        return Predictor(self.rule, self.preprocessing, self.threshold)

    def __call__(self, images: "torch.Tensor") -> "Prediction":
        return self.module(images)

    def member_outputs(self, images: "torch.Tensor") -> dict[str, "torch.Tensor"]:
        """Each member's logits (B, K, ...) by its name. It takes what `model(images)` does."""
        return self.module.member_outputs(images)

    def to(self, *arguments: Any, **options: Any) -> Self:
        """In place, as a module moves."""
        self.module.to(*arguments, **options)
        return self

    @property
    def runs_on_graphs(self) -> bool:
        return isinstance(self.weights, SavedRule) and self.weights.can_use_graphs

    def predict(
        self, images: ImageLike | Sequence[ImageLike], batch_size: int | None = None
    ) -> Any:
        """An `Answer`, or for a segmenter a `MapAnswer`; for a list of images, a list of those.

        An image is a path, a file's bytes, a PIL image, an array (H, W) or (H, W, C), or a tensor
        (C, H, W). Colours are RGB, and floats run from 0 to 1."""
        if not isinstance(images, list | tuple):
            return self.predict([images], batch_size)[0]
        answers: list[Answer | MapAnswer] = []
        for answer in self.answers(images, batch_size):
            if isinstance(answer, OvnniError):
                answer.add_note(f"It is image {len(answers)} of those given, counting from 0.")
                raise answer
            answers.append(answer)
        return answers

    def answers(
        self,
        images: Sequence[ImageLike],
        batch_size: int | None = None,
        notes: list[str] | None = None,
    ) -> Iterator[Answer | MapAnswer | OvnniError]:
        """In order, with an error in place of each image that cannot be read."""
        prepare = partial(self._prepared, [] if notes is None else notes)
        typical = self.calibration.typical_certainty
        for scored in self._backend(batch_size).score(images, prepare):
            if isinstance(scored, OvnniError):
                yield scored
            else:
                yield self.task.answer(scored, self.classes, self.threshold, typical)

    def prediction_sets(self, kind: str, coverage: float) -> PredictionSets:
        return PredictionSets(self.calibration.conformal_scores, len(self.classes), kind, coverage)

    def save(self, folder: str | Path) -> None:
        """Into a folder that does not exist yet, or is empty."""
        from ovnni.model.saving import Saver

        with Output(folder, MODEL).writing() as draft:
            Saver().save(self, draft)

    def _backend(self, batch_size: int | None) -> Backend:
        if isinstance(self.weights, SavedRule) and self.weights.can_use_graphs:
            return self.weights.backend
        from ovnni.model.backends.pytorch import TorchBackend

        return TorchBackend(self.module, batch_size or self.preprocessing.batch_size)

    def _prepared(self, notes: list[str], image: ImageLike) -> Prepared | OvnniError:
        preprocessing, is_normalised = self.reading, self.provenance.get("normalised_floats")
        # Older models do not say, but only with this scale did floats reach a network as they were.
        may_be = self.training_images is None and preprocessing.deviation == (1,)
        try:
            decoded = read_pixels(image, preprocessing, any_floats=is_normalised or may_be)
        except OvnniError as error:
            return error
        if is_normalised and decoded.pixels.dtype.kind != "f":
            return OvnniError(
                "This model was trained on floats that your Dataset had normalised. Give it "
                "tensors that are normalised in the same way."
            )
        if decoded.has_transparency and self.provenance.get("is_from_version_1"):
            notes.append(
                f"{image} is read on white. This model is from ovnni 0.1.0, which dropped "
                "transparency: if its training images had any, train it again."
            )
        return Prepared(preprocessing.resize_array(decoded.pixels), decoded.full_size)


def by_preprocessing(models: Mapping[str, Model]) -> dict[Preprocessing, dict[str, Model]]:
    """The groups that can share their inputs."""
    groups: dict[Preprocessing, dict[str, Model]] = {}
    for name, model in models.items():
        groups.setdefault(model.preprocessing, {})[name] = model
    return groups
