// torch's operators in terms of rondo's, with the steps before and after that some of them need.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "tensors.hpp"

namespace rondo_torch {

class reduction {
 public:
  // `terms` is how many tensors are combined, over all ranks.
  reduction(const c10d::ReduceOp& op, const at::Tensor& sample, std::int64_t terms)
      : kind_{op.op_},
        terms_{terms},
        is_boolean_{sample.scalar_type() == at::kBool},
        averages_integers_{kind_ == op_type::AVG && at::isIntegralType(sample.scalar_type(), true)} {
    require(kind_ <= op_type::PREMUL_SUM, "the operator is unknown");
    require(!is_boolean_ || kind_ != op_type::AVG, "bool tensors have no average; convert them first");
    if (kind_ != op_type::PREMUL_SUM) return;
    const auto* const given = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
    require(given != nullptr, "PREMUL_SUM needs a factor");
    factor_ = given->tensor_factor.defined() ? given->tensor_factor.detach().reshape({})
                                             : at::scalar_tensor(given->double_factor, at::kDouble);
    if (!at::isIntegralType(sample.scalar_type(), true)) return;
    require(factor_.frac().item<double>() == 0, "PREMUL_SUM of integers needs a whole number as its factor");
    factor_ = factor_.to(sample.scalar_type());
  }

  // A sum of bools is their logical or, so that 256 trues are not false.
  [[nodiscard]] rondo_op op() const {
    switch (kind_) {
      case op_type::AVG: return averages_integers_ ? RONDO_SUM : RONDO_AVG;
      case op_type::PRODUCT: return RONDO_PROD;
      case op_type::MIN: return RONDO_MIN;
      case op_type::MAX: return RONDO_MAX;
      case op_type::BAND: return RONDO_BIT_AND;
      case op_type::BOR: return RONDO_BIT_OR;
      case op_type::BXOR: return RONDO_BIT_XOR;
      default: return is_boolean_ ? RONDO_MAX : RONDO_SUM;
    }
  }

  [[nodiscard]] bool is_linear() const { return op() == RONDO_SUM || op() == RONDO_AVG; }

  // What rondo reduces in place of a tensor. Integers are summed in 64 bits, so that narrow ones do not wrap.
  [[nodiscard]] at::Tensor operand(const at::Tensor& tensor) const {
    if (averages_integers_) return flat(tensor.to(at::kLong));
    if (!factor_.defined()) return flat(tensor);
    return flat(tensor.mul(factor_.is_cpu() ? factor_ : factor_.to(tensor.device())).to(tensor.scalar_type()));
  }

  // The operand for several tensors of one rank.
  [[nodiscard]] at::Tensor combined(at::TensorList tensors) const {
    at::Tensor total = operand(tensors[0]);
    if (tensors.size() == 1) return total;
    for (const at::Tensor& each : tensors.slice(1)) total = combine(total, operand(each));
    return flat(op() == RONDO_AVG ? total.div(static_cast<std::int64_t>(tensors.size())) : total);
  }

  [[nodiscard]] at::Tensor room_for_result(const at::Tensor& target) const {
    return averages_integers_ ? at::empty(target.sizes(), target.options().dtype(at::kLong)) : room_for(target);
  }

  // The average of integers is rounded towards zero, as with NCCL.
  [[nodiscard]] at::Tensor result(const at::Tensor& reduced) const {
    return averages_integers_ ? reduced.div(terms_, "trunc") : reduced;
  }

 private:
  using op_type = c10d::ReduceOp::RedOpType;

  [[nodiscard]] at::Tensor combine(const at::Tensor& a, const at::Tensor& b) const {
    switch (op()) {
      case RONDO_PROD: return a.mul(b);
      case RONDO_MIN: return a.minimum(b);
      case RONDO_MAX: return a.maximum(b);
      case RONDO_BIT_AND: return a.bitwise_and(b);
      case RONDO_BIT_OR: return a.bitwise_or(b);
      case RONDO_BIT_XOR: return a.bitwise_xor(b);
      default: return a.add(b);
    }
  }

  op_type kind_;
  std::int64_t terms_;
  bool is_boolean_, averages_integers_;
  at::Tensor factor_;  // of PREMUL_SUM
};

}  // namespace rondo_torch
