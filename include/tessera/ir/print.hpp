#pragma once

#include <tessera/ir/program.hpp>

namespace tessera::detail {

struct PrintOptions {
  /// In bytes. Larger ones are left out, so the text cannot be read back.
  int64_t largest_constant = limits::elements;
  bool locations = false;
  std::function<std::string(Id)> comment{};  ///< About a node's first result.
};

TESSERA_DEFERRED std::string to_text(const Program& program, PrintOptions options);

}  // namespace tessera::detail
