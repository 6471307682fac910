// torch's collectives in rondo's terms. Each function checks its arguments, and returns the steps of the call. Those
// get their tensors when they run, since a GPU's may by then have been replaced with copies on the host.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "channel.hpp"
#include "reduction.hpp"

namespace rondo_torch {

using steps = std::function<void(channel&, const tensor_list& inputs, const tensor_list& outputs)>;

struct group_shape {
  int rank, size;
};

namespace collectives {

using rondo_c::call_kind;

inline void require_length(std::size_t length, std::size_t wanted, const char* counted) {
  require(length == wanted, "the list has ", length, " entries for ", wanted, " ", counted);
}

inline void require_one(const tensor_list& tensors) {
  require(tensors.size() == 1, "this call takes one tensor a rank, not ", tensors.size());
}

inline void require_one_type(const tensor_list& inputs, const tensor_list& outputs) {
  require(!inputs.empty() || !outputs.empty(), "the list of tensors is empty");
  const at::ScalarType type = (inputs.empty() ? outputs : inputs)[0].scalar_type();
  for (const tensor_list* const list : {&inputs, &outputs})
    for (const at::Tensor& each : *list)
      require(each.scalar_type() == type, "the tensors must have one dtype, and have ", type, " and ", each.dtype());
}

// A list is joined into one buffer, in which the library sees no shapes. Axes of length 1 do not count.
inline void require_shape(at::TensorList listed, const at::Tensor& own) {
  const auto long_axes = [](const at::Tensor& tensor) {
    std::vector<std::int64_t> lengths = tensor.sizes().vec();
    std::erase(lengths, 1);
    return lengths;
  };
  for (const at::Tensor& each : listed)
    require(each.sizes() == own.sizes() || long_axes(each) == long_axes(own), "a tensor in the list has the shape ",
            each.sizes(), ", not ", own.sizes());
}

inline void require_copies(const tensor_list& tensors) {
  require_one_type(tensors, {});
  for (const at::Tensor& each : tensors)
    require(each.sizes() == tensors[0].sizes(), "a rank's tensors must have one shape, and have ", tensors[0].sizes(),
            " and ", each.sizes());
}

inline int root_of(std::int64_t root, group_shape group) {
  require(root >= 0 && root < group.size, "the root must be from 0 to ", group.size - 1, ", and is ", root);
  return static_cast<int>(root);
}

inline steps barrier() {
  return [](channel& to, const tensor_list&, const tensor_list&) { to.call({.kind = call_kind::barrier}); };
}

inline steps broadcast(const tensor_list& tensors, const c10d::BroadcastOptions& options, group_shape group) {
  require_copies(tensors);
  require(options.rootTensor >= 0 && options.rootTensor < std::ssize(tensors), "there is no tensor ",
          options.rootTensor);
  return [root = root_of(options.rootRank, group), first = static_cast<std::size_t>(options.rootTensor)](
             channel& to, const tensor_list&, const tensor_list& all) {
    const at::Tensor data = to.rank == root ? flat(all[first]) : room_for(all[first]);
    to.call({.kind = call_kind::broadcast, .out = buffer_of(data), .root = root});
    for (std::size_t i = 0; i < all.size(); ++i)
      if (to.rank != root || i != first) store(all[i], data);
  };
}

inline steps allreduce(const tensor_list& tensors, const c10d::ReduceOp& op, group_shape group) {
  require_copies(tensors);
  return [how = reduction{op, tensors[0], group.size * std::ssize(tensors)}](channel& to, const tensor_list&,
                                                                             const tensor_list& all) {
    const at::Tensor data = how.combined(all);
    to.call({.kind = call_kind::allreduce, .in = buffer_of(data), .out = buffer_of(data), .op = how.op()});
    const at::Tensor result = how.result(data);
    for (const at::Tensor& each : all) store(each, result);
  };
}

// The average of a tensor of any floating type. A second tensor, if there is one, is the residual.
inline steps compressed_average(const tensor_list& tensors, rondo_codec codec) {
  require(tensors[0].is_floating_point(), "only floating-point tensors can be compressed, not ", tensors[0].dtype());
  require(tensors.size() == 1 || (tensors[1].scalar_type() == at::kFloat && is_flat(tensors[1])),
          "the residual must be a contiguous tensor of float32");
  return [codec](channel& to, const tensor_list&, const tensor_list& all) {
    const at::Tensor data = flat(all[0].to(at::kFloat));
    rondo_c::compression wanted{codec};
    if (all.size() > 1) wanted.residual = {all[1].data_ptr<float>(), static_cast<std::size_t>(all[1].numel())};
    to.call({.kind = call_kind::allreduce,
             .in = buffer_of(data),
             .out = buffer_of(data),
             .op = RONDO_AVG,
             .compressed = &wanted});
    store(all[0], data);
  };
}

// The ranks gather all indices, and then reduce the rows that any of them has. So the sums keep the canonical order.
inline steps sparse_allreduce(const tensor_list& tensors, const c10d::ReduceOp& op, group_shape group) {
  require_copies(tensors);
  const reduction how{op, tensors[0], group.size * std::ssize(tensors)};
  require(how.is_linear(), "sparse tensors of numbers take SUM, AVG or PREMUL_SUM");
  return [how](channel& to, const tensor_list&, const tensor_list& all) {
    at::Tensor own = all[0];
    for (const at::Tensor& each : at::TensorList{all}.slice(1)) own = own.add(each);
    own = own.coalesce();

    std::vector<std::int64_t> facts{own._nnz(), own.sparse_dim()};
    facts.insert(facts.end(), own.sizes().begin(), own.sizes().end());
    const at::Tensor own_facts = at::tensor(facts);
    const at::Tensor all_facts = at::empty({to.size, std::ssize(facts)}, at::kLong);
    to.call({.kind = call_kind::allgather, .in = buffer_of(own_facts), .out = buffer_of(all_facts)});
    count_list counts;
    for (int rank = 0; rank < to.size; ++rank) {
      if (!all_facts[rank].slice(0, 1).equal(all_facts[0].slice(0, 1)))
        throw library_error{
            RONDO_MISMATCH, "rondo: the ranks' sparse tensors differ in shape or in sparse_dim", {0, rank}};
      counts.push_back(static_cast<std::uint64_t>(all_facts[rank][0].item<std::int64_t>() * own.sparse_dim()));
    }

    const at::Tensor entries = all_facts.select(1, 0);
    const at::Tensor own_indices = flat(own._indices().t());
    const at::Tensor indices = at::empty({entries.sum().item<std::int64_t>(), own.sparse_dim()}, at::kLong);
    to.call({.kind = call_kind::allgatherv, .in = buffer_of(own_indices), .out = buffer_of(indices), .counts = counts});

    std::vector<std::int64_t> shape = own._values().sizes().vec();
    shape[0] = indices.size(0);
    const at::Tensor padded = at::zeros(shape, own._values().options());
    padded.narrow(0, entries.slice(0, 0, to.rank).sum().item<std::int64_t>(), own._nnz()).copy_(own._values());
    const at::Tensor merged = at::_sparse_coo_tensor_unsafe(indices.t(), padded, own.sizes(), own.options()).coalesce();

    at::Tensor rows = how.operand(merged._values());
    if (how.op() == RONDO_AVG && all.size() > 1) rows = rows.div(std::ssize(all));
    to.call({.kind = call_kind::allreduce, .in = buffer_of(rows), .out = buffer_of(rows), .op = how.op()});
    store(merged._values(), how.result(rows));
    for (const at::Tensor& each : all) each.copy_(merged);
  };
}

inline steps allreduce_each(const tensor_list& tensors, const c10d::ReduceOp& op, group_shape group) {
  std::vector<reduction> how;
  for (const at::Tensor& each : tensors) how.emplace_back(op, each, group.size);
  return [how = std::move(how)](channel& to, const tensor_list&, const tensor_list& all) {
    tensor_list data;
    for (std::size_t i = 0; i < all.size(); ++i) data.push_back(how[i].operand(all[i]));
    to.batch([&] {
      for (std::size_t i = 0; i < all.size(); ++i)
        to.call({.kind = call_kind::allreduce, .in = buffer_of(data[i]), .out = buffer_of(data[i]), .op = how[i].op()});
    });
    for (std::size_t i = 0; i < all.size(); ++i) store(all[i], how[i].result(data[i]));
  };
}

inline steps reduce(const tensor_list& tensors, const c10d::ReduceOptions& options, group_shape group) {
  require_one(tensors);
  return [how = reduction{options.reduceOp, tensors[0], group.size}, root = root_of(options.rootRank, group)](
             channel& to, const tensor_list&, const tensor_list& all) {
    const at::Tensor data = how.operand(all[0]);
    to.call({.kind = call_kind::reduce, .in = buffer_of(data), .out = buffer_of(data), .root = root, .op = how.op()});
    if (to.rank == root) store(all[0], how.result(data));
  };
}

// The outputs are one or more lists, each with every rank's inputs in turn. They need not be of one length.
inline steps allgather(const tensor_list& inputs, const tensor_list& outputs, std::size_t lists, group_shape group) {
  require(!inputs.empty() && lists != 0, "the list of tensors is empty");
  require_one_type(inputs, outputs);
  const std::size_t each = inputs.size();
  const std::size_t length = each * static_cast<std::size_t>(group.size);
  require_length(outputs.size(), lists * length, each == 1 ? "ranks" : "inputs of all ranks");
  for (std::size_t i = 0; i < each; ++i)
    require_shape(outputs[(static_cast<std::size_t>(group.rank) * each) + i], inputs[i]);
  for (std::size_t i = length; i < outputs.size(); ++i) require_shape(outputs[i], outputs[i % length]);
  count_list counts(static_cast<std::size_t>(group.size));
  for (std::size_t i = 0; i < length; ++i) counts[i / each] += static_cast<std::uint64_t>(outputs[i].numel());
  return [counts = std::move(counts), length](channel& to, const tensor_list& in, const tensor_list& out) {
    const at::Tensor own = joined(in);
    const at::Tensor all = room_for_all({out.data(), length});
    to.call({.kind = call_kind::allgatherv, .in = buffer_of(own), .out = buffer_of(all), .counts = counts});
    for (std::size_t first = 0; first < out.size(); first += length) store_all({&out[first], length}, all);
  };
}

// Makes one call for each input and its output, as a batch if there are several.
void call_for_each(channel& to, const tensor_list& in, const tensor_list& out, auto describe) {
  const auto add = [&] {
    for (std::size_t i = 0; i < in.size(); ++i) {
      rondo_c::call_args args = describe(i);
      args.in = buffer_of(in[i]);
      args.out = buffer_of(out[i]);
      to.call(args);
    }
  };
  if (in.size() == 1) return add();
  to.batch(add);
}

// The input itself, unless it overlaps the output other than as rondo's in-place form allows.
inline at::Tensor apart_from(const at::Tensor& input, const at::Tensor& output, std::ptrdiff_t allowed_offset) {
  const auto in = reinterpret_cast<std::intptr_t>(input.data_ptr());
  const auto out = reinterpret_cast<std::intptr_t>(output.data_ptr());
  const bool overlaps =
      in < out + static_cast<std::intptr_t>(output.nbytes()) && out < in + static_cast<std::intptr_t>(input.nbytes());
  return overlaps && in - out != allowed_offset ? input.clone() : input;
}

inline std::ptrdiff_t offset_of(const at::Tensor& share, int rank) {
  return static_cast<std::ptrdiff_t>(share.nbytes()) * rank;
}

inline steps allgather_each(const tensor_list& inputs, const tensor_list& outputs) {
  require_length(outputs.size(), inputs.size(), "inputs");
  return [](channel& to, const tensor_list& in, const tensor_list& out) {
    tensor_list sent;
    tensor_list gathered;
    for (std::size_t i = 0; i < in.size(); ++i) {
      gathered.push_back(room_for(out[i]));
      sent.push_back(apart_from(flat(in[i]), gathered[i], offset_of(in[i], to.rank)));
    }
    call_for_each(to, sent, gathered, [](std::size_t) { return rondo_c::call_args{.kind = call_kind::allgather}; });
    for (std::size_t i = 0; i < in.size(); ++i) store(out[i], gathered[i]);
  };
}

inline steps reduce_scatter_each(const tensor_list& inputs, const tensor_list& outputs, const c10d::ReduceOp& op,
                                 group_shape group) {
  require_length(outputs.size(), inputs.size(), "inputs");
  std::vector<reduction> how;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    require_one_type({inputs[i]}, {outputs[i]});
    how.emplace_back(op, inputs[i], group.size);
  }
  return [how = std::move(how)](channel& to, const tensor_list& in, const tensor_list& out) {
    tensor_list sent;
    tensor_list reduced;
    for (std::size_t i = 0; i < in.size(); ++i) {
      reduced.push_back(how[i].room_for_result(out[i]));
      sent.push_back(apart_from(how[i].operand(in[i]), reduced[i], -offset_of(reduced[i], to.rank)));
    }
    call_for_each(to, sent, reduced, [&](std::size_t i) {
      return rondo_c::call_args{.kind = call_kind::reduce_scatter, .op = how[i].op()};
    });
    for (std::size_t i = 0; i < in.size(); ++i) store(out[i], how[i].result(reduced[i]));
  };
}

inline steps reduce_scatter(const tensor_list& inputs, const tensor_list& outputs, const c10d::ReduceOp& op,
                            group_shape group) {
  require_one(outputs);
  require_length(inputs.size(), static_cast<std::size_t>(group.size), "ranks");
  require_one_type(inputs, outputs);
  require_shape(inputs[static_cast<std::size_t>(group.rank)], outputs[0]);
  return [how = reduction{op, outputs[0], group.size}](channel& to, const tensor_list& in, const tensor_list& out) {
    const at::Tensor all = how.operand(joined(in));
    const at::Tensor own = how.room_for_result(out[0]);
    const count_list counts = counts_of(in);
    to.call({.kind = call_kind::reduce_scatterv,
             .in = buffer_of(all),
             .out = buffer_of(own),
             .op = how.op(),
             .counts = counts});
    store(out[0], how.result(own));
  };
}

// `shares` is the root's list, which is empty on the other ranks.
inline int check_rooted(const tensor_list& own, const tensor_list& shares, std::int64_t given_root, group_shape group) {
  const int root = root_of(given_root, group);
  require_one(own);
  if (group.rank != root) {
    require(shares.empty(), "only the root passes a list");
    return root;
  }
  require_length(shares.size(), static_cast<std::size_t>(group.size), "ranks");
  require_one_type(own, shares);
  require_shape(shares, own[0]);
  return root;
}

inline steps gather(const tensor_list& inputs, const tensor_list& outputs, std::int64_t given_root, group_shape group) {
  return [root = check_rooted(inputs, outputs, given_root, group)](channel& to, const tensor_list& in,
                                                                   const tensor_list& out) {
    const at::Tensor own = flat(in[0]);
    const at::Tensor all = to.rank == root ? room_for_all(out) : own;
    to.call({.kind = call_kind::gather, .in = buffer_of(own), .out = buffer_of(all), .root = root});
    store_all(out, all);
  };
}

inline steps scatter(const tensor_list& inputs, const tensor_list& outputs, std::int64_t given_root,
                     group_shape group) {
  return [root = check_rooted(outputs, inputs, given_root, group)](channel& to, const tensor_list& in,
                                                                   const tensor_list& out) {
    const at::Tensor own = room_for(out[0]);
    const at::Tensor all = to.rank == root ? joined(in) : own;
    to.call({.kind = call_kind::scatter, .in = buffer_of(all), .out = buffer_of(own), .root = root});
    store(out[0], own);
  };
}

inline steps alltoall(const tensor_list& inputs, const tensor_list& outputs, group_shape group) {
  require_length(inputs.size(), static_cast<std::size_t>(group.size), "ranks");
  require_length(outputs.size(), static_cast<std::size_t>(group.size), "ranks");
  require_one_type(inputs, outputs);
  require_shape(outputs[static_cast<std::size_t>(group.rank)], inputs[static_cast<std::size_t>(group.rank)]);
  return [](channel& to, const tensor_list& in, const tensor_list& out) {
    const at::Tensor sent = joined(in);
    const at::Tensor received = room_for_all(out);
    const count_list counts = counts_of(in);
    const count_list out_counts = counts_of(out);
    to.call({.kind = call_kind::alltoallv,
             .in = buffer_of(sent),
             .out = buffer_of(received),
             .counts = counts,
             .out_counts = out_counts});
    store_all(out, received);
  };
}

// The elements for each rank, from its number of rows. No numbers stand for equal shares.
inline count_list counts_in_rows(const at::Tensor& tensor, const std::vector<std::int64_t>& rows, group_shape group) {
  require(tensor.dim() != 0 && (!rows.empty() || tensor.size(0) % group.size == 0), "a tensor of the shape ",
          tensor.sizes(), " does not divide among ", group.size, " ranks");
  const std::int64_t row = c10::multiply_integers(tensor.sizes().slice(1));
  count_list counts;
  for (const std::int64_t each :
       rows.empty() ? std::vector(static_cast<std::size_t>(group.size), tensor.size(0) / group.size) : rows) {
    require(each >= 0 && each <= tensor.size(0), "a split size of ", each, " does not fit the shape ", tensor.sizes());
    counts.push_back(static_cast<std::uint64_t>(each * row));
  }
  return counts;
}

// Always an alltoallv, since one rank may pass split sizes where another passes none.
inline steps alltoall_rows(count_list counts, count_list out_counts) {
  return [counts = std::move(counts), out_counts = std::move(out_counts)](channel& to, const tensor_list& in,
                                                                          const tensor_list& out) {
    const at::Tensor received = room_for(out[0]);
    const at::Tensor sent = apart_from(flat(in[0]), received, counts == out_counts ? 0 : PTRDIFF_MAX);
    to.call({.kind = call_kind::alltoallv,
             .in = buffer_of(sent),
             .out = buffer_of(received),
             .counts = counts,
             .out_counts = out_counts});
    store(out[0], received);
  };
}

}  // namespace collectives
}  // namespace rondo_torch
