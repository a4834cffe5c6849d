// A decoder with a cache and a position for each row. Its executables for decoding and for prompts of several lengths
// all take the same arrays, so there is one copy of the weights, and the cache is updated in place.
// Given a folder, it saves the model there for serving.cpp.

#include <filesystem>
#include <fstream>

#include <tessera/tessera.hpp>

#include "common.hpp"

namespace {

using namespace tessera;

constexpr std::int64_t batch = 2;
constexpr std::int64_t context = 32;
constexpr std::int64_t heads = 4;
constexpr std::int64_t head_width = 16;
constexpr std::int64_t width = 64;
constexpr std::int64_t vocabulary = 100;

/// Feeds `length` tokens to each row, from that row's position on. Returns the last token's logits and the caches.
/// The weights and caches are declared by `kept`, so that all executables agree on them.
Computation decoder(std::int64_t length, const std::vector<NamedSpec>& kept, const Mesh& mesh) {
  const Builder builder{fmt::format("decoder_{}", length)};
  const Value tokens = builder.parameter("tokens", {i32, {batch, length}}, mesh.shard());
  const Value positions = builder.parameter("positions", {i32, {batch, 1}}, mesh.shard());
  std::map<std::string, Value> w;
  for (const NamedSpec& port : kept) {
    Placement placement = Placement::of(port.spec);
    placement.aliases = port.aliases;
    w[port.name] = builder.parameter(port.name, port.spec.type(), placement);
  }

  const Value places = positions + builder.iota({i32, {length}});
  const Value x = take(w["embedding"], tokens) + take(w["place"], places);
  const auto project = [&](const char* name) { return einsum("bld,dhe->blhe", layer_norm(x), w[name]); };
  const IndexingDims at_position{
      .window_dims = {1, 2, 3}, .table_batch_dims = {0}, .index_batch_dims = {0}, .indexed_dims = {1}};
  const Value keys = scatter(w["keys"], positions, project("k"), at_position);
  const Value values = scatter(w["values"], positions, project("v"), at_position);

  const Value lengths = reshape(positions, {batch}) + length;
  const Value attended = attention(project("q"), keys, values, {.causal = true, .lengths = lengths});
  const Value y = x + einsum("blhe,hed->bld", attended, w["o"]);
  const Value last = reshape(slice_in_dim(y, 1, length - 1, length), {batch, width});
  return builder.build({{"logits", matmul(layer_norm(last), transpose(w["embedding"])), mesh.shard()},
                        {"keys", keys},
                        {"values", values}});
}

class Model {
public:
  Model() {
    const Sharding by_head = mesh_.shard(whole, "model");
    const ArraySpec cache({f32, {batch, context, heads, head_width}}, mesh_.shard(whole, whole, "model"));
    kept_ = {{"keys", cache, true, 1},
             {"values", cache, true, 2},
             {"embedding", {{f32, {vocabulary, width}}, mesh_.shard("model")}},
             {"place", {{f32, {context, width}}, mesh_.shard()}},
             {"o", {{f32, {heads, head_width, width}}, mesh_.shard("model")}}};
    for (const char* name : {"q", "k", "v"}) kept_.push_back({name, {{f32, {width, heads, head_width}}, by_head}});
    for (const NamedSpec& port : kept_)
      arguments_.push_back(
          port.donated ? client_.zeros(port.spec)
                       : client_.put(example::normal(port.spec.type().elements(), 0.2F, arguments_.size()), port.spec));
    for (const std::int64_t length : {1, 4, 8})
      steps_.emplace(length, client_.load(compiler_.compile(decoder(length, kept_, mesh_), client_.topology())));
  }

  /// Feeds each row the tokens of a fixed text from its position on.
  std::vector<float> feed(std::int64_t length, const std::vector<std::int32_t>& positions) {
    std::vector<std::int32_t> tokens;
    for (std::int32_t row = 0; row < batch; ++row) {
      for (std::int32_t n = 0; n < length; ++n)
        tokens.push_back((37 * (positions[row] + n) + 11 * row) % static_cast<std::int32_t>(vocabulary));
    }
    const LoadedExecutable& step = steps_.at(length);
    arguments_[0] = client_.put(tokens, step.executable().parameter("tokens"));
    arguments_[1] = client_.put(positions, step.executable().parameter("positions"));
    std::array results{Array{}, arguments_[2], arguments_[3]};  // The caches stand for their own successors.
    step.execute(arguments_, results);
    return results[0].to_vector<float>();
  }

  /// Saves the decoding step, and each weight as its shards, each at a multiple of 64 bytes.
  void save(const std::filesystem::path& folder) const {
    std::filesystem::create_directories(folder);
    steps_.at(1).executable().save(folder / "decoder.tsr");
    for (std::size_t n = 0; n < kept_.size(); ++n) {
      if (kept_[n].donated) continue;
      std::ofstream file(folder / (kept_[n].name + ".shards"), std::ios::binary);
      for (const std::int64_t device : mesh_.devices()) {
        const std::int64_t bytes = kept_[n].spec.shard(device).bytes;
        file.write(static_cast<const char*>(arguments_[n + 2].shard_data(device)), bytes)
            << std::string(-bytes & 63, '\0');
      }
      if (!file.flush()) throw Error("cannot write the weights to {}", folder.string());
    }
  }

private:
  Mesh mesh_{{"model", 4}};
  Client client_ = Client::host({.devices = 4});
  Compiler compiler_;
  std::vector<NamedSpec> kept_;
  std::vector<Array> arguments_{2};
  std::map<std::int64_t, LoadedExecutable> steps_;
};

void generate(Model& model) {
  const std::vector<float> after_four = model.feed(4, {0, 0});
  std::vector<float> stepwise;
  for (std::int32_t position = 4; position < 8; ++position) stepwise = model.feed(1, {position, position});
  const std::vector<float> after_eight = model.feed(8, {0, 0});
  example::check("A prompt of 4 and 4 steps against a prompt of 8", stepwise, after_eight);

  std::vector<float> expected(after_four.begin(), after_four.begin() + vocabulary);
  expected.insert(expected.end(), after_eight.begin() + vocabulary, after_eight.end());
  example::check("Rows at positions 3 and 7", model.feed(1, {3, 7}), expected);
}

}  // namespace

int main(int argc, char** argv) {
  return example::run([&] {
    Model model;
    generate(model);
    if (argc > 1) model.save(argv[1]);
  });
}
