"""Calls that were written for kiln 0.1 still bind as they did. New names and new optional parameters pass."""

import inspect
import pkgutil

import pytest

from support import ROOT

BASELINE = ROOT / "tests/abi/python.txt"


def spelled(parameter):
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}".replace(" ", "")
    stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**", parameter.KEYWORD_ONLY: "."}
    return stars.get(parameter.kind, "") + parameter.name + default


@pytest.mark.parametrize("line", [line for line in BASELINE.read_text().splitlines() if not line.startswith("#")])
def test_a_released_call_binds(line):
    name, *released = line.split()
    now = [spelled(p) for p in inspect.signature(pkgutil.resolve_name(name)).parameters.values()]
    positional = [word for word in released if word[0] not in ".*"]
    assert now[: len(positional)] == positional
    assert set(released) <= set(now)
    assert all("=" in word or word[0] == "*" for word in set(now) - set(released))
