"""The kiln command, as a wheel brings it."""

import os
import sys
from pathlib import Path

from ._devices import find_nvrtc


def main() -> None:
    find_nvrtc()
    os.execv(Path(__file__).parent / "bin" / "kiln", ["kiln", *sys.argv[1:]])


if __name__ == "__main__":
    main()
