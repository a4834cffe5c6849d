#include "passes/lower/fusion.hpp"
#include "passes/lower/op_stages.hpp"
#include "passes/passes.hpp"

namespace tessera::detail {
namespace {

/// Whether both have their elements in the same places.
bool same_order(const Stored& a, const Stored& b) {
  for (int64_t d = 0; d < a.type.rank(); ++d) {
    if (a.type.extent(d) > 1 && a.strides[d] != b.strides[d]) return false;
  }
  return true;
}

Stored row_major(int64_t buffer, const TensorType& type) { return {buffer, type, row_major_strides(type.shape())}; }

class Lowering {
public:
  Lowering(const Program& program, const ProcessorTraits& traits)
      : program_(program),
        graph_(program.graph),
        fused_(choose_fused(graph_, traits)),
        sources_{graph_, traits.is_gpu(), std::vector<const Node*>(graph_.types.size()),
                 std::vector<std::optional<Stored>>(graph_.types.size())} {}

  Plan run() {
    const Region& body = graph_.body;
    require(body.parameters.size() == program_.parameters.size() && body.results.size() == program_.results.size(),
            "the ports do not match the program");
    std::map<int64_t, Stored> donors;
    for (int64_t n = 0; n < std::ssize(body.parameters); ++n) {
      const Placement& placement = program_.parameters[n].placement;
      const Stored argument = port(Buffer::Kind::argument, n, program_.parameters[n], body.parameters[n]);
      sources_.stored[body.parameters[n]] = argument;
      if (placement.donated) plan_.donated.insert(argument.buffer);
      if (placement.aliases) donors.emplace(*placement.aliases, argument);
    }
    std::vector<Stored> targets;
    for (int64_t n = 0; n < std::ssize(body.results); ++n) {
      targets.push_back(donors.contains(n) ? donors.at(n)
                                           : port(Buffer::Kind::result, n, program_.results[n], body.results[n]));
      wanted_.emplace(body.results[n], targets.back());
    }
    lower_region(body, targets);
    for (const auto& [result, donor] : donors) plan_.donated.erase(donor.buffer);
    return std::move(plan_);
  }

private:
  int64_t add_buffer(Buffer buffer) {
    plan_.buffers.push_back(buffer);
    return std::ssize(plan_.buffers) - 1;
  }

  Stored port(Buffer::Kind kind, int64_t number, const Port& port, Id id) {
    const ArraySpec spec = spec_of(port);
    const TensorType tile = spec.tile_type();
    require(tile == graph_.types[id], "'{}' has tiles of {}, not {}", port.name, tile, graph_.types[id]);
    return {add_buffer({kind, number, tile.bytes(), spec.memory_kind()}), tile, spec.layout().strides(tile.shape())};
  }

  Stored temporary(const TensorType& type, MemoryKind memory = MemoryKind::device) {
    return row_major(add_buffer({Buffer::Kind::temporary, 0, type.bytes(), memory}), type);
  }

  /// A new buffer like `model`.
  Stored like(const Stored& model) {
    return {temporary(model.type, plan_.buffers[model.buffer].memory).buffer, model.type, model.strides};
  }

  /// A buffer for a new value. One that the program returns is made in the result's layout.
  Stored define(Id id) {
    return *(sources_.stored[id] = wanted_.contains(id) ? like(wanted_.at(id)) : temporary(graph_.types[id]));
  }

  template <class Action>
  void add_step(std::string label, Action action) {
    plan_.blocks[block_].push_back({{std::move(label), std::move(action)}});
  }

  void add_stage(const std::string& label, Stage stage) {
    if (stage.volume() > 0) plan_.blocks[block_].push_back({{label, Launch{}}, {std::move(stage)}});
  }

