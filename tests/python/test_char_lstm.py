"""examples/char_lstm.c against the same training in PyTorch."""

import ctypes
import os
import re
import subprocess

import pytest
import torch

from support import BUILD, needs_built

PROGRAM = BUILD / "bin/char_lstm"
TEXT = "".join(f"{n} times {n % 7} is {n * (n % 7)}, n'est-ce pas, Zoë?\n" for n in range(50)).encode()
HIDDEN, BATCH, WINDOW, STEPS = 128, 16, 32, 20

pytestmark = needs_built(PROGRAM)


def run(*args, device="cpu"):
    env = os.environ | {"KILN_DEVICE": str(device)}
    return subprocess.run([PROGRAM, *map(str, args)], capture_output=True, errors="replace", env=env, check=False)


def pytorch_losses():
    alphabet, text = torch.tensor(list(TEXT)).unique(return_inverse=True)
    lstm, head = torch.nn.LSTM(len(alphabet), HIDDEN).double(), torch.nn.Linear(HIDDEN, len(alphabet)).double()
    libc = ctypes.CDLL(None)
    libc.drand48.restype = ctypes.c_double
    libc.srand48(1)
    for weight in *lstm.parameters(), head.weight:
        draws = torch.tensor([libc.drand48() for _ in range(weight.numel())], dtype=torch.float64)
        weight.data = (2 * draws.view_as(weight) - 1) / HIDDEN**0.5
    head.bias.data.zero_()

    adam = torch.optim.Adam([*lstm.parameters(), *head.parameters()], 1e-2)
    stream, state = (len(text) - 1) // BATCH, None
    for step in range(STEPS):
        window = step % (stream // WINDOW)
        at = torch.arange(WINDOW)[:, None] + window * WINDOW + torch.arange(BATCH) * stream
        y, state = lstm(torch.nn.functional.one_hot(text[at], len(alphabet)).double(), state if window else None)
        state = tuple(part.detach() for part in state)
        loss = torch.nn.functional.cross_entropy(head(y).flatten(0, 1), text[at + 1].flatten())
        adam.zero_grad()
        loss.backward()
        adam.step()
        yield loss.item()


def test_the_loss_falls_as_pytorchs_does(device, tmp_path):
    (tmp_path / "text").write_bytes(TEXT)
    done = run(tmp_path / "text", STEPS, device=device)
    assert done.returncode == 0, done.stderr
    losses = [float(loss) for loss in re.findall(r"^step \d+ loss (.*)", done.stdout, re.MULTILINE)]
    assert losses == pytest.approx(torch.tensor(list(pytorch_losses())).view(10, -1).mean(1).tolist(), abs=1e-3)
    assert losses[-1] < losses[0] - 0.8
    assert len(done.stdout.split("\n\n", 1)[1]) > 300


def test_windows_text_reads_like_any_other(tmp_path):
    (tmp_path / "plain").write_bytes(TEXT)
    (tmp_path / "windows").write_bytes(b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n"))
    plain, windows = (run(tmp_path / name, 1).stdout for name in ("plain", "windows"))
    assert "step 1 loss" in plain
    assert windows == plain


def test_bad_files_and_usage_are_explained(tmp_path):
    for name, content in {"empty": b"", "tiny": TEXT[:512], "wide": TEXT.decode().encode("utf-16")}.items():
        (tmp_path / name).write_bytes(content)
    for name, words in [
        ("missing", "missing: No such file"),
        (".", "Is a directory"),
        ("empty", "is empty"),
        ("tiny", "only 512 bytes of text, and training needs 513"),
        ("wide", "not ASCII or UTF-8"),
    ]:
        done = run(tmp_path / name)
        assert (done.returncode, done.stdout) == (1, "")
        assert words in done.stderr
    for args in [], ["--help"], ["file", "0"], ["file", "ten"]:
        done = run(*args)
        assert done.returncode == 2
        assert "usage: char_lstm FILE [STEPS]" in done.stderr
