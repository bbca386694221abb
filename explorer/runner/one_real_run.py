"""Only the user's own run may touch their files, network or programs, and it happens once."""

from __future__ import annotations

from functools import partial

from msgspec.structs import replace

from explorer.intake import Script
from explorer.runner.closer_look import CloserLooks
from explorer.runner.job import STAND_IN, DeviceChoice, Rerun, Watch
from explorer.runner.own_failures import OwnFailureError, is_own_failure
from explorer.runner.supervisor import Runner
from explorer.trace import Trace


class OneRealRun(Runner):
    """The only runner that a check has. It guards every run after the first, whoever asks.

    With `guarded` it guards the first too: that is how each run that is no trial is then made,
    and its edits lie under those of every trial.

    Where we fail to make a later run, it raises `OwnFailureError`, so that nobody judges that run.
    """

    def __init__(self, runner: Runner, guarded: Rerun | None = None) -> None:
        self.limits = runner.limits
        self._runner, self._guarded = runner, guarded
        self._has_run = False
        self._looks = CloserLooks()

    def run(
        self,
        script: Script,
        device: DeviceChoice = None,
        watch: Watch | None = None,
        rerun: Rerun | None = None,
    ) -> Trace:
        """Where light recording has left something open, that takes more than one run."""
        watch = watch or Watch()
        seen = self._run(script, device, watch, rerun)
        if isinstance(self._runner, OneRealRun):  # it has seen to that
            return seen
        return self._looks.settled(seen, rerun, partial(self._run, script, device, watch), watch)

    def _run(
        self, script: Script, device: DeviceChoice, watch: Watch, rerun: Rerun | None
    ) -> Trace:
        is_first, self._has_run = not self._has_run, True
        guarded = self._guarded if is_first else self._guarded or STAND_IN
        if guarded is not None:
            rerun = rerun or guarded
            rerun = replace(rerun, edits=guarded.edits | rerun.edits)
            if rerun.full_at is not None:
                rerun = replace(rerun, full_at=(*rerun.full_at, *self._looks.full_at))
        trace = self._runner.run(script, device, watch, rerun)
        if trace.error and not is_first and (trace.status == "refused" or is_own_failure(trace)):
            raise OwnFailureError(trace.error.message)
        return trace
