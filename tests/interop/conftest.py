import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("megatron_judge", "resume_judge")

# The program keeps figures in the user's cache. Hugging Face's models stay where they were.
SCRATCH_CACHE = tempfile.TemporaryDirectory()
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface")))
os.environ["XDG_CACHE_HOME"] = SCRATCH_CACHE.name


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked full")


def pytest_collection_modifyitems(config, items):
    if config.getoption("full"):
        return
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
    items[:] = [item for item in items if not item.get_closest_marker("full")]
