"""The emitters of a recording that may go light, in the order of the usual ones."""

from __future__ import annotations

from explorer.capture.emitters import Emitters
from explorer.capture.light.landmarks import (
    TwoLevelConstructors,
    TwoLevelFunctions,
    TwoLevelModuleCalls,
)
from explorer.capture.light.ops import TwoLevelOps
from explorer.capture.light.training import TwoLevelEngine, TwoLevelOptimizers

TWO_LEVEL_EMITTERS: Emitters = (
    TwoLevelModuleCalls,
    TwoLevelOptimizers,
    TwoLevelConstructors,
    TwoLevelFunctions,
    TwoLevelEngine,
    TwoLevelOps,
)
