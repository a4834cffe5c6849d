#pragma once

#include <tessera/ir/gradient.hpp>
#include <tessera/ir/gradients/control.hpp>
#include <tessera/ir/gradients/distribution.hpp>
#include <tessera/ir/gradients/fourier.hpp>
#include <tessera/ir/gradients/linear_algebra.hpp>
#include <tessera/ir/gradients/marks.hpp>
#include <tessera/ir/gradients/reductions.hpp>

namespace tessera {
namespace detail {

inline void require_floats_in_scope(std::string_view role, const Values& values, const Draft& draft) {
  for (std::size_t n = 0; n < values.size(); ++n) {
    const Value& x = values[n];
    require(&x.draft() == &draft, "{} {} of a gradient comes from another Builder", role, n);
    require(draft.in_scope(x.id()), "{} {} of a gradient is used outside the region that made it", role, n);
    require(is_inexact(x.dtype()), "{} {} of a gradient is {}, and only floats have gradients", role, n, x.type());
  }
}

/// A builder that holds a copy of `program`, with its parameters and its results.
struct Rebuilt {
  explicit Rebuilt(const Program& program) : builder(program.name) {
    builder.locate({});
    for (Port port : program.parameters) {
      port.placement.donated = false;
      port.placement.aliases.reset();
      parameters.push_back(builder.parameter(port.name, port.type, port.placement));
    }
    Draft& draft = builder.draft();
    walk(program.graph.body, [&](const Node& node) {
      if (const auto* member = node.as<ShardingGroup>()) draft.groups = std::max(draft.groups, member->group + 1);
    });
    results = Replay(draft, program.graph).run(program.graph.body, parameters);
  }

  Builder builder;
  Values parameters;
  Values results;
};

template <int>
Values recomputed(const Input& first, const Branch& block) {
  return for_caller(first.caller, first.value, [&] {
    Draft& draft = first.value.draft();
    if (draft.in_combiner()) return block();
    return draft.add(Recompute{}, {}, {draft.region({}, [&](const Values&) { return block(); }, Draft::Scope::open)});
  });
}

}  // namespace detail

template <int>
Values vjp(const Values& outputs, const Values& cotangents, const Values& inputs, Caller caller) {
  return detail::for_caller(caller, detail::joined(outputs, inputs), [&]() -> Values {
    if (inputs.empty()) return {};
    const detail::Draft& draft = inputs[0].draft();
    detail::require_floats_in_scope("input", inputs, draft);
    detail::require_floats_in_scope("output", outputs, draft);
    detail::require_floats_in_scope("cotangent", cotangents, draft);
    detail::require(detail::types_of(cotangents) == detail::types_of(outputs),
                    "vjp needs cotangents with the types of the outputs, {}, not {}",
                    detail::list(detail::types_of(outputs)), detail::list(detail::types_of(cotangents)));
    detail::Totals totals;
    detail::pull_back(outputs, cotangents, inputs, std::ranges::min(detail::ids_of(inputs)), totals);
    return detail::mapped(inputs, [&](const Value& x) { return shard_like(totals.of(x), x); });
  });
}

template <int>
Values grad(const Value& loss, const Values& inputs, Caller caller) {
  return detail::for_caller(caller, loss, [&] {
    detail::require(loss.rank() == 0 && is_float(loss.dtype()), "grad needs a float scalar, not {}; sum it, or use vjp",
                    loss.type());
    return vjp({loss}, {loss.builder().full(loss.dtype(), 1)}, inputs);
  });
}

template <int>
NamedValues grad(const Value& loss, const NamedValues& inputs, Caller caller) {
  const Values gradients = grad(loss, detail::mapped(inputs, &NamedValues::value_type::second), caller);
  NamedValues named;
  for (const auto& [name, input] : inputs) named.emplace(name, gradients[named.size()]);
  return named;
}

template <int>
Computation gradient(const Computation& computation, const Dims& parameters) {
  const detail::Program& program = computation.program();
  const std::string all = detail::formatted("the gradient of '{}'", program.name);
  detail::require(!program.per_device, "{} must be taken before it is partitioned", all);
  detail::require(!program.results.empty(), "{} needs a result", all);
  const Port& loss = program.results[0];
  detail::require(loss.type.rank() == 0 && is_float(loss.type.dtype()),
                  "{} needs a float scalar as the first result, not {}", all, loss.type);
  std::set<std::int64_t> listed;
  for (const std::int64_t n : parameters) {
    detail::require(n >= 0 && n < std::ssize(program.parameters),
                    "{} is asked for parameter {}, but there are {}, from 0", all, n, program.parameters.size());
    detail::require(listed.insert(n).second, "{} is asked for parameter {} twice", all, n);
    const Port& port = program.parameters[n];
    detail::require(is_inexact(port.type.dtype()),
                    "{} is asked for parameter {}, '{}', which is {}; only floats have gradients", all, n, port.name,
                    port.type);
  }

  const detail::Rebuilt copy(program);
  const Values gradients = grad(copy.results[0], detail::pick(copy.parameters, parameters));
  std::vector<Result> results{{loss.name, copy.results[0], loss.placement}};
  for (std::size_t n = 0; n < parameters.size(); ++n) {
    const std::string& name = program.parameters[parameters[n]].name;
    results.emplace_back(name.empty() || name + "_gradient" == loss.name ? "" : name + "_gradient", gradients[n]);
  }
  detail::Program built = copy.builder.build(results).program();
  built.mesh = program.mesh;
  built.on_host = program.on_host;
  return Computation(std::move(built));
}

template <int>
Values with_gradient(const Values& results, const Values& inputs, const GradientRule& rule, Caller caller) {
  return detail::for_caller(caller, results, [&] {
    detail::require(!results.empty(), "with_gradient needs a result");
    detail::Draft& draft = results[0].draft();
    if (draft.in_combiner()) throw Unsupported("with_gradient cannot be used in a combiner or comparator");
    const auto body = [&](const Values& both) { return rule(detail::first_half(both), detail::second_half(both)); };
    const detail::Types types = detail::types_of(detail::joined(results, results));
    return draft.add(detail::OwnGradient{}, detail::joined(results, inputs),
                     {draft.region(types, body, detail::Draft::Scope::open)});
  });
}

}  // namespace tessera
