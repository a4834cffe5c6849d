#include "runtime/loaded_image.hpp"

#include "runtime/drivers/host/memory.hpp"
#include "runtime/frame.hpp"
#include "runtime/invocation.hpp"

namespace tessera::detail {

LoadedImage::LoadedImage(std::shared_ptr<Host> owner, Executable source, const LoadOptions& options)
    : host(std::move(owner)),
      executable(std::move(source)),
      script(executable.image()->script.value()),
      crew(executable.image()->crew),  // NOLINT(bugprone-unchecked-optional-access)
      parameters(bind(executable.parameters(), Buffer::Kind::argument)),
      results(bind(executable.results(), Buffer::Kind::result)) {
  constexpr int64_t brief_nanoseconds = 30'000;
  if (!script.kernels.empty()) library_.emplace(script.code);
  int64_t number = 0;
  int64_t nanoseconds = 0;
  for (const std::vector<Step>& block : script.blocks) {
    blocks.emplace_back();
    for (const Step& step : block) {
      Prepared& prepared = blocks.back().emplace_back(prepare(step, options));
      prepared.number = number++;
      nanoseconds += estimate(prepared);
      brief =
          brief && nanoseconds < brief_nanoseconds && !std::holds_alternative<Loop>(step.action) && !prepared.custom;
    }
  }
  for (const std::shared_ptr<const std::string>& constant : script.constants) {
    constants.push_back(allocate(host->allocator, std::ssize(*constant), crew.devices[0], MemoryKind::device));
    std::copy(constant->begin(), constant->end(), reinterpret_cast<char*>(constants.back().get()));
  }
  for (int64_t n = 0; n < std::ssize(parameters); ++n) {
    if (const auto result = executable.parameters()[n].aliases) results[*result].donor = n;
  }
}

LoadedImage::~LoadedImage() = default;

LoadedImage::Prepared LoadedImage::prepare(const Step& step, const LoadOptions& options) const {
  const int64_t members = std::ssize(crew.devices);
  Prepared prepared;
  if (const auto* launch = std::get_if<Launch>(&step.action); launch != nullptr && library_) {
    const KernelInfo& kernel = script.kernels[launch->kernel];
    prepared = {
        .kernel = library_->kernel(kernel.name), .flops = kernel.flops * members, .bytes = kernel.bytes * members};
  } else if (const auto* copy = std::get_if<Copy>(&step.action)) {
    prepared.bytes = 2 * script.buffers[copy->to].bytes * members;
  } else if (const auto* communication = std::get_if<Communication>(&step.action)) {
    prepared.bytes = prepared.transfers.emplace(*communication, crew).bytes_touched();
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
        .members = mapped(port.spec.sharding().mesh().devices(), [&](int64_t device) { return members.at(device); })};
  });
  for (int64_t n = 0; n < std::ssize(script.buffers); ++n) {
    if (script.buffers[n].kind == kind) bindings[script.buffers[n].index].buffer = n;
  }
  return bindings;
}

}  // namespace tessera::detail
