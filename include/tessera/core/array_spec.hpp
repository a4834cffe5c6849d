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
  std::int64_t alignment = 64;  ///< Of the buffer, in bytes.
};

/// All that decides where an array's bytes are: type, sharding, layout and memory kind.
class ArraySpec {
public:
  using tessera_value = void;

  ArraySpec() = default;

  /// The layout is row-major unless given.
  ArraySpec(TensorType type, const Sharding& sharding, const std::optional<Layout>& layout = {},
            MemoryKind memory_kind = MemoryKind::device)
      : type_(std::move(type)),
        sharding_(sharding.fitted(type_)),
        layout_(layout.value_or(Layout::row_major(type_.rank()))),
        memory_kind_(memory_kind) {
    if (layout_.rank() != type_.rank()) throw ProgramError("the layout {} does not fit {}", layout_, type_);
  }

  static ArraySpec parse(std::string_view text) {
    detail::Scanner in(text, "the array spec");
    const TensorType type = TensorType::parse(in.word("[,]"));
    const Layout layout(in.numbers("{", "}"));
    const MemoryKind kind = parse_memory_kind(in.word());
    return {type, Sharding::parse(text.substr(std::min(text.find("mesh<"), text.size()))), layout, kind};
  }

  const TensorType& type() const { return type_; }
  const Sharding& sharding() const { return sharding_; }
  const Layout& layout() const { return layout_; }
  MemoryKind memory_kind() const { return memory_kind_; }

  /// The type of each device's buffer.
  TensorType tile_type() const { return type_.with_shape(sharding_.tile_shape(type_.shape())); }

  ShardSpec shard(std::int64_t device) const {
    if (!sharding_.mesh().position(device))
      throw ProgramError("device {} is not in the mesh {}", device, sharding_.mesh());
    const TensorType tile = tile_type();
    const Dims strides = layout_.strides(tile.shape());
    const Dims low = detail::mapped(sharding_.dims(), [](const DimSharding& dim) { return dim.halo.low; });
    return {sharding_.box(type_.shape(), device), strides, tile.bytes() == 0 ? 0 : detail::inner_product(low, strides),
            tile.bytes()};
  }

  /// Whether an array of one spec can stand for the other.
  bool equivalent(const ArraySpec& other) const {
    return type_ == other.type_ && layout_ == other.layout_ && memory_kind_ == other.memory_kind_ &&
           sharding_.equivalent(other.sharding_);
  }

  std::string to_string() const { return detail::formatted("{}{} {} {}", type_, layout_, memory_kind_, sharding_); }
  bool operator==(const ArraySpec&) const = default;

private:
  TensorType type_;
  Sharding sharding_;
  Layout layout_;
  MemoryKind memory_kind_ = MemoryKind::device;
};

}  // namespace tessera
