// Memory that is the user's, or that the user can see: who may write to it, and DLPack.

#include <numeric>

#include <tessera/runtime/dlpack.hpp>

#include "support/check.hpp"

namespace tessera::test {
namespace {

#ifndef DLPACK_MAJOR_VERSION
/// As in DLPack 1.0.
struct DLManagedTensorVersioned {
  struct {
    std::uint32_t major;
    std::uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  std::uint64_t flags;
  DLTensor dl_tensor;
};
#endif

using Floats = std::vector<float>;

ArraySpec four_floats() { return {{f32, {4}}, Sharding::replicated({}, 1)}; }

/// `x + y`, into the place of `x` if that is donated.
LoadedExecutable adder(const Client& client, const Placement& first) {
  const Builder builder{"add"};
  const Value x = builder.parameter("x", four_floats().type(), first);
  const Value y = builder.parameter("y", x.type());
  return client.load(Compiler().compile(builder.build({{"sum", x + y}}), client.topology()));
}

Array wrapped(const Client& client, float* data) { return client.wrap(four_floats(), std::array<void*, 1>{data}); }

/// Another library's vector, which counts in `manager_ctx` how often it is given back.
template <class Managed>
Managed foreign(float* data, std::int64_t* length, int* returns) {
  Managed tensor{};
  tensor.dl_tensor = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, length, nullptr, 0};
  tensor.manager_ctx = returns;
  tensor.deleter = [](Managed* self) { ++*static_cast<int*>(self->manager_ctx); };
  return tensor;
}

TEST_SUITE("runtime") {
  TEST_CASE("an aliased result goes to the array that is given for it") {
    const Client client = Client::host();
    const LoadedExecutable add = adder(client, {.aliases = 0});
    const Array ones = client.put(Floats(4, 1), four_floats());
    Floats mine(4);
    std::array results{wrapped(client, mine.data())};
    add.execute(std::array{client.put(Floats{1, 2, 3, 4}, four_floats()), ones}, results).wait();
    CHECK(mine == Floats{2, 3, 4, 5});
    results[0] = client.zeros({{i32, {4}}, four_floats().sharding()});
    CHECK_REFUSED("its type is i32[4], not f32[4]",
                  add.execute(std::array{client.zeros(four_floats()), ones}, results));
  }

  TEST_CASE("memory that a call writes may not overlap any that it is given") {
    const Client client = Client::host();
    Floats memory(8, 1);
    const auto call = [&](const Placement& first, int x, int y, int sum) {
      std::array results{sum < 0 ? Array() : wrapped(client, &memory[sum])};
      adder(client, first)
          .execute(std::array{wrapped(client, &memory[x]), wrapped(client, &memory[y])}, results)
          .wait();
    };
    CHECK_REFUSED("the same memory twice", call({}, 0, 0, 0));
    CHECK_REFUSED("for argument 1 ('y') and result 0 ('sum')", call({}, 0, 1, 4));
    CHECK_REFUSED("the same memory twice", call({.donated = true}, 0, 3, -1));
    call({}, 0, 0, 4);
    CHECK(memory == Floats{1, 1, 1, 1, 2, 2, 2, 2});
  }

  TEST_CASE("shards go out and come back through DLPack") {
    const Client client = Client::host({.devices = 2});
    const ArraySpec spec({i32, {4, 2}}, Mesh{{"x", 2}}.shard("x"));
    const auto lend = [&] {
      const Array array = client.put(std::vector{0, 1, 2, 3, 4, 5, 6, 7}, spec);
      return std::vector{to_dlpack(client, array, 1), to_dlpack(client, array, 0)};
    };
    const std::vector<DLManagedTensor*> swapped = lend();
    const DLTensor& first = swapped[0]->dl_tensor;
    CHECK((first.device.device_type == kDLCPU && first.dtype.code == kDLInt && first.dtype.bits == 32 &&
           first.shape[0] == 2));
    CHECK_REFUSED("is not f32[2,2]", from_dlpack(client, {{f32, {4, 2}}, spec.sharding()}, swapped));
    CHECK_REFUSED("does not have the strides",
                  from_dlpack(client, {spec.type(), spec.sharding(), Layout({0, 1})}, swapped));
    const Array back = from_dlpack(client, spec, swapped);
    CHECK(back.shard_data(0) == first.data);
    CHECK(back.to_vector<int>() == std::vector{4, 5, 6, 7, 0, 1, 2, 3});
  }

  TEST_CASE("donation leaves alone what is lent out") {
    const Client client = Client::host();
    const LoadedExecutable add = adder(client, {.donated = true});
    const Array ones = client.put(Floats(4, 1), four_floats());
    const Array lent = client.put(Floats(4, 5), four_floats());
    DLManagedTensor* loan = to_dlpack(client, lent, 0);
    const Array sum = add(lent, ones)[0];
    CHECK(sum.to_vector<float>() == Floats(4, 6));
    CHECK(static_cast<const float*>(loan->dl_tensor.data)[3] == 5);
    loan->deleter(loan);

    loan = to_dlpack(client, sum, 0);
    const void* address = loan->dl_tensor.data;
    loan->deleter(loan);
    CHECK(add(sum, ones)[0].shard_data(0) == address);
  }

  TEST_CASE("nothing writes to what is lent to us read-only") {
    const Client client = Client::host();
    const LoadedExecutable add = adder(client, {.donated = true});
    const Array ones = client.put(Floats(4, 1), four_floats());
    Floats theirs(5, 5);
    std::int64_t length = 4;
    int returns = 0;
    auto tensor = foreign<DLManagedTensorVersioned>(&theirs[1], &length, &returns);
    tensor.version = {2, 0};
    tensor.flags = 1;
    CHECK_REFUSED("has version 2", from_dlpack(client, four_floats(), std::vector{&tensor}));
    tensor.version = {1, 1};
    std::array borrowed{from_dlpack(client, four_floats(), std::vector{&tensor})};
    CHECK(borrowed[0].shard_data(0) == &theirs[1]);
    CHECK_REFUSED("read-only", add.execute(std::array{client.zeros(four_floats()), ones}, borrowed));
    CHECK_REFUSED("read-only", to_dlpack(client, borrowed[0], 0));
    auto* again = to_dlpack<DLManagedTensorVersioned>(client, borrowed[0], 0);
    CHECK((again->version.major == 1 && again->flags == 1));
    again->deleter(again);

    CHECK(add(std::exchange(borrowed[0], {}), ones)[0].to_vector<float>() == Floats(4, 6));
    CHECK((theirs == Floats(5, 5) && returns == 1));
  }

  TEST_CASE("uneven tiles and halos come back, from us with no copy and from others with one") {
    const Client client = Client::host({.devices = 2});
    const Mesh mesh{{"x", 2}};
    const ArraySpec spec({f32, {5}}, Sharding(mesh, {{.axes = {mesh.axis("x")}, .halo = {1, 1}}}));
    Floats whole{1, 2, 3, 4, 5};
    const Array array = client.put(whole, spec);
    const std::vector lent{to_dlpack(client, array, 0), to_dlpack(client, array, 1)};
    CHECK((lent[1]->dl_tensor.byte_offset == 0 && *static_cast<const float*>(lent[1]->dl_tensor.data) == 4));
    const Array back = from_dlpack(client, spec, lent);
    CHECK((back.shard_data(1) == array.shard_data(1) && back.to_vector<float>() == whole));

    Dims lengths{3, 2};
    int returns = 0;
    auto first = foreign<DLManagedTensor>(whole.data(), lengths.data(), &returns);
    auto second = foreign<DLManagedTensor>(&whole[3], &lengths[1], &returns);
    CHECK_NO_FAULT(difference(client, from_dlpack(client, spec, {&first, &second}), read(array)));
    CHECK(returns == 2);
  }

  TEST_CASE("kernels take buffers that are aligned only as their elements") {
    constexpr std::int64_t size = 96;
    const Client client = Client::host();
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {size, size}});
    const Computation program = builder.build({matmul(x, x) + transpose(x)});
    const LoadedExecutable loaded = client.load(Compiler().compile(program, client.topology()));
    const ArraySpec& spec = loaded.executable().parameter("x");
    Floats memory(2 * size * size + 1, 1);
    std::array results{client.wrap(spec, std::array<void*, 1>{&memory[size * size + 1]})};
    loaded.execute(std::array{client.wrap(spec, std::array<void*, 1>{&memory[1]})}, results).wait();
    CHECK(results[0].to_vector<float>() == Floats(size * size, size + 1));
    CHECK_REFUSED("not aligned to 4 bytes",
                  client.wrap(spec, std::array<void*, 1>{reinterpret_cast<char*>(memory.data()) + 2}));
  }
}

}  // namespace
}  // namespace tessera::test
