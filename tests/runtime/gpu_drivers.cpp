// The CUDA and HIP drivers on the simulator.

#include "image/image.hpp"
#include "runtime/drivers/opencl/abilities.hpp"
#include "runtime/on_simulator.hpp"
#include "simulator/tests/device.hpp"

namespace tessera::test {
namespace {

/// Loads and runs a compiled program, and then a reshard, each several times.
void use(const Client& client, const Executable& executable) {
  const LoadedExecutable step = client.load(executable);
  const PreparedReshard reshard = client.prepare(transposition());
  const Array x = client.zeros(executable.parameter("x"));
  const Array from = client.put(std::vector{1, 2, 3, 4}, transposition().problem().from());
  for (int n = 0; n < 3; ++n) {
    step(x)[0].ready().wait();
    Array to;
    reshard.execute(from, to);
    if (to.to_vector<int>() != std::vector{1, 2, 3, 4}) throw std::logic_error("the reshard is wrong");
  }
}

Computation large_product(const char* equation, DType dtype) {
  const Builder builder;
  const bool plain = equation[1] == 'i';
  const Value a = builder.parameter("a", {dtype, plain ? Dims{2, 40, 3} : Dims{2, 3, 40}});
  const Value b = builder.parameter("b", {dtype, plain ? Dims{2, 3, 36} : Dims{2, 36, 3}});
  return builder.build({einsum(equation, a, b)});
}

/// Hands out parts of an array that are aligned to 64 bytes and no more.
class SlicingAllocator final : public Allocator {
public:
  explicit SlicingAllocator(const Client& lender) : store_(lender.zeros({{u8, {1 << 20}}, {}})) {}

