#pragma once

#include <set>

#include <tessera/ir/builder.hpp>
#include <tessera/ir/program.hpp>

namespace tessera::detail {

/// At the end of its scope, gives a variable the value that it has now.
template <class T>
class Restored {
public:
  explicit Restored(T& variable) : variable_(variable), before_(variable) {}
  Restored(const Restored&) = delete;
  Restored& operator=(const Restored&) = delete;
  ~Restored() { variable_ = std::move(before_); }

private:
  T& variable_;
  T before_;
};

/// A graph under construction. A call that throws leaves it usable.
class Draft : public std::enable_shared_from_this<Draft> {
public:
  Program program;
  Location location;                   ///< Given to new nodes.
  bool follows_callers = true;         ///< Whether each call of a public function sets `location`.
  bool in_call = false;                ///< Of a public function, whose caller has `location`.
  std::vector<const Manual*> manuals;  ///< The manual regions that are open.
  std::unordered_map<Id, Axes> along;  ///< The manual axes of each result of a collective or of `axis_index`.
  std::set<std::string> parameter_names;
  int64_t groups = 0;  ///< Of shardings, so far.

  Draft() { open_.emplace_back(); }

  const TensorType& type(Id id) const { return program.graph.types[id]; }
  std::size_t depth() const { return open_.size() - 1; }
  std::size_t depth_of(Id id) const { return homes_[id].depth; }
  /// Whether new nodes come after the value, in its region or one inside that.
  bool in_scope(Id id) const {
    return homes_[id].depth <= current_ && open_[homes_[id].depth].serial == homes_[id].serial;
  }

  Value parameter(const TensorType& type) {
    open_[0].region.parameters.push_back(define(type, 0));
    return value(open_[0].region.parameters.back());
  }

  /// Changes the type of a region's parameter that nothing has used yet.
  void retype(Id parameter, const TensorType& type) { program.graph.types[parameter] = type; }

  TESSERA_DEFERRED Values add(const Op& op, const Values& operands, std::vector<Region> regions = {});

  /// Records what `body` does with parameters of `types`. Only an open region may use the values around it.
  enum class Scope : std::uint8_t { open, closed };
  TESSERA_DEFERRED Region region(const Types& types, const Body& body, Scope scope);

  /// Runs `action` with new nodes going to the open region at `depth`, in front of the op that is being built there.
  template <class Action>
  auto at_depth(std::size_t depth, Action action) {
    const Restored before(current_);
    current_ = depth;
    return action();
  }
  std::size_t current_depth() const { return current_; }
  /// Whether new nodes go to a closed region.
  bool in_combiner() const { return open_[current_].scope == Scope::closed; }

  /// The node that makes a value, until the next one is added; null for a parameter, or if `extend` made it. Requires:
  /// it is in scope.
  const Node* producer(Id id) const {
    const Home& home = homes_[id];
    return home.node < 0 ? nullptr : &open_[home.depth].region.nodes[home.node];
  }

  /// Orders the values that are in scope as their producers run.
  std::pair<std::size_t, int64_t> place_of(Id id) const { return {homes_[id].depth, homes_[id].node}; }
  /// That of the next value.
  Id next_id() const { return static_cast<Id>(homes_.size()); }
  /// How many nodes have been added to the present region.
  std::size_t node_count() const { return open_[current_].region.nodes.size(); }

  /// Replaces the node that makes `id` by the last one that `make` adds, which has the same results and then more.
  /// Returns those. Requires: the other nodes that `make` adds use no earlier value.
  TESSERA_DEFERRED Values extend(Id id, const std::function<Values()>& make);

  /// The op that makes `x` and its operands, if that is a `T`.
  template <class T>
  std::pair<const T*, Values> definition(const Value& x) {
    const Node* node = producer(x.id());
    if (node == nullptr || !node->is<T>()) return {};
    return {node->as<T>(), values(node->operands)};
  }

  /// The value of a constant scalar.
  std::optional<Bits> scalar(Id id) const {
    const auto found = scalars_.find(id);
    return found == scalars_.end() ? std::nullopt : std::optional(found->second);
  }

  /// The graph so far, which returns `results`. With `Keep::no` the draft is not used again.
  enum class Keep : std::uint8_t { yes, no };
  Graph graph(const Values& results, Keep keep) {
    require(depth() == 0, "a computation cannot be built inside one of its regions");
    open_[0].region.results = uses(results);
    if (keep == Keep::yes) return {program.graph.types, finished(open_[0])};
    return {std::move(program.graph.types), finished(std::move(open_[0]))};
  }

  Value value(Id id) { return {shared_from_this(), id}; }
  Values values(const Ids& ids) {
    return mapped(ids, [&](Id id) { return value(id); });
  }

private:
  struct Open {
    Region region{};
    int64_t serial = 0;
    Scope scope = Scope::open;
    std::size_t parent = 0;
    std::vector<Node> preamble{};  ///< What extended nodes need. It goes in front, and so moves no node until then.
  };
  static Region finished(Open open) {
    open.region.nodes.insert(open.region.nodes.begin(), open.preamble.begin(), open.preamble.end());
    return std::move(open.region);
  }
  struct ByShape {
    bool operator()(const TensorType& a, const TensorType& b) const {
      return a.dtype() != b.dtype() ? a.dtype() < b.dtype() : a.shape() < b.shape();
    }
  };
  struct Home {
    std::size_t depth;
    int64_t serial;
    int64_t node = -1;  ///< Its producer's place in that region.
  };

  Id define(const TensorType& type, std::size_t depth) {
    program.graph.types.push_back(*distinct_types_.insert(type).first);
    homes_.push_back({depth, open_[depth].serial});
    return static_cast<Id>(homes_.size() - 1);
  }

  Ids uses(const Values& values) {
    return mapped(values, [&](const Value& used) {
      require(&used.draft() == this, "a value of {} comes from another Builder", used.draft().type(used.id()));
      require(in_scope(used.id()), "a value of {} is used outside the region that made it", type(used.id()));
      if (depth_of(used.id()) == current_ || !in_combiner()) return used.id();
      const std::optional<Bits> bits = scalar(used.id());
      if (!bits)
        throw Unsupported("a combiner or comparator uses a value of {} from outside; pass it as an operand",
                          used.type());
      return add(Constant::scalar(used.dtype(), *bits), {})[0].id();
    });
  }

  std::set<TensorType, ByShape> distinct_types_;  ///< Equal types share their shape, for the reason that NodeIds gives.
  std::vector<Open> open_;
  std::vector<Home> homes_;
  std::unordered_map<Id, Bits> scalars_;
  std::size_t current_ = 0;
  int64_t serials_ = 0;
  int64_t nodes_ = 0;
};

/// Adds an op with one result to the builder of its operands.
inline Value emit(const Op& op, const Values& operands) { return operands.at(0).draft().add(op, operands)[0]; }

inline Types types_of(const Values& values) { return mapped(values, &Value::type); }

/// `dim`, or for a negative one `rank + dim`.
inline int64_t wrapped(int64_t dim, const Value& value) {
  require(dim >= -value.rank() && dim < value.rank(), "{} has no dimension {}", value.type(), dim);
  return dim < 0 ? dim + value.rank() : dim;
}
inline Dims wrapped(const Dims& dims, const Value& value) {
  return mapped(dims, [&](int64_t dim) { return wrapped(dim, value); });
}

}  // namespace tessera::detail
