#pragma once

#include <filesystem>
#include <functional>

#include <tessera/core/dims.hpp>

namespace llvm {
class Module;
}

namespace tessera::detail {

/// Gives the C math functions that `module` calls the names that a GPU's library has for them. `name` is given the one
/// for `double`, whether this is the one for `float`, and how many arguments it takes.
void rename_math_calls(llvm::Module& module, const std::function<std::string(const std::string&, bool, int64_t)>& name);

/// Whether `module` calls a function whose name starts so, and does not define it.
bool calls_into(const llvm::Module& module, std::string_view prefix);

/// Links what `module` needs of the bitcode `file`, from the first of `folders` that has it, and makes that internal.
/// Errors tell the user to set `option`.
void link_device_library(llvm::Module& module, const std::vector<std::string>& folders, const std::string& file,
                         std::string_view option);

}  // namespace tessera::detail
