// What attention pays for, as ratios of calls that take turns in one run: attention-benchmark [PLATFORM]

#include <tessera/tessera.hpp>

#include "samples.hpp"

namespace {

using namespace tessera;
using namespace benchmark;

// The heads of Llama-8B.
constexpr std::int64_t heads = 32;
constexpr std::int64_t key_heads = 8;
constexpr std::int64_t features = 128;

constexpr std::int64_t page_size = 16;
constexpr std::int64_t short_cache = 512;
constexpr std::int64_t long_cache = 32768;
constexpr std::int32_t early = 256;  ///< A position.

Array varied(const Client& client, const ArraySpec& spec) {
  constexpr std::size_t period = 1009;
  std::vector<float> data(spec.type().elements());
  for (std::size_t n = 0; n < data.size(); ++n) data[n] = static_cast<float>(n * 7919 % period) / period - 0.5F;
  return client.put(data, spec);
}

/// A compiled program with its arguments. The first `updated` of them are its first results too.
class Call {
public:
  using Integers = std::map<std::string, std::vector<std::int32_t>>;

  Call(const Client& client, const Computation& computation, const Integers& integers = {}, std::size_t updated = 0)
      : loaded_(client.load(Compiler().compile(computation, client.topology()))), updated_(updated) {
    for (const NamedSpec& port : loaded_.executable().parameters())
      arguments_.push_back(integers.contains(port.name) ? client.put(integers.at(port.name), port.spec)
                                                        : varied(client, port.spec));
    results_.resize(loaded_.executable().results().size());
    (*this)();
  }

  void operator()() {
    std::copy_n(arguments_.begin(), updated_, results_.begin());
    loaded_.execute(arguments_, results_).wait();
  }

private:
  LoadedExecutable loaded_;
  std::size_t updated_;
  std::vector<Array> arguments_;
  std::vector<Array> results_;
};

enum class Cache : std::uint8_t { plain, paged };

/// One layer's step for a token of each sequence: it writes the key and the value, and attends.
Call decoding_step(const Client& client, const std::vector<std::int32_t>& at, std::int64_t capacity, Cache kind) {
  const std::int64_t batch = std::ssize(at);
  const std::int64_t run = kind == Cache::paged ? page_size : capacity;
  const TensorType cache{f32, {batch * capacity / run, run, key_heads, features}};
  const Builder builder;
  const Value old_keys = builder.parameter("keys", cache, {.aliases = 0});
  const Value old_values = builder.parameter("values", cache, {.aliases = 1});
  const Value positions = builder.parameter("positions", {i32, {batch}});
  const Value pages = builder.parameter("pages", {i32, {batch, capacity / run}});
  const Value places = builder.parameter("places", {i32, {batch, 2}});
  const auto token = [&](const char* name, std::int64_t count) {
    return builder.parameter(name, {f32, {batch, 1, count, features}});
  };
  const auto written = [&](const Value& old, const Value& x) {
    return scatter(old, places, x, {.window_dims = {1, 2, 3}, .collapsed_dims = {0}, .indexed_dims = {0, 1}});
  };
  const Value queries = rope(token("query", heads), positions);
  const Value keys = written(old_keys, rope(token("key", key_heads), positions));
  const Value values = written(old_values, token("value", key_heads));
  AttentionOptions options{.causal = true, .lengths = positions + 1};
  if (kind == Cache::paged) options.pages = pages;

  // The sequences take turns at the pages.
  Call::Integers integers{{"positions", at}};
  for (std::int64_t row = 0; row < batch; ++row) {
    for (std::int64_t page = 0; page < capacity / run; ++page)
      integers["pages"].push_back(static_cast<std::int32_t>(page * batch + row));
    integers["places"].push_back(static_cast<std::int32_t>(at[row] / run * batch + row));
    integers["places"].push_back(static_cast<std::int32_t>(at[row] % run));
  }
  return {client, builder.build({keys, values, attention(queries, keys, values, options)}), integers, 2};
}

Call prefill(const Client& client, const AttentionOptions& options) {
  constexpr std::int64_t tokens = 4096;
  const Builder builder;
  const auto input = [&](const char* name) { return builder.parameter(name, {f32, {1, tokens, 2, features}}); };
  const Values inputs{input("queries"), input("keys"), input("values")};
  return {client, builder.build({attention(inputs[0], inputs[1], inputs[2], options)})};
}

void compare_capacities(const Client& client, std::size_t batch, Cache kind) {
  constexpr int rounds = 2000;
  Call small = decoding_step(client, std::vector(batch, early), short_cache, kind);
  Call large = decoding_step(client, std::vector(batch, early), long_cache, kind);
  const std::vector<double> seconds = race({std::ref(small), std::ref(large)}, rounds);
  fmt::print("  batch {}, {:5}  {:7.1f} us in a cache of {}, and {:.2f} times that in one of {}\n", batch,
             kind == Cache::paged ? "paged" : "plain", seconds[0] * 1e6, short_cache, seconds[1] / seconds[0],
             long_cache);
}

void compare_lengths(const Client& client) {
  constexpr int rounds = 20;
  constexpr std::int64_t capacity = 16384;
  const std::vector<std::int32_t> mixed{early, 1024, capacity - 1, 4096};
  Call together = decoding_step(client, mixed, capacity, Cache::plain);
  Call longest = decoding_step(client, std::vector<std::int32_t>(mixed.size(), capacity - 1), capacity, Cache::plain);
  const std::vector<double> seconds = race({std::ref(together), std::ref(longest)}, rounds);
  const double tokens = std::accumulate(mixed.begin(), mixed.end(), 0.0) / static_cast<double>(capacity * mixed.size());
  fmt::print(
      "Rows at positions 256, 1024, 16383 and 4096, beside four at 16383\n  {:.2f} of the time for {:.2f} of the "
      "tokens\n",
      seconds[0] / seconds[1], tokens);
}

void compare_masks(const Client& client) {
  constexpr int rounds = 5;
  Call all = prefill(client, {});
  Call causal = prefill(client, {.causal = true});
  Call window = prefill(client, {.causal = true, .window = 256});
  const std::vector<double> seconds = race({std::ref(all), std::ref(causal), std::ref(window)}, rounds);
  fmt::print(
      "4096 tokens, beside {:.1f} ms without a mask\n  {:.2f} of the time if causal, and {:.2f} with a window of 256\n",
      seconds[0] * 1e3, seconds[1] / seconds[0], seconds[2] / seconds[0]);
}

}  // namespace

int main(int argc, char** argv) {
  return run([&] {
    const Client client = Client::on(argc > 1 ? argv[1] : "host");
    fmt::print("A decoding step at position {}\n", early);
    for (const std::size_t batch : {1, 4}) {
      for (const Cache kind : {Cache::plain, Cache::paged}) compare_capacities(client, batch, kind);
    }
    compare_lengths(client);
    compare_masks(client);
    return 0;
  });
}
