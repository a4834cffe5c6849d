#include "runtime/exec/invocation.hpp"

namespace tessera {
namespace {

void require_any(bool is_any_bound, const Executable& executable, const std::vector<NamedSpec>& parameters,
                 const std::vector<std::string>& names) {
  constexpr std::size_t most_listed = 6;
  const auto some = [](std::vector<std::string> all) {
    if (all.size() > most_listed) {
      all.resize(most_listed);
      all.emplace_back("...");
    }
    return detail::separated(all, ", ");
  };
  detail::require(is_any_bound || names.empty(), "'{}' takes none of the arrays that are bound ({}); it takes: {}",
                  executable.name(), some(names), some(detail::mapped(parameters, &NamedSpec::name)));
}

}  // namespace

BoundExecutable::BoundExecutable(LoadedExecutable loaded)
    : loaded_(std::move(loaded)), bound_(executable().parameters().size()) {}

BoundExecutable BoundExecutable::bind(const NamedArrays& arrays) const {
  BoundExecutable more = *this;
  bool is_any_bound = false;
  for (std::size_t n = 0; n < bound_.size(); ++n) {
    const NamedSpec& port = executable().parameters()[n];
    const auto found = arrays.find(port.name);
    if (found == arrays.end()) continue;
    const Array& array = found->second;
    detail::check_argument(*loaded_.image_, n, array);
    detail::require(!port.donated || port.aliases,
                    "'{}' is donated to no result, so a call would consume what is bound", port.name);
    detail::require(!port.donated || !array.is_read_only(), "'{}' is updated in place, but its array is read-only",
                    port.name);
    more.bound_[n] = array;
    is_any_bound = true;
  }
  require_any(is_any_bound, executable(), executable().parameters(),
              detail::mapped(arrays, &NamedArrays::value_type::first));
  return more;
}

BoundExecutable BoundExecutable::bind(const Checkpoint& checkpoint) const {
  std::vector<NamedSpec> wanted = parameters();
  std::erase_if(wanted, [&](const NamedSpec& port) { return !checkpoint.contains(port.name); });
  require_any(!wanted.empty(), executable(), parameters(), checkpoint.names());
  for (const NamedSpec& port : wanted) {
    const TensorType found = checkpoint.at(port.name).type;
    detail::require(detail::stands_for(found, port.spec.type()), "'{}' is {} in the checkpoint, but '{}' takes {}",
                    port.name, found, executable().name(), port.spec.type());
  }

  // A cluster is only needed to load.
  const Client client(loaded_.image_->client, std::nullopt);
  NamedArrays arrays;
  for (const NamedSpec& port : wanted) arrays[port.name] = client.put(checkpoint.at(port.name), port.spec);
  return bind(arrays);
}

std::vector<NamedSpec> BoundExecutable::parameters() const {
  std::vector<NamedSpec> open;
  for (std::size_t n = 0; n < bound_.size(); ++n) {
    if (!bound_[n]) open.push_back(executable().parameters()[n]);
  }
  return open;
}

NamedArrays BoundExecutable::arguments() const {
  NamedArrays arrays;
  for (std::size_t n = 0; n < bound_.size(); ++n) {
    if (const std::optional<Array>& array = bound_[n]) arrays[executable().parameters()[n].name] = *array;
  }
  return arrays;
}

Event BoundExecutable::execute(std::span<const Array> arguments, std::span<Array> results,
                               const ExecuteOptions& options) const {
  if (std::ssize(arguments) != std::ranges::count(bound_, false, &std::optional<Array>::has_value))
    detail::check_count(executable(), "still takes", "argument", parameters(), arguments.size());
  detail::check_count(executable(), "needs room for", "result", executable().results(), results.size());

  std::vector<Array> all;
  all.reserve(bound_.size());
  auto given = arguments.begin();
  for (const std::optional<Array>& array : bound_) {
    const NamedSpec& port = executable().parameters()[all.size()];
    all.push_back(array ? *array : *given++);
    if (!array || !port.aliases) continue;
    Array& result = results[*port.aliases];
    detail::require(!result || result.storage() == array->storage(),
                    "result {} is the bound '{}', which is updated in place, so no other array can stand there",
                    *port.aliases, port.name);
    result = *array;
  }
  return loaded_.execute(all, results, options);
}

}  // namespace tessera
