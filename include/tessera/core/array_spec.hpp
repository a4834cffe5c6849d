#pragma once

#include <tessera/core/layout.hpp>
#include <tessera/core/sharding.hpp>

namespace tessera {

/// How one device stores its part of an array.
struct ShardSpec {
  Box box;                      ///< What it owns, without halos and padding.
  Dims strides;                 ///< In elements.
  std::int64_t offset = 0;      ///< Of the box's first element in the buffer, in elements. Halos come before it.
  std::int64_t bytes = 0;       ///< Of the buffer, with halos and padding.
  std::int64_t alignment = 64;  ///< In bytes: that of the buffers that Tessera makes, and the best for yours.
};

/// All that decides where an array's bytes are: type, sharding, layout and memory kind.
class TESSERA_API ArraySpec {
public:
  using tessera_value = void;

  ArraySpec() = default;

  /// The layout is row-major unless given.
  TESSERA_DEFERRED ArraySpec(TensorType type, const Sharding& sharding, const std::optional<Layout>& layout = {},
                             MemoryKind memory_kind = MemoryKind::device);

  TESSERA_DEFERRED static ArraySpec parse(std::string_view text);

  const TensorType& type() const { return type_; }
  const Sharding& sharding() const { return sharding_; }
  const Layout& layout() const { return layout_; }
  MemoryKind memory_kind() const { return memory_kind_; }

  /// The type of each device's buffer.
  TESSERA_DEFERRED TensorType tile_type() const;

  TESSERA_DEFERRED ShardSpec shard(std::int64_t device) const;

  /// Whether an array of one spec can stand for the other.
  TESSERA_DEFERRED bool equivalent(const ArraySpec& other) const;

  TESSERA_DEFERRED std::string to_string() const;
  bool operator==(const ArraySpec&) const = default;

private:
  TensorType type_;
  Sharding sharding_;
  Layout layout_;
  MemoryKind memory_kind_ = MemoryKind::device;
};

namespace detail {

/// For errors: the first part in which two specs that are not equivalent differ, as in `its layout is {0,1}, not
/// {1,0}`.
TESSERA_DEFERRED std::string difference(const ArraySpec& given, const ArraySpec& needed);

}  // namespace detail

}  // namespace tessera