  void* allocate(std::size_t bytes, std::int64_t /*device*/, MemoryKind /*kind*/) override {
    const std::int64_t start = detail::round_up(end_, 256) + 64;
    end_ = start + static_cast<std::int64_t>(bytes);
    return static_cast<std::byte*>(store_.shard_data(0)) + start;
  }
  void deallocate(void* /*data*/, std::size_t /*bytes*/, std::int64_t /*device*/,
                  MemoryKind /*kind*/) noexcept override {}

private:
  Array store_;
  std::int64_t end_ = 0;
};

TEST_SUITE("drivers") {
  TEST_CASE("a missing driver is named") {
    CHECK_REFUSED("/nowhere/libcuda.so",
                  Client::on("cuda", {.gpu = {.libraries = {{"driver", "/nowhere/libcuda.so"}}}}));
    CHECK_REFUSED("lacks hipInit", Client::on("hip", {.gpu = {.libraries = {{"driver", "libm.so.6"}}}}));
    CHECK_REFUSED("valid: host, cuda, hip, opencl", Client::on("metal"));
    CHECK_REFUSED("finds no GPU", open("cuda", {.gpus = 0}));
    CHECK_REFUSED("not different GPUs of the 2", open("cuda", {.gpus = 2}, {.ordinals = {2}}));
    CHECK_REFUSED("cannot read the memory of GPU 1", open("cuda", {.gpus = 2, .peers = false}));
    check_clean();
  }

  TEST_CASE("reshards are right on one GPU and across several") {
    for (const std::string platform : simulated_platforms) {
      for (const int gpus : {1, 3}) {
        {
          const Client client = open(platform.c_str(), {.gpus = gpus});
          CHECK(client.topology().target().processor == (platform == "hip" ? "gfx942" : "sm_90"));
          CHECK(client.gpu_of(4) == 4 % gpus);
          for (std::uint64_t seed = 0; seed < 100; ++seed) {
            Random random(seed);
            CHECK_NO_FAULT(reshard_fault(client, plan_reshard(random_problem(random))));
          }
          const ArraySpec managed({i32, {2}}, {}, {}, MemoryKind::unpinned_host);
          CHECK(client.reshard(client.put(std::vector{5, 6}, {{i32, {2}}, {}}), managed).to_vector<int>() ==
                std::vector{5, 6});
          CHECK(calls("allocate_managed") > 0);
        }
        check_clean();
      }
    }
  }

  TEST_CASE("a failure of any call is an error, and leaks nothing") {
    for (const char* platform : simulated_platforms) {
      for (const int gpus : {1, 2}) {
        const Executable executable = Compiler().compile(increment(), open(platform, {}).topology());
        use(open(platform, {.gpus = gpus}), executable);
        check_clean();
        for (const auto& [name, count] : simulator::record().calls) {
          // What frees or restores has nobody to tell.
          const auto starts = [&name = name](const char* word) { return name.starts_with(word); };
          if (std::ranges::any_of(
                  std::array{"destroy", "free", "unload", "release", "pop", "push", "set_device", "current"}, starts))
            continue;
          // How often a call waits for the one before depends on the threads.
          for (const int skip : {0, count / 2, starts("wait_for_event") ? 1 : count - 1}) {
            const std::string failing = name;
            CAPTURE(failing);
            CAPTURE(skip);
            CHECK_REFUSED("(719)", use(open(platform, {.gpus = gpus, .failing = failing, .skip = skip}), executable));
            check_clean();
          }
        }
      }
    }
  }

  TEST_CASE("a driver whose graphs cannot start a kernel early gets ordinary launches") {
    const Client client = open("cuda", {.gpus = 1, .cuda_version = 12020});
    const LoadedExecutable step = client.load(Compiler().compile(increment(), client.topology()));
    CHECK(step.executable().kernels().at(0).properties.contains("starts_early"));
    CHECK(step(client.zeros(step.executable().parameter("x")))[0].to_vector<float>() == std::vector(24, 1.0F));
  }

  TEST_CASE("after a failed call or a full GPU, the client still works") {
    {
      const Client client = open("cuda", {.gpus = 1, .memory = 5 << 20});
      const Executable executable = Compiler().compile(increment(), client.topology());
      const Array x = client.zeros(executable.parameter("x"));
      fail_next("launch");
      CHECK_REFUSED("cuLaunchKernelEx failed on GPU 0: CUDA_ERROR_LAUNCH_FAILED",
                    client.load(executable)(x)[0].ready().wait());
      CHECK_REFUSED("out of memory: device 0", client.zeros({{u8, {6 << 20}}, {}}));
      // The pool gives back what it keeps when the GPU is full.
      for (const std::int64_t bytes : {3'000'000, 4'000'000}) client.zeros({{u8, {bytes}}, {}});
      const int before = calls("allocate");
      client.zeros({{u8, {4'000'000}}, {}});
      CHECK(calls("allocate") == before);
      fail_next("load_module", 2);
      const int frees = calls("free");
      client.load(executable);
      CHECK(calls("free") > frees);
      CHECK_NOTHROW(use(client, executable));
      CHECK_REFUSED("this GPU lacks that architecture: it is sm_90",
                    client.load(Compiler().compile(increment(), Topology::cuda("sm_100", {1, 2}))));
    }
    check_clean();
  }

  TEST_CASE("code for an earlier GPU runs from its PTX") {
    const Builder builder;
    Value x = builder.parameter("x", {f32, {24, 24}});
    for (int n = 0; n < 4; ++n) x = minimum(matmul(x, n % 2 == 0 ? x : transpose(x)) + n + 1, n);
    const Executable executable = Compiler().compile(builder.build({x}), Topology::cuda("sm_80"));
    for (const int processor : {80, 90, 120}) {
      const Client client = open("cuda", {.gpus = 1, .cuda_processor = processor});
      const LoadedExecutable loaded = client.load(Executable::deserialize(executable.serialize()));
      CHECK(loaded(client.zeros(executable.parameter("x")))[0].to_vector<float>() == std::vector(24 * 24, 3.0F));
    }
    check_clean();
  }

  TEST_CASE("code with Hopper's own instructions is refused by a later GPU") {
    const Builder builder;
    const Value x = builder.parameter("x", {bf16, {64, 64}});
    const Executable executable = Compiler().compile(builder.build({matmul(x, x)}), Topology::cuda("sm_90"));
    CHECK_REFUSED("sm_90", open("cuda", {.gpus = 1, .cuda_processor = 120}).load(executable));
  }

  TEST_CASE("AMD's code must be for the very processor") {
    const Executable executable = Compiler().compile(increment(), Topology::hip("gfx90a", {1, 2}));
    CHECK_NOTHROW(use(open("hip", {.hip_processor = "gfx90a"}), executable));
    CHECK_REFUSED("lacks that architecture: it is gfx942", open("hip", {}).load(executable));
    check_clean();
  }

  TEST_CASE("calls replay as a graph, also with new buffers") {
    {
      const Client client = open("cuda", {.gpus = 1});
      const PreparedReshard reshard = client.prepare(transposition());
      std::vector<Array> kept;
      for (int n = 0; n < 8; ++n) {
        kept.push_back(client.put(std::vector{n, 2, 3, 4}, transposition().problem().from()));
        Array to;
        reshard.execute(kept.back(), to);
        CHECK(to.to_vector<int>() == std::vector{n, 2, 3, 4});
        kept.push_back(to);
      }
      CHECK((calls("instantiate_graph") == 4 && calls("update_instance") == 3));
      const int launches = calls("launch");
      reshard.execute(kept.end()[-2], kept.back()).wait();
      CHECK((calls("launch") == launches && calls("launch_instance") == 8));

      // Another thread's wait for the whole GPU has spoilt the capture.
      fail_next("end_capture", 901);
      Array last;
      reshard.execute(kept[0], last);
      CHECK(last.to_vector<int>() == std::vector{0, 2, 3, 4});
    }
    check_clean();
  }

  TEST_CASE("large products go to cuBLASLt, in any order of their operands and in memory of any allocator") {
    ProcessorTraits small = make_target(Topology::cuda("sm_90").target())->traits();
    small.task_instructions = 8;
    for (const char* equation : {"bik,bkj->bij", "bki,bjk->bij"}) {
      for (const DType dtype : {f32, bf16, f64}) {
        const Computation program = large_product(equation, dtype);
        {
          const auto allocator = std::make_shared<SlicingAllocator>(open("cuda", {.gpus = 1, .counts = true}));
          Machine machine("cuda", {.allocator = allocator, .gpu = on_simulator("cuda")});
          const Setup setup{.traits = small, .machine = &machine};
          CHECK_NO_FAULT(fault_of(program, setup));
          CHECK(simulator::record().counts.at(0).kernel == "cuBLASLt");
          // The workspace is a temporary like any other.
          CHECK(calls("allocate") == 1);
          CHECK(run(program, arguments_for(program), setup).executable.figures().temp_bytes >= 64 << 10);

          for (const char* declining : {"choose", "multiply"}) {
            simulator::take_record();
            fail_next(declining, 15);
            CHECK_NO_FAULT(fault_of(program, setup));
            CHECK(simulator::record().counts.at(0).kernel == "kernel0");
          }
        }
        check_clean();
      }
    }
  }

  TEST_CASE("a user's context, stream and device pointers") {
    {
      Device user({.gpus = 2});
      void* context = nullptr;
      Device::call(user.cuda.pop_context, &context);
      for (void* stream : {user.streams[1], static_cast<void*>(nullptr)}) {
        const Client client =
            Client::on("cuda", {.devices = 2, .gpu = on_simulator("cuda", {.context = context, .stream = stream})});
        CHECK((calls("retain_context") == 1 && client.gpu_of(1) == 0));
        // The user's work runs only if Tessera waits for it.
        const auto fill = [&](int value) {
          Device::call(user.cuda.push_context, context);
          Device::call(user.common.set_bytes, user.b, static_cast<unsigned char>(value), Device::bytes, stream);
          Device::call(user.cuda.pop_context, &context);
        };
        const Array theirs = client.wrap(transposition().problem().from(),
                                         std::array<void*, 2>{user.b, static_cast<std::byte*>(user.b) + 16});
        fill(1);
        Array to;
        client.prepare(transposition()).execute(theirs, to);
        CHECK(to.to_vector<int>() == std::vector(4, 0x01010101));
        fill(2);
        CHECK(theirs.to_vector<int>() == std::vector(4, 0x02020202));
        CHECK_REFUSED("belongs to another client", Client::host({.devices = 2}).reshard(to, to.spec()));
      }
      Device::call(user.cuda.push_context, context);
    }
    check_clean();
  }

  TEST_CASE("a grid beyond HIP's limit takes several rows, and in a block that large each thread moves several words") {
    constexpr std::int64_t elements = std::int64_t{3} << 33;
    for (const char* platform : simulated_platforms) {
      const Client client = open(platform, {.gpus = 1, .counts = true, .sampled_blocks = 2});
      const Builder builder;
      const Value x = builder.parameter("x", {u8, {elements}});
      const Executable executable = Compiler().compile(builder.build({x + 7}), client.topology());
      const KernelInfo& kernel = executable.kernels().at(0);
      CHECK(kernel.tasks * kernel.properties.at("threads") > UINT32_MAX);
      const Array sum = client.load(executable)(client.zeros(executable.parameter("x")))[0];
      // A sample ends with the last block.
      const std::array<void*, 1> end{static_cast<std::byte*>(sum.shard_data(0)) + elements - 16};
      CHECK(client.wrap({{u8, {16}}, {}}, end).to_vector<std::uint8_t>() == std::vector<std::uint8_t>(16, 7));
      CHECK(simulator::take_record().counts.at(0).blocks == kernel.tasks);

      const ArraySpec rows({u8, {1 << 17, 1 << 16}}, {});
      client.reshard(client.zeros(rows), ArraySpec(rows.type(), rows.sharding(), Layout::column_major(2)))
          .ready()
          .wait();
      const simulator::Counts move = simulator::record().counts.at(0);
      CHECK(move.blocks * move.threads <= UINT32_MAX);
      CHECK(move.stores.bytes == rows.type().bytes());
    }
    check_clean();
  }

  TEST_CASE("an OpenCL device is told what it lacks before it gets any code") {
    using Lacks = std::vector<std::string>;
    detail::OpenclAbilities device{"SPIR-V_1.0 SPIR-V_1.1", true, false, {8, 16}, 128};
    CHECK(device.missing() == Lacks{"sub-groups of 32", "work-groups of 256"});

    const auto code_for = [](DType dtype) {
      const Builder builder;
      const Computation program = builder.build({softmax(builder.parameter("x", {dtype, {8, 512}}))});
      return Compiler().compile(program, Topology::opencl()).image()->script.value_or(detail::Script{}).code;
    };
    CHECK(device.missing(code_for(f32)) == Lacks{"SPIR-V 1.3: it has SPIR-V_1.0 SPIR-V_1.1"});
    device.languages += " SPIR-V_1.3";
    CHECK(device.missing(code_for(f32)).empty());
    CHECK(device.missing(code_for(f64)) == Lacks{"f64"});
  }
}

}  // namespace
}  // namespace tessera::test
