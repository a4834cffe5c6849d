#include "cli/arrays.hpp"

#include <deque>

#include "cli/compare.hpp"
#include "cli/inputs.hpp"
#include "cli/outputs.hpp"
#include "support/digest.hpp"
#include "support/pending_file.hpp"

namespace tessera::cli {
namespace {

/// Floats from -1 to 1, and integers from 0 to 15, or to 7 in `i4`.
HostArray random_array(const TensorType& wanted, std::uint64_t seed) {
  const TensorType type = saved_type(wanted);
  const DType part = real_type(type.dtype());
  const detail::Bits largest = wanted.dtype() == i4 ? 7 : 15 & detail::all_ones(part);
  std::string bytes(type.bytes(), '\0');
  std::mt19937_64 bits(seed);
  for (std::int64_t at = 0; at < type.bytes(); at += detail::element_bytes(part)) {
    const detail::Bits element =
        is_float(part) ? detail::from_double(part, static_cast<double>(bits() >> 11) * 0x1p-52 - 1) : bits() & largest;
    detail::store_bits(part, &bytes[at], element);
  }
  return {type, {}, Contents::of(std::move(bytes))};
}

HostArray array_of(const Input& input, DType dtype) {
  HostArray array = input.array();
  return detail::at({std::make_shared<const std::string>(input.name)},
                    [&] { return read_as(std::move(array), dtype); });
}

/// The first process of the cluster that says something else than process 0, if there is one.
std::optional<std::int64_t> dissenter(const Cluster& cluster, const std::string& mine) {
  const std::vector<std::string> all = cluster.all_gather(mine);
  const auto other = std::find_if(all.begin(), all.end(), [&](const std::string& any) { return any != all[0]; });
  return other == all.end() ? std::nullopt : std::optional(other - all.begin());
}

/// Processes that have opened one file need not read all of it to compare.
void check_same_input(const Cluster& cluster, const Input& input, const HostArray& array, std::size_t number) {
  if (!dissenter(cluster, input.stamp) && !input.stamp.empty()) return;
  if (const auto other = dissenter(cluster, detail::list(array.strides) + detail::digest(array.data.bytes)))
    throw ProgramError("{}: processes 0 and {} are given different arrays for argument {}; all need the whole of each",
                       input.name, *other, number);
}

/// What `device` holds of `array`, in row-major order, on process 0.
std::string shard_of(const Request& request, const Client& client, const Array& array, std::int64_t device) {
  const TensorType type = saved_type(array.type().with_shape(array.spec().shard(device).box.shape()));
  const bool is_local = client.local_devices().contains(device);
  std::string bytes(is_local ? type.bytes() : 0, '\0');
  if (is_local) array.copy_shard_to(device, {bytes.data(), type, {}});
  if (!request.cluster) return bytes;
  std::vector<std::string> each = request.cluster->gather(bytes);
  return each.empty() ? std::string{} : std::move(each[device / client.local_devices().size()]);
}

/// All of `array`, likewise.
std::string whole_of(const Request& request, const Client& client, Array array) {
  const TensorType type = saved_type(array.type());
  if (request.cluster) array = client.reshard(array, Sharding::replicated({}, type.rank()));
  std::string bytes(request.is_first() ? type.bytes() : 0, '\0');
  if (request.is_first()) array.copy_to({bytes.data(), type, {}});
  return bytes;
}

}  // namespace

std::vector<Array> make_arguments(const Request& request, const Client& client, const Executable& executable,
                                  bool random) {
  const std::vector<NamedSpec>& parameters = executable.parameters();
  random = random && request.inputs.empty();
  const std::vector<Input> inputs =
      random ? std::vector(parameters.size(), Input{.name = "random inputs", .stamp = "random"})
             : find_inputs(request.inputs, parameters, "argument");
  std::vector<Array> arguments;
  for (std::size_t n = 0; n < parameters.size(); ++n) {
    const ArraySpec& spec = parameters[n].spec;
    const HostArray array = random ? random_array(spec.type(), n) : array_of(inputs[n], spec.type().dtype());
    if (array.type != saved_type(spec.type()))
      throw ProgramError("{}: it holds {}, but argument {} is {}", inputs[n].name, array.type, n, spec.type());
    if (request.cluster) check_same_input(*request.cluster, inputs[n], array, n);
    arguments.push_back(client.put(array.view(), spec));
  }
  return arguments;
}

void check_results(const Request& request, const Client& client, const Executable& executable,
                   const std::vector<Array>& results) {
  if (request.expected.empty()) return;
  const std::vector<Input> expected = find_inputs(request.expected, executable.results(), "result");
  for (std::size_t n = 0; n < results.size(); ++n) {
    const std::string bytes = whole_of(request, client, results[n]);
    if (!request.is_first()) continue;
    const TensorType& type = results[n].type();
    const std::string found =
        difference(saved_type(type), bytes, array_of(expected[n], type.dtype()), request.tolerance);
    if (!found.empty()) throw Error("result {} {} as in {}", n, found, expected[n].name);
  }
}

void write_results(const Request& request, const Client& client, const std::vector<Array>& results,
                   const Profile& profile) {
  std::deque<detail::PendingFile> files;
  if (!request.trace.empty() && request.is_first())
    files.emplace_back(request.trace).write(std::array<std::string_view, 1>{profile.trace()});
  std::set<std::string> names;
  const auto add = [&](const std::string& stem, const TensorType& type, const std::string& bytes) {
    const std::string& name = *names.insert(stem + ".npy").first;
    if (request.is_first())
      files.emplace_back(request.output_dir + "/" + name)
          .write(std::array<std::string_view, 2>{npy_header(saved_type(type)), bytes});
  };
  if (!request.output_dir.empty() && request.is_first()) detail::make_folder(request.output_dir);
  for (std::size_t n = 0; !request.output_dir.empty() && n < results.size(); ++n) {
    const Array& result = results[n];
    add(fmt::to_string(n), result.type(), whole_of(request, client, result));
    for (const std::int64_t device : request.shards ? result.spec().sharding().mesh().devices() : Dims{})
      add(fmt::format("{}.device{}", n, device), result.type().with_shape(result.spec().shard(device).box.shape()),
          shard_of(request, client, result, device));
  }
  for (const detail::PendingFile& file : files) file.commit();
  if (request.is_first()) remove_stale_results(request.output_dir, names);
}

}  // namespace tessera::cli