  /// The buffer that already holds the elements of `id`, if one does.
  std::optional<Stored> existing(Id id) const {
    const Node* node = sources_.fused[id];
    if (node == nullptr) return sources_.stored[id];
    const auto* view = node->as<View>();
    if (view == nullptr && !node->is<Reshape>()) return std::nullopt;
    const std::optional<Stored> source = existing(node->operands[0]);
    const TensorType& type = graph_.types[id];
    if (!source || source->type.elements() != type.elements()) return std::nullopt;
    Stored array = row_major(source->buffer, type);
    if (view == nullptr) return same_order(*source, row_major(0, source->type)) ? std::optional(array) : std::nullopt;
    for (int64_t d = 0; d < source->type.rank(); ++d) {
      const DimRead& read = view->map.reads[d];
      if (read.is_plain(type.shape(), source->type.extent(d))) array.strides[read.terms[0].dim] = source->strides[d];
      else if (source->type.extent(d) > 1 || read.may_miss(type.shape(), 1)) return std::nullopt;
    }
    return array;
  }

  void write(Id id, const Stored& target) {
    const std::optional<Stored> source = existing(id);
    if (source && same_order(*source, target)) add_step("copy", Copy{source->buffer, target.buffer});
    else add_stage("copy", stage_of_value(id, target, sources_));
  }

  /// A buffer with the value in `layout`, which is only read.
  Stored readable(Id id, const std::optional<Layout>& layout = {}) {
    const TensorType& type = graph_.types[id];
    const Dims strides = layout.value_or(Layout::row_major(type.rank())).strides(type.shape());
    const std::optional<Stored> source = existing(id);
    if (source && same_order(*source, {0, type, strides})) return {source->buffer, type, strides};
    Stored copy{temporary(type).buffer, type, strides};
    write(id, copy);
    return copy;
  }

  /// Lowers a region into a new block, which leaves its results in `targets`.
  int64_t lower_region(const Region& region, const std::vector<Stored>& targets) {
    const int64_t outer = std::exchange(block_, std::ssize(plan_.blocks));
    plan_.blocks.emplace_back();
    for (const Node& node : region.nodes) {
      if (node.has_control_flow()) lower_control(node);
      else at(node.location, [&] { lower(node); });
    }
    // A target may be what another result is made from, so all are made before any is overwritten.
    const std::vector<Stored> staged = mapped(targets, [&](const Stored& target) { return like(target); });
    for (std::size_t n = 0; n < targets.size(); ++n) write(region.results[n], staged[n]);
    for (std::size_t n = 0; n < targets.size(); ++n) add_step("copy", Copy{staged[n].buffer, targets[n].buffer});
    return std::exchange(block_, outer);
  }

  void lower_control(const Node& node) {
    if (node.is<Manual>()) throw ProgramError(node.location.describe("a per-device program has no manual_computation"));
    const std::vector<Stored> results = mapped(node.results, [&](Id id) { return define(id); });
    if (node.is<Case>()) {
      const int64_t index = readable(node.operands[0]).buffer;
      return add_step(
          "case",
          Choice{index, mapped(node.regions, [&](const Region& branch) { return lower_region(branch, results); })});
    }
    for (std::size_t n = 0; n < results.size(); ++n) {
      write(node.operands[n], results[n]);
      for (const Region& region : node.regions) sources_.stored[region.parameters[n]] = results[n];
    }
    const Stored predicate = temporary(i1);
    const int64_t condition = lower_region(node.regions[0], {predicate});
    add_step("while", Loop{condition, predicate.buffer, lower_region(node.regions[1], results)});
  }

