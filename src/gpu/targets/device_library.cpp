#include "gpu/targets/device_library.hpp"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/Module.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Transforms/IPO/Internalize.h>

#include <tessera/ir/ops/functions.hpp>

#include "support/files.hpp"

namespace tessera::detail {

void rename_math_calls(llvm::Module& module,
                       const std::function<std::string(const std::string&, bool, int64_t)>& name) {
  for (int n = 0; n <= static_cast<int>(Fn::bitcast); ++n) {
    const FnInfo& row = info(static_cast<Fn>(n));
    for (const bool single : {false, true}) {
      const std::string stem(row.libm);
      llvm::Function* function = stem.empty() ? nullptr : module.getFunction(single ? stem + 'f' : stem);
      if (function != nullptr) function->setName(name(stem, single, row.arity));
    }
  }
}

bool calls_into(const llvm::Module& module, std::string_view prefix) {
  return std::any_of(module.begin(), module.end(), [&](const llvm::Function& function) {
    return function.isDeclaration() && function.getName().starts_with(prefix);
  });
}

void link_device_library(llvm::Module& module, const std::vector<std::string>& folders, const std::string& file,
                         std::string_view option) {
  const auto folder = std::find_if(folders.begin(), folders.end(), [&](const std::string& any) {
    std::error_code ignored;
    return std::filesystem::exists(any + "/" + file, ignored);
  });
  if (folder == folders.end())
    throw Unsupported("the program needs math functions from {}, which is not in {}; set the option {} to its folder",
                      file, separated(folders, " or "), option);
  const std::string path = *folder + "/" + file;
  const std::string bitcode = read_file(path);
  auto library = llvm::getLazyBitcodeModule({bitcode, path}, module.getContext());
  if (!library) throw DeviceError("cannot read {}: {}", path, llvm::toString(library.takeError()));
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  const auto internalize = [](llvm::Module& linked, const llvm::StringSet<>& added) {
    llvm::internalizeModule(linked, [&](const llvm::GlobalValue& value) { return !added.contains(value.getName()); });
  };
  if (llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded, internalize))
    throw DeviceError("cannot link {}", path);
}

}  // namespace tessera::detail
