"""The code in README.md and docs/: C is compiled, and Python is run. A fragment may use the names given here."""

import re
import subprocess
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
C_NAMES = """
kiln_device *device; kiln_plan *plan; kiln_conv conv; kiln_conv_args args; int64_t batch, steps, tokens;
void *stream, *workspace, *x, *w, *y, *h, *c, *q_data, *k_data, *v_data, *o_data;
"""


def blocks(language):
    found = []
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        codes = re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
        found += [pytest.param(code, id=f"{page.stem}-{i}") for i, code in enumerate(codes, 1)]
    assert found
    return found


@pytest.mark.parametrize("code", blocks("c"))
def test_c_compiles(code):
    whole = code if "int main(" in code else f"#include <kiln/kiln.h>\n{C_NAMES}\nvoid fragment(void) {{\n{code}}}\n"
    flags = ["-std=c11", "-Wall", "-Werror", "-Wno-unused", "-fsyntax-only", f"-I{ROOT}/include"]
    run = subprocess.run(["cc", *flags, "-xc", "-"], input=whole, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr


def a_saved_language_model(folder):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 16}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=2)).save_pretrained(folder)
    return {"name": str(folder), "AutoModelForCausalLM": transformers.AutoModelForCausalLM}


@pytest.mark.parametrize("code", blocks("python"))
def test_python_runs(code, tmp_path):
    names = {
        "model": torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8)),
        "x": torch.ones(1, 3, 8, 8),
    }
    exec(code, names | (a_saved_language_model(tmp_path) if "from_pretrained" in code else {}))


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!\w+:)([^)#\s]+)", page.read_text()):
        assert (page.parent / target).exists(), target
