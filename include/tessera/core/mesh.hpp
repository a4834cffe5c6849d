#pragma once

#include <initializer_list>
#include <memory>

#include <tessera/core/axis.hpp>
#include <tessera/core/limits.hpp>
#include <tessera/core/text.hpp>

namespace tessera {

class Sharding;

struct MeshAxis {
  std::string name;
  std::int64_t size = 1;
  bool operator==(const MeshAxis&) const = default;
};

/// A grid of devices with named axes. Prints as Shardy does: `<["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>`.
class TESSERA_API Mesh {
public:
  using tessera_value = void;

  /// Device 0 alone.
  TESSERA_DEFERRED Mesh();
  TESSERA_DEFERRED Mesh(std::initializer_list<MeshAxis> axes);

  /// `devices` lists the device at each row-major position; if empty, they are 0, 1, 2, ...
  TESSERA_DEFERRED Mesh(std::vector<MeshAxis> axes, Dims devices);

  /// Reads what `to_string` prints, or `x=2,y=4`.
  TESSERA_DEFERRED static Mesh parse(std::string_view text);

  const std::vector<MeshAxis>& axes() const { return data_->axes; }
  std::int64_t size() const { return data_->size; }
  std::int64_t device(std::int64_t position) const {
    return data_->devices.empty() ? position : data_->devices.at(position);
  }
  /// The device at each row-major position.
  TESSERA_DEFERRED Dims devices() const;

  /// Where `device` stands, if it is in the mesh.
  TESSERA_DEFERRED std::optional<std::int64_t> position(std::int64_t device) const;

  /// Whether both list the same devices in the same order, whatever their axes.
  bool same_devices(const Mesh& other) const {
    return data_ == other.data_ || (size() == other.size() && data_->devices == other.data_->devices);
  }

  /// Throws if it has no axis of that name.
  TESSERA_DEFERRED Axis axis(std::string_view name) const;
  /// Shardy's `"name":(before)size`: the factor `size` of an axis that follows major factors of `before` in all.
  TESSERA_DEFERRED Axis sub_axis(std::string_view name, std::int64_t before, std::int64_t size) const;

  /// A sharding with one argument per dimension: an axis name, `whole`, or `Split{"x", "y"}`.
  template <class... Splits>
  Sharding shard(const Splits&... splits) const;

  TESSERA_DEFERRED std::string to_string() const;
  bool operator==(const Mesh& other) const { return same_devices(other) && axes() == other.axes(); }

  /// For the library; not part of the stable interface.
  TESSERA_DEFERRED static Mesh read(detail::Scanner& in);
  /// Reads `"x"` or `"x":(1)2`.
  TESSERA_DEFERRED Axis read_axis(detail::Scanner& in) const;
  /// Whether each of `axes` is made of parts of this mesh's axes.
  TESSERA_DEFERRED bool spells(const Axes& axes) const;
  /// The names of `axes` in Shardy's notation, unless one is not made of this mesh's axes.
  TESSERA_DEFERRED std::optional<std::vector<std::string>> names(const Axes& axes) const;

private:
  struct Data {
    std::vector<MeshAxis> axes{};
    Dims devices{};
    std::int64_t size = 1;
    Dims positions{};  ///< Of each device, or -1. Empty if `devices` is.
  };

  std::shared_ptr<const Data> data_;
};

}  // namespace tessera
