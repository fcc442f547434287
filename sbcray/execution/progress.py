"""The progress bar: live in a terminal or notebook, and plain lines in a log."""

import math
import sys
import time
import warnings
from typing import Any

_LINE_SECONDS = 10


class Progress:
    def __init__(
        self, name: str, done: int, total: int, failed: int, show: bool, unit: str
    ) -> None:
        with warnings.catch_warnings(action="ignore"):  # tqdm asks notebooks for ipywidgets
            from tqdm.auto import tqdm
        self._failed, self._evidence = failed, ""
        self._plain = show and not (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._printed = time.monotonic()
        self._bar: Any = tqdm(
            desc=name,
            initial=done,
            total=total,
            unit=unit,
            smoothing=0.05,
            postfix=self._postfix(),
            disable=not show,
            file=_Nowhere() if self._plain else None,
            bar_format="{desc}: {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_fmt}{postfix}]"
            if self._plain
            else None,
        )

    def show_evidence(self, log_evidence: float, alpha: float) -> None:
        self._evidence = f", evidence {math.exp(min(log_evidence, 99)):.3g} of {1 / alpha:.0f}"

    def update(self, fits: int, failed: int) -> None:
        self._failed += failed
        self._bar.set_postfix_str(self._postfix(), refresh=False)
        self._bar.update(fits)

    def tick(self, finished: bool) -> None:
        """Time has passed, whether or not a fit has ended."""
        if finished:
            self.close()
            return
        self._bar.update(0)
        if time.monotonic() - self._printed > _LINE_SECONDS:
            self._print_line()

    def close(self) -> None:
        self._print_line()
        self._plain = False
        self._bar.close()

    def _postfix(self) -> str:
        return f"{self._failed:,} failed{self._evidence}"

    def _print_line(self) -> None:
        self._printed = time.monotonic()
        if self._plain:
            print(self._bar, file=sys.stderr, flush=True)


class _Nowhere:
    def write(self, text: str) -> None: ...

    def flush(self) -> None: ...
