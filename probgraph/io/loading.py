"""Opening what `save` wrote."""

from importlib import import_module
from typing import TYPE_CHECKING

from probgraph._core.typing import StrPath
from probgraph.emissions import Emission
from probgraph.io.format import read_saved

if TYPE_CHECKING:
    from probgraph.links.streaming import LinkStream
    from probgraph.models.base import BaseHMM4G
    from probgraph.models.links import LinkHMM4G
    from probgraph.neural import NeuralModel
    from probgraph.tasks.streaming import Stream

# Each kind's module loads only when a file needs it.
_KINDS = dict.fromkeys(("HMM4G", "AutoHMM4G", "VariationalHMM4G", "Stream", "LinkHMM4G", "LinkStream"), "probgraph")
_KINDS["NeuralModel"] = "probgraph.neural"


def load(
    path: StrPath, device: str = "auto", emission: Emission | type[Emission] | None = None
) -> "BaseHMM4G | LinkHMM4G | NeuralModel | Stream | LinkStream":
    """Open a saved model or stream, whichever device it came from. No code in the file is run.

    Parameters
    ----------
    path : path
        What `save` wrote, with this release or an earlier one.
    device : str
        Where it is to run: "auto", "cpu", "cuda" or "cuda:N".
    emission : Emission, optional
        A model with an emission of your own needs it again.

    Returns
    -------
    estimator or Stream
        Of the class that was saved.

    Examples
    --------
    >>> pg.HMM4G(2, 1).fit(pg.datasets.simulate_outbreak(8, 40)).save("model.safetensors")
    >>> pg.load("model.safetensors")
    HMM4G(n_layers=1, n_states=2)
    """
    saved = read_saved(path)
    if saved.kind == "Checkpoint":
        raise ValueError(f"{path} is a checkpoint, not a model. Run its fit again, and save the result.")
    try:
        kind = getattr(import_module(_KINDS[saved.kind]), saved.kind)
        return kind._from_saved(saved, device, emission() if isinstance(emission, type) else emission)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a model that this probgraph knows ({error!r}). Upgrade probgraph.") from error
