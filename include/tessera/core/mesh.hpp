#pragma once

#include <initializer_list>
#include <memory>
#include <unordered_map>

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
class Mesh {
public:
  using tessera_value = void;

  /// Device 0 alone.
  Mesh() : data_(single()) {}
  Mesh(std::initializer_list<MeshAxis> axes) : Mesh(std::vector(axes), {}) {}

  /// `devices` lists the device at each row-major position; if empty, they are 0, 1, 2, ...
  Mesh(std::vector<MeshAxis> axes, Dims devices) {
    Data data{.axes = std::move(axes), .devices = std::move(devices)};
    for (const MeshAxis& axis : data.axes) {
      if (axis.size < 1)
        throw ProgramError("mesh axis {} has size {}; it must be at least 1", detail::quote(axis.name), axis.size);
      if (detail::index_of(detail::mapped(data.axes, &MeshAxis::name), axis.name) != &axis - data.axes.data())
        throw ProgramError("the mesh has two axes named {}", detail::quote(axis.name));
      if (axis.size > limits::devices || (data.size *= axis.size) > limits::devices)
        throw Unsupported("the mesh has more than the limit of {} devices", limits::devices);
    }
    if (!data.devices.empty() && std::ssize(data.devices) != data.size)
      throw ProgramError("the mesh has {} positions but lists {} devices", data.size, data.devices.size());
    if (data.devices == detail::sequence(std::ssize(data.devices))) data.devices.clear();
    for (const std::int64_t device : data.devices) {
      if (device < 0 || device >= limits::devices) throw ProgramError("{} is not a device number", device);
      if (!data.positions.emplace(device, data.positions.size()).second)
        throw ProgramError("the mesh lists device {} twice", device);
    }
    data_ = std::make_shared<const Data>(std::move(data));
  }

  /// Reads what `to_string` prints, or `x=2,y=4`.
  static Mesh parse(std::string_view text) { return detail::parse_all(text, "the mesh", read); }

  static Mesh read(detail::Scanner& in) {
    std::vector<MeshAxis> axes;
    Dims devices;
    const auto axis = [&] {
      std::string name = in.name();
      in.expect("=");
      axes.push_back({std::move(name), in.number()});
    };
    if (in.accept("<")) {
      in.each("[", "]", axis);
      if (in.accept(",")) {
        in.expect("device_ids");
        in.expect("=");
        devices = in.numbers();
      }
      in.expect(">");
    } else {
      do axis();
      while (in.accept(","));
    }
    return {std::move(axes), std::move(devices)};
  }

  const std::vector<MeshAxis>& axes() const { return data_->axes; }
  std::int64_t size() const { return data_->size; }
  std::int64_t device(std::int64_t position) const {
    return data_->devices.empty() ? position : data_->devices.at(position);
  }
  Dims devices() const { return data_->devices.empty() ? detail::sequence(size()) : data_->devices; }

  /// Where `device` stands, if it is in the mesh.
  std::optional<std::int64_t> position(std::int64_t device) const {
    if (data_->devices.empty()) return device >= 0 && device < size() ? std::optional(device) : std::nullopt;
    const auto found = data_->positions.find(device);
    return found == data_->positions.end() ? std::nullopt : std::optional(found->second);
  }

  /// Whether both list the same devices in the same order, whatever their axes.
  bool same_devices(const Mesh& other) const {
    return data_ == other.data_ || (size() == other.size() && data_->devices == other.data_->devices);
  }

  Axis axis(std::string_view name) const {
    std::int64_t stride = size();
    for (const MeshAxis& axis : axes()) {
      stride /= axis.size;
      if (axis.name == name) return {stride, axis.size};
    }
    throw ProgramError("the mesh {} has no axis {}", to_string(), detail::quote(name));
  }

