"""Whether a model is ready, by the fixed rules of docs/verdict.md, and what to do next."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from math import ceil
from typing import Any

from ovnni.review.measurements import Measurements

READY, LIMITED, NOT_READY = "Ready", "Ready, with limits", "Not ready"
CHANCE = 0.01
"""Labels must be better than guessing gets them this often."""
LEAST_ACCURACY = 0.9
WEAK = 0.5
"""A class with a lower recall, IoU or share kept fails."""
MOST_SHORTFALL = 0.1
"""Of the share kept, from the aim."""
USELESS_ACCEPTED, USELESS_AUROC = 0.8, 0.6
MOST_ACCEPTED = 0.2
NOTABLE_SHRINKING = 3
MOST_LISTED = 8


@dataclass(frozen=True)
class Reason:
    rule: str
    status: str
    """The best that the verdict can be, for this reason."""
    text: str
    next_step: str


def verdict(measured: Measurements, *, is_smoke_run: bool = False) -> dict[str, Any]:
    """As run.json holds it."""
    reasons = [*_on_labels(measured), *_on_threshold(measured), *_on_unknowns(measured)]
    if is_smoke_run:
        text, step = "A smoke run's models are barely trained.", "Run it without +budget=smoke."
        reasons.insert(0, Reason("smoke_run", NOT_READY, text, step))
    reasons.sort(key=lambda reason: reason.status != NOT_READY)
    return {
        "status": reasons[0].status if reasons else READY,
        "model": measured.method,
        "reasons": [asdict(reason) for reason in reasons],
        "facts": _facts(measured),
        "counts": measured.counts,
    }


def _facts(measured: Measurements) -> list[str]:
    known, facts = f"known {measured.task.unit}", []
    if measured.right.total:
        facts += [
            f"It rejects {measured.rejected.format_with_interval(known)}, where "
            f"{1 - measured.keep:.0%} was the aim.",
            f"It labels {measured.right.format_with_interval(known)} rightly. Always answering "
            f"'{measured.commonest}' would get {measured.right_by_guessing:,}.",
        ]
    for unknowns in measured.unknowns:
        accepted = unknowns.accepted.format_with_interval(f"unknown {measured.task.unit}")
        by_class = _listed([f"{name} ({share})" for name, share in unknowns.by_class.items()])
        facts.append(f"It lets through {accepted}: {by_class or unknowns.title}.")
    return [*facts, "In brackets are the share and its 95% interval."]


def _on_labels(measured: Measurements) -> Iterator[Reason]:
    task, right = measured.task, measured.right
    if unmeasured := measured.unmeasured_classes:
        counts = _listed([f"{name} ({count})" for name, count in unmeasured.items()])
        yield Reason(
            "unmeasured_classes",
            LIMITED,
            f"These classes are unmeasured, with too few test images: {counts}.",
            f"Add images of them, until each is in {task.fewest_test_images} or more test images.",
        )
    if not right.total:
        return
    is_comparable = max(measured.right_by_guessing, right.count) < right.total
    is_no_better = right.count <= measured.right_by_guessing
    if is_comparable and (is_no_better or measured.chance_of_guessing > CHANCE):
        how = "no better than guessing" if is_no_better else "not clearly better than guessing"
        yield Reason(
            "guessing",
            NOT_READY,
            f"It is {how}: it labels {right} known {task.unit} rightly, and always answering "
            f"'{measured.commonest}' gets {measured.right_by_guessing:,}.",
            _to_label_better(measured, "of every class"),
        )
    elif right.value < LEAST_ACCURACY:
        text = f"It mislabels {right.total - right.count:,} of {right.total:,} known {task.unit}."
        yield Reason(
            "accuracy", LIMITED, text, _to_label_better(measured, "of the classes it confuses")
        )

    rows = [row for row in measured.by_class if row["class"] not in unmeasured]
    weak = [row for row in rows if min(row[task.class_metric], row["kept"]) < WEAK]
    if weak:
        described = [
            f"{row['class']} ({task.class_metric_title} {row[task.class_metric]:.0%}, "
            f"{1 - row['kept']:.0%} called unknown)"
            for row in sorted(weak, key=lambda row: row[task.class_metric])
        ]
        yield Reason(
            "weak_classes",
            NOT_READY if 2 * len(weak) >= len(rows) else LIMITED,
            f"It fails on {len(weak)} of {len(rows)} measured classes: {_listed(described)}.",
            _to_label_better(measured, f"of {_listed([row['class'] for row in weak])}")
            if any(row[task.class_metric] < WEAK for row in weak)
            else "Add images of them, or keep more: ovnni calibrate MODEL --keep 0.97 --out NEW",
        )


def _to_label_better(measured: Measurements, of_what: str) -> str:
    (height, width), (input_height, input_width) = measured.image_size, measured.input_size
    shrinking = (height * width / (input_height * input_width)) ** 0.5
    step = f"Check the labels of the mistakes in report.html, and add images {of_what}."
    side = round((input_height * input_width) ** 0.5)
    if shrinking >= NOTABLE_SHRINKING:
        return (
            f"The images are shrunk {shrinking:.0f} times, from {width}x{height} to {input_width}x"
            f"{input_height}, which hides small details: crop them, or train with a larger "
            f"dataset.size, such as {3 * side}. {step}"
        )
    if measured.task.has_masks:
        larger = f"train with a larger dataset.size, such as {2 * side}"
        return f"For small or thin objects, {larger}. {step}"
    return step


def _on_threshold(measured: Measurements) -> Iterator[Reason]:
    rejected, aim = measured.rejected, 1 - measured.keep
    step = (
        "Fit the threshold to new photos of known classes: ovnni calibrate MODEL PHOTOS --out NEW"
    )
    if rejected.total:
        is_far, is_clear = rejected.value > aim + MOST_SHORTFALL, rejected.interval[0] > aim
        if is_far or is_clear:
            yield Reason(
                "rejects_known",
                NOT_READY if is_far and is_clear else LIMITED,
                f"It rejects {rejected} known {measured.task.unit}, where {aim:.0%} was the aim.",
                step,
            )
    images = measured.threshold_images
    if images and aim > 0 and images < (needed := ceil(2 / aim - 1e-9) - 1):
        text = (
            f"Its threshold is extrapolated from the worth of {images} unrelated images, and it "
            f"takes {needed} to promise {measured.keep:.0%}."
        )
        yield Reason("few_threshold_images", LIMITED, text, step)


def _on_unknowns(measured: Measurements) -> Iterator[Reason]:
    unit = measured.task.unit
    counted = [u for u in measured.unknowns if u.images >= measured.task.fewest_test_images]
    if not counted:
        yield Reason(
            "unknowns_unmeasured",
            LIMITED,
            f"{'Too few' if measured.unknowns else 'No'} unknown images were measured, so how many "
            f"get through is not known.{_estimated(measured.estimate, unit)}",
            f"Measure {measured.task.fewest_test_images} or more of what it should reject: ovnni "
            "evaluate MODEL DATA --outliers FOLDER --out NEW"
            + ("" if measured.unknowns else ". Or train with dataset.held_out=[CLASS]."),
        )
    stricter = (
        "A stricter threshold trades known for unknown: ovnni calibrate MODEL --keep 0.8 --out NEW"
    )
    as_classes = "Train with such images as classes of their own, or with a larger dataset.size."
    for unknowns in counted:
        accepted, title = unknowns.accepted, unknowns.title
        shares = unknowns.by_class or {title: accepted}
        passing = [
            f"{name} ({share})" for name, share in shares.items() if share.value > MOST_ACCEPTED
        ]
        is_blind = unknowns.auroc < USELESS_AUROC
        if is_blind or accepted.value > USELESS_ACCEPTED:
            yield Reason(
                "misses_unknowns",
                NOT_READY,
                f"It is not ready to catch unknowns: it lets through {accepted} unknown {unit} "
                f"({title}), and tells them from known ones at {100 * unknowns.auroc:.0f} AUROC, "
                "where chance is 50.",
                as_classes if is_blind else stricter,
            )
        elif passing:
            text = f"It lets through many unknown {unit} of some kinds: {_listed(passing)}."
            yield Reason("some_unknowns_pass", LIMITED, text, f"{as_classes} {stricter}")


def _estimated(estimate: dict[str, Any] | None, unit: str) -> str:
    if not estimate:
        return ""
    trunk = ", on the trunk before it was adapted" if estimate["is_unadapted"] else ""
    shares = estimate["accepted"].values()
    return (
        f" As a rough estimate, {sum(shares) / len(shares):.0%} of the {unit} of a new class "
        f"would: with {len(shares)} known classes held out in turn{trunk}, it was "
        f"{min(shares):.0%} to {max(shares):.0%}."
    )


def _listed(items: list[str]) -> str:
    more = f", and {len(items) - MOST_LISTED} more" if len(items) > MOST_LISTED else ""
    return ", ".join(items[:MOST_LISTED]) + more
