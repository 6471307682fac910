"""Each misuse is one error, whose line gives the reason."""

import re

import pytest
from compiling import WITH_GPU, complaints

EIGEN = "-isystem/usr/include/eigen3"
PRELUDE = """
#include <Eigen/Core>
#include <complex>
#include <deque>
#include <rondo/gpu_api.hpp>
extern rondo::communicator world;
extern rondo::gpu_communicator gpus;
template <class T> std::vector<T> data;
template <class T> const std::vector<T> fixed;
template <class T> rondo::accumulator<T> parts{0, 1};
struct point { int x, y; };
struct wide { int bits; };
template <> struct rondo::element_traits<wide> { using type = rondo::float16; };
"""

# A compiler complains only once of the same types, so each has its own.
MISUSES = {
    "world.allreduce(fixed<float>)": "an output buffer cannot be const",
    "world.broadcast(std::span<const char>{}, 0)": "an output buffer cannot be const",
    "world.recv(fixed<short>, 0)": "an output buffer cannot be const",
    "world.broadcast(rondo::dynamic::const_span{nullptr, 0, 1}, 0)": "an output buffer cannot be const",
    "world.allreduce(std::vector<double>(3))": "an output buffer cannot be an owning temporary",
    "auto r = world.async().send(std::vector<int>(3), 0)": "planned call cannot be an owning temporary",
    "world.batch().allgather(std::vector<long>(3), data<long>)": "planned call cannot be an owning temporary",
    "auto x = world.async().allreduce(3.5)": "a call that returns a value must block",
    "auto x = world.batch().broadcast(7, 0)": "a call that returns a value must block",
    "world.allreduce(data<float>, data<double>)": "input and output must have the same element type",
    "world.allgather(data<int>, data<unsigned>)": "input and output must have the same element type",
    "world.allreduce(data<int>, rondo::avg)": "avg is not defined for integers",
    "auto n = world.allreduce(3UL, rondo::avg)": "avg is not defined for integers",
    "gpus.allreduce(data<short>, rondo::avg)": "avg is not defined for integers",
    "world.allreduce(data<float>, rondo::bit_or)": "bitwise operators need integer elements",
    "auto x = rondo::fold(data<rondo::bfloat16>, rondo::bit_xor)": "bitwise operators need integer elements",
    "world.allreduce(data<std::complex<float>>, rondo::min)": "complex numbers have no min or max",
    "world.allreduce(data<point>)": "built-in operators need a number",
    "auto all = world.allreduce(true)": "bool takes bit_and",
    "auto both = world.allreduce(std::pair{1.0, 2})": "a pair takes min and max",
    "world.allreduce(data<std::array<long, 3>>, rondo::avg)": "avg is not defined for integers",
    "world.allreduce(data<long double>.data(), 9)": "pass std::span{pointer, count}",
    "double x; world.broadcast(&x, 1, 0)": "pass std::span{pointer, count}",
    "world.send(data<int>.begin(), 3, 0)": "pass std::span{pointer, count}",
    "world.send(std::ref(data<int>), 0)": "pass std::span{pointer, count}",
    "auto m = world.recv<Eigen::MatrixXf>(0)": "a message has no shape",
    "Eigen::Matrix2d a; world.sendrecv(a.transpose(), 0, a, 0)": "both row-major or both column-major",
    "world.broadcast(data<bool>, 0)": "use std::vector<std::uint8_t>",
    "std::deque<int> d; world.send(d, 0)": "a buffer must be contiguous",
    "world.reduce(data<int>, data<int>, rondo::max, 0)": "the root comes before the operator",
    "auto x = world.exscan(1, rondo::max)": "say what rank 0 gets",
    "auto all = world.async().allgatherv(data<int>)": "a call that returns a value must block",
    "auto found = world.batch().probe()": "a call that returns a value must block",
    "world.allreduce(rondo::resize_to_fit{data<int>})": "resize_to_fit is for a blocking broadcast",
    "std::span<int> s; world.recv(rondo::resize_to_fit{s}, 0)": "has resize",
    "gpus.compressed(rondo::codec::int8).allreduce(data<float>)": "only calls on host memory can be compressed",
    "gpus.send(1, 0)": "this form is for host memory",
    "gpus.send(rondo::strided{data<int>.data(), 2, 2}, 0)": "this form is for host memory",
    "auto all = gpus.allgatherv(data<int>)": "this form is for host memory",
    "Eigen::MatrixXd m; world.send(m + m, 0)": "an Eigen expression has no memory",
    "world.allreduce(Eigen::VectorXf{})": "an output buffer cannot be an owning temporary",
    "Eigen::Matrix3d a; Eigen::Matrix3d b; world.allreduce(a.transpose(), b)": "both row-major or both column-major",
    "world.allreduce(data<wide>)": "element_traits must name a type of the same size",
    "world.allreduce(data<float>, [](float x) { return x; })": "an operator takes two elements and returns one",
    "gpus.allreduce(data<float>, std::minus{})": "a buffer on a GPU takes only the built-in operators",
    "world.allreduce(rondo::dynamic::span{nullptr, 0, 1}, std::plus{})": "a dynamic span takes a built-in operator",
    "world.allreduce(parts<float>, data<float>, rondo::max)": "an accumulator takes only sum and avg",
    "world.allreduce(parts<double>, data<float>)": "input and output must have the same element type",
    "parts<int>.add(data<long>)": "a part must have the accumulator's element type",
    "auto x = gpus.sum(data<float>, 0, 1)": "sum and dot take arrays in host memory",
    "auto x = world.sum(data<int>, 0, 1)": "sum and dot take float or double elements",
    "world.broadcast(data<std::string>, 0)": "elements must be trivially copyable",
    "auto p = world.broadcast(data<float>.data(), 0)": "a pointer or view means nothing on another rank",
    "world.broadcast(data<std::string_view>, 0)": "a pointer or view means nothing on another rank",
}


@pytest.mark.parametrize(("compiler", "unlimited"), [("g++", "-fmax-errors=0"), ("clang++-19", "-ferror-limit=0")])
def test_misuse_fails_to_compile_with_its_reason_and_nothing_else(compiler, unlimited):
    functions = "".join(f"void misuse_{number}() {{ {code}; }}\n" for number, code in enumerate(MISUSES))
    errors = re.findall(r"error: .*", complaints(compiler, PRELUDE + functions, [*WITH_GPU, EIGEN, unlimited]))
    for reason in MISUSES.values():
        found = [error for error in errors if re.search(f"rondo: .*{re.escape(reason)}", error)]
        assert found, reason
        errors.remove(found[0])
    assert not errors


def test_discarding_the_result_of_a_single_value_says_what_to_write():
    code = "#include <rondo/api.hpp>\nvoid f(rondo::communicator& w, int x) { w.broadcast(x, 0); w.allreduce(x); }"
    said = complaints("g++", code, [*WITH_GPU, "-Werror"])
    assert "write x = world.broadcast(x, root)" in said and "write x = world.allreduce(x)" in said
