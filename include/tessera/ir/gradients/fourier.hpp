#pragma once

#include <tessera/ir/gradients/pullback.hpp>

namespace tessera::detail {

inline void Fft::pull_back(Pullback& at) const {
  at.give(0, [&] { return emit(*this, {at.cotangent()}); });
}

}  // namespace tessera::detail
