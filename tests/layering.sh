#!/usr/bin/env bash
# Each layer includes only those above it in docs/architecture.md, and only some know LLVM or a vendor.
set -euo pipefail
cd "$(dirname "$0")/.."
status=0

# forbid PATTERN PATHS...: no file under the paths includes a header that starts so.
forbid() {
  if grep -r -n -E "^#include [<\"]($1)" "${@:2}"; then
    echo "^ these may not include $1"
    status=1
  fi
}

private='support/|runtime/|passes/|import/|emit/|targets/|compiler/|cli/'
forbid 'tessera/(reshard|ir|runtime|compiler|tessera)' include/tessera/core
forbid 'tessera/(ir|runtime|compiler|tessera)' include/tessera/reshard
forbid 'tessera/(runtime|compiler|tessera)' include/tessera/ir
forbid 'tessera/(ir|compiler|tessera)|passes/|import/|emit/|targets/|compiler/|cli/' include/tessera/runtime src/runtime src/support
forbid 'import/|emit/|targets/|compiler/|cli/' src/passes
forbid 'compiler/|cli/' src/import src/emit src/targets
forbid 'runtime/|passes/|import/|emit/|targets/|compiler/' src/cli
forbid "$private" include
forbid 'llvm|mlir|lld' include src/runtime src/passes src/support src/cli
forbid 'cuda|cublas|hip/|nccl|CL/' include src
forbid 'mpi' include src --exclude=mpi_session.hpp
forbid 'range/' include/tessera/core include/tessera/ir include/tessera/runtime include/tessera/compiler
exit "$status"
