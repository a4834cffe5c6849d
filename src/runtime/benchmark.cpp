#include <tessera/runtime/benchmark.hpp>

#include "runtime/client_state.hpp"
#include "runtime/memory.hpp"
#include "support/machine.hpp"

namespace tessera {
namespace detail {
namespace {

/// Small whole numbers that depend on the index, so that misplaced elements show and reductions are exact.
class Pattern {
public:
  explicit Pattern(const ArraySpec& source) : source_(source), dtype_(source.type().dtype()) {
    const bool narrow = bit_width(dtype_) <= 16 || source.sharding().reduction() == Reduction::product;
    values_ = mapped(sequence(dtype_ == i1 ? 2 : narrow ? 3 : 4093), [&](int64_t n) { return from_number(dtype_, n); });
  }

  Array put(const Client& client) const {
    const Sharding& sharding = source_.sharding();
    return client.make(source_, [&](int64_t device, const Box& box, const MutableHostView& to) {
      const std::vector<std::byte> part =
          elements(box, coordinate(sharding.unreduced(), sharding.mesh().position(device).value_or(0)));
      BlockMove(dtype_, box.shape(), to.strides, row_major_strides(box.shape()))
          .copy(static_cast<std::byte*>(to.data), part.data());
    });
  }

  /// Whether every local shard of `array` holds the pattern, reduced.
  bool is_in(Array array, const Client& client) const {
    const Sharding given = array.spec().sharding();
    if (!given.unreduced().empty()) array = client.reshard(array, Sharding(given.mesh(), given.dims()));
    bool right = true;
    for (const int64_t device : given.mesh().devices()) {
      const Box box = array.spec().shard(device).box;
      if (!client.local_devices().contains(device) || box.volume() == 0) continue;
      std::vector<std::byte> expected = elements(box, 0);
      for (int64_t part = 1; part < parts(source_.sharding().unreduced()); ++part)
        BlockMove(dtype_, {box.volume()}, {1}, {1})
            .combine(expected.data(), elements(box, part).data(), source_.sharding().reduction());
      std::vector<std::byte> got(expected.size());
      array.copy_shard_to(device, {got.data(), array.type().with_shape(box.shape()), {}});
      right = right && std::memcmp(got.data(), expected.data(), got.size()) == 0;
    }
    return right;
  }

private:
  /// One partial value of `box`, in row-major order.
  std::vector<std::byte> elements(const Box& box, int64_t part) const {
    const Dims strides = row_major_strides(source_.type().shape());
    const int64_t origin = inner_product(box.origin(), strides) + part;
    Dims rows = box.shape();
    const int64_t length = rows.empty() ? 1 : std::exchange(rows.back(), 1);
    const int64_t size = element_bytes(dtype_);
    std::vector<std::byte> bytes(box.volume() * size + sizeof(Bits));
    std::byte* next = bytes.data();
    for_each_index(rows, [&](const Dims& row) {
      const int64_t first = origin + inner_product(row, strides);
      for (int64_t n = first; n < first + length; ++n, next += size)
        store_bits(complex128, next, values_[(static_cast<std::uint32_t>(n) * 2654435761U * values_.size()) >> 32]);
    });
    bytes.resize(box.volume() * size);
    return bytes;
  }

  const ArraySpec& source_;
  DType dtype_;
  std::vector<Bits> values_;
};

template <class Action>
double timed(const Action& action) {
  const Stopwatch watch;
  action();
  return watch.seconds();
}

/// The sum over the client's processes.
int64_t total(const Client& client, int64_t mine) {
  const std::optional<Cluster>& cluster = client.cluster();
  if (!cluster) return mine;
  const Dims each = mapped(cluster->all_gather(encoded(mine)), decoded<int64_t>);
  return std::accumulate(each.begin(), each.end(), int64_t{0});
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
  const detail::Pattern pattern(problem.from());
  const Array from = pattern.put(client);
  Array to = client.zeros(problem.to());
  const auto profile = std::make_shared<Profile>();
  reshard.execute(from, to, {.profile = profile}).wait();
  if (detail::total(client, pattern.is_in(to, client) ? 0 : 1) > 0)
    throw InternalError("the strategy '{}' gives a wrong result for {}", samples.plan.strategy(), problem);
  samples.bytes_moved = detail::total(client, profile->bytes_moved);

  const Sharding& target = problem.to().sharding();
  std::int64_t bytes = 0;
  for (const std::int64_t device : target.mesh().devices()) {
    Box box = problem.to().shard(device).box;
    for (std::size_t d = 0; d < box.dims.size(); ++d)
      box.dims[d] = detail::with_halo(box.dims[d], target.dims()[d].halo);
    if (client.local_devices().contains(device)) bytes += problem.type().with_shape(box.shape()).bytes();
  }
  samples.bytes_written = detail::total(client, bytes);

  const std::int64_t device = client.local_devices().begin;
  const Array source = client.zeros({{u8, {bytes}}, Mesh({{"one", 1}}, {device}).shard()});
  const Array destination = client.zeros(source.spec());
  const auto copy = [&, to_data = destination.shard_data(device), from_data = source.shard_data(device)] {
    client.state().driver->copy(to_data, from_data, bytes, device);
  };

  // Asking all processes whether to go on also lines them up for the next run.
  const detail::Stopwatch watch;
  while (detail::total(client, std::ssize(samples.seconds) < options.least_runs || watch.seconds() < options.seconds) >
         0) {
    samples.seconds.push_back(detail::timed([&] { reshard.execute(from, to).wait(); }));
    samples.memcpy_seconds.push_back(detail::timed(copy));
  }
  return samples;
}

}  // namespace tessera
