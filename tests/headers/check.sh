#!/bin/sh
# check.sh FILE: compiles it against the vendors' headers, in the folders that KILN_VENDOR_HEADERS lists.
[ -n "${KILN_VENDOR_HEADERS:-}" ] || exit 77
[ "$1" = cuda.cpp ] || [ -n "${KILN_HIPRTC:-}" ] || exit 77
here=$(dirname "$0")
CPLUS_INCLUDE_PATH=$KILN_VENDOR_HEADERS exec c++ -std=c++17 -fsyntax-only -D__HIP_PLATFORM_AMD__ -I"$here/../../src" "$here/$1"
