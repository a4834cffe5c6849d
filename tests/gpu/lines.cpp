// Scatters, sorts and scans, spread over many blocks.

#include "gpu/on_gpus.hpp"

namespace tessera::test {
namespace {

constexpr std::array vendors{all_gpus[1], all_gpus[2]};

/// From `least` to `most`.
Tensor drawn(const TensorType& type, std::int64_t least, std::int64_t most) {
  Random random(type.elements());
  return tensor_of(type, detail::mapped(detail::sequence(type.elements()), [&](std::int64_t) {
                     return static_cast<double>(random.between(least, most));
                   }));
}

/// Scatters 3000 rows, of which some fall outside the table.
simulator::Record scatter_rows(DType dtype, std::optional<Reduction> kind, Trial trial, std::int64_t rows = 40) {
  const std::vector<TensorType> types{{dtype, {rows, 6}}, {i32, {3000, 1}}, {dtype, {3000, 6}}};
  const Computation program = program_of(types, [&](const Values& x) {
    return Values{scatter(x[0], x[1], x[2], {.window_dims = {1}, .collapsed_dims = {0}, .indexed_dims = {0}}, kind)};
  });
  trial.arguments = {drawn(types[0], -9, 9), drawn(types[1], -2, rows + 1), drawn(types[2], -99, 99)};
  return checked_run(program, trial);
}

TEST_SUITE("simulated") {
  TEST_CASE("a scatter of integers uses atomics, and one of floats a sort unless the user allows them") {
    for (const Gpu& gpu : vendors) {
      for (const Reduction kind : {Reduction::sum, Reduction::max})
        CHECK(scatter_rows(i32, kind, {gpu}, 2000).launches <= 2);
      scatter_rows(i32, Reduction::sum, {gpu}, 3);  // Into copies of the table.
      const simulator::Record sorted = scatter_rows(f32, Reduction::sum, {gpu});
      CHECK(most_blocks(sorted) > 1);
      CHECK(scatter_rows(f32, Reduction::sum, {gpu, {"gpu_atomic_sums=true"}}).launches < sorted.launches);
      CHECK(most_blocks(scatter_rows(i8, Reduction::min, {gpu})) > 1);
    }
  }

  TEST_CASE("of the updates that replace one element, the last wins") {
    for (const Gpu& gpu : vendors) CHECK(most_blocks(scatter_rows(f32, std::nullopt, {gpu})) > 1);
  }

  TEST_CASE("a scatter with unique indices writes directly") {
    constexpr std::int64_t rows = 4001;
    const Computation program = program_of({{f32, {rows, 8}}, {f32, {rows, 8}}}, [](const Values& x) {
      const Value places = optimization_barrier({x[0].builder().iota({i32, {rows, 1}}) * 7 % rows})[0];
      const IndexingDims dims{.window_dims = {1}, .collapsed_dims = {0}, .indexed_dims = {0}, .unique_indices = true};
      return Values{scatter(x[0], places, x[1], dims, Reduction::sum)};
    });
    const simulator::Record record = checked_run(program);
    CHECK(record.launches <= 3);
    CHECK(record.counts.back().blocks > 8);
  }

  TEST_CASE("a scatter of windows that overlap adds them all") {
    const std::vector<TensorType> types{{f32, {50, 6}}, {i32, {200, 1}}, {f32, {200, 3, 4}}};
    const Computation program = program_of(types, [](const Values& x) {
      return Values{scatter(x[0], x[1], x[2], {.window_dims = {1, 2}, .indexed_dims = {0}}, Reduction::sum)};
    });
    checked_run(program, {.arguments = {drawn(types[0], -9, 9), drawn(types[1], -3, 52), drawn(types[2], -9, 9)}});
  }

  TEST_CASE("long lines are sorted stably by many blocks, along any dimension") {
    const auto order_of = [](const Dims& shape, std::int64_t dim) {
      return program_of({{i8, shape}}, [&](const Values& x) {
        const Body is_less = [](const Values& pair) { return Values{pair[0] < pair[1]}; };
        return sort({x[0], x[0].builder().iota({i32, shape}, dim)}, dim, is_less);
      });
    };
    for (const Gpu& gpu : vendors) {
      CHECK(most_blocks(checked_run(order_of({9001}, 0), {gpu})) > 4);
      checked_run(order_of({2, 4500}, 1), {gpu});
      checked_run(order_of({300, 5}, 0), {gpu});
      checked_run(order_of({700, 7}, 1), {gpu});
    }
  }

  TEST_CASE("scans and argmax read whole sectors") {
    const TensorType type{f32, {5, 8192}};
    const Body scan = [](const Values& x) { return Values{cumulative(x[0], Reduction::sum, 1, From::end)}; };
    const Body likeliest = [](const Values& x) { return Values{argmax(x[0], 1)}; };
    for (const Body& function : {scan, likeliest}) {
      const simulator::Record record =
          checked_run(program_of({type}, function), {.arguments = {drawn(type, -999, 999)}});
      CHECK(record.counts.at(0).loads.used_share() >= 0.8);
      CHECK(record.counts[0].blocks > 5);
    }
  }
}

}  // namespace
}  // namespace tessera::test
