#include "runtime/loaded_image.hpp"

#include "runtime/frame.hpp"
#include "runtime/invocation.hpp"
#include "runtime/memory.hpp"

namespace tessera::detail {
namespace {

bool communicates(const Step& step, const Script& script) {
  bool found = std::holds_alternative<Communication>(step.action);
  for (const int64_t block : blocks_of(step)) {
    for (const Step& inner : script.blocks[block]) found = found || communicates(inner, script);
  }
  return found;
}

}  // namespace

LoadedImage::LoadedImage(std::shared_ptr<const Fleet> owner, Executable source, const LoadOptions& options)
    : fleet(std::move(owner)),
      executable(std::move(source)),
      script(executable.image()->script.value()),
      crew(executable.image()->crew),
      local_members(sequence(std::ssize(crew.devices))),
      kernels(fleet->driver->load(script)),
      parameters(bind(executable.parameters(), Buffer::Kind::argument)),
      results(bind(executable.results(), Buffer::Kind::result)) {
  std::erase_if(local_members, [&](int64_t member) { return !fleet->local.contains(crew.devices[member]); });
  prepare_steps(options);
  for (const int64_t member : local_members) {
    const int64_t device = crew.devices[member];
    const auto [copies, added] = constants.try_emplace(fleet->driver->gpu_of(device));
    for (std::size_t n = 0; added && n < script.constants.size(); ++n) {
      const std::string& bytes = *script.constants[n];
      copies->second.push_back(allocate(fleet->allocator, std::ssize(bytes), device, MemoryKind::device));
      fleet->driver->copy(copies->second.back().get(), bytes.data(), std::ssize(bytes), device);
    }
  }
  for (int64_t n = 0; n < std::ssize(parameters); ++n) {
    if (const auto result = executable.parameters()[n].aliases) results[*result].donor = n;
  }
}

LoadedImage::~LoadedImage() = default;

void LoadedImage::prepare_steps(const LoadOptions& options) {
  constexpr int64_t brief_nanoseconds = 30'000;
  constexpr int64_t slow_bytes = int64_t{64} << 10;
  const bool on_host = !fleet->driver->gpu_of(fleet->local.begin);
  int64_t number = 0;
  int64_t nanoseconds = 0;
  fixed = !fleet->network;
  for (const std::vector<Step>& block : script.blocks) {
    blocks.emplace_back();
    std::vector<bool> slow;
    for (const Step& step : block) {
      Prepared& prepared = blocks.back().emplace_back(prepare(step, options));
      prepared.number = number++;
      nanoseconds += host_nanoseconds(prepared.flops, prepared.bytes);
      fixed = fixed && blocks_of(step).empty() && !prepared.custom;
      brief =
          brief && nanoseconds < brief_nanoseconds && !std::holds_alternative<Loop>(step.action) && !prepared.custom;
      only_communicates = only_communicates && prepared.transfers;
      if (prepared.transfers) box_bytes = std::max(box_bytes, prepared.transfers->box_bytes);
      slow.push_back(on_host && prepared.transfers && prepared.transfers->bytes_posted >= slow_bytes);
    }
    turns.push_back(overlapped(block, script.buffers, slow));
  }
  brief = brief && on_host && !fleet->network;
  // In a cluster, a process must know that its call has failed before it starts the next with the others.
  stays_in_flight = !on_host && !fleet->network;
}

LoadedImage::Prepared LoadedImage::prepare(const Step& step, const LoadOptions& options) {
  const int64_t members = std::ssize(local_members);
  Prepared prepared{.step = &step, .communicates = communicates(step, script)};
  if (const auto* launch = std::get_if<Launch>(&step.action)) {
    prepared.flops = script.kernels[launch->kernel].flops * members;
    prepared.bytes = script.kernels[launch->kernel].bytes * members;
  } else if (const auto* copy = std::get_if<Copy>(&step.action)) {
    prepared.bytes = 2 * script.buffers[copy->to].bytes * members;
  } else if (const auto* communication = std::get_if<Communication>(&step.action)) {
    prepared.transfers = std::make_unique<const Transfers>(expand_transfers(*communication, script, crew, *fleet));
    prepared.bytes = prepared.transfers->bytes_touched;
  } else if (const auto* call = std::get_if<Call>(&step.action)) {
    const auto found = options.kernels.find(call->target);
    if (found == options.kernels.end() || !found->second)
      throw Unsupported("{} needs the kernel '{}'; give it in LoadOptions::kernels when the executable is loaded",
                        step.label, call->target);
    prepared.custom = found->second;
  }
  return prepared;
}

std::vector<LoadedImage::Binding> LoadedImage::bind(const std::vector<NamedSpec>& ports, Buffer::Kind kind) const {
  std::unordered_map<int64_t, int64_t> members;
  for (const int64_t device : crew.devices) members.emplace(device, members.size());
  std::vector<Binding> bindings = mapped(ports, [&](const NamedSpec& port) {
    return Binding{
        .spec = std::make_shared<const ArraySpec>(port.spec),
        .shard_bytes = port.spec.tile_type().bytes(),
        .members = mapped(port.spec.sharding().mesh().devices(), [&](int64_t device) { return members.at(device); })};
  });
  for (int64_t n = 0; n < std::ssize(script.buffers); ++n) {
    if (script.buffers[n].kind == kind) bindings[script.buffers[n].index].buffer = n;
  }
  return bindings;
}

}  // namespace tessera::detail
