#pragma once

#include <tessera/core/limits.hpp>
#include <tessera/core/text.hpp>

namespace tessera {

/// The processor that kernels are compiled for.
struct TargetDescription {
  std::string platform{};               ///< `host`, `cuda`, `hip`, `opencl`, or the name of a target of the user's.
  std::string processor{};              ///< Such as `x86-64-v3`, `aarch64`, `sm_90`, `gfx942` or `spirv`.
  std::vector<std::string> features{};  ///< Beyond those that the processor implies, in LLVM's spelling.

  bool operator==(const TargetDescription&) const = default;
};

struct TopologySize {
  std::int64_t hosts = 1;
  std::int64_t devices_per_host = 1;
  bool operator==(const TopologySize&) const = default;
};

/// The devices that a program is compiled for, which need not exist here. They are numbered host by host.
/// Prints as `host:x86-64-v4+avx512bf16:2x8`.
class TESSERA_API Topology {
public:
  using tessera_value = void;

  /// One device and no target: enough to plan with, but not to compile for.
  Topology() = default;

  TESSERA_DEFERRED Topology(TargetDescription target, TopologySize size);

  TESSERA_DEFERRED static Topology host(std::string processor, TopologySize size = {});
  TESSERA_DEFERRED static Topology cuda(std::string processor, TopologySize size = {});

  TESSERA_DEFERRED static Topology hip(std::string processor, TopologySize size = {});
  TESSERA_DEFERRED static Topology opencl(TopologySize size = {});

  TESSERA_DEFERRED static Topology parse(std::string_view text);

  const TargetDescription& target() const { return target_; }
  std::int64_t hosts() const { return size_.hosts; }
  std::int64_t devices_per_host() const { return size_.devices_per_host; }
  std::int64_t devices() const { return size_.hosts * size_.devices_per_host; }

  TESSERA_DEFERRED std::string to_string() const;
  bool operator==(const Topology&) const = default;

private:
  TargetDescription target_;
  TopologySize size_;
};

}  // namespace tessera
