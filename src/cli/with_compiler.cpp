#include <tessera/compiler/compiler.hpp>

#include "cli/request.hpp"
#include "support/files.hpp"
#include "support/machine.hpp"

namespace tessera::cli {
namespace {

/// `target` is `host`, a processor, a topology as it prints, or a JSON file with one.
Topology topology_for(const std::string& target, std::int64_t devices) {
  if (target == "host") return Client::host({.devices = devices}).topology();
  if (target.ends_with(".json")) return topology_from_json(detail::read_file(target));
  if (target.find(':') != std::string::npos) return Topology::parse(target);
  if (target.starts_with("sm_") || target.starts_with("gfx") || target == "spirv")
    throw Unsupported("this Tessera has no GPU targets, so it cannot compile for {}", target);
  return Topology::host(target, {.devices_per_host = devices});
}

}  // namespace

Compiled compile_text(std::string_view text, const Request& request) {
  std::vector<std::pair<std::string, double>> passes;
  CompileOptions options{.on_pass = [&](const PassTime& time) {
    passes.emplace_back(time.pass, time.seconds);
    show_progress("compiling, after " + time.pass);
  }};
  for (const std::string& assignment : request.options) {
    try {
      options.set(assignment);
    } catch (const ProgramError& error) {
      throw UsageError(error.what());
    }
  }
  show_progress("reading " + request.program);
  const detail::Stopwatch watch;
  const Computation computation = import_stablehlo(text, request.program);
  options.on_pass({"import", watch.seconds()});
  const Dims& assignment = options.device_assignment;
  const std::int64_t replicas = std::clamp<std::int64_t>(options.replicas, 1, limits::devices);
  const std::int64_t devices =
      assignment.empty() ? computation.devices() * replicas
                         : std::min(*std::max_element(assignment.begin(), assignment.end()), limits::devices) + 1;
  Executable executable = Compiler().compile(computation, topology_for(request.target, devices), options);
  return {std::move(executable), std::move(passes)};
}

}  // namespace tessera::cli
