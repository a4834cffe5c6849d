#include <tessera/core/index_map.hpp>

#include "support/check.hpp"

namespace tessera::test {
namespace {

template <class T>
void check_value(const T& value, const T& other) {
  CHECK(T::parse(fmt::format("{}", value)) == value);
  CHECK(value != other);
  CHECK(std::hash<T>{}(value) == std::hash<T>{}(T(value)));
  CHECK(std::hash<T>{}(value) != std::hash<T>{}(other));
}

TEST_SUITE("core") {
  TEST_CASE("values print, parse, compare and hash") {
    const Mesh mesh({{"x", 4}, {"a \"b\"", 2}}, {7, 6, 5, 4, 3, 2, 1, 0});
    check_value<TensorType>({bf16, {3, 0, 5}}, {f16, {3, 0, 5}});
    check_value(Layout({0, 2, 1}), Layout::row_major(3));
    check_value(mesh, Mesh(mesh.axes(), {}));
    check_value(Topology({"host", "x86-64-v4", {"avx512bf16"}}, {2, 8}), Topology::cuda("sm_90"));
    check_value(CostModel::of(Topology::cuda("sm_90", {2, 8})), CostModel{});
    check_value(ShardingConstraint::parse(R"([{"x":(1)2, ?}p1, {}], replicated={"x":(2)2})", mesh),
                {mesh.shard(whole, whole)});
    for (std::uint64_t seed = 0; seed < 200; ++seed) {
      Random random(seed);
      const Sharding sharding = random_sharding(mesh, {7, 3}, random, true);
      check_value(sharding, mesh.shard(whole));
      check_value<ArraySpec>({{i8, {7, 3}}, sharding, Layout({0, 1}), MemoryKind::pinned_host},
                             {{i8, {7, 3}}, sharding});
    }
    CHECK(TensorType::parse("4x6xui32") == TensorType(u32, {4, 6}));
    CHECK(Sharding::parse("x,_,y+z", Mesh::parse("x=2,y=2,z=3")).spec() == R"([{"x"}, {}, {"y", "z"}])");
  }

  TEST_CASE("the boxes of a sharding cover the array once for each replica") {
    const Mesh mesh{{"x", 4}, {"y", 3}};
    for (std::uint64_t seed = 0; seed < 300; ++seed) {
      Random random(seed);
      const Dims shape{random.between(1, 14), random.between(1, 5)};
      const Sharding sharding = random_sharding(mesh, shape, random, true);
      std::int64_t tiles = 1;
      for (const DimSharding& dim : sharding.dims()) tiles *= dim.parts();
      Dims holders(detail::product(shape));
      for (const std::int64_t device : mesh.devices()) {
        const Box box = sharding.box(shape, device);
        detail::for_each_index(box.shape(), [&](const Dims& at) {
          ++holders[(box.dims[0].begin + at[0]) * shape[1] + box.dims[1].begin + at[1]];
        });
      }
      CHECK(holders == Dims(holders.size(), mesh.size() / tiles));
    }
  }

  TEST_CASE("tiles are as long as the ceiling, so the last may be short or empty") {
    const Sharding rows = Mesh{{"x", 8}}.shard("x");
    CHECK(rows.box({13}, 0) == Box{{{0, 2}}});
    CHECK(rows.box({13}, 6) == Box{{{12, 13}}});
    CHECK(rows.box({13}, 7).volume() == 0);
    const ShardSpec shard = ArraySpec({f32, {16, 3}}, rows.with_halo(0, {1, 2}), Layout::column_major(2)).shard(1);
    CHECK(shard.strides == Dims{1, 5});
    CHECK(shard.offset == 1);
    CHECK(shard.bytes == 5 * 3 * 4);
  }

  TEST_CASE("a composed index map reads what its two parts read") {
    int composed = 0;
    for (std::uint64_t seed = 0; seed < 2000; ++seed) {
      Random random(seed);
      const auto map = [&] {
        return detail::IndexMap{
            {random.between(1, 6)},
            {{{{0, random.among<std::int64_t>({1, 1, -1, 2})}}, random.between(-2, 2), random.between(1, 2)}}};
      };
      const Dims source{random.between(1, 6)};
      const detail::IndexMap inner = map();
      const detail::IndexMap outer = map();
      const std::optional<detail::IndexMap> both = detail::compose(outer, inner, source);
      if (!both) continue;
      ++composed;
      detail::for_each_index(outer.shape, [&](const Dims& index) {
        const std::optional<Dims> middle = outer.apply(index, inner.shape);
        CHECK(both->apply(index, source) == (middle ? inner.apply(*middle, source) : std::nullopt));
      });
    }
    CHECK(composed > 100);
  }

  TEST_CASE("every f16 and bf16 survives a round trip, and ties round to even") {
    int changed = 0;
    for (const DType dtype : {f16, bf16}) {
      for (detail::Bits bits = 0; bits < 65536; ++bits) {
        const double value = detail::to_double(dtype, bits);
        changed += !std::isnan(value) && detail::from_double(dtype, value) != bits ? 1 : 0;
      }
    }
    CHECK(changed == 0);
    CHECK(detail::to_double(f16, detail::from_double(f16, 2049)) == 2048);
    CHECK(detail::to_double(bf16, detail::from_double(bf16, 259)) == 260);
    CHECK(detail::from_double(f16, 65520) == 0x7C00);
  }

  TEST_CASE("the table of types is in the order of their codes, and sizes need not be whole bytes") {
    for (int code = 0; const detail::TypeTraits& row : detail::all_types) {
      CHECK(static_cast<int>(row.dtype) == code++);
      CHECK(parse_dtype(std::string(row.name)) == row.dtype);
      CHECK(is_inexact(row.dtype) == (row.mantissa_bits > 0));
    }
    CHECK(detail::bytes_of(i1, 3) == 3);
    CHECK(detail::bytes_of(bf16, 3) == 6);
    CHECK(detail::TypeTraits{.bits = 4, .stored_bits = 4}.bytes_of(5) == 3);
  }

  TEST_CASE("bad values are refused with the cause") {
    const Mesh mesh{{"x", 4}};
    CHECK_REFUSED("no axis \"y\"", mesh.shard("y"));
    CHECK_REFUSED("more than once", mesh.shard("x", "x"));
    CHECK_REFUSED("does not divide", mesh.shard("x:(1)3"));
    CHECK_REFUSED("rising from 0", mesh.shard("x").with_offsets(0, {0, 3, 2, 4}));
    CHECK_REFUSED("has rank 1", ArraySpec({f32, {4}}, mesh.shard("x", whole)));
    CHECK_REFUSED("lists device 1 twice", Mesh({{"x", 2}}, {1, 1}));
    CHECK_REFUSED("each dimension once", Layout({0, 0}));
    CHECK_REFUSED("negative extent", TensorType(f32, {-1}));
    CHECK_REFUSED("over the limit of 32", TensorType(f32, Dims(33, 1)));
    CHECK_REFUSED("too large", TensorType(f32, {1LL << 40, 1LL << 40}));
    CHECK_REFUSED("more than the limit", Mesh{{"x", 1 << 11}, {"y", 1 << 11}});
    CHECK_REFUSED("valid: i1", TensorType::parse("f128[2]"));
  }
}

}  // namespace
}  // namespace tessera::test
