"""The code in README.md and docs/. Python and whole C programs are run, and fragments of C are compiled. A fragment may
use the names given here."""

import re
import subprocess
import textwrap

import pytest
import torch

from support import BUILD, ROOT, needs_built

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
C_NAMES = """
kiln_device *device; kiln_plan *plan; kiln_conv conv; kiln_conv_args args; int64_t batch, steps, tokens;
void *stream, *workspace, *x, *w, *y, *h, *c, *q_data, *k_data, *v_data, *o_data;
"""


def blocks(language, is_wanted=bool):
    found = []
    for page in PAGES:
        codes = re.findall(rf"^ *```{language}\n(.*?)^ *```$", page.read_text(), re.MULTILINE | re.DOTALL)
        found += [pytest.param(textwrap.dedent(c), id=f"{page.stem}-{i}") for i, c in enumerate(codes) if is_wanted(c)]
    assert found
    return found


def compile_c(code, *arguments):
    command = ["cc", "-std=gnu11", "-Wall", "-Werror", f"-I{ROOT}/include", "-xc", "-", "-xnone", *arguments]
    subprocess.run(command, input=code, text=True, check=True)


@pytest.mark.parametrize("code", blocks("c", lambda code: "int main(" not in code and "const solver" not in code))
def test_a_c_fragment_compiles(code):
    whole = f"#include <kiln/kiln.h>\n{C_NAMES}\nvoid fragment(void) {{\n{code}}}\n"
    compile_c(whole, "-Wno-unused", "-fsyntax-only")


@needs_built("lib/libkiln.so")
@pytest.mark.parametrize("code", blocks("c", lambda code: "int main(" in code))
def test_a_c_program_prints_what_it_says(code, tmp_path):
    compile_c(code, f"-L{BUILD}/lib", "-lkiln", f"-Wl,-rpath,{BUILD}/lib", "-o", tmp_path / "program")
    printed = subprocess.check_output(tmp_path / "program", text=True)
    assert printed.splitlines() == re.findall(r"/\* prints (.*) \*/", code)


@needs_built("tests/libtest_support.a")
@pytest.mark.parametrize("code", blocks("c", lambda code: "const solver" in code))
def test_a_new_solver_passes_the_selftest(code, tmp_path, monkeypatch):
    """A longer solvers.def comes first on the include path, so only the registry is compiled again."""
    name, family = re.search(r"const solver (\w+).*&(\w+)_family", code, re.DOTALL).groups()
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/solvers.def").write_text((ROOT / "src/ops/solvers.def").read_text() + f"SOLVER({name})\n")
    includes = [f"-I{folder}" for folder in (tmp_path, ROOT / "src", ROOT / "tests")]
    sources = ROOT / "src/ops/registry.c", ROOT / "tests/sweep.c"
    libraries = BUILD / "tests/libtest_support.a", BUILD / "src/libkiln_static.a", "-fopenmp", "-lm"
    compile_c(code, *includes, *sources, *libraries, "-o", tmp_path / "sweep")
    monkeypatch.setenv("KILN_LOG", "1")
    checks = subprocess.run([tmp_path / "sweep", "cpu", family, "0"], capture_output=True, text=True, check=False)
    assert checks.returncode == 0, checks.stdout
    assert f"{name.replace('_', '.')}: error" in checks.stderr


def a_saved_language_model(folder):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 16}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=2)).save_pretrained(folder)
    return {"name": str(folder), "AutoModelForCausalLM": transformers.AutoModelForCausalLM}


@pytest.mark.parametrize("code", blocks("python"))
def test_python_runs(code, tmp_path):
    names = {"model": torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8))}
    exec(code, names | (a_saved_language_model(tmp_path) if "from_pretrained" in code else {}))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
