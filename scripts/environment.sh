# shellcheck shell=bash
# What the scripts share. It changes to the top of the repository.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

pocl=${XDG_CACHE_HOME:-$HOME/.cache}/tessera/pocl
export python_tools=${XDG_CACHE_HOME:-$HOME/.cache}/tessera/python
export pjrt=${XDG_CACHE_HOME:-$HOME/.cache}/tessera/pjrt
if [[ -d $pocl && -z ${OCL_ICD_VENDORS-} ]]; then export OCL_ICD_VENDORS=$pocl/etc/OpenCL/vendors; fi

# configure FOLDER [MESON OPTIONS]: with clang and lld, unless CXX names another compiler.
configure() {
  [[ -f $1/build.ninja ]] || CXX="ccache ${CXX:-clang++-22}" CXX_LD=${CXX_LD:-lld} PATH=$PATH:/usr/lib/llvm-22/bin meson setup "$@"
}

# configure_plugin FOLDER: turns on the plugin for JAX. It needs scripts/setup --plugin.
configure_plugin() {
  build "$1" build.ninja
  grep -q "$pjrt" "$1/build.ninja" || meson configure "$1" -Dpjrt_include="$pjrt"
  build "$1" build.ninja
}

# build FOLDER [TARGETS]
# The sloppiness lets ccache keep precompiled headers. They hold absolute paths that it does not hash, so each folder has
# its own namespace: one from another checkout would defeat `#pragma once`.
build() {
  CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_NAMESPACE=$(realpath "$1") PATH=$PATH:/usr/lib/llvm-22/bin \
    ninja -j "$(nproc)" -C "$@"
}

# configure_asan FOLDER [MESON OPTIONS]: with AddressSanitizer and UBSan.
configure_asan() {
  configure "$@" -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=0 \
    -Dexamples=false -Dbenchmarks=false -Dmpi=disabled
  # LLVM is not instrumented, so the poison that its inline allocators leave behind would be false alarms.
  export ASAN_OPTIONS=allow_user_poisoning=0:allocator_may_return_null=1 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
}
