import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

settings.register_profile(
    "kiln", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("kiln")


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param, 0) if request.param == "cuda" else torch.device("cpu")


@pytest.fixture(autouse=True)
def _same_start(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tuning records from outside would change which solvers are tested. Compiled kernels only save time."""
    cache = tmp_path_factory.mktemp("cache")
    if outside := os.environ.get("KILN_CACHE_DIR"):
        kernels = Path(outside, "kernels").resolve()
        kernels.mkdir(mode=0o700, parents=True, exist_ok=True)
        (cache / "kernels").symlink_to(kernels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_CACHE_DIR", str(cache))
        yield
