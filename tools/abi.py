#!/usr/bin/env python3
"""Prints a header's interface as a baseline for tests/abi, with clang: tools/abi.py INCLUDE_FOLDER HEADER PREFIX."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Node = dict[str, Any]


def children(node: Node, kind: str) -> list[Node]:
    return [child for child in node.get("inner", []) if child["kind"] == kind]


def entries(unit: Node, prefix: str) -> Iterator[tuple[str, str]]:
    """Each entry up to its number, and the C expression of that number if it has one."""
    tags = {node["id"]: node for node in unit["inner"]}
    for node in unit["inner"]:
        name = node.get("name", "")
        for value in children(node, "EnumConstantDecl"):
            if value["name"].lower().startswith(prefix):
                yield f"VALUE({value['name']}", value["name"]
        if node["kind"] == "FunctionDecl" and name.startswith(prefix):
            yield f"FUNCTION({name}, {node['type']['qualType']}", ""
        if node["kind"] != "TypedefDecl" or not name.startswith(prefix):
            continue
        tag = tags.get(node["inner"][0].get("ownedTagDecl", {}).get("id"), {})
        fields = [field for field in children(tag, "FieldDecl") if "name" in field]
        for field in fields:
            yield f"FIELD({name}, {field['name']}, {field['type']['qualType']}", f"offsetof({name}, {field['name']})"
        if fields or tag.get("kind") == "EnumDecl":
            yield f"{'GROWS' if fields and fields[0]['name'] == 'size' else 'SIZE'}({name}", f"sizeof({name})"
        elif not tag:
            yield f"TYPE({name}, {node['type']['qualType']}", ""


def main(folder: str, header: str, prefix: str) -> None:
    def clang(source: str, *options: str) -> str:
        command = ["clang", "-xc", "-I", folder, "-include", header, *options, "-"]
        return subprocess.check_output(command, input=source, text=True)

    found = list(entries(json.loads(clang("", "-fsyntax-only", "-Xclang", "-ast-dump=json")), prefix))
    found += [(f"VALUE({m}", m) for m in re.findall(rf"#define ({prefix}\w+) \d+$", clang("", "-E", "-dM"), re.M)]
    prints = "".join(f'printf("%lld\\n", (long long){number or 0});' for _, number in found)
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "numbers")
        clang(f"#include <stdio.h>\nint main(void) {{ {prints} }}", "-o", str(program))
        values = subprocess.check_output([program], text=True).split()
    print(f"/* {header} as released. Entries may be added, and never change. */")
    for (start, number), value in zip(found, values, strict=True):
        print(f"{start}, {value})" if number else f"{start})")


if __name__ == "__main__":
    main(*sys.argv[1:])
