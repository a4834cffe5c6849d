#include <tessera/reshard/planner.hpp>

#include "runtime/drivers/host/memory.hpp"
#include "runtime/drivers/host/processor.hpp"
#include "runtime/loaded_image.hpp"
#include "support/machine.hpp"

namespace tessera {
namespace {

using detail::Buffer;

/// An executable with one step and no code.
Executable executable_of(const ReshardPlan& plan, const Topology& topology) {
  const ArraySpec& from = plan.problem().from();
  const ArraySpec& to = plan.problem().to();
  const auto stored = [](std::int64_t buffer, const ArraySpec& spec) {
    return detail::Stored{buffer, spec.tile_type(), spec.layout().strides(spec.tile_type().shape())};
  };
  detail::Script script{.buffers = {{Buffer::Kind::argument, 0, from.tile_type().bytes()},
                                    {Buffer::Kind::result, 0, to.tile_type().bytes()}}};
  detail::Communication step{
      std::make_shared<const detail::Schedule>(plan.schedule()), {stored(0, from)}, stored(1, to)};
  for (const std::int64_t elements : plan.schedule().scratch) {
    step.scratch.push_back(std::ssize(script.buffers));
    script.buffers.push_back(
        {Buffer::Kind::temporary, script.arena_bytes[0], from.type().with_shape({elements}).bytes()});
    script.arena_bytes[0] += detail::round_up(script.buffers.back().bytes, detail::buffer_alignment);
  }
  script.blocks = {{{"reshard by " + plan.strategy(), std::move(step)}}};
  Dims devices = detail::joined(from.sharding().mesh().devices(), to.sharding().mesh().devices());
  std::sort(devices.begin(), devices.end());
  devices.erase(std::unique(devices.begin(), devices.end()), devices.end());
  return Executable(std::make_shared<const detail::Image>(detail::Image{.name = "reshard",
                                                                        .topology = topology,
                                                                        .parameters = {{"source", from}},
                                                                        .results = {{"target", to}},
                                                                        .crew = {devices, 1, devices},
                                                                        .script = std::move(script)}));
}

}  // namespace

Client Client::host(ClientOptions options) {
  constexpr std::int64_t most_threads = 4096;
  if (options.threads < 0 || options.threads > most_threads)
    throw ProgramError("a client has 1 to {} threads, not {}", most_threads, options.threads);
  return Client(std::make_shared<detail::Host>(
      Topology(detail::host_processor(), {.devices_per_host = options.devices}),
      options.allocator ? options.allocator : detail::make_pooled_allocator(),
      options.threads > 0 ? options.threads : detail::available_cores(), std::move(options.executor)));
}

const Topology& Client::topology() const { return host_->topology; }
std::int64_t Client::threads() const { return host_->workers.count(); }

LoadedExecutable Client::load(const Executable& executable, const LoadOptions& options) const {
  const TargetDescription& target = executable.topology().target();
  if (!executable.image()->script)
    throw ProgramError("'{}' was compiled with stop_after=layouts, so it has no code", executable.name());
  if (target.platform != "host")
    throw Unsupported("'{}' was compiled for the platform {}, but the client's is host", executable.name(),
                      target.platform);
  if (const auto missing = detail::missing_features(target); !missing.empty())
    throw Unsupported("'{}' was compiled for {}, and this CPU lacks {}", executable.name(), target.processor,
                      fmt::join(missing, ", "));
  const std::int64_t needed = *std::max_element(executable.devices().begin(), executable.devices().end()) + 1;
  if (needed > topology().devices())
    throw ProgramError("'{}' needs {} devices, but the client has {}", executable.name(), needed, topology().devices());
  return {std::make_shared<detail::LoadedImage>(host_, executable, options), stream_};
}

PreparedReshard Client::prepare(const ReshardPlan& plan) const {
  return PreparedReshard(load(executable_of(plan, topology())));
}

Array Client::reshard(const Array& array, const ArraySpec& to) const {
  Array result;
  prepare(plan_reshard({array.spec(), to}, {.costs = CostModel::of(topology())})).execute(array, result);
  return result;
}

}  // namespace tessera
