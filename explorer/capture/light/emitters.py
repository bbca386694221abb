"""The emitters of a recording that may go light, in the order of the usual ones."""

from __future__ import annotations

from explorer.capture.emitters import Emitters
from explorer.capture.emitters.constructors import Constructors
from explorer.capture.light.landmarks import TwoLevelFunctions, TwoLevelModuleCalls
from explorer.capture.light.ops import TwoLevelOps
from explorer.capture.light.training import TwoLevelEngine, TwoLevelOptimizers

TWO_LEVEL_EMITTERS: Emitters = (
    TwoLevelModuleCalls,
    TwoLevelOptimizers,
    Constructors,
    TwoLevelFunctions,
    TwoLevelEngine,
    TwoLevelOps,
)
