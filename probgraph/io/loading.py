"""Opening what `save` wrote."""

from importlib import import_module
from typing import Any

from probgraph._core.typing import StrPath
from probgraph.emissions import Emission
from probgraph.io.format import read_saved

# Each kind's module loads only when a file needs it.
_KINDS = dict.fromkeys(("HMM4G", "AutoHMM4G", "VariationalHMM4G", "Stream"), "probgraph")
_KINDS["NeuralModel"] = "probgraph.neural"


def load(path: StrPath, device: str = "auto", emission: Emission | type[Emission] | None = None) -> Any:
    """The model or stream saved at `path`, whichever device it came from. No code in the file is run.

    A model with an emission of your own needs that `emission` again.
    """
    saved = read_saved(path)
    if saved.kind == "Checkpoint":
        raise ValueError(f"{path} is a checkpoint, not a model. Run its fit again, and save the result.")
    try:
        kind = getattr(import_module(_KINDS[saved.kind]), saved.kind)
        return kind._from_saved(saved, device, emission() if isinstance(emission, type) else emission)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a model that this probgraph knows ({error!r}). Upgrade probgraph.") from error
