// The calls that give their output its length, and the probes on which such a receive is built. They always block. Each
// is one call of calls.hpp, after an exchange of the lengths or a probe, if the ranks do not know them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <rondo/api/value_calls.hpp>
#include <rondo/core/error.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

template <class Container>
concept resizable = (owning_matrix<Container> && Container::IsVectorAtCompileTime != 0) ||
                    (buffer<Container> && !matrix_expression<Container> && requires(Container& c) { c.resize(0); });

template <resizable Container>
void resize(Container& container, std::uint64_t length) {
  container.resize(static_cast<decltype(container.size())>(length));
}

// A vector of `length` elements, which `fill` gets as a span.
template <class T>
std::vector<T> filled_vector(std::size_t length, auto fill) {
  if constexpr (std::same_as<T, bool>) {
    const auto flags = std::make_unique<bool[]>(length);  // NOLINT(*-avoid-c-arrays): std::vector<bool> holds bits
    fill(std::span{flags.get(), length});
    return std::vector<bool>(flags.get(), flags.get() + length);  // NOLINT(*-braced-init-list): that takes two bools
  } else {
    std::vector<T> result(length);
    fill(std::span{result});
    return result;
  }
}

// With its bases, it has all the calls.
template <class Self, class Device, class Result, bool Deferred>
class calls : public value_calls<Self, Device, Result, Deferred> {
  using base = value_calls<Self, Device, Result, Deferred>;
  using location = std::source_location;
  using count_vector = std::vector<std::size_t>;

 public:
  using base::allgather, base::allgatherv, base::alltoall, base::alltoallv, base::broadcast, base::gather,
      base::gatherv, base::recv, base::scatterv;

  // Outputs that are returned, as a vector. That of a gather is empty away from the root.

  template <class In>
  [[nodiscard]] auto allgather(const In& in, location where = location::current()) const {
    return returning(in, [&](const auto& own, auto fill, auto& /*counts*/) {
      fill(element_count(own) * this->ranks(), [&](auto out) { this->allgather(own, out, where); });
    });
  }

  template <class In>
  [[nodiscard]] auto gather(const In& in, int root, location where = location::current()) const {
    return returning(in, [&](const auto& own, auto fill, auto& /*counts*/) {
      fill(this->own_rank() == root ? element_count(own) * this->ranks() : 0,
           [&](auto out) { this->gather(own, out, root, where); });
    });
  }

  template <class In>
  [[nodiscard]] auto alltoall(const In& in, location where = location::current()) const {
    return returning(in, [&](const auto& own, auto fill, auto& /*counts*/) {
      fill(element_count(own), [&](auto out) { this->alltoall(own, out, where); });
    });
  }

  template <class In>
  [[nodiscard]] auto allgatherv(const In& in, location where = location::current()) const {
    return returning(in, sized_allgatherv(where));
  }

  template <class In>
  [[nodiscard]] auto gatherv(const In& in, int root, location where = location::current()) const {
    return returning(in, sized_gatherv(root, where));
  }

  template <class In, share_counts Counts>
  [[nodiscard]] auto alltoallv(const In& in, const Counts& counts, location where = location::current()) const {
    return returning(in, sized_alltoallv(counts, where));
  }

  // Outputs that size themselves. The uneven calls resize `out` if it can be; that of a gatherv only at the root.

  template <class In, data_argument Out>
  void allgatherv(const In& in, Out&& out, location where = location::current()) const {
    sizing<Out>(in, out, true, sized_allgatherv(where));
  }

  template <class In, class Out>
  void gatherv(const In& in, Out&& out, int root, location where = location::current()) const {
    sizing<Out>(in, out, this->own_rank() == root, sized_gatherv(root, where));
  }

  template <class In, share_counts Counts, data_argument Out>
  void alltoallv(const In& in, const Counts& in_counts, Out&& out, location where = location::current()) const {
    sizing<Out>(in, out, true, sized_alltoallv(in_counts, where));
  }

  // The same, and `counts` gets the count that came from each rank.

  template <class In, class Out, count_list Counts>
  void allgatherv(const In& in, Out&& out, resize_to_fit<Counts> counts, location where = location::current()) const {
    assign(counts.container, sizing<Out>(in, out, true, sized_allgatherv(where)));
  }

