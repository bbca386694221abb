"""Takes our mode off torch's stack and puts it back. Even an idle one slows a small model."""

from __future__ import annotations

from collections.abc import Callable

from explorer.capture import internals


class ModeAside:
    def __init__(self) -> None:
        self.mode: object = None  # ours
        self.objections: list[Callable[[], bool]] = []
        self.is_aside = False
        self._below = 0  # how many modes lay under it

    def begin(self) -> bool:
        """Returns whether it is aside. It cannot leave from under another, or from its own call."""
        is_on_top = not self.is_aside and internals.top_mode() is self.mode
        if is_on_top and not any(objection() for objection in self.objections):
            internals.pop_mode()
            self.is_aside, self._below = True, internals.mode_count()
        return self.is_aside

    def end(self) -> bool:
        """It goes under any that the program has entered meanwhile, and will leave first.

        Returns whether it is back. It must wait while one from under it is handling a call, as a
        default device does throughout `loss.backward()`: torch will put that one back on top.
        """
        if self.is_aside and internals.mode_count() >= self._below:
            self.is_aside = False
            above = [internals.pop_mode() for _ in range(internals.mode_count() - self._below)]
            for mode in (self.mode, *reversed(above)):
                internals.push_mode(mode)
        return not self.is_aside
