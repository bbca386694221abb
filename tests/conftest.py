import gc
import os
import textwrap

import pytest
from shared_runs import SharedPresetRuns

from explorer import pipeline
from explorer.runner import Limits, Runner

# Before torch is imported, here or in any child. The models are too small to gain from a second
# thread, and waking it costs half as much again. A test of torch's pool asks for its own threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = ["rule_fixtures", "rule_selection"]


def pytest_addoption(parser):
    parser.addoption("--update-snapshots", action="store_true", help="rewrite tests/cases/*/*.txt")


def pytest_ignore_collect(collection_path, config):
    """`pytest -m cuda` must not import the other tests, which need more packages."""
    path = collection_path.relative_to(config.rootpath / "tests")
    return True if config.option.markexpr == "cuda" and path.parts[:1] != ("cuda",) else None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make a million lasting objects, which no garbage collection needs to visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_setup(item):
    import torch  # not at the top: the process that hands tests to the workers can do without

    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(scope="session")
def runner():
    with Runner() as shared:
        # Start the fork server now, or it would inherit the first test's folder and limits.
        pipeline.check_text("pass", shared)
        yield shared


@pytest.fixture(scope="module")
def in_full():
    with Runner(Limits(full=True)) as runner:
        yield runner


@pytest.fixture(scope="session")
def suite_folder(tmp_path_factory, pytestconfig):
    """New for each run of the suite, and common to its workers."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if hasattr(pytestconfig, "workerinput") else own


@pytest.fixture(scope="session")
def check(runner, suite_folder):
    """Check a script given as indented text. All checks of one preset share the same runs."""
    sharing = SharedPresetRuns(runner, suite_folder)
    return lambda text, device="cpu": pipeline.check_text(textwrap.dedent(text), sharing, device)