  template <class In, class Out, count_list Counts>
  void gatherv(const In& in, Out&& out, resize_to_fit<Counts> counts, int root,
               location where = location::current()) const {
    assign(counts.container, sizing<Out>(in, out, this->own_rank() == root, sized_gatherv(root, where)));
  }

  template <class In, share_counts InCounts, class Out, count_list Counts>
  void alltoallv(const In& in, const InCounts& in_counts, Out&& out, resize_to_fit<Counts> counts,
                 location where = location::current()) const {
    assign(counts.container, sizing<Out>(in, out, true, sized_alltoallv(in_counts, where)));
  }

  template <class In, class Container, share_counts Counts = no_counts>
  void scatterv(In&& in, resize_to_fit<Container> out, const Counts& counts, int root,
                location where = location::current()) const {
    sizing<Container&>(in, out.container, true, [&](const auto& all, auto fill, auto& /*counts*/) {
      std::size_t length = 0;
      this->template exchange_lengths<collective::scatter>(all, counts, {&length, 1}, root, where);
      fill(length, [&](auto& mine) { this->scatterv(all, mine, counts, root, where); });
    });
  }

  template <class Container>
  void broadcast(resize_to_fit<Container> data, int root, location where = location::current()) const {
    refuse_misuse<mistake_in_resizing<Container>, Container>();
    if constexpr (mistake_in_resizing<Container> == misuse::none) {
      const std::uint64_t length = broadcast(element_count(data.container), root, where);
      if (length != element_count(data.container)) resize(data.container, length);
      broadcast(data.container, root, where);
    }
  }

  template <class Container>
  void recv(resize_to_fit<Container> data, received& result, int from, int tag = 0,
            location where = location::current()) const {
    refuse_misuse<mistake_in_resizing<Container>, Container>();
    if constexpr (mistake_in_resizing<Container> == misuse::none) {
      result = probe(from, tag, where);
      if (result.source == no_rank) return;
      resize(data.container, result.bytes / sizeof(element_in<Container>));
      recv(data.container, result.source, result.tag, where);
    }
  }

  template <class Container>
  void recv(resize_to_fit<Container> data, int from, int tag = 0, location where = location::current()) const {
    received ignored;
    recv(data, ignored, from, tag, where);
  }

  // `T` is a single value, or a container, which gets the message's length.
  template <class T>
  [[nodiscard]] T recv(int from, int tag = 0, location where = location::current()) const {
    T result{};
    if constexpr (resizable<T> && !fixed_array<T>) {
      recv(resize_to_fit{result}, from, tag, where);
    } else if constexpr (constexpr misuse found =
                             mistake_on_host<T, misuse_if(!value_argument<T>, misuse::unknown_shape)>;
                         found != misuse::none) {
      refuse_misuse<found, T>();
    } else {
      recv(result, from, tag, where);
    }
    return result;
  }

  // Probes. They report the message that a receive from `from` with `tag` would take, and leave it where it is.

  [[nodiscard]] received probe(int from = any_rank, int tag = any_tag, location where = location::current()) const {
    return find_message(receive_kind::probe, from, tag, where);
  }

  // It does not wait.
  [[nodiscard]] std::optional<received> try_probe(int from = any_rank, int tag = any_tag,
                                                  location where = location::current()) const {
    const received found = find_message(receive_kind::try_probe, from, tag, where);
    return found.source != no_rank ? std::optional{found} : std::nullopt;
  }

 private:
  friend Self;
  calls() = default;

  static std::size_t element_count(const auto& data) { return view_of(data).count; }
  static std::size_t total_of(const count_vector& counts) { return std::reduce(counts.begin(), counts.end()); }

  template <class Counts>
  static void assign(Counts& to, const count_vector& counts) {
    using count = std::ranges::range_value_t<Counts>;
    to.clear();
    for (const std::size_t each : counts) {
      if (!std::in_range<count>(each))
        fail(errc::invalid_argument, "a count of ", each, " does not fit the counts' type");
      to.push_back(static_cast<count>(each));
    }
  }

  template <class In, misuse... Found>
  static constexpr misuse mistake_on_host = base::template mistake_on_host<In, Found...>;

  template <class Container>
  static constexpr misuse mistake_in_resizing =
      mistake_on_host<Container, misuse_if(!resizable<Container>, misuse::not_resizable)>;

