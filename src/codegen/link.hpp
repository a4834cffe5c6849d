#pragma once

#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

namespace tessera::detail {

/// lld keeps global state and resets LLVM's global options, so whatever reads those holds this shared.
std::shared_mutex& llvm_options_mutex();

/// Links ELF objects with lld, in this process. Functions of the C library are left for the loader to find.
std::string link_shared_object(std::span<const std::string> objects, const std::vector<std::string>& flags = {});

}  // namespace tessera::detail
