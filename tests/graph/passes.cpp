#include "graph/passes.hpp"

#include "graph/use_index.hpp"
#include "support/passes.hpp"

namespace tessera::test {
namespace {

using detail::Graph;

Graph simplified(const Computation& computation, const detail::SimplifyOptions& options = {}) {
  Graph graph = simplify(computation.program().graph, options);
  CHECK(means_the_same(computation, graph));
  return graph;
}

/// The trips that the builder finds for a loop whose state is one `dtype`.
std::optional<std::int64_t> trips_of(DType dtype, int first, const std::function<Value(const Value&)>& goes_on,
                                     const std::function<Value(const Value&)>& step) {
  const Builder builder;
  const Values last = while_loop(
      {builder.full(dtype, first)}, [&](const Values& now) { return goes_on(now[0]); },
      [&](const Values& now) { return Values{step(now[0])}; });
  return all_of<detail::While>(builder.build({last[0]}).program().graph).at(0).trips;
}

TEST_SUITE("passes") {
  TEST_CASE("simplify batches the indices that only count, and folds a view of nothing but padding") {
    const auto indexed_dims = [](std::int64_t rows, std::int64_t first) {
      const Builder builder;
      const Value table = builder.parameter("table", {f32, {rows, 5}});
      const Value places =
          concatenate({builder.iota({i32, {4, 1}}) + first, builder.parameter("ids", {i32, {4, 1}})}, 1);
      const IndexingDims points{.collapsed_dims = {0, 1}, .indexed_dims = {0, 1}};
      const Value picked = gather(table, places, points, {1, 1});
      const Graph graph = simplified(builder.build({scatter(table, places, picked, points, Reduction::sum)}));
      CHECK(all_of<detail::Gather>(graph).at(0).addressing.indexed ==
            all_of<detail::Scatter>(graph).at(0).addressing.indexed);
      return all_of<detail::Gather>(graph).at(0).addressing.indexed;
    };
    CHECK(indexed_dims(4, 0) == Dims{1});
    CHECK(indexed_dims(4, 1) == Dims{0, 1});
    CHECK(indexed_dims(3, 0) == Dims{0, 1});

    const Builder builder;
    const Value padded = pad(exp(builder.parameter("x", {f32, {4}})), 7, {0}, {2});
    CHECK(ops_of(simplified(builder.build({slice_in_dim(padded, 0, 4, 6)}))) == "view");
  }

  TEST_CASE("update_stacks has a loop write only the updated rows of each slab, if it writes every slab") {
    constexpr std::int64_t slabs = 5;
    const auto is_in_place = [](const std::function<Value(const Value&)>& read_at,
                                const std::function<Value(const Value&)>& write_at) {
      const Builder builder;
      const Value caches = builder.parameter("caches", {i32, {slabs, 6, 4}});
      const Value ids = builder.parameter("ids", {u8, {2, 1}});
      const Value zero = builder.full(i32, 0);
      const Values first{builder.parameter("x", {i32, {2, 4}}), builder.full(caches.type(), 0)};
      const Values last = for_loop(slabs, first, [&](const Value& n, const Values& now) {
        const Value old = reshape(dynamic_slice(caches, {read_at(n), zero, zero}, {1, 6, 4}), {6, 4});
        const IndexingDims rows{.window_dims = {1}, .collapsed_dims = {0}, .indexed_dims = {0}};
        const Value added = scatter(old, ids, now[0], rows, Reduction::sum);
        const Value updated = dynamic_update_slice(added, now[0], {n, zero});
        return Values{now[0] + sum(old, {0}) - max(added, {0}) + min(updated, {0}),
                      dynamic_update_slice(now[1], expand_dims(updated, 0), {write_at(n), zero, zero})};
      });
      const Computation program = builder.build({last[0], last[1], sum(caches, {0})});
      CHECK_NO_FAULT(fault_of(program));
      const std::optional<Graph> graph = update_stacks(per_device(program).graph);
      if (graph) CHECK(means_the_same(program, *graph));
      return graph.has_value();
    };
    const auto forwards = [](const Value& n) { return n; };
    const auto backwards = [](const Value& n) { return slabs - 1 - n; };
    const auto some = [](const Value& n) { return n / 2; };
    CHECK(is_in_place(forwards, forwards));
    CHECK(is_in_place(backwards, backwards));
    CHECK_FALSE(is_in_place(forwards, backwards));
    CHECK_FALSE(is_in_place(some, some));
  }

  TEST_CASE("expand makes a comparison of a scatter that puts one element into each line of a constant") {
    const Builder builder;
    const IndexingDims by_column{
        .collapsed_dims = {0}, .table_batch_dims = {1}, .index_batch_dims = {0}, .indexed_dims = {0}};
    const Value ids = builder.parameter("ids", {i32, {9, 1}});
    const Computation program = builder.build(
        {scatter(builder.full({f32, {5, 9}}, 2), ids, builder.parameter("x", {f32, {9}}), by_column, Reduction::sum)});
    const Graph expanded = expand(program.program().graph);
    CHECK(all_of<detail::Scatter>(expanded).empty());
    CHECK(means_the_same(program, expanded));
  }

  TEST_CASE("simplify folds constants, merges equal ops and drops what is unused") {
    const Builder builder;
    const Value x = builder.parameter("x", {i32, {4}});
    static_cast<void>(x * x);
    const Value six = builder.full({i32, {4}}, 2) * 3;
    const Value first = x + six;
    CHECK(ops_of(simplified(builder.build({first ^ (x + six)}))) == "view add xor");
  }

  TEST_CASE("simplify composes views, and leaves no pad") {
    const Builder builder;
    const Value x = builder.parameter("x", {i32, {4, 6}});
    CHECK(ops_of(simplified(builder.build({transpose(transpose(x))}))).empty());
    CHECK(ops_of(simplified(builder.build({transpose(slice(pad(x, 7, {1, 0}, {0, 2}), {0, 1}, {3, 8}))}))) == "view");
  }

  TEST_CASE("simplify unrolls a short loop, and takes what does not change out of a long one") {
    const auto loop = [](int trips) {
      const Builder builder;
      const Value x = builder.parameter("x", {i32, {4}});
      const auto body = [&](const Value&, const Values& now) { return Values{now[0] ^ (x * x)}; };
      return builder.build({for_loop(trips, {x}, body)[0]});
    };
    CHECK(ops_of(simplified(loop(2))) == "multiply xor xor");
    CHECK(ops_of(simplified(loop(99))) == "multiply while { compare LT } { add xor }");
    CHECK(ops_of(simplified(loop(99), {.hoist = false})) == "while { compare LT } { add multiply xor }");
    CHECK(all_of<detail::While>(simplified(loop(99))).at(0).trips == 99);
  }

  TEST_CASE("simplify takes the last branch for a constant index that is out of range") {
    for (const int index : {-4, 4}) {
      const Builder builder;
      const Value x = builder.parameter("x", {i32, {4}});
      const std::vector<Branch> branches{[&] { return Values{-x}; }, [&] { return Values{~x}; },
                                         [&] { return Values{abs(x)}; }};
      CHECK(ops_of(simplified(builder.build({switch_case(builder.full(i32, index), branches)[0]}))) == "abs");
    }
  }

  TEST_CASE("a loop is counted only if its counter arrives without wrapping around") {
    const auto by = [](int step) { return [step](const Value& i) { return i + step; }; };
    CHECK(trips_of(i32, 0, [](const Value& i) { return i < 10; }, by(3)) == 4);
    CHECK(trips_of(i32, 2, [](const Value& i) { return 10 >= i; }, by(2)) == 5);
    CHECK(trips_of(i32, 9, [](const Value& i) { return i > 0; }, [](const Value& i) { return i - 2; }) == 5);
    CHECK(trips_of(i32, 7, [](const Value& i) { return i < 3; }, by(1)) == 0);
    CHECK(trips_of(i32, 0, [](const Value& i) { return not_equal(i, 9); }, by(3)) == 3);
    CHECK_FALSE(trips_of(i8, 0, [](const Value& i) { return not_equal(i, 10); }, by(3)));
    CHECK_FALSE(trips_of(i8, 0, [](const Value& i) { return i < 127; }, by(100)));
    CHECK_FALSE(trips_of(u8, 5, [](const Value& i) { return i >= 0; }, [](const Value& i) { return i - 1; }));
    CHECK_FALSE(trips_of(i32, 1, [](const Value& i) { return i < 10; }, [](const Value& i) { return i * 2; }));
    CHECK_FALSE(trips_of(f32, 0, [](const Value& i) { return i < 10; }, by(1)));
  }

  TEST_CASE("expand makes a convolution a product of a view, and sums bf16 in f32") {
    const Builder builder;
    const Value x = builder.parameter("x", {bf16, {1, 6, 2}});
    const Value filter = builder.parameter("filter", {bf16, {3, 2, 4}});
    const Computation program = builder.build({convolution(x, filter, {.precision = Precision::high})});
    const Graph expanded = simplify(expand(program.program().graph), {});
    CHECK(means_the_same(program, expanded));
    CHECK(ops_of(expanded) == "view dot_general convert");
    const detail::Dot product = all_of<detail::Dot>(expanded).at(0);
    CHECK((product.dtype == f32 && product.precision == Precision::high));
  }

  TEST_CASE("split_reductions cuts long sums with few results, and leaves those with many") {
    constexpr std::int64_t task = 16;
    const auto split = [&](const Computation& program) {
      const Graph graph = split_reductions(program.program().graph, task);
      CHECK(means_the_same(program, graph));
      return simplify(graph, {});
    };
    const Builder builder;
    const Value x = builder.parameter("x", {i32, {2, 1031}});
    const Value y = builder.parameter("y", {i32, {64, 32}});
    CHECK(all_of<detail::Reduce>(split(builder.build({sum(x, {1})}))).size() == 2);
    CHECK(all_of<detail::Reduce>(split(builder.build({sum(y, {1})}))).size() == 1);

    const Value even = slice(x, {0, 0}, {2, 1024});
    const Graph product = split(builder.build({einsum("ik,jk->ij", even, even)}));
    CHECK(all_of<detail::Dot>(product).at(0).result.size() == 3);
    CHECK(all_of<detail::Reduce>(product).size() == 1);
  }

  TEST_CASE("split_reductions keeps the terms that are left over from equal parts") {
    constexpr std::int64_t prime = 8209;
    const Builder builder;
    const Value row = builder.parameter("row", {f32, {1, prime}});
    const Computation program = builder.build({matmul(row, builder.parameter("matrix", {f32, {prime, 2}}))});
    CHECK(all_of<detail::Dot>(split_reductions(program.program().graph, prime)).size() == 2);
    CHECK(text_from(program, {{1}, {1}}) == "8209 8209");
  }

  TEST_CASE("the use index sees uses in regions, and counts results") {
    const Builder builder;
    const Value x = builder.parameter("x", {i32, {4}});
    const Value square = x * x;
    const auto body = [&](const Value&, const Values& now) { return Values{now[0] + square}; };
    const Computation program = builder.build({square, for_loop(99, {x}, body)[0]});
    const Graph& graph = program.program().graph;
    const detail::UseIndex index(graph);
    const detail::Id parameter = graph.body.parameters[0];
    const detail::Id result = graph.body.results[0];
    CHECK((index.producer(parameter) == nullptr && index.users(parameter).size() == 3));
    CHECK(index.made_by<detail::Elementwise>(result)->fn == detail::Fn::multiply);
    CHECK((index.users(result).size() == 1 && index.uses(result) == 2));
    CHECK(captures(index.producer(graph.body.results[1])->regions[1]).contains(result));
  }
}

}  // namespace
}  // namespace tessera::test