  // These two call `call(in, fill, counts)`. That calls `fill(length, action)`, which gives `action` an output of that
  // length, and stores the counts that have arrived.
  template <class In>
  [[nodiscard]] std::vector<element_in<const In>> returning(const In& in, auto call) const {
    std::vector<element_in<const In>> result;
    if constexpr (mistake_on_host<In> != misuse::none) {
      refuse_misuse<mistake_on_host<In>, In>();
    } else {
      count_vector unused;
      call(
          in, [&](std::size_t length, auto action) { result = filled_vector<element_in<const In>>(length, action); },
          unused);
    }
    return result;
  }

  // The result goes to a new container if `out` also holds the input, which resizing would destroy.
  template <class Out, class In>
  count_vector sizing(const In& in, Out& out, bool has_output, auto call) const {
    using container = std::remove_reference_t<Out>;
    constexpr misuse found = mistake_on_host<In, misuse_of_output<Out>(), misuse_of_pair<In, Out>()>;
    count_vector counts;
    if constexpr (is_resize_to_fit<std::remove_cv_t<container>>) {
      counts = sizing<decltype(out.container)>(in, out.container, has_output, call);
    } else if constexpr (found != misuse::none) {
      refuse_misuse<found, In, Out>();
    } else {
      const auto fill = [&](std::size_t length, auto action) {
        if constexpr (resizable<container> && !fixed_array<container>) {
          const bool holds_input = strided_buffer<In> || overlap(view_of(in), view_of(out)) ||
                                   static_cast<const void*>(std::addressof(in)) == std::addressof(out);
          if (has_output && holds_input) {
            container separate;
            resize(separate, length);
            action(separate);
            out = std::move(separate);
            return;
          }
          if (has_output) resize(out, length);
        }
        action(out);
      };
      call(in, fill, counts);
    }
    return counts;
  }

  [[nodiscard]] auto sized_allgatherv(location where) const {
    return [this, where](const auto& in, auto fill, auto& counts) {
      counts = this->allgather(element_count(in), where);
      fill(total_of(counts), [&](auto&& out) { this->allgatherv(in, out, counts, where); });
    };
  }

  [[nodiscard]] auto sized_gatherv(int root, location where) const {
    return [this, root, where](const auto& in, auto fill, auto& counts) {
      counts = this->gather(element_count(in), root, where);
      fill(total_of(counts), [&](auto&& out) { this->gatherv(in, out, counts, root, where); });
    };
  }

  [[nodiscard]] auto sized_alltoallv(const auto& in_counts, location where) const {
    return [this, &in_counts, where](const auto& in, auto fill, auto& counts) {
      counts.resize(this->ranks());
      this->template exchange_lengths<collective::alltoall>(in, in_counts, std::span{counts}, 0, where);
      fill(total_of(counts), [&](auto&& out) { this->alltoallv(in, in_counts, out, counts, where); });
    };
  }

  // Sends each rank its count. Bad counts are refused first, since the receivers would allocate memory for them.
  template <collective Kind>
  void exchange_lengths(const auto& in, const auto& counts, std::span<std::size_t> arrived, int root,
                        location where) const {
    const share_list shares{counts};
    count_vector lengths(shares.ranks());
    for (std::size_t rank = 0; rank < lengths.size(); ++rank) lengths[rank] = shares.length(rank);
    arguments args{.in = view_of(lengths), .out = view_of(arrived), .root = root};
    if (traits_of(Kind).reads(this->own_rank() == root)) {
      args.found = shares.found;
      if (lengths.size() != this->ranks())
        args.found = {"there are # counts for # ranks", lengths.size(), this->ranks()};
      if (!args.found && shares.longest > element_count(in))
        args.found = {"a count of # exceeds the input's # elements", shares.longest, element_count(in)};
    }
    this->template issue_now<Kind>(args, where);
  }

  [[nodiscard]] received find_message(receive_kind kind, int from, int tag, location where) const {
    received found;
    refuse_misuse<base::template mistake<misuse::none>, Self>();
    if constexpr (!Deferred) this->receive_now({false, base::nothing, from, tag, where, &found, kind});
    return found;
  }
};

}  // namespace rondo::detail
