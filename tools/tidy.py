#!/usr/bin/env python3
"""Runs clang-tidy on the project's part of a build: tools/tidy.py BUILD [PATH...].

A *.isa.c file is built once for each instruction set, but checking it for the widest is enough. One small file is
checked for all of them, which covers each set's vector header.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHECKED_FOR_EVERY_ISA = ROOT / "src/blocks/cpu/function.isa.c"


def main(build: str, *paths: str) -> int:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *paths]
    ours = {Path(name).resolve() for name in subprocess.check_output(listing, text=True).splitlines()}
    commands: dict[Path, list[dict[str, str]]] = {}
    for entry in json.loads(Path(build, "compile_commands.json").read_text()):
        if (source := Path(entry["file"]).resolve()) in ours:
            entry["command"] = re.sub(r" -fsched\S+", "", entry["command"])  # GCC's alone
            earlier = commands.get(source, []) if source == CHECKED_FOR_EVERY_ISA else []
            commands[source] = [*earlier, entry]  # the widest comes last

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        Path(folder, "compile_commands.json").write_text(json.dumps([e for each in commands.values() for e in each]))

        def passes(source: Path) -> bool:
            run = subprocess.run(["clang-tidy", "--quiet", "-p", folder, source], capture_output=True, check=False)
            if run.returncode:
                print((run.stdout or run.stderr).decode(), end="", flush=True)
            return not run.returncode

        return 0 if all(list(pool.map(passes, commands))) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
