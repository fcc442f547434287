"""All that knows Stan."""

import os
from typing import Any

from sbcray.backends.stan.cmdstan.backend import CmdStan
from sbcray.backends.stan.embedded import Stan

__all__ = ["CmdStan", "Stan"]


def backend_of(model: Any) -> Stan | None:
    if isinstance(model, str | os.PathLike):
        return Stan(model)
    return model if isinstance(model, Stan) else None
