// The definition of the C interface's communicator handle.
#pragma once

#include <memory>
#include <optional>
#include <source_location>

#include "boundary.hpp"

// It is a communicator, or a view of one for calls on GPU memory.
struct rondo_communicator {
  explicit rondo_communicator(rondo::communicator joined)
      : owned{std::move(joined)},
        world{*owned},
        previous_ranks{std::make_shared<std::vector<int>>(world.previous_ranks())} {}
  rondo_communicator(const rondo_communicator& of, std::optional<void*> on_stream)
      : world{of.world}, previous_ranks{of.previous_ranks}, on_gpu{true}, stream{on_stream} {}

  std::optional<rondo::communicator> owned;
  rondo::communicator& world;
  std::shared_ptr<const std::vector<int>> previous_ranks;
  bool on_gpu = false;
  std::optional<void*> stream;
};

namespace rondo_c {

// A call with no `call_site` passes this, because a line of this wrapper in an error message would tell a C user
// nothing.
inline constexpr std::source_location no_location{};

auto& world_of(auto* handle) { return required(handle, "the communicator")->world; }

}  // namespace rondo_c
