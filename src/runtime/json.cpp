// The library's JSON: topologies and traces.

#include <nlohmann/json.hpp>

#include <tessera/runtime/executable.hpp>
#include <tessera/runtime/profile.hpp>

namespace tessera {

using nlohmann::json;

Topology topology_from_json(std::string_view text) {
  constexpr std::array<std::string_view, 5> keys{"platform", "processor", "features", "hosts", "devices_per_host"};
  try {
    const json object = json::parse(detail::without_mark(text, "the topology"),
                                    [](int depth, json::parse_event_t /*event*/, json& /*parsed*/) {
                                      if (depth > 2)
                                        throw ProgramError("cannot read the topology: it is nested too deeply");
                                      return true;
                                    });
    for (const auto& [key, value] : object.get<json::object_t>()) {
      detail::parse_enum<int>(key, keys, "topology key");
      if (value.is_number_float()) throw ProgramError("cannot read the topology: '{}' is not a whole number", key);
    }
    const Topology topology(
        {object.value("platform", ""), object.value("processor", ""),
         object.value("features", std::vector<std::string>{})},
        {object.value("hosts", std::int64_t{1}), object.value("devices_per_host", std::int64_t{1})});
    return Topology::parse(topology.to_string());  // Refuses names that could not be saved.
  } catch (const json::exception& error) {
    throw ProgramError("cannot read the topology: {}", error.what());
  }
}

std::string to_json(const Topology& topology) {
  const TargetDescription& target = topology.target();
  const json object{{"platform", target.platform},
                    {"processor", target.processor},
                    {"features", target.features},
                    {"hosts", topology.hosts()},
                    {"devices_per_host", topology.devices_per_host()}};
  return object.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string Profile::trace() const {
  json events = json::array();
  for (const StepTime& step : steps) {
    events.push_back({{"name", step.label},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", step.start * 1e6},
                      {"dur", step.seconds * 1e6},
                      {"args", {{"flops", step.flops}, {"bytes", step.bytes}, {"locations", step.locations}}}});
  }
  return json{{"traceEvents", events}}.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace tessera
