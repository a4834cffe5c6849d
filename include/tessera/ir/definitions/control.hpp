#pragma once

#include <tessera/ir/control.hpp>
#include <tessera/ir/loops.hpp>
#include <tessera/ir/primitives.hpp>

namespace tessera {
namespace detail {

/// A combiner runs on many elements at once, so it computes all its branches.
inline Values select_branch(const Value& index, const std::vector<Branch>& branches) {
  require(!branches.empty() && index.type() == TensorType(i32), "case needs an i32 scalar and a branch");
  Values chosen = branches.back()();
  for (int64_t n = 0; n + 1 < std::ssize(branches); ++n) {
    const Values own = branches[n]();
    require(types_of(own) == types_of(chosen), "the branches of case return {} and {}", list(types_of(own)),
            list(types_of(chosen)));
    for (std::size_t k = 0; k < own.size(); ++k) chosen[k] = select(equal(index, n), own[k], chosen[k]);
  }
  return chosen;
}

}  // namespace detail

template <int>
Values while_loop(const Values& state, const std::function<Value(const Values&)>& condition, const Body& body,
                  Caller caller) {
  return detail::for_caller(caller, state, [&] {
    detail::require(!state.empty(), "while needs a state");
    detail::Draft& draft = state[0].draft();
    const detail::Types types = detail::types_of(state);
    std::vector<detail::Region> regions;
    regions.push_back(
        draft.region(types, [&](const Values& now) { return Values{condition(now)}; }, detail::Draft::Scope::open));
    regions.push_back(draft.region(types, body, detail::Draft::Scope::open));
    return detail::add_loop(draft, state, std::move(regions));
  });
}

template <int>
Values for_loop(const Operand& count, const Values& state,
                const std::function<Values(const Value&, const Values&)>& body) {
  return detail::for_caller(count.caller(), state, [&] {
    detail::require(!state.empty(), "a loop needs a state");
    const Builder builder = state[0].builder();
    const detail::Number trips = std::max<detail::Number>(count.number(), 0);
    const DType counter = detail::counter_type(trips);
    const Value end =
        count.value() ? *count.value() : builder.full_of_bits(counter, detail::checked_bits(counter, trips));
    detail::require(end.rank() == 0 && is_integer(end.dtype()), "for_loop needs an integer scalar as its count, not {}",
                    end.type());
    const auto rest = [](const Values& all) { return Values(all.begin() + 1, all.end()); };
    return rest(while_loop(
        detail::joined({builder.full(end.dtype(), 0)}, state),
        [&](const Values& now) { return now[0] < Operand(end, count.caller()); },
        [&](const Values& now) { return detail::joined({now[0] + 1}, body(now[0], rest(now))); }));
  });
}

template <int>
Values switch_case(const Value& index, const std::vector<Branch>& branches, Caller caller) {
  return detail::for_caller(caller, index, [&] {
    detail::Draft& draft = index.draft();
    if (draft.in_combiner()) return detail::select_branch(index, branches);
    const auto record = [&](const Branch& branch) {
      return draft.region({}, [&](const Values&) { return branch(); }, detail::Draft::Scope::open);
    };
    return draft.add(detail::Case{}, {index}, detail::mapped(branches, record));
  });
}

template <int>
Values if_else(const Value& condition, const Branch& if_true, const Branch& if_false, Caller caller) {
  return detail::for_caller(caller, condition, [&] {
    detail::require(condition.type() == TensorType(i1), "if needs an i1 scalar, not {}", condition.type());
    return switch_case(convert(condition, i32), {if_false, if_true});
  });
}

template <int>
Values optimization_barrier(const Values& values, Caller caller) {
  return detail::for_caller(caller, values,
                            [&] { return values.empty() ? values : values[0].draft().add(detail::Barrier{}, values); });
}

template <int>
Values custom_call(const Builder& builder, std::string name, const Values& operands, std::vector<TensorType> results,
                   CustomCallOptions options, Caller caller) {
  return detail::for_caller(caller, builder, [&] {
    return builder.draft().add(detail::CustomCall{std::move(name), std::move(results), std::move(options)}, operands);
  });
}

}  // namespace tessera
