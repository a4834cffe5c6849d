#pragma once

#include "cpu/weights/codes.hpp"

namespace tessera::detail {

/// The stages of a product that reads its codes in words of 32 bits, one in each lane, and takes them apart with
/// shifts. None if the elements do not make up such words.
std::vector<Stage> word_stages(const Codes& codes, const WeightContext& context);

}  // namespace tessera::detail
