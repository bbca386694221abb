"""Takes a script through a child process: prepares its job, starts, follows and collects it."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from urllib.parse import quote

import msgspec

from explorer.intake import Script
from explorer.runner import environment, launch, own_failures, scratch
from explorer.runner import job as files
from explorer.runner.collecting import collect
from explorer.runner.confinement import messages
from explorer.runner.confinement import policy as confinement
from explorer.runner.early_trace import EarlyTrace
from explorer.runner.following import follow
from explorer.runner.job import DeviceChoice, Job, Limits, Rerun, Watch
from explorer.runner.local import Local
from explorer.runner.policy import Policy
from explorer.trace import Trace
from explorer.trace.endings import Error, StopReason


class Runner:
    """Safe to share between threads. Close it, or use it as a context manager."""

    def __init__(
        self,
        limits: Limits | None = None,
        inherit_environment: bool | Mapping[str, str] = False,
        fork: bool = sys.platform == "linux",
        arguments: Sequence[str] = (),
        confined: bool = False,
    ) -> None:
        """Every script gets `arguments` as its `sys.argv[1:]`.

        A `confined` runner always forks and passes on no environment. Where it cannot confine a
        script, it refuses it.
        """
        scratch.clear_abandoned()
        self.confined = confined
        self.arguments = arguments
        self.limits = limits or Limits()
        self._launcher: launch.Launcher
        if confined:
            self._launcher = confinement.fork_server()
        else:
            env = environment.inherited(inherit_environment)
            self._launcher = launch.ForkServer(env) if fork else launch.FreshProcesses(env)

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._launcher.close()

    def run(
        self,
        script: Script,
        device: DeviceChoice = None,
        watch: Watch | None = None,
        rerun: Rerun | None = None,
    ) -> Trace:
        job = Job(script.name, script.text, "", "", device, rerun, steps=self.limits.steps)
        may_be_shown = not job.is_trial or (rerun is not None and rerun.is_shown)
        job.values = self.limits.values and may_be_shown
        job.full = self.limits.full or (rerun is not None and rerun.full_at is None)
        job.nproc = None if self.confined else self.limits.nproc
        job.arguments = tuple(quote(os.fsencode(argument)) for argument in self.arguments)
        trace = self._run_or_refuse(script, job, watch or Watch())
        trace.sources.setdefault(script.name, script.text)
        return trace

    def _run_or_refuse(self, script: Script, job: Job, watch: Watch) -> Trace:
        if self.confined and sys.platform != "linux":
            why = Error(StopReason.CONFINEMENT_FAILED, messages.unconfined("it needs Linux"))
            return Trace(status="refused", error=why)
        limits = self._rerun_limits(watch) if job.is_trial else self.limits
        policy = confinement.Confined if self.confined else Local
        try:
            with scratch.folder() as folder:
                return self._supervise(policy(folder, script, job, limits, watch))
        except launch.LaunchError as error:
            why = Error(StopReason.LAUNCH, str(error))
        except OSError as error:
            why = own_failures.unsaved(f"The run could not be set up: {error.strerror or error}")
        return Trace(status="refused", error=why)

    def _supervise(self, policy: Policy) -> Trace:
        job, watch = policy.job, policy.watch
        policy.prepare()
        (policy.folder / files.JOB).write_bytes(msgspec.json.encode(job))
        child = self._launcher.start(policy.folder)
        started = time.monotonic()
        watch.iteration = watch.nodes = 0
        if not job.is_trial:
            watch.stage = "Running"
        early = EarlyTrace(policy)
        ending = follow(child, policy, early)
        if not job.is_trial:
            watch.seconds, watch.stage = time.monotonic() - started, "Diagnosing"
        early.wait_until_told()
        return policy.with_ranks(collect(policy, ending, early))

    def _rerun_limits(self, watch: Watch) -> Limits:
        """Nobody watches a rerun, so it has a time limit even if the run had none."""
        seconds = self.limits.seconds
        stretched = math.floor(self.limits.rerun_stretch * min(watch.seconds, seconds))
        if not math.isfinite(seconds):
            seconds = Limits().seconds
        return msgspec.structs.replace(self.limits, seconds=max(seconds, stretched))
