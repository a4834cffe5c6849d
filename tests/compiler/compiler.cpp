#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <future>
#include <set>

#include "../examples/transformer.hpp"
#include "support/check.hpp"
#include "support/pending_file.hpp"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

constinit const Compiler compiler;  // Making one runs no code.

Topology here(std::int64_t devices = 8) { return Client::host({.devices = devices}).topology(); }

Computation block() {
  return example::transformer_block({{"data", 2}, {"model", 2}}, {.batch = 2, .sequence = 8, .width = 16, .heads = 2});
}

std::set<std::string> files_in(const std::string& folder) {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

TEST_SUITE("compiler") {
  TEST_CASE("a backend that fails to start is tried again, and one that cannot link gets one module") {
    struct Unlinked final : WrappedTarget {
      using WrappedTarget::WrappedTarget;
      bool can_link() const override { return false; }
      std::string emit(llvm::Module& module, Output output) const override {
        return link(std::array{WrappedTarget::emit(module, output)});
      }
    };
    Compiler own;
    int tries = 0;
    own.register_target("mine", [&](const TargetDescription&) {
      if (tries++ == 0) throw DeviceError("not yet");
      return std::make_unique<Unlinked>(here().target());
    });
    const Topology topology({"mine", "first", {}}, {1, 8});
    CHECK_REFUSED("not yet", own.compile(block(), topology));
    int modules = 0;
    CHECK(own.compile(block(), topology, {.before_optimization = [&](llvm::Module&) { ++modules; }}).kernels().size() >
          1);
    own.compile(increment(), topology);
    CHECK((tries == 2 && modules == 1));
  }

  TEST_CASE("it compiles for machines that are not here, and loading names what is missing") {
    const Client client = Client::host({.devices = 2});
    const Topology large = topology_from_json(
        R"({"platform": "host", "processor": "x86-64-v4", "features": ["amx-tile"], "hosts": 64, "devices_per_host": 8})");
    CHECK(topology_from_json(to_json(large)) == large);
    CHECK_REFUSED("this CPU lacks amx-tile", client.load(compiler.compile(increment(), large)));
    CHECK_REFUSED("lacks the instruction set aarch64",
                  client.load(compiler.compile(increment(), Topology::host("aarch64", {1, 2}))));
    CHECK_REFUSED("needs 4 devices, but the client has 2", client.load(compiler.compile(block(), here())));
    CHECK_REFUSED("for the platform opencl, but the client's is host",
                  client.load(compiler.compile(increment(), Topology::opencl({1, 2}))));
    CHECK_REFUSED("needs 4 devices, but the topology", compiler.compile(block(), here(2)));
    CHECK_REFUSED("has no target", compiler.compile(increment({}), Topology()));
    CHECK_REFUSED("valid: x86-64", compiler.compile(increment({}), Topology::host("z80")));
    CHECK_REFUSED("unknown topology key 'host'", topology_from_json(R"({"host": 1})"));
  }

  TEST_CASE("replicas and a device assignment") {
    const Client client = Client::host({.devices = 8});
    const Builder builder;
    const Computation program = builder.build({sum(builder.parameter("x", {i32, {2}}, Mesh{{"x", 2}}.shard("x")))});
    const Executable executable = compiler.compile(program, client.topology(),
                                                   CompileOptions().set("replicas=2").set("device_assignment=7,1,4,2"));
    CHECK(executable.parameter("x").shard(4).box == Box::at({1, 0}, {1, 1}));
    CHECK(
        client.load(executable)(client.put(std::vector{1, 2, 30, 40}, executable.parameter("x")))[0].to_vector<int>() ==
        std::vector{3, 70});
    CHECK_REFUSED("need 4", compiler.compile(program, here(), {.replicas = 2, .device_assignment = {0, 1}}));
  }

  TEST_CASE("options override layouts and memory kinds, and kernels write those orders") {
    const Computation program = increment({.layout = Layout({0, 1})});
    const CompileOptions options =
        CompileOptions().set("layout.x={1,0}").set("layout.result0={0,1}").set("memory_kind.y=unpinned_host");
    const Tensor counting =
        detail::make_tensor({f32, {4, 6}}, [](const Dims& at) { return detail::from_number(f32, 6 * at[0] + at[1]); });
    const Outcome outcome = run(program, {counting}, {options});
    CHECK(outcome.executable.parameter("x").layout() == Layout({1, 0}));
    CHECK(outcome.executable.result("y").memory_kind() == MemoryKind::unpinned_host);
    CHECK(static_cast<const float*>(outcome.results[0].shard_data(0))[1] == 7);
    CHECK(compiler.compile(program, here(), CompileOptions().set("layout.y=auto")).result("y").layout() ==
          Layout({0, 1}));
    CHECK_REFUSED("valid: x, y", compiler.compile(program, here(), CompileOptions().set("layout.z=auto")));
    CHECK_REFUSED("valid: reshard, costs", CompileOptions().set("speed=1"));
    CHECK_REFUSED("valid: code, layouts", CompileOptions().set("stop_after=lunch"));
  }

  TEST_CASE("stopping early and starting late") {
    const Executable early = compiler.compile(block(), here(), CompileOptions().set("stop_after=layouts"));
    const Executable full = compiler.compile(block(), here());
    CHECK((early.kernels().empty() && early.result("y") == full.result("y")));
    CHECK_REFUSED("has no code", Client::host({.devices = 4}).load(early));
    const Computation local = import_stablehlo(Compiler::partition(block(), here()).to_string());
    const Tensors arguments = arguments_for(block());
    CHECK(read(run(local, arguments).results[0]) == read(run(block(), arguments).results[0]));
  }

  TEST_CASE("the fingerprint covers program, options and target, but not locations or threads") {
    const std::string text = increment().to_string();
    const auto print = [](const std::string& source, const Topology& topology, const CompileOptions& options = {}) {
      return compiler.compile(import_stablehlo(source, "f"), topology, options).fingerprint();
    };
    const std::string plain = print(text, here());
    CHECK(plain.size() == 32);
    CHECK(plain == print("// a comment\n\n" + text, here(), {.threads = 1}));
    CHECK(plain != print(increment({}).to_string(), here()));
    CHECK(plain != print(text, here(), {.reshard = "gather"}));
    CHECK(plain != print(text, Topology::host("aarch64", {1, 8})));
  }

  TEST_CASE("compiling and running install no signal handler") {
    CHECK_NO_FAULT(fault_of(increment()));
    compiler.compile(increment(), Topology::hip("gfx942", {.devices_per_host = 2}));
    // The test framework handles none of these, and LLVM would handle all.
    for (const int signal : {SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXFSZ}) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      CHECK((action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN));
    }
  }

  TEST_CASE("a saved file opens whole, or is refused") {
    const detail::TemporaryFolder folder;
    const Executable executable = compiler.compile(block(), here(), {.reshard = "direct"});
    executable.save(folder / "model");
    const std::string bytes = Executable::load(folder / "model").serialize();
    CHECK(bytes == executable.serialize());
    CHECK(Executable::deserialize(bytes).options() == std::vector<std::string>{"reshard=direct"});
    CHECK_REFUSED("cut short", Executable::deserialize(bytes.substr(0, bytes.size() - 1)));
    CHECK_REFUSED("corrupt", Executable::deserialize(std::string(bytes).replace(bytes.size() / 2, 4, "oops")));
    CHECK_REFUSED("has format 3", Executable::deserialize(std::string(bytes).replace(bytes.find('2'), 1, "3")));

    // A limit on the size of files stands in for a full disk.
    rlimit before{};
    getrlimit(RLIMIT_FSIZE, &before);
    const rlimit tight{100, before.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tight);
    std::string complaint;
    try {
      executable.save(folder / "model");
    } catch (const DeviceError& error) {
      complaint = error.what();
    }
    setrlimit(RLIMIT_FSIZE, &before);
    static_cast<void>(std::signal(SIGXFSZ, handler));
    CHECK(mentions(complaint, "cannot write"));
    CHECK(files_in(folder / "") == std::set<std::string>{"model"});
    CHECK(Executable::load(folder / "model") == executable);
  }

  TEST_CASE("the cache is used, bounded, mended, and bypassed by a hook with no key") {
    const detail::TemporaryFolder folder;
    int passes = 0;
    CompileOptions options{.on_pass = [&](const PassTime&) { ++passes; }, .cache = folder / "cache"};
    const auto compiles = [&](const Computation& program) {
      passes = 0;
      compiler.compile(program, here(), options);
      return passes > 0;
    };
    CHECK(compiles(increment()));
    CHECK_FALSE(compiles(increment()));
    const std::string entry = options.cache + "/" + *files_in(options.cache).begin();
    detail::write_file(entry, "damaged");
    CHECK(compiles(increment()));

    options.after_optimization = [](llvm::Module&) {};
    CHECK((compiles(increment()) && compiles(increment())));
    options.cache_key = "my hook";
    options.cache_bytes = static_cast<std::int64_t>(fs::file_size(entry) * 3 / 2);
    CHECK((compiles(increment()) && !compiles(increment())));
    CHECK(files_in(options.cache).size() == 1);
  }

  TEST_CASE("an entry of the cache is for one build and one user, and no cache is no error") {
    const detail::TemporaryFolder folder;
    const Executable executable = compiler.compile(increment(), here(), {.cache = folder / "cache"});
    const std::string entry = *files_in(folder / "cache").begin();
    CHECK_FALSE(mentions(entry, executable.fingerprint()));
    CHECK(fs::status(folder / ("cache/" + entry)).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
    const std::string below_a_file = folder / ("cache/" + entry + "/cache");
    CHECK(compiler.compile(increment(), here(), {.cache = below_a_file}).fingerprint() == executable.fingerprint());
  }

  TEST_CASE("costs change only the figures that they name") {
    const Topology gpus = Topology::cuda("sm_90", {.devices_per_host = 4});
    const auto seen_with = [&](const std::string& assignment) {
      CostModel seen;
      CompileOptions options{.reshard_strategy = [&](const ReshardProblem&, const CostModel& costs) {
        seen = costs;
        return std::nullopt;
      }};
      const Mesh mesh{{"x", 4}};
      const Builder builder;
      const Value x = builder.parameter("x", {f32, {8, 8}}, mesh.shard("x"));
      Compiler::partition(builder.build({{"y", x, mesh.shard(whole, "x")}}), gpus, options.set(assignment));
      return seen;
    };
    CostModel expected = CostModel::of(gpus);
    expected.flops = 4e14;
    CHECK(seen_with("costs=flops=4e14") == expected);
    const detail::TemporaryFolder folder;
    detail::write_file(folder / "costs",
                       "\xEF\xBB\xBF"
                       "flops=4e14\r\n");
    CHECK(seen_with("costs=@" + folder / "costs") == expected);
    detail::write_file(folder / "costs",
                       "\xFF\xFE"
                       "f");
    CHECK_REFUSED("UTF-16", seen_with("costs=@" + folder / "costs"));
  }

  TEST_CASE("dumps of two compilations stand apart, under a safe name, without huge constants") {
    const detail::TemporaryFolder folder;
    const Builder builder{"../a b"};
    const Computation program =
        builder.build({builder.parameter("x", {f32, {99'999}}) +
                       builder.constant(std::vector(99'999, 1.0F)) * builder.iota({f32, {99'999}})});
    for (int n = 0; n < 2; ++n) compiler.compile(program, here(), {.dump = folder / ""});
    REQUIRE(files_in(folder / "") == std::set<std::string>{"___a_b.0", "___a_b.1"});
    for (const char* name :
         {"00-input.mlir", "shard0.mlir", "shard0.ll", "shard0.optimized.ll", "shard0.s", "steps.txt"})
      CHECK(fs::file_size(folder / ("___a_b.1/" + std::string(name))) < 100'000);
  }

  TEST_CASE("a long chain of ops needs no deep stack") {
    const Builder builder;
    Value x = builder.parameter("x", {i32, {2, 2}});
    const Value y = x;
    for (int n = 0; n < 5000; ++n) x = transpose(x) + y;
    CHECK_NO_FAULT(fault_of(builder.build({x})));
  }
}

TEST_CASE("threads that race on one compiler make one backend and the same bytes" * doctest::test_suite("threads")) {
  Compiler shared;
  std::atomic<int> made = 0;
  shared.register_target("host",
                         [&](const TargetDescription& description) { return ++made, make_target(description); });
  const Executor backwards = [](std::int64_t count, const auto& task) {
    while (count-- > 0) task(count);
  };
  std::vector<std::future<std::string>> results(4);
  for (int n = 0; n < 4; ++n)
    results[n] = std::async(std::launch::async, [&, n] {
      return shared.compile(block(), here(), {.threads = n, .executor = n == 0 ? backwards : nullptr}).serialize();
    });
  const std::string expected = compiler.compile(block(), here()).serialize();
  for (std::future<std::string>& result : results) CHECK((result.get() == expected));
  CHECK(made == 1);
}

}  // namespace
}  // namespace tessera::test
