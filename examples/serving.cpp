// A small serving runtime around a saved decoder: serving FOLDER, where `decoder FOLDER` has saved one.
// It links only tessera-runtime. It maps the weights, brings its own allocator and threads, updates each request's
// cache in place, has the logits written into its own buffer, and serves several requests at once.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <thread>

#include <tessera/runtime.hpp>

namespace {

using namespace tessera;

class MeteredAllocator final : public Allocator {
public:
  void* allocate(std::size_t bytes, std::int64_t /*device*/, MemoryKind /*kind*/) override {
    total += bytes;
    return std::aligned_alloc(64, bytes);
  }
  void deallocate(void* data, std::size_t /*bytes*/, std::int64_t /*device*/, MemoryKind /*kind*/) noexcept override {
    std::free(data);
  }

  std::atomic<std::size_t> total = 0;
};

/// Stands for the thread pool that a real runtime has.
void run_on_own_threads(std::int64_t count, const std::function<void(std::int64_t)>& task) {
  std::vector<std::jthread> others;
  for (std::int64_t n = 1; n < count; ++n) others.emplace_back(task, n);
  task(0);
}

/// The file has the array's shards one after another, each at a multiple of 64 bytes. They are used where they are.
Array map_weights(const Client& client, const ArraySpec& spec, const std::string& path) {
  const std::int64_t apart = (spec.tile_type().bytes() + 63) / 64 * 64;
  const std::int64_t bytes = apart * spec.sharding().mesh().size();
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* mapping =
      lseek(file, 0, SEEK_END) == bytes ? mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  close(file);
  if (mapping == MAP_FAILED) throw Error("cannot map {} bytes of {}", bytes, path);
  std::vector<void*> shards;
  for (std::int64_t start = 0; start < bytes; start += apart) shards.push_back(static_cast<char*>(mapping) + start);
  return client.wrap(spec, shards, [=] { munmap(mapping, bytes); });
}

class Server {
public:
  explicit Server(const std::string& folder)
      : executable_(Executable::load(folder + "/decoder.tsr")),
        client_(Client::host({.devices = std::ssize(executable_.devices()),
                              .threads = 2,
                              .executor = run_on_own_threads,
                              .allocator = allocator_})),
        step_(client_.load(executable_)) {
    for (const NamedSpec& port : executable_.parameters()) {
      const bool is_weight = !port.donated && is_float(port.spec.type().dtype());
      weights_.push_back(is_weight ? map_weights(client_, port.spec, folder + "/" + port.name + ".shards") : Array());
    }
  }

  /// Continues each row greedily from `first`. Any number of threads may call it.
  std::vector<std::int32_t> generate(std::int32_t first, std::int32_t length) {
    const ArraySpec& scores = executable_.result("logits");
    const std::int64_t rows = scores.type().extent(0);
    const std::int64_t vocabulary = scores.type().extent(1);
    // The logits are replicated, so each device has a buffer of ours, and the first one's will do.
    struct alignas(64) Logits {
      std::array<float, 4096> values;
    };
    if (scores.tile_type() != scores.type() || std::cmp_greater(scores.type().bytes(), sizeof(Logits)))
      throw Error("this is not the example's decoder");
    std::vector<Logits> logits(executable_.devices().size());
    std::vector<void*> buffers(logits.size());
    std::transform(logits.begin(), logits.end(), buffers.begin(), [](Logits& own) { return &own; });

    std::vector<Array> arguments = weights_;
    std::array results{client_.wrap(scores, buffers), client_.zeros(executable_.parameter("keys")),
                       client_.zeros(executable_.parameter("values"))};
    std::copy(results.begin() + 1, results.end(), arguments.begin() + 2);

    const Stream stream;
    std::vector<std::int32_t> tokens(rows, first);
    std::vector<std::int32_t> text;
    for (std::int32_t position = 0; position < length; ++position) {
      arguments[0] = client_.put(tokens, executable_.parameter("tokens"));
      arguments[1] = client_.put(std::vector(rows, position), executable_.parameter("positions"));
      const Event done = step_.execute(arguments, results, {.stream = stream});
      done.on_ready([this](const std::exception_ptr& error) { steps_ += error ? 0 : 1; });
      done.wait();
      for (std::int64_t row = 0; row < rows; ++row) {
        const float* start = &logits[0].values.at(row * vocabulary);
        tokens[row] = static_cast<std::int32_t>(std::max_element(start, start + vocabulary) - start);
      }
      text.push_back(tokens[0]);
    }
    return text;
  }

  void report() const {
    fmt::print("{} steps took {} bytes from our allocator\n", steps_.load(), allocator_->total.load());
  }

private:
  std::atomic<int> steps_ = 0;
  std::shared_ptr<MeteredAllocator> allocator_ = std::make_shared<MeteredAllocator>();
  Executable executable_;
  Client client_;
  LoadedExecutable step_;
  std::vector<Array> weights_;  ///< By parameter. Those that each request brings are empty.
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw Error("usage: serving FOLDER");
  Server server(argv[1]);
  std::vector<std::future<std::vector<std::int32_t>>> requests(4);
  for (int n = 0; n < 4; ++n) requests[n] = std::async(std::launch::async, &Server::generate, &server, 7 * n, 16);
  for (int n = 0; n < 4; ++n) {
    const std::vector<std::int32_t> text = requests[n].get();
    fmt::print("request {}: {}\n", n, fmt::join(text, " "));
    if (text != server.generate(7 * n, 16)) throw Error("request {} comes out differently when it is alone", n);
  }
  server.report();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
