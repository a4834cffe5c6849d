#pragma once

#include <tessera/core/topology.hpp>

namespace tessera {

template <int>
Topology::Topology(TargetDescription target, TopologySize size) : target_(std::move(target)), size_(size) {
  if (std::min(size.hosts, size.devices_per_host) < 1 ||
      std::max(size.hosts, size.devices_per_host) > limits::devices || devices() > limits::devices) {
    throw ProgramError("a topology has 1 to {} devices, not {} hosts of {}", limits::devices, size.hosts,
                       size.devices_per_host);
  }
}

template <int>
Topology Topology::host(std::string processor, TopologySize size) {
  return {{"host", std::move(processor), {}}, size};
}

template <int>
Topology Topology::cuda(std::string processor, TopologySize size) {
  return {{"cuda", std::move(processor), {}}, size};
}

template <int>
Topology Topology::hip(std::string processor, TopologySize size) {
  return {{"hip", std::move(processor), {}}, size};
}

template <int>
Topology Topology::opencl(TopologySize size) {
  return {{"opencl", "spirv", {}}, size};
}

template <int>
Topology Topology::parse(std::string_view text) {
  return detail::parse_all(text, "the topology", [](detail::Scanner& in) {
    const auto field = [&] { return in.peek() == ':' ? std::string{} : in.word("_-."); };
    TargetDescription target{.platform = field()};
    in.expect(":");
    target.processor = field();
    while (in.accept("+")) target.features.push_back(field());
    in.expect(":");
    const std::int64_t hosts = in.number();
    in.expect("x");
    return Topology(target, {hosts, in.number()});
  });
}

template <int>
std::string Topology::to_string() const {
  std::string processor = target_.processor;
  for (const std::string& feature : target_.features) processor += "+" + feature;
  return detail::formatted("{}:{}:{}x{}", target_.platform, processor, size_.hosts, size_.devices_per_host);
}

}  // namespace tessera