  void lower_call(const Node& node, const CustomCall& op) {
    const CustomCallOptions& options = op.options;
    require(op.whole_arrays.size() == node.operands.size() + node.results.size(),
            "custom call {} has not been partitioned", op.target);
    const auto layout = [](const std::map<int64_t, Layout>& layouts, std::size_t n, const TensorType& type) {
      return layouts.contains(static_cast<int64_t>(n)) ? layouts.at(static_cast<int64_t>(n))
                                                       : Layout::row_major(type.rank());
    };
    Call call{.target = op.target,
              .attributes = options.attributes,
              .scratch = temporary({u8, {options.scratch_bytes}}).buffer,
              .whole_arrays = op.whole_arrays};
    call.operands.resize(node.operands.size(), {-1});
    for (const Id id : node.results) {
      const TensorType& type = graph_.types[id];
      call.results.push_back({temporary(type).buffer, type,
                              layout(options.result_layouts, call.results.size(), type).strides(type.shape())});
      sources_.stored[id] = call.results.back();
    }
    for (const auto& [result, operand] : options.aliases)
      write(node.operands[operand], call.operands[operand] = call.results[result]);
    for (std::size_t n = 0; n < node.operands.size(); ++n) {
      if (call.operands[n].buffer < 0)
        call.operands[n] =
            readable(node.operands[n], layout(options.operand_layouts, n, graph_.types[node.operands[n]]));
    }
    add_step(node.location.describe("custom call " + op.target), std::move(call));
  }

  void lower_communication(const Node& node, const Communicate& op) {
    const auto source = [&](Id id) {
      const std::optional<Stored> array = existing(id);
      return array ? *array : readable(id);
    };
    Communication step{op.schedule, mapped(node.operands, source), define(node.results[0])};
    for (const int64_t elements : op.schedule->scratch)
      step.scratch.push_back(temporary(op.type.with_shape({elements})).buffer);
    std::vector<std::string> labels = mapped(op.schedule->rounds, &Round::label);
    labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
    add_step(fmt::format("{} {}", fmt::join(labels, ", "), op.type), std::move(step));
  }

  void lower(const Node& node) {
    if (!node.results.empty() && fused_[node.results[0]]) {
      sources_.fused[node.results[0]] = &node;
    } else if (const auto* constant = node.as<Constant>()) {
      sources_.stored[node.results[0]] = row_major(
          add_buffer({Buffer::Kind::constant, std::ssize(plan_.constants), constant->type.bytes()}), constant->type);
      plan_.constants.push_back(constant->bytes);
    } else if (node.is<Barrier>()) {
      for (std::size_t n = 0; n < node.results.size(); ++n)
        sources_.stored[node.results[n]] = readable(node.operands[n]);
    } else if (const auto* relocate = node.as<Relocate>()) {
      write(node.operands[0],
            *(sources_.stored[node.results[0]] = temporary(graph_.types[node.results[0]], relocate->kind)));
    } else if (const auto* call = node.as<CustomCall>()) {
      lower_call(node, *call);
    } else if (const auto* communicate = node.as<Communicate>()) {
      lower_communication(node, *communicate);
    } else {
      const std::string name = node.op.visit([]<class T>(const T& op) {
        if constexpr (std::is_same_v<T, Elementwise>) return short_name(op.fn);
        else return std::string(T::name);
      });
      require(can_fuse(node, graph_) || node.is<Reduce, Scan, Dot, Scatter, Sort, Concatenate>(),
              "a per-device program has no {}", name);
      const std::vector<Stored> results = mapped(node.results, [&](Id id) { return define(id); });
      for (std::size_t n = 0; node.is<Scatter>() && n < results.size(); ++n) write(node.operands[n], results[n]);
      for (Stage& stage : stages_of(node, results, sources_, [&](const TensorType& type) { return temporary(type); }))
        add_stage(fmt::format("{} {}", name, results[0].type), std::move(stage));
    }
  }

  const Program& program_;
  const Graph& graph_;
  std::vector<bool> fused_;
  Sources sources_;
  std::unordered_map<Id, Stored> wanted_;
  Plan plan_;
  int64_t block_ = 0;
};

}  // namespace

std::vector<std::pair<int64_t, bool>> uses_of(const Item& item) {
  std::vector<std::pair<int64_t, bool>> uses;
  for_each_buffer(item.step, [&](int64_t buffer, bool writes) { uses.emplace_back(buffer, writes); });
  for (const Stage& stage : item.stages) {
    for (const Access& access : accesses(stage)) uses.emplace_back(access.buffer, access.writes);
  }
  return uses;
}

Plan make_stages(const Program& program, const ProcessorTraits& traits) { return Lowering(program, traits).run(); }

}  // namespace tessera::detail
