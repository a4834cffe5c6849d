#!/usr/bin/env bash
# Two checkouts share one ccache, and each must get a precompiled header of its own.
set -euo pipefail
environment=$(realpath "$(dirname "$0")/../scripts/environment.sh")
hash ccache clang++-22 ld.lld-22 || exit 77
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CCACHE_DIR=$work/cache

for checkout in first second; do
  mkdir -p "$work/$checkout"/{pch,scripts}
  cp "$environment" "$work/$checkout/scripts"
  # shellcheck source=scripts/environment.sh
  source "$work/$checkout/scripts/environment.sh"
  cat >meson.build <<'MESON'
project('checkout', 'cpp', default_options: ['debug=false'])
executable('main', 'main.cpp', cpp_pch: 'pch/all.hpp', cpp_args: ['-Xclang', '-fno-pch-timestamp'])
MESON
  printf '#pragma once\nstruct Once {};\n' >once.hpp
  echo '#include "once.hpp"' >pch/all.hpp
  printf '#include "once.hpp"\nint %s;\nint main() {}\n' "$checkout" >main.cpp
  touch -d '1 minute ago' once.hpp pch/all.hpp # ccache passes over headers that are too new.
  CXX=clang++-22 configure build
  build build
done
