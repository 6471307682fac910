// For a build without a GPU's compiler.
#include <stdexcept>

#include "sweep.hpp"

int bench::sweep_gpu(const rondo::job& /*job*/, const rondo::options& /*options*/, const flags& /*config*/) {
  throw std::invalid_argument{"this build has no GPU code; configure it with -DRONDO_GPU=cuda or hip"};
}
