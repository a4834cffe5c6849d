#include "cli/arrays.hpp"

#include <zip.h>

#include <deque>

#include "cli/npy.hpp"
#include "support/files.hpp"

namespace tessera::cli {
namespace {

/// An input that is read only when its turn comes, so that no more than one is in memory twice.
struct Input {
  std::string name;
  std::function<Contents()> read;

  HostArray array() const {
    try {
      return parse_npy(read());
    } catch (const DeviceError&) {
      throw;
    } catch (const Error& error) {
      throw ProgramError("{}: {}", name, error.what());
    }
  }
};

/// The arrays of a `.npz` in the order in which they were saved.
std::vector<Input> members_of(const std::string& path) {
  const std::shared_ptr<zip_t> archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr),
                                       [](zip_t* open) { zip_discard(open); });
  if (!archive) throw ProgramError("{}: it does not exist or is not a .npz file", path);
  std::vector<Input> members;
  for (zip_uint64_t n = 0; static_cast<zip_int64_t>(n) < zip_get_num_entries(archive.get(), 0); ++n) {
    const char* name = zip_get_name(archive.get(), n, 0);
    members.push_back({fmt::format("{}:{}", path, name != nullptr ? name : ""), [archive, n] {
                         const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
                             zip_fopen_index(archive.get(), n, 0), zip_fclose);
                         std::string bytes;
                         std::string block(1 << 16, '\0');
                         zip_int64_t count = -1;
                         while (file && (count = zip_fread(file.get(), block.data(), block.size())) > 0)
                           bytes.append(block, 0, count);
                         if (count < 0) throw ProgramError("it is damaged or encrypted");
                         return Contents::of(std::move(bytes));
                       }});
  }
  return members;
}

/// Floats from -1 to 1, and integers from 0 to 15.
HostArray random_array(const TensorType& type, std::uint64_t seed) {
  std::string bytes(type.bytes(), '\0');
  std::mt19937_64 bits(seed);
  for (std::int64_t at = 0; at < type.bytes(); at += detail::element_bytes(type.dtype())) {
    const detail::Bits element =
        is_float(type.dtype()) ? detail::from_double(type.dtype(), static_cast<double>(bits() >> 11) * 0x1p-52 - 1)
                               : bits() & 15 & detail::all_ones(type.dtype());
    detail::store_bits(type.dtype(), &bytes[at], element);
  }
  return {type, {}, Contents::of(std::move(bytes))};
}

Input file_at(const std::string& path) {
  return {path, [path] {
            Contents contents;
            contents.bytes = detail::open_to_read(path).view(contents.owner);
            return contents;
          }};
}

std::vector<Input> inputs_of(const std::vector<std::string>& paths) {
  std::vector<Input> inputs;
  for (const std::string& path : paths)
    inputs = detail::joined(std::move(inputs), path.ends_with(".npz") ? members_of(path) : std::vector{file_at(path)});
  return inputs;
}

/// Describes the first element of row-major `bytes` that is not as expected, or returns nothing.
std::string difference(const TensorType& type, const std::string& bytes, const HostArray& expected, double tolerance) {
  if (type.shape() != expected.type.shape()) return fmt::format("is {}, not {}", type, expected.type);
  const auto element = [](DType dtype, const char* data, std::int64_t n) {
    return detail::load_bits(dtype, data + n * detail::element_bytes(dtype));
  };
  const DType theirs = expected.type.dtype();
  double largest = 0;
  for (std::int64_t n = 0; is_float(type.dtype()) && n < type.elements(); ++n) {
    const double value = detail::to_double(theirs, element(theirs, expected.data.bytes.data(), n));
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  std::string found;
  std::int64_t n = 0;
  detail::for_each_index(type.shape(), [&](const Dims& index) {
    const detail::Bits got = element(type.dtype(), bytes.data(), n++);
    const detail::Bits wanted =
        element(theirs, expected.data.bytes.data(), detail::inner_product(index, expected.strides));
    const double a = detail::to_double(type.dtype(), got);
    const double b = detail::to_double(theirs, wanted);
    const bool agree = theirs == type.dtype() && !is_float(theirs)
                           ? got == wanted
                           : a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * largest;
    if (!agree && found.empty()) found = fmt::format("has {} at {}, not {}", a, detail::list(index), b);
  });
  return found;
}

/// What `device` holds of `array`, in row-major order, on process 0.
std::string shard_of(const Request& request, const Client& client, const Array& array, std::int64_t device) {
  const TensorType type = array.type().with_shape(array.spec().shard(device).box.shape());
  const bool is_local = client.local_devices().contains(device);
  std::string bytes(is_local ? type.bytes() : 0, '\0');
  if (is_local) array.copy_shard_to(device, {bytes.data(), type, {}});
  if (!request.cluster) return bytes;
  std::vector<std::string> each = request.cluster->gather(bytes);
  return each.empty() ? std::string{} : std::move(each[device / client.local_devices().size()]);
}

/// All of `array`, likewise.
std::string whole_of(const Request& request, const Client& client, Array array) {
  const TensorType type = array.type();
  if (request.cluster) array = client.reshard(array, Sharding::replicated({}, type.rank()));
  std::string bytes(request.is_first() ? type.bytes() : 0, '\0');
  if (request.is_first()) array.copy_to({bytes.data(), type, {}});
  return bytes;
}

}  // namespace

std::vector<Array> make_arguments(const Request& request, const Client& client, const Executable& executable,
                                  bool random) {
  const std::vector<NamedSpec>& parameters = executable.parameters();
  const std::vector<Input> inputs = inputs_of(request.inputs);
  random = random && request.inputs.empty();
  if (!random && inputs.size() != parameters.size())
    throw UsageError("{} takes {} arguments, but {} inputs are given; pass --input for each, or --random-inputs",
                     request.program, parameters.size(), inputs.size());
  std::vector<Array> arguments;
  for (std::size_t n = 0; n < parameters.size(); ++n) {
    const ArraySpec& spec = parameters[n].spec;
    const HostArray array = random ? random_array(spec.type(), n) : inputs[n].array();
    if (array.type != spec.type())
      throw ProgramError("{}: it holds {}, but argument {} is {}", inputs[n].name, array.type, n, spec.type());
    arguments.push_back(client.put(array.view(), spec));
  }
  return arguments;
}

void check_results(const Request& request, const Client& client, const std::vector<Array>& results) {
  if (request.expected.empty()) return;
  const std::vector<Input> expected = inputs_of(request.expected);
  if (expected.size() != results.size())
    throw UsageError("{} has {} results, but {} are expected", request.program, results.size(), expected.size());
  for (std::size_t n = 0; n < results.size(); ++n) {
    const std::string bytes = whole_of(request, client, results[n]);
    const std::string found =
        request.is_first() ? difference(results[n].type(), bytes, expected[n].array(), request.tolerance) : "";
    if (!found.empty()) throw Error("result {} {} as in {}", n, found, expected[n].name);
  }
}

void write_results(const Request& request, const Client& client, const std::vector<Array>& results,
                   const Profile& profile) {
  std::deque<detail::PendingFile> files;
  if (!request.trace.empty() && request.is_first()) files.emplace_back(request.trace).write({profile.trace()});
  const auto add = [&](const std::string& name, const TensorType& type, const std::string& bytes) {
    if (request.is_first())
      files.emplace_back(fmt::format("{}/{}.npy", request.output_dir, name)).write({npy_header(type), bytes});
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
}

}  // namespace tessera::cli
