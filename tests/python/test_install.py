"""Each way of installing the package gives a working module and command, outside the checkout."""

import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.slow

USE = "import kiln, numpy; print(kiln.conv(numpy.ones((1, 2, 4), 'f'), numpy.ones((1, 2, 3), 'f')).tolist())"


@pytest.mark.parametrize("way", ["folder", "git", "sdist", "wheel"])
def test_install(way, tmp_path, monkeypatch):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    for name in "PYTHONPATH", "KILN_NVRTC":
        monkeypatch.delenv(name, raising=False)
    programs = tmp_path / "environment/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    source = {"folder": ROOT.as_uri(), "git": f"git+{ROOT.as_uri()}"}.get(way)
    if not source:
        run(programs / "pip", "install", "build")
        run(programs / "python", "-m", "build", f"--{way}", "--outdir", "built", ROOT)
        (source,) = (path.as_uri() for path in (tmp_path / "built").iterdir())
    run(programs / "pip", "install", "numpy", f"kiln-dnn{'[cuda]' if way == 'wheel' else ''} @ {source}")

    assert run(programs / "python", "-c", USE) == "[[[6.0, 6.0]]]\n"
    assert "cpu" in run(programs / "kiln", "info")
    assert "kiln/compat" in run(programs / "kiln", "run", "--", "printenv", "LD_LIBRARY_PATH")
    if way == "wheel":
        (tmp_path / "log").write_text("MIOpenDriver activ -n 2 -c 3 -H 4 -W 5\n")
        run(programs / "kiln", "compile", "--target", "sm_80", "log")
