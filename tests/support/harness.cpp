#include "support/harness.hpp"

#include <tessera/reshard/tiling.hpp>

namespace tessera::test {

using namespace detail;

Tensor small_integers(const TensorType& type, Random& random) {
  return make_tensor(type, [&](const Dims&) {
    return from_number(type.dtype(), type.dtype() == i1 ? random.between(0, 1)
                                                        : random.between(is_unsigned(type.dtype()) ? 0 : -4, 7));
  });
}

Tensor tensor_of(const TensorType& type, const std::vector<double>& values) {
  return {type, mapped(values, [&](double value) { return from_double(type.dtype(), value); })};
}

Sharding random_sharding(const Mesh& mesh, const Dims& shape, Random& random, bool irregular) {
  Axes axes;
  for (const MeshAxis& named : mesh.axes()) {
    if (named.size == 4 && random.one_in(3))
      axes.insert(axes.end(), {mesh.sub_axis(named.name, 1, 2), mesh.sub_axis(named.name, 2, 2)});
    else axes.push_back(mesh.axis(named.name));
  }
  std::vector<DimSharding> dims(shape.size());
  Axes unreduced;
  for (const Axis axis : random.shuffled(axes)) {
    if (irregular && random.one_in(5)) unreduced.push_back(axis);
    else if (!dims.empty() && !random.one_in(4)) dims[random.between(0, std::ssize(dims) - 1)].axes.push_back(axis);
  }
  for (std::size_t d = 0; irregular && d < dims.size(); ++d) {
    if (random.one_in(3)) {
      dims[d].offsets =
          mapped(sequence(dims[d].parts()), [&](int64_t n) { return n == 0 ? 0 : random.between(0, shape[d]); });
      std::sort(dims[d].offsets.begin(), dims[d].offsets.end());
    }
    if (unreduced.empty() && random.one_in(3))
      dims[d].halo = {random.between(0, 3), random.between(0, 5), random.one_in(2)};
  }
  return {mesh, dims, unreduced,
          random.among({Reduction::sum, Reduction::sum, Reduction::max, Reduction::min, Reduction::product}),
          static_cast<double>(random.between(0, 1))};
}

Array put(const Client& client, const Tensor& tensor, const ArraySpec& spec) {
  // Padding holds arbitrary bits, so start from some that would show.
  const int64_t bytes = spec.tile_type().bytes();
  const auto memory = std::make_shared<std::vector<std::byte>>(
      spec.sharding().mesh().size() * round_up(bytes, 64) + 64,
      std::byte{tensor.type.dtype() == i1 ? std::uint8_t{1} : std::uint8_t{0xFF}});
  const int64_t words = 8 / element_bytes(tensor.type.dtype());
  const Array clean =
      client.put({tensor.elements.data(), tensor.type,
                  mapped(row_major_strides(tensor.type.shape()), [&](int64_t stride) { return stride * words; })},
                 spec);
  std::vector<void*> shards;
  for (const int64_t device : spec.sharding().mesh().devices()) {
    std::byte* shard = memory->data() + (-reinterpret_cast<std::uintptr_t>(memory->data()) % 64) +
                       std::ssize(shards) * round_up(bytes, 64);
    const ShardSpec place = spec.shard(device);
    Dims held = place.box.shape();
    for (std::size_t d = 0; d < held.size(); ++d)
      held[d] = with_halo(place.box.dims[d], spec.sharding().dims()[d].halo).size();
    for_each_index(held, [&](const Dims& index) {
      const int64_t at = inner_product(index, place.strides) * element_bytes(tensor.type.dtype());
      std::memcpy(shard + at, static_cast<std::byte*>(clean.shard_data(device)) + at,
                  element_bytes(tensor.type.dtype()));
    });
    shards.push_back(shard);
  }
  return client.wrap(spec, shards, [memory] {});
}

Tensor read(const Array& array) {
  const TensorType& type = array.type();
  Tensor tensor{type, std::vector<Bits>(type.elements())};
  array.copy_to({tensor.elements.data(), type, mapped(row_major_strides(type.shape()), [&](int64_t stride) {
                   return stride * 8 / element_bytes(type.dtype());
                 })});
  return tensor;
}

std::string difference(const Array& array, const Tensor& expected, double tolerance) {
  const DType dtype = expected.type.dtype();
  if (array.type() != expected.type) return fmt::format("{} instead of {}", array.type(), expected.type);
  std::string found;
  const auto compare = [&](Bits got, Bits wanted, const Dims& index, int64_t device) {
    const double a = to_double(dtype, got);
    const double b = to_double(dtype, wanted);
    const bool close = is_float(dtype) && (a == b || (std::isnan(a) && std::isnan(b)) ||
                                           (std::isfinite(b) && std::abs(a - b) <= tolerance * (std::abs(b) + 1)));
    if (got != wanted && !close && found.empty())
      found = fmt::format("{} instead of {} at {} on device {} of {}", a, b, list(index), device, array.spec());
  };
  const Sharding& sharding = array.spec().sharding();
  if (!sharding.unreduced().empty()) {
    const Tensor whole = read(array);
    for_each_index(expected.type.shape(),
                   [&](const Dims& index) { compare(whole.at(index), expected.at(index), index, -1); });
    return found;
  }
  for (const int64_t device : sharding.mesh().devices()) {
    const ShardSpec shard = array.spec().shard(device);
    const auto* data = static_cast<const std::byte*>(array.shard_data(device));
    Box held = shard.box;
    for (std::size_t d = 0; d < held.dims.size(); ++d) held.dims[d] = with_halo(held.dims[d], sharding.dims()[d].halo);
    for_each_index(held.shape(), [&](const Dims& local) {
      Dims index = local;
      bool outside = false;
      for (int64_t d = 0; d < std::ssize(index); ++d) {
        index[d] += held.dims[d].begin;
        if (sharding.dims()[d].halo.periodic) index[d] = floor_mod(index[d], expected.type.extent(d));
        outside = outside || index[d] < 0 || index[d] >= expected.type.extent(d);
      }
      compare(load_bits(dtype, data + inner_product(local, shard.strides) * element_bytes(dtype)),
              outside ? from_double(dtype, sharding.fill()) : expected.at(index), index, device);
    });
  }
  return found;
}

Outcome run(const Computation& computation, const Tensors& arguments, CompileOptions options,
            const LoadOptions& kernels, const std::optional<ProcessorTraits>& traits) {
  Compiler compiler;
  compiler.register_target("host", [&](const TargetDescription& description) {
    return std::make_unique<WrappedTarget>(description, traits);
  });
  static const Client client = Client::host({.devices = 64});
  options.verify = true;
  Outcome outcome{compiler.compile(computation, client.topology(), options)};
  std::vector<Array> arrays;
  for (const NamedSpec& port : outcome.executable.parameters())
    arrays.push_back(put(client, arguments[arrays.size()], port.spec));
  outcome.results.resize(outcome.executable.results().size());
  const auto profile = std::make_shared<Profile>();
  client.load(outcome.executable, kernels).execute(arrays, outcome.results, {.profile = profile}).wait();
  outcome.bytes_moved = profile->bytes_moved;
  for (std::size_t n = 0; n < arrays.size(); ++n) {
    if (arrays[n] && !difference(arrays[n], arguments[n]).empty())
      throw InternalError("the call changed argument {}", n);
  }
  return outcome;
}

std::string disagreement(const Computation& computation, const Tensors& arguments, const CompileOptions& options,
                         double tolerance, const std::optional<ProcessorTraits>& traits) {
  const Tensors expected = interpret(computation.program(), arguments);
  const Outcome outcome = run(computation, arguments, options, {}, traits);
  for (std::size_t n = 0; n < expected.size(); ++n) {
    if (const std::string found = difference(outcome.results[n], expected[n], tolerance); !found.empty())
      return fmt::format("result {}: {}", n, found);
  }
  return {};
}

Tensors arguments_for(const Computation& computation, std::uint64_t seed) {
  Random random(seed);
  return mapped(computation.parameters(), [&](const Port& port) { return small_integers(port.type, random); });
}

}  // namespace tessera::test
