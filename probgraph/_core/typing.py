"""Type aliases that every folder shares."""

import os
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Array: TypeAlias = NDArray[Any]
Tensors: TypeAlias = dict[str, "Tensor"]
StrPath: TypeAlias = str | os.PathLike[str]
