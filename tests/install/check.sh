#!/bin/bash
# check.sh BUILD LIBDIR: installs kiln, moves it, and builds a program against it in each of the four ways.
set -euxo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

cmake --install "$1" --prefix "$root/first" --strip >/dev/null
mv "$root/first" "$root/kiln"
cd "$root"
lib=$root/kiln/$2

test "$(stat --dereference --format=%s "$lib/libkiln.so")" -lt 5000000
exports=$(nm --defined-only --format=just-symbols --dynamic "$lib/libkiln.so")
test -z "$(grep -v ^kiln_ <<<"$exports")"
test "$exports" = "$(nm --defined-only --format=just-symbols --extern-only "$lib/libkiln.a")"

cmake -S "$here" -B . -DCMAKE_PREFIX_PATH="$root/kiln" >/dev/null
cmake --build .
export PKG_CONFIG_PATH=$lib/pkgconfig
cc -o pkg_kiln "$here/../../examples/conv.c" $(pkg-config --cflags --libs kiln) -Wl,-rpath,"$lib"
kiln/bin/kiln info
for program in cmake_kiln pkg_kiln; do test "$(./$program)" = "0 4 4"; done

rm "$lib"/libkiln.so*
cc -o pkg_static "$here/../../examples/conv.c" $(pkg-config --static --cflags --libs kiln)
for program in cmake_static pkg_static; do test "$(./$program)" = "0 4 4"; done
