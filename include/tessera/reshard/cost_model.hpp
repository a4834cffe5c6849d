#pragma once

#include <tessera/core/topology.hpp>

namespace tessera {

/// What it costs one device to receive over one kind of link.
struct Link {
  double latency = 0;    ///< Seconds per message.
  double bandwidth = 1;  ///< Bytes per second.
  bool operator==(const Link&) const = default;
};

/// Prices data movement and arithmetic in seconds. Prints as `key=value` pairs, and parses any subset of them.
struct CostModel {
  using tessera_value = void;

  std::int64_t devices_per_host = limits::devices;
  Link inside_host{5e-8, 5e9};
  Link between_hosts{2e-6, 2e9};
  double step_seconds = 5e-7;      ///< For every step, since it waits for the one before.
  double memory_bandwidth = 2e10;  ///< Bytes per second that a device copies for itself.
  double flops = 1e11;             ///< Per second and device.

  /// Typical figures for the platform. `reshard-benchmark --fit` measures better ones.
  static CostModel of(const Topology& topology) {
    CostModel model;
    const std::string& platform = topology.target().platform;
    if (platform == "cuda" || platform == "hip") model = {0, {1e-6, 3e11}, {5e-6, 4e10}, 5e-6, 2.5e12, 5e13};
    model.devices_per_host = topology.hosts() == 1 ? limits::devices : topology.devices_per_host();
    return model;
  }

  static CostModel parse(std::string_view text) { return CostModel{}.with(text); }

  /// This model, but with the figures that `text` names.
  CostModel with(std::string_view text) const {
    CostModel model = *this;
    detail::Scanner in(detail::without_mark(text, "the cost model"), "the cost model");
    while (in.peek() != '\0') {
      const std::string key = in.word();
      in.expect("=");
      bool known = false;
      for_each_field(model, [&]<class T>(std::string_view name, T& field) {
        if (name != key) return;
        known = true;
        field = in.number<T>();
        if (!(field > 0) && !(field == 0 && (name.ends_with("latency") || name.ends_with("seconds"))))
          in.fail(key + " must be positive");
      });
      if (!known) in.fail(detail::formatted("unknown key '{}' (the defaults are {})", key, CostModel{}.to_string()));
    }
    return model;
  }

  std::string to_string() const {
    std::vector<std::string> pairs;
    for_each_field(
        *this, [&](std::string_view name, auto field) { pairs.push_back(detail::formatted("{}={}", name, field)); });
    return detail::separated(pairs, " ");
  }
  bool operator==(const CostModel&) const = default;

private:
  template <class Self, class Visit>
  static void for_each_field(Self& model, Visit visit) {
    visit("devices_per_host", model.devices_per_host);
    visit("inside_latency", model.inside_host.latency);
    visit("inside_bandwidth", model.inside_host.bandwidth);
    visit("between_latency", model.between_hosts.latency);
    visit("between_bandwidth", model.between_hosts.bandwidth);
    visit("step_seconds", model.step_seconds);
    visit("memory_bandwidth", model.memory_bandwidth);
    visit("flops", model.flops);
  }
};

}  // namespace tessera
