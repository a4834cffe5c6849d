#include "cpu/passes.hpp"

#include "support/passes.hpp"

namespace tessera::test {
namespace {

ProcessorTraits traits() { return backend_of(avx2())->traits(); }

Computation product_of(std::int64_t rows, std::int64_t depth, std::int64_t columns) {
  const Builder builder;
  const Value a = builder.parameter("a", {f32, {rows, depth}});
  return builder.build({matmul(a, builder.parameter("b", {f32, {depth, columns}}))});
}

TEST_SUITE("passes") {
  TEST_CASE("orient_products turns a result whose rows are too short for a vector") {
    const auto oriented = [](std::int64_t columns) {
      const Builder builder;
      const Value a = builder.parameter("a", {f32, {64, 96}});
      const Computation program = builder.build({einsum("ki,kj->ij", a, builder.parameter("b", {f32, {64, columns}}))});
      const detail::Graph graph = detail::orient_products(per_device(program).graph, traits());
      CHECK(means_the_same(program, graph));
      return ops_of(graph);
    };
    CHECK(oriented(3) == "dot_general view");
    CHECK(oriented(32) == "dot_general");
  }

  TEST_CASE("isolate_operands stores a computed operand only if the product broadcasts it") {
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {16, 16}});
    const auto isolated = [](const Computation& computation) {
      detail::Program program = per_device(computation);
      program.graph = detail::isolate_broadcast_operands(program.graph, traits());
      return labels_of(make_stages(program, *backend_of(avx2())));
    };
    CHECK(isolated(builder.build({matmul(abs(x), x)})).starts_with("abs f32[16,16] |"));
    CHECK_FALSE(mentions(isolated(builder.build({matmul(x, abs(x))})), "abs"));
  }

  TEST_CASE("a product keeps a block in registers, and packs its second operand only if it has many rows") {
    const std::string large = to_text(only_kernel(product_of(512, 512, 512), avx2()));
    CHECK(mentions(large, "in 16 lanes; i0 in 6 rows"));
    CHECK(mentions(large, "pack over"));
    CHECK_FALSE(mentions(to_text(only_kernel(product_of(2, 256, 512), avx2())), "pack over"));
  }

  TEST_CASE("a product whose pack would outgrow the cache is a loop over chunks of its sum") {
    const std::string text = to_text(only_kernel(product_of(256, 16384, 256), avx2()));
    CHECK(mentions(text, "for k0 <"));
    CHECK(mentions(text, "s0 += what is stored if"));
  }

  TEST_CASE("vectors run along memory, and a transposed load is turned in registers") {
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {32, 64}});
    CHECK(mentions(to_text(only_kernel(builder.build({sum(x, {1})}), avx2())), "(order i0 i1; i1 in "));
    CHECK(mentions(to_text(only_kernel(builder.build({sum(x, {0})}), avx2())), "(order i1 i0; i1 in "));
    CHECK(mentions(to_text(only_kernel(builder.build({transpose(x)}), avx2())), "transposing along i0"));
  }

  TEST_CASE("a kernel of several stages fetches the next tile of an array that is larger than the cache") {
    const auto prefetches = [](std::int64_t rows) {
      const Builder builder;
      const Computation program = builder.build({softmax(builder.parameter("x", {f32, {rows, 1024}}))});
      return mentions(to_text(only_kernel(program, avx2())), "prefetch b0[");
    };
    CHECK(prefetches(4096));
    CHECK_FALSE(prefetches(64));
  }
}

}  // namespace
}  // namespace tessera::test
