"""Says what it means when a real GPU runs out of memory, or one of its kernels fails."""

from __future__ import annotations

import re
from collections.abc import Callable

from msgspec.structs import replace

from explorer.runner.job import Rerun
from explorer.trace import Trace

_OUT_OF_MEMORY = re.compile("CUDA (error: )?out of memory")
# After a failed assertion, cuBLAS or cuDNN is often the first to notice.
_KERNEL_FAILED = re.compile(
    "device-side assert|illegal memory|CU(BLAS|DNN)_STATUS_(EXECUTION_FAILED|NOT_INIT|MAPPING)"
)
# This is either: after a failed assertion, a library cannot allocate its handle.
_ALLOCATION_FAILED = re.compile("CU(BLAS|DNN)_STATUS_ALLOC_FAILED")
_ITERATIONS_PAST = 3
_FROM_THE_RERUN = "The findings and the graph are from the rerun on simulated CUDA."


def explain(trace: Trace, rerun: Callable[[Rerun], Trace]) -> Trace | None:
    """Reword such an error. For a failed kernel, a rerun without the GPU finds the line.

    Returns that rerun if it did, since the GPU's tensors can no longer be read.
    """
    error = trace.error
    if error is None or trace.status != "raised" or trace.device == "cuda-simulated":
        return None
    headline = error.message.partition("\n")[0]
    may_be_memory = bool(_ALLOCATION_FAILED.search(error.message))
    if _OUT_OF_MEMORY.search(error.message):
        asked = re.search(r"Tried to allocate ([\d.]+ \w+)", error.message)
        message = f"The GPU ran out of memory{f' asking for {asked[1]} more' if asked else ''}."
        message += " Use a smaller batch or model, or look for graphs kept between iterations."
        trace.error = replace(error, message=message)
    elif may_be_memory or _KERNEL_FAILED.search(error.message):
        through = trace.iteration_count + _ITERATIONS_PAST
        after = rerun(Rerun({}, through, hide_gpu=True, is_shown=True))
        cause, message = after.error, f"A kernel failed on the GPU ({headline})."
        if after.status == "raised" and cause is not None and cause.line is not None:
            message += f" On simulated CUDA, this line raises {cause.type}: {cause.message}"
            trace.error = replace(cause, type=error.type, message=message)
            if error.line and (error.file, error.line) != (cause.file, cause.line):
                trace.remarks.append("A GPU reports errors late, so its traceback ends elsewhere.")
            remarks = list(dict.fromkeys([*trace.remarks, *after.remarks, _FROM_THE_RERUN]))
            return replace(after, error=trace.error, output=trace.output, remarks=remarks)
        if may_be_memory:
            message = f"The GPU ran out of memory, or an earlier kernel failed ({headline})."
        message += " A GPU reports errors late, and a rerun on simulated CUDA did not meet"
        message += " this one. Set CUDA_LAUNCH_BLOCKING=1 in the shell to get the true line."
        trace.error = replace(error, message=message)
    return None
