#pragma once

// The host's part: it hands out the pages of the cache, and calls the steps.

#include "model.hpp"

namespace llama {

using Tokens = std::vector<std::int32_t>;

/// Continues some prompts, of any lengths, side by side.
class Generator {
public:
  struct Options {
    std::int64_t most_new_tokens = 1;
    std::int64_t chunk = 128;  ///< The tokens of a prompt that one call takes.
    std::uint64_t seed = 0;
    CompileOptions compiling{};
  };

  Generator(const Client& client, Model model, std::vector<Tokens> prompts, const Options& options)
      : client_(client),
        texts_(std::move(prompts)),
        pages_(texts_.size()),
        is_finished_(texts_.size()),
        most_pages_(pages_for(longest() + options.most_new_tokens)),
        chunk_(std::min(options.chunk, longest())) {
    std::int64_t pages = 0;
    for (const Tokens& prompt : texts_) pages += pages_for(std::ssize(prompt) + options.most_new_tokens);
    add_state(model, pages, options.seed);

    // Both steps take the same arrays, so there is one copy of the weights and the caches.
    for (const StepShape& shape : {StepShape{1, chunk_, most_pages_}, StepShape{std::ssize(texts_), 1, most_pages_}}) {
      const Executable step =
          Compiler().compile(StepBuilder(model, shape).build(), client.topology(), options.compiling);
      steps_.push_back(client.load(step).bind(model.arrays));
    }
  }

  /// Reads a prompt, and returns the token after it. Its first chunk is padded at the start.
  std::int32_t prefill(std::size_t sequence) {
    Tokens& text = texts_[sequence];
    const std::int64_t padding = (chunk_ - std::ssize(text) % chunk_) % chunk_;
    Tokens padded(padding);
    padded.insert(padded.end(), text.begin(), text.end());
    const Tokens pages = page_table(sequence);
    Array next;
    for (std::int64_t first = 0; first < std::ssize(padded); first += chunk_)
      next = call(steps_[0], std::span(padded).subspan(first, chunk_), {static_cast<std::int32_t>(first - padding)},
                  pages);
    return text.emplace_back(next.to_vector<std::int32_t>()[0]);
  }

  /// Returns one more token for each sequence. Those of finished ones mean nothing.
  Tokens decode() {
    Tokens last;
    Tokens starts;
    Tokens pages;
    for (std::size_t sequence = 0; sequence < texts_.size(); ++sequence) {
      last.push_back(texts_[sequence].back());
      starts.push_back(is_finished_[sequence] ? -1 : static_cast<std::int32_t>(texts_[sequence].size()) - 1);
      std::ranges::copy(page_table(sequence), std::back_inserter(pages));
    }
    const Tokens next = call(steps_[1], last, starts, pages).to_vector<std::int32_t>();
    for (std::size_t sequence = 0; sequence < texts_.size(); ++sequence) {
      if (!is_finished_[sequence]) texts_[sequence].push_back(next[sequence]);
    }
    return next;
  }

  void finish(std::size_t sequence) { is_finished_[sequence] = true; }
  bool is_finished(std::size_t sequence) const { return is_finished_[sequence]; }

private:
  static constexpr std::int64_t page_length = 64;
  static std::int64_t pages_for(std::int64_t tokens) { return (tokens + page_length - 1) / page_length; }
  std::int64_t longest() const { return std::ssize(std::ranges::max(texts_, {}, &Tokens::size)); }

  void add_state(Model& model, std::int64_t pages, std::uint64_t seed) const {
    const ArraySpec pool({model.dtype, {pages, page_length, model.config.key_heads, model.config.head_width}},
                         model.mesh.shard(whole, whole, "model"));
    for (std::int64_t layer = 0; layer < model.config.layers; ++layer) {
      for (const char* cache : {"keys", "values"})
        model.arrays[fmt::format("{}.{}", cache, layer)] = client_.zeros(pool);
    }
    model.arrays["random"] = client_.put(std::array<std::uint64_t, 2>{seed, 0}, {{u64, {2}}, model.mesh.shard()});
  }

  /// A sequence gets its pages as it grows. The rest of its table is -1.
  Tokens page_table(std::size_t sequence) {
    Tokens& own = pages_[sequence];
    while (std::ssize(own) < pages_for(std::ssize(texts_[sequence]))) own.push_back(used_pages_++);
    Tokens table = own;
    table.resize(most_pages_, -1);
    return table;
  }

  /// Starts a step, and returns its next tokens.
  Array call(const BoundExecutable& step, std::span<const std::int32_t> tokens, const Tokens& starts,
             const Tokens& pages) const {
    const auto put = [&](const char* name, const auto& numbers) {
      return client_.put(numbers, step.executable().parameter(name));
    };
    return step(put("tokens", tokens), put("starts", starts), put("pages", pages)).back();
  }

  Client client_;
  std::vector<Tokens> texts_;
  std::vector<Tokens> pages_;
  std::vector<bool> is_finished_;
  std::int64_t most_pages_;  ///< Of a sequence.
  std::int64_t chunk_;
  std::int32_t used_pages_ = 0;
  std::vector<BoundExecutable> steps_;  ///< For prefilling, and for decoding.
};

}  // namespace llama
