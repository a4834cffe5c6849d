#pragma once

// Which value of the library each value of the schema's enums stands for. So the library's may be reordered.

#include "image/executable_generated.h"
#include "image/formats.hpp"

namespace tessera::detail {

/// In the order of the schema.
template <class Saved>
inline constexpr std::nullptr_t meanings{};

template <>
inline constexpr std::array meanings<schema::Reduction>{Reduction::sum, Reduction::max, Reduction::min,
                                                        Reduction::product};
template <>
inline constexpr std::array meanings<schema::MemoryKind>{MemoryKind::device, MemoryKind::pinned_host,
                                                         MemoryKind::unpinned_host};
template <>
inline constexpr std::array meanings<schema::BufferKind>{Buffer::Kind::argument, Buffer::Kind::result,
                                                         Buffer::Kind::constant, Buffer::Kind::temporary};
template <>
inline constexpr std::array meanings<schema::SlotKind>{Slot::Kind::source, Slot::Kind::target, Slot::Kind::scratch};
template <>
inline constexpr std::array meanings<schema::Access>{Access::none, Access::read, Access::write, Access::update};
template <>
inline constexpr std::array meanings<schema::Stream>{StepStream::compute, StepStream::transfer};
template <>
inline constexpr std::array meanings<schema::Activation>{
    MatrixProduct::Activation::none, MatrixProduct::Activation::relu, MatrixProduct::Activation::gelu};

template <class Saved, class Own>
Saved saved_as(Own value) {
  static_assert(meanings<Saved>.size() == static_cast<std::size_t>(Saved::MAX) + 1);
  const int64_t code = index_of(meanings<Saved>, value);
  if (code < 0) throw InternalError("a value of an enum has no code in the file format");
  return static_cast<Saved>(code);
}

template <class Saved>
auto meaning_of(Saved code) {
  if (code > Saved::MAX) refuse_corrupt("value of an enum");
  return meanings<Saved>[static_cast<std::size_t>(code)];
}

}  // namespace tessera::detail
