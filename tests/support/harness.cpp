#include "support/harness.hpp"

#include <tessera/reshard/tiling.hpp>

#include "graph/evaluate.hpp"
#include "runtime/client_state.hpp"
#include "support/fenced.hpp"

namespace tessera::test {

using namespace detail;

namespace {

Dims local_devices(const Client& client, const ArraySpec& spec) {
  Dims devices = spec.sharding().mesh().devices();
  std::erase_if(devices, [&](int64_t device) { return !client.local_devices().contains(device); });
  return devices;
}

Box held_box(const ArraySpec& spec, int64_t device) {
  Box box = spec.shard(device).box;
  for (std::size_t d = 0; d < box.dims.size(); ++d)
    box.dims[d] = with_halo(box.dims[d], spec.sharding().dims()[d].halo);
  return box;
}

std::vector<std::byte> buffer_of(const Client& client, const Array& array, int64_t device) {
  std::vector<std::byte> bytes(array.spec().tile_type().bytes());
  client.state().driver->copy(bytes.data(), array.shard_data(device), std::ssize(bytes), device);
  return bytes;
}

}  // namespace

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
  const int64_t size = element_bytes(tensor.type.dtype());
  const Dims strides = mapped(row_major_strides(tensor.type.shape()),
                              [&](int64_t stride) { return stride * std::int64_t{sizeof(Bits)} / size; });
  Array array = client.put({tensor.elements.data(), tensor.type, strides}, spec);
  // Padding holds arbitrary bits, so give it some that would show.
  for (const int64_t device : local_devices(client, spec)) {
    const std::vector<std::byte> clean = buffer_of(client, array, device);
    std::vector<std::byte> dirty(clean.size(), tensor.type.dtype() == i1 ? std::byte{1} : std::byte{0xFF});
    const Dims apart = spec.shard(device).strides;
    for_each_index(held_box(spec, device).shape(), [&](const Dims& index) {
      std::copy_n(&clean[inner_product(index, apart) * size], size, &dirty[inner_product(index, apart) * size]);
    });
    client.state().driver->copy(array.shard_data(device), dirty.data(), std::ssize(dirty), device);
  }
  return array;
}

Tensor read(const Array& array) {
  const TensorType& type = array.type();
  Tensor tensor{type, std::vector<Bits>(type.elements())};
  array.copy_to({tensor.elements.data(), type, mapped(row_major_strides(type.shape()), [&](int64_t stride) {
                   return stride * std::int64_t{sizeof(Bits)} / element_bytes(type.dtype());
                 })});
  return tensor;
}

std::string difference(const Client& client, Array array, const Tensor& expected, double tolerance) {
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
  if (const Sharding& partial = array.spec().sharding(); !partial.unreduced().empty() && client.cluster()) {
    array = client.reshard(array, Sharding(partial.mesh(), partial.dims(), {}, Reduction::sum, partial.fill()));
  } else if (!partial.unreduced().empty()) {
    const Tensor all = read(array);
    for_each_index(expected.type.shape(),
                   [&](const Dims& index) { compare(all.at(index), expected.at(index), index, -1); });
    return found;
  }
  const Sharding& sharding = array.spec().sharding();
  for (const int64_t device : local_devices(client, array.spec())) {
    const ShardSpec shard = array.spec().shard(device);
    const std::vector<std::byte> data = buffer_of(client, array, device);
    const Box held = held_box(array.spec(), device);
    for_each_index(held.shape(), [&](const Dims& local) {
      Dims index = local;
      bool outside = false;
      for (int64_t d = 0; d < std::ssize(index); ++d) {
        index[d] += held.dims[d].begin;
        if (sharding.dims()[d].halo.periodic) index[d] = floor_mod(index[d], expected.type.extent(d));
        outside = outside || index[d] < 0 || index[d] >= expected.type.extent(d);
      }
      compare(load_bits(dtype, data.data() + inner_product(local, shard.strides) * element_bytes(dtype)),
              outside ? from_double(dtype, sharding.fill()) : expected.at(index), index, device);
    });
  }
  return found;
}

const Client& Machine::with(int64_t devices) {
  options_.devices = options_.cluster ? ceil_div(devices, options_.cluster->size()) : round_up(devices, 64);
  if (platform_ == "host" && !options_.allocator) options_.allocator = std::make_shared<FencedAllocator>();
  if (!clients_.contains(options_.devices)) clients_.emplace(options_.devices, Client::on(platform_, options_));
  return clients_.at(options_.devices);
}

Outcome run(const Computation& computation, const Tensors& arguments, const Setup& setup) {
  static Machine host;
  const Client& client = (setup.machine != nullptr ? *setup.machine : host).with(computation.devices());
  Compiler compiler;
  compiler.register_target(client.topology().target().platform, [&](const TargetDescription& description) {
    return std::make_unique<WrappedTarget>(description, setup.traits);
  });
  CompileOptions options = setup.options;
  options.verify = true;
  Outcome outcome{client, compiler.compile(computation, client.topology(), options)};
  std::vector<Array> arrays;
  for (const NamedSpec& port : outcome.executable.parameters())
    arrays.push_back(put(client, arguments[arrays.size()], port.spec));
  outcome.results.resize(outcome.executable.results().size());
  const auto profile = std::make_shared<Profile>(Profile{.time_steps = false});
  client.load(outcome.executable, setup.kernels).execute(arrays, outcome.results, {.profile = profile}).wait();
  outcome.bytes_moved = profile->bytes_moved;
  for (std::size_t n = 0; n < arrays.size(); ++n) {
    if (arrays[n] && !difference(client, arrays[n], arguments[n]).empty())
      throw InternalError("the call changed argument {}", n);
  }
  return outcome;
}

