#include <tessera/runtime/benchmark.hpp>

#include "runtime/drivers/host/memory.hpp"
#include "runtime/host.hpp"
#include "support/machine.hpp"

namespace tessera {
namespace detail {
namespace {

/// Small whole numbers that depend on the index, so that misplaced elements show and reductions are exact.
Array patterned(const Client& client, const ArraySpec& spec) {
  const Sharding& sharding = spec.sharding();
  const DType dtype = spec.type().dtype();
  const Dims strides = row_major_strides(spec.type().shape());
  const int64_t modulus = dtype == i1                                                            ? 2
                          : bit_width(dtype) <= 16 || sharding.reduction() == Reduction::product ? 3
                                                                                                 : 4093;
  const std::vector<Bits> values = mapped(sequence(modulus), [&](int64_t n) { return from_number(dtype, n); });
  return client.make(spec, [&](int64_t device, const Box& box, const MutableHostView& to) {
    const int64_t part = coordinate(sharding.unreduced(), sharding.mesh().position(device).value_or(0));
    const int64_t origin = inner_product(box.origin(), strides) + part;
    for_each_index(box.shape(), [&](const Dims& index) {
      const auto mixed = static_cast<std::uint32_t>(origin + inner_product(index, strides)) * 2654435761U >> 8;
      store_bits(dtype, static_cast<std::byte*>(to.data) + inner_product(index, to.strides) * element_bytes(dtype),
                 values[mixed % values.size()]);
    });
  });
}

/// Compares each replica of the target with the source, both read back whole.
void verify(const Array& from, const Array& to, const ReshardPlan& plan) {
  const TensorType& type = from.type();
  const auto whole = [&](const Array& array) {
    std::string bytes(type.bytes(), '\0');
    array.copy_to({bytes.data(), type, {}});
    return bytes;
  };
  const std::string expected = whole(from);
  bool right = true;
  if (!to.spec().sharding().unreduced().empty()) {
    right = whole(to) == expected;
  } else {
    const Dims strides = row_major_strides(type.shape());
    std::string patched = expected;
    for (const int64_t device : to.spec().sharding().mesh().devices()) {
      const Box box = to.spec().shard(device).box;
      if (box.volume() == 0) continue;
      const int64_t first = inner_product(box.origin(), strides) * element_bytes(type.dtype());
      to.copy_shard_to(device, {patched.data() + first, type.with_shape(box.shape()), strides});
      right = right && patched == expected;
    }
  }
  if (!right) throw InternalError("the strategy '{}' gives a wrong result for {}", plan.strategy(), plan.problem());
}

template <class Action>
double timed(const Action& action) {
  const Stopwatch watch;
  action();
  return watch.seconds();
}

}  // namespace
}  // namespace detail

std::optional<ReshardSamples> benchmark_reshard(const Client& client, const ReshardProblem& problem,
                                                const ReshardStrategy& strategy, const BenchmarkOptions& options) {
  const detail::Stopwatch planning;
  std::optional<ReshardPlan> plan = strategy(problem, options.costs);
  if (!plan) return std::nullopt;
  ReshardSamples samples{.plan = *std::move(plan), .planning_seconds = planning.seconds()};

  const PreparedReshard reshard = client.prepare(samples.plan);
  const Array from = detail::patterned(client, problem.from());
  Array to = client.zeros(problem.to());
  const auto profile = std::make_shared<Profile>();
  reshard.execute(from, to, {.profile = profile}).wait();
  detail::verify(from, to, samples.plan);
  samples.bytes_moved = profile->bytes_moved;
  const Sharding& target = problem.to().sharding();
  for (const std::int64_t device : target.mesh().devices()) {
    Box box = problem.to().shard(device).box;
    for (std::size_t d = 0; d < box.dims.size(); ++d)
      box.dims[d] = detail::with_halo(box.dims[d], target.dims()[d].halo);
    samples.bytes_written += problem.type().with_shape(box.shape()).bytes();
  }

  detail::Host& host = client.state();
  const std::int64_t bytes = samples.bytes_written;
  const auto source = detail::allocate(host.allocator, bytes, 0, MemoryKind::device);
  const auto destination = detail::allocate(host.allocator, bytes, 0, MemoryKind::device);
  std::memset(source.get(), 1, bytes);
  const std::int64_t share = detail::ceil_div(bytes, client.threads());
  const auto copy = [&] {
    host.workers.run(client.threads(), bytes < 1 << 17,
                     [&](std::int64_t n, std::int64_t /*previous*/, std::int64_t /*worker*/) {
                       const std::int64_t first = std::min(n * share, bytes);
                       std::memcpy(destination.get() + first, source.get() + first, std::min(share, bytes - first));
                     });
  };
  copy();
  for (const detail::Stopwatch watch;
       std::ssize(samples.seconds) < options.least_runs || watch.seconds() < options.seconds;) {
    samples.seconds.push_back(detail::timed([&] { reshard.execute(from, to).wait(); }));
    samples.memcpy_seconds.push_back(detail::timed(copy));
  }
  return samples;
}

}  // namespace tessera
