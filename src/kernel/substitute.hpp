#pragma once

#include "kernel/kernel.hpp"

namespace tessera::detail {

/// What changes in a copy of some statements. Each function may be missing.
struct Substitution {
  /// The new value of a task's place or of a trip, if it has one.
  std::function<std::optional<Affine>(const Expr& atom, ExprBuilder& builder)> atom;
  /// What is added to each address in a buffer.
  std::function<Affine(int64_t buffer, ExprBuilder& builder)> offset;
  std::function<int64_t(int64_t buffer)> buffer;
};

/// The stages keep their mappings.
Statements substituted(const Statements& statements, const Substitution& changes);

}  // namespace tessera::detail
