// Loading and running an executable.

#include "pjrt/buffers.hpp"
#include "pjrt/events.hpp"
#include "pjrt/executables.hpp"
#include "pjrt/python_calls.hpp"
#include "pjrt/signature.hpp"

namespace tessera::pjrt {
namespace {

using Arguments = PJRT_LoadedExecutable_Execute_Args;

LoadedExecutable load(const PJRT_Client& client, const Executable& executable) {
  const auto calls = std::make_shared<PythonCalls>(std::ssize(executable.devices()));
  const CustomKernel kernel = [calls](const CallContext& call) { calls->run(call); };
  return client.client.load(executable, {.kernels = {{std::string(python_call_target), kernel}}});
}

void check_counts(const Arguments& args) {
  const PJRT_LoadedExecutable& callee = *args.executable;
  const Executable& executable = callee.loaded.executable();
  if (callee.is_deleted) throw ProgramError("'{}' has been deleted", executable.name());
  if (args.num_devices != callee.devices.size() || args.num_args != executable.parameters().size())
    throw ProgramError("'{}' takes {} arguments on {} devices, but the call gives {} on {}", executable.name(),
                       executable.parameters().size(), callee.devices.size(), args.num_args, args.num_devices);
  if (args.execute_device != nullptr && args.execute_device != callee.devices[0])
    throw Unsupported("'{}' runs only on the device that it was compiled for", executable.name());
}

/// The arrays of one call.
class Call {
public:
  explicit Call(const Arguments& args)
      : args_(args),
        callee_(*args.executable),
        executable_(callee_.loaded.executable()),
        results_(executable_.results().size()) {
    arguments_.reserve(args.num_args);
    for (std::size_t n = 0; n < args.num_args; ++n) arguments_.push_back(argument(n));
  }

  Event start(const LoadedExecutable& loaded, const ExecuteOptions& options = {}) {
    Event end = loaded.execute(arguments_, results_, options);
    for (std::size_t n = 0; n < args_.num_args; ++n) {
      if (!executable_.parameters()[n].donated || is_kept(n)) continue;
      for (std::size_t partition = 0; partition < args_.num_devices; ++partition)
        args_.argument_lists[partition][n]->drop();
    }
    return end;
  }

  void hand_over(const Event& end) {
    for (std::size_t partition = 0; partition < args_.num_devices; ++partition) {
      const PJRT_Device& device = *callee_.devices[partition];
      for (std::size_t n = 0; n < results_.size(); ++n) {
        PJRT_Memory* memory = device.memory(executable_.results()[n].spec.memory_kind());
        Array tile = args_.num_devices == 1 ? std::move(results_[n]) : results_[n].shard(device.id());
        args_.output_lists[partition][n] = new PJRT_Buffer(std::move(tile), memory);
      }
      if (args_.device_complete_events != nullptr) args_.device_complete_events[partition] = new PJRT_Event{end};
    }
  }

private:
  /// Whether the caller goes on using an argument, whatever the program says.
  bool is_kept(std::size_t n) const {
    const std::span kept(args_.options->non_donatable_input_indices, args_.options->num_non_donatable_input_indices);
    return std::ranges::find(kept, n) != kept.end();
  }

  Array argument(std::size_t n) {
    const NamedSpec& parameter = executable_.parameters()[n];
    const bool needs_copy = parameter.donated && is_kept(n);
    if (args_.num_devices == 1 && !needs_copy) return args_.argument_lists[0][n]->array();
    std::vector<Array> tiles;
    for (const std::int64_t partition : callee_.partitions[n])
      tiles.push_back(args_.argument_lists[partition][n]->array());
    Array whole = callee_.client->client.assemble(parameter.spec, tiles);
    if (needs_copy) loans_.push_back(whole.lend());
    return whole;
  }

  const Arguments& args_;
  const PJRT_LoadedExecutable& callee_;
  const Executable& executable_;
  std::vector<Array> arguments_;
  std::vector<Array> results_;
  std::vector<std::shared_ptr<void>> loans_;
};

/// Python may use the client meanwhile, even for the same executable. So the call has a stream of its own, and keeps
/// its place in the order by starting after all others and ending before this returns.
Event run_with_python(Call& call, PJRT_LoadedExecutable& callee) {
  const bool is_taken = callee.is_busy.exchange(true);
  const LoadedExecutable loaded = is_taken ? load(*callee.client, callee.loaded.executable()) : callee.loaded;
  callee.client->client.wait();
  Event end = call.start(loaded, {.stream = Stream()});
  end.wait();
  // After a failure, some devices may not have taken their results, so that kernel is not used again.
  if (!is_taken) callee.is_busy = false;
  return end;
}

}  // namespace

void serve_calls(PJRT_Api& api) {
  serve(api.PJRT_LoadedExecutable_Execute, [](Arguments& args) {
    check_counts(args);
    Call call(args);
    call.hand_over(args.executable->calls_python ? run_with_python(call, *args.executable)
                                                 : call.start(args.executable->loaded));
  });
}

}  // namespace tessera::pjrt

PJRT_LoadedExecutable::PJRT_LoadedExecutable(PJRT_Client& owner, const tessera::Executable& executable)
    : client(&owner), calls_python(!executable.custom_calls().empty()), loaded(tessera::pjrt::load(owner, executable)) {
  for (const std::int64_t id : executable.devices()) devices.push_back(owner.device(id));
  for (const tessera::NamedSpec& parameter : executable.parameters())
    partitions.push_back(tessera::pjrt::partitions_of(parameter.spec.sharding().mesh(), executable));
}
