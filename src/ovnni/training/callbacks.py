"""The user's own Lightning callbacks."""

from collections.abc import Sequence

from lightning import Callback

from ovnni.core.errors import OvnniError
from ovnni.core.targets import Target
from ovnni.store.origins import watched_reads


def make_callbacks(targets: Sequence[Target]) -> list[Callback]:
    """New ones for each member, so that none carries its state over."""
    callbacks = []
    for target in targets:
        watched_reads()
        try:
            callbacks.append(target.made())
        except Exception as error:
            raise OvnniError(f"In the settings of the callback {target}: {error}") from error
        if not isinstance(callbacks[-1], Callback):
            raise OvnniError(f"{target.name} is not a Lightning callback.")
    return callbacks