std::vector<Numbers> numbers_from(const Computation& computation, const std::vector<Numbers>& arguments,
                                  const Setup& setup) {
  Tensors tensors;
  for (const Port& port : computation.parameters()) {
    const Numbers& given = arguments.at(tensors.size());
    tensors.push_back(tensor_of(port.type, given.size() == 1 ? Numbers(port.type.elements(), given[0]) : given));
    require(std::ssize(tensors.back().elements) == port.type.elements(), "{} numbers do not fill {}", given.size(),
            port.type);
  }
  return mapped(run(computation, tensors, setup).results, [](const Array& result) {
    return mapped(read(result).elements, [&](Bits bits) { return to_double(result.type().dtype(), bits); });
  });
}

std::string text_from(const Computation& computation, const std::vector<Numbers>& arguments, const Setup& setup) {
  const auto word = [](double number) { return std::isnan(number) ? "nan" : fmt::to_string(number + 0.0); };
  const auto line = [&](const Numbers& result) { return separated(mapped(result, word), " "); };
  return separated(mapped(numbers_from(computation, arguments, setup), line), " | ");
}

std::string disagreement(const Outcome& outcome, const Tensors& expected, double tolerance) {
  std::string faults;
  for (std::size_t n = 0; n < expected.size(); ++n) {
    if (const std::string found = difference(outcome.client, outcome.results[n], expected[n], tolerance);
        !found.empty())
      faults += fmt::format("result {}: {}\n", n, found);
  }
  return faults;
}

std::string disagreement(const Computation& computation, const Tensors& arguments, const Setup& setup) {
  const Tensors expected = interpret(computation.program(), arguments);
  return disagreement(run(computation, arguments, setup), expected, setup.tolerance);
}

std::string reshard_fault(const Client& client, const ReshardPlan& plan) {
  const ArraySpec& from = plan.problem().from();
  const Sharding& sharding = from.sharding();
  // Each partial value is another tensor.
  Random random(from.type().elements());
  const Tensors partials = mapped(sequence(parts(sharding.unreduced())), [&](int64_t) {
    return make_tensor(from.type(), [&](const Dims&) {
      return from_number(from.type().dtype(),
                         sharding.unreduced().empty() ? random.between(0, 100) : random.between(1, 2));
    });
  });
  Tensor expected = partials[0];
  for (std::size_t part = 1; part < partials.size(); ++part) {
    for (std::size_t n = 0; n < expected.elements.size(); ++n)
      expected.elements[n] = evaluate({combiner(sharding.reduction())}, from.type().dtype(),
                                      std::vector{expected.elements[n], partials[part].elements[n]});
  }
  const Array source =
      sharding.unreduced().empty()
          ? put(client, expected, from)
          : client.make(from, [&](int64_t device, const Box& box, const MutableHostView& to) {
              const Tensor& own =
                  partials[coordinate(sharding.unreduced(), sharding.mesh().position(device).value_or(0))];
              const DType dtype = own.type.dtype();
              for_each_index(box.shape(), [&](const Dims& index) {
                Dims at = box.origin();
                std::transform(at.begin(), at.end(), index.begin(), at.begin(), std::plus{});
                store_bits(dtype,
                           static_cast<std::byte*>(to.data) + inner_product(index, to.strides) * element_bytes(dtype),
                           own.at(at));
              });
            });

  Array target;
  const auto profile = std::make_shared<Profile>(Profile{.time_steps = false});
  client.prepare(plan).execute(source, target, {.profile = profile}).wait();
  std::string fault = difference(client, target, expected);
  if (!client.cluster() && profile->bytes_moved != plan.traffic().bytes)
    fault += fmt::format("it moved {} bytes", profile->bytes_moved);
  return fault.empty() ? "" : fmt::format("{}\n{}", fault, plan);
}

ReshardProblem random_problem(Random& random) {
  const Dims shape =
      mapped(sequence(random.between(0, 3)), [&](int64_t) { return random.one_in(30) ? 0 : random.between(1, 9); });
  const TensorType type(random.among({f32, f32, i32, i8, u16, bf16, f16, f64, i64}), shape);
  const auto mesh = [&] {
    const Mesh axes =
        random.among<Mesh>({{{"x", 2}, {"y", 2}}, {{"x", 4}, {"y", 2}}, {{"x", 3}, {"y", 2}}, {{"x", 2}}, {{"x", 5}}});
    return random.one_in(2) ? axes : Mesh(axes.axes(), pick(random.shuffled(sequence(8)), sequence(axes.size())));
  };
  const auto spec = [&](const Mesh& on) {
    return ArraySpec(type, random_sharding(on, shape, random, true), Layout(random.shuffled(sequence(type.rank()))),
                     random.among({MemoryKind::device, MemoryKind::device, MemoryKind::pinned_host}));
  };
  const Mesh first = mesh();
  const ArraySpec from = spec(first);
  return {from, spec(random.one_in(2) ? first : mesh()), {.refresh_halos = random.one_in(3)}};
}

Tensors arguments_for(const Computation& computation, std::uint64_t seed, Extremes extremes) {
  Random random(seed);
  return mapped(computation.parameters(), [&](const Port& port) {
    Tensor tensor = small_integers(port.type, random);
    // They are few, so that most sums stay finite.
    for (int64_t left = extremes == Extremes::yes && !tensor.elements.empty() ? random.between(0, 3) : 0; left > 0;
         --left) {
      const double extreme = random.among<double>({HUGE_VAL, -HUGE_VAL, NAN, -0.0});
      tensor.elements[random.between(0, port.type.elements() - 1)] = from_double(port.type.dtype(), extreme);
    }
    return tensor;
  });
}

}  // namespace tessera::test
