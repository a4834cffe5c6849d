#pragma once

#include <tessera/core/array_spec.hpp>

namespace tessera {

template <int>
ArraySpec::ArraySpec(TensorType type, const Sharding& sharding, const std::optional<Layout>& layout,
                     MemoryKind memory_kind)
    : type_(std::move(type)),
      sharding_(sharding.fitted(type_)),
      layout_(layout.value_or(Layout::row_major(type_.rank()))),
      memory_kind_(memory_kind) {
  if (layout_.rank() != type_.rank()) throw ProgramError("the layout {} does not fit {}", layout_, type_);
}

template <int>
ArraySpec ArraySpec::parse(std::string_view text) {
  detail::Scanner in(text, "the array spec");
  const TensorType type = TensorType::parse(in.word("[,]"));
  const Layout layout(in.numbers("{", "}"));
  const MemoryKind kind = parse_memory_kind(in.word());
  return {type, Sharding::parse(text.substr(std::min(text.find("mesh<"), text.size()))), layout, kind};
}

template <int>
TensorType ArraySpec::tile_type() const {
  return type_.with_shape(sharding_.tile_shape(type_.shape()));
}

template <int>
ShardSpec ArraySpec::shard(std::int64_t device) const {
  if (!sharding_.mesh().position(device))
    throw ProgramError("device {} is not in the mesh {}", device, sharding_.mesh());
  const TensorType tile = tile_type();
  const Dims strides = layout_.strides(tile.shape());
  const Dims low = detail::mapped(sharding_.dims(), [](const DimSharding& dim) { return dim.halo.low; });
  return {sharding_.box(type_.shape(), device), strides, tile.bytes() == 0 ? 0 : detail::inner_product(low, strides),
          tile.bytes()};
}

template <int>
bool ArraySpec::equivalent(const ArraySpec& other) const {
  return type_ == other.type_ && layout_ == other.layout_ && memory_kind_ == other.memory_kind_ &&
         sharding_.equivalent(other.sharding_);
}

template <int>
std::string ArraySpec::to_string() const {
  return detail::formatted("{}{} {} {}", type_, layout_, memory_kind_, sharding_);
}

template <int>
std::string detail::difference(const ArraySpec& given, const ArraySpec& needed) {
  const auto differs = [](std::string_view part, const auto& is, const auto& should_be) {
    return formatted("its {} is {}, not {}", part, is, should_be);
  };
  if (given.type() != needed.type()) return differs("type", given.type(), needed.type());
  if (!given.sharding().equivalent(needed.sharding())) return differs("sharding", given.sharding(), needed.sharding());
  if (given.layout() != needed.layout()) return differs("layout", given.layout(), needed.layout());
  return differs("memory kind", given.memory_kind(), needed.memory_kind());
}

}  // namespace tessera
