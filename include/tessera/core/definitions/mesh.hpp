#pragma once

#include <tessera/core/axis_algebra.hpp>

namespace tessera {

template <int>
Mesh::Mesh() {
  static const auto single = std::make_shared<const Data>(Data{.size = 1});
  data_ = single;
}

template <int>
Mesh::Mesh(std::initializer_list<MeshAxis> axes) : Mesh(std::vector(axes), {}) {}

template <int>
Mesh::Mesh(std::vector<MeshAxis> axes, Dims devices) {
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
  for (std::int64_t position = 0; const std::int64_t device : data.devices) {
    if (device < 0 || device >= limits::devices) throw ProgramError("{} is not a device number", device);
    data.positions.resize(std::max(std::ssize(data.positions), device + 1), -1);
    if (std::exchange(data.positions[device], position++) >= 0)
      throw ProgramError("the mesh lists device {} twice", device);
  }
  data_ = std::make_shared<const Data>(std::move(data));
}

template <int>
Mesh Mesh::parse(std::string_view text) {
  return detail::parse_all(text, "the mesh", read<>);
}

template <int>
Mesh Mesh::read(detail::Scanner& in) {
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

template <int>
Dims Mesh::devices() const {
  return data_->devices.empty() ? detail::sequence(size()) : data_->devices;
}

template <int>
std::optional<std::int64_t> Mesh::position(std::int64_t device) const {
  if (data_->devices.empty()) return device >= 0 && device < size() ? std::optional(device) : std::nullopt;
  const Dims& positions = data_->positions;
  if (device < 0 || device >= std::ssize(positions) || positions[device] < 0) return std::nullopt;
  return positions[device];
}

template <int>
Axis Mesh::axis(std::string_view name) const {
  std::int64_t stride = size();
  for (const MeshAxis& axis : axes()) {
    stride /= axis.size;
    if (axis.name == name) return {stride, axis.size};
  }
  throw ProgramError("the mesh {} has no axis {}", to_string(), detail::quote(name));
}

template <int>
Axis Mesh::sub_axis(std::string_view name, std::int64_t before, std::int64_t size) const {
  const Axis full = axis(name);
  if (before < 1 || size < 1 || full.size % before != 0 || full.size / before % size != 0)
    throw ProgramError("the sub-axis {}:({}){} does not divide its axis of size {}", detail::quote(name), before, size,
                       full.size);
  return {full.stride * (full.size / before / size), size};
}

template <int>
Axis Mesh::read_axis(detail::Scanner& in) const {
  const std::string name = in.name();
  if (!in.accept(":")) return axis(name);
  in.expect("(");
  const std::int64_t before = in.number();
  in.expect(")");
  return sub_axis(name, before, in.number());
}

template <int>
bool Mesh::spells(const Axes& axes) const {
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

template <int>
std::optional<std::vector<std::string>> Mesh::names(const Axes& axes) const {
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

template <int>
std::string Mesh::to_string() const {
  const auto sizes = detail::mapped(
      axes(), [](const MeshAxis& axis) { return detail::formatted("{}={}", detail::quote(axis.name), axis.size); });
  return detail::formatted("<[{}]{}>", detail::separated(sizes, ", "),
                           data_->devices.empty() ? "" : ", device_ids=" + detail::list(data_->devices));
}

}  // namespace tessera