  /// Shardy's `"name":(before)size`: the factor `size` of an axis that follows major factors of `before` in all.
  Axis sub_axis(std::string_view name, std::int64_t before, std::int64_t size) const {
    const Axis full = axis(name);
    if (before < 1 || size < 1 || full.size % before != 0 || full.size / before % size != 0)
      throw ProgramError("the sub-axis {}:({}){} does not divide its axis of size {}", detail::quote(name), before,
                         size, full.size);
    return {full.stride * (full.size / before / size), size};
  }

  /// Reads `"x"` or `"x":(1)2`.
  Axis read_axis(detail::Scanner& in) const {
    const std::string name = in.name();
    if (!in.accept(":")) return axis(name);
    in.expect("(");
    const std::int64_t before = in.number();
    in.expect(")");
    return sub_axis(name, before, in.number());
  }

  /// Whether each of `axes` is made of parts of this mesh's axes.
  bool spells(const Axes& axes) const {
    for (const Axis axis : axes) {
      std::int64_t cut = 1;
      for (auto named = this->axes().rbegin(); named != this->axes().rend(); cut *= (named++)->size) {
        for (const std::int64_t edge : {axis.stride, axis.stride * axis.size}) {
          if (std::max(edge, cut) % std::min(edge, cut) != 0) return false;
        }
      }
    }
    return true;
  }

  /// The names of `axes` in Shardy's notation, unless one is not made of this mesh's axes.
  std::optional<std::vector<std::string>> names(const Axes& axes) const {
    const Axes own = detail::mapped(this->axes(), [&](const MeshAxis& named) { return axis(named.name); });
    std::vector<std::string> names;
    for (const Axis part : detail::refined(axes, own)) {
      const std::int64_t top = part.stride * part.size;
      const auto home = std::find_if(own.begin(), own.end(), [&](Axis full) {
        return part.stride % full.stride == 0 && full.stride * full.size % top == 0;
      });
      if (home == own.end()) return std::nullopt;
      names.push_back(detail::quote(this->axes()[home - own.begin()].name));
      if (part != *home) names.back() += detail::formatted(":({}){}", home->stride * home->size / top, part.size);
    }
    return names;
  }

  /// A sharding with one argument per dimension: an axis name, `whole`, or `Split{"x", "y"}`.
  template <class... Splits>
  Sharding shard(const Splits&... splits) const;

  std::string to_string() const {
    const auto sizes = detail::mapped(
        axes(), [](const MeshAxis& axis) { return detail::formatted("{}={}", detail::quote(axis.name), axis.size); });
    return detail::formatted("<[{}]{}>", detail::separated(sizes, ", "),
                             data_->devices.empty() ? "" : ", device_ids=" + detail::list(data_->devices));
  }
  bool operator==(const Mesh& other) const { return same_devices(other) && axes() == other.axes(); }

private:
  struct Data {
    std::vector<MeshAxis> axes;
    Dims devices;
    std::int64_t size = 1;
    std::unordered_map<std::int64_t, std::int64_t> positions;
  };

  static const std::shared_ptr<const Data>& single() {
    static const auto data = std::make_shared<const Data>(Data{.size = 1});
    return data;
  }

  std::shared_ptr<const Data> data_;
};

namespace detail {

/// The devices of `mesh` along one axis, of which every Axis over them is a part.
inline Mesh flattened(const Mesh& mesh) { return {{{"devices", mesh.size()}}, mesh.devices()}; }

/// The axes of `mesh` that are left when `used` are taken.
inline Axes spare_axes(const Mesh& mesh, const Axes& used) { return without({{1, mesh.size()}}, used); }

/// `{"x", "y"}`.
inline std::string braced_names(const Mesh& mesh, const Axes& axes) {
  const auto names = mesh.names(axes);
  return formatted("{{{}}}",
                   separated(names ? *names : flattened(mesh).names(axes).value_or(std::vector<std::string>{}), ", "));
}

inline Axes read_axes(Scanner& in, const Mesh& mesh) {
  Axes axes;
  in.each("{", "}", [&] { axes.push_back(mesh.read_axis(in)); });
  return axes;
}

}  // namespace detail
}  // namespace tessera
