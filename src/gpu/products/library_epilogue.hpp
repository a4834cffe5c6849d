#pragma once

#include "kernel/stage.hpp"

namespace tessera::detail {

/// What a vendor's library can do with a sum before it stores it.
struct LibraryEpilogue {
  std::vector<const Expr*> terms;  ///< The loads that are added to it.
  MatrixProduct::Activation activation = MatrixProduct::Activation::none;
};

/// Nothing unless `value` is an activation of the sum of a product and some loads of its own type. The library rounds
/// only once, so roundings to that type on the way do not count.
std::optional<LibraryEpilogue> as_library_epilogue(const Stage& product, Ref value);

}  // namespace tessera::detail
