// The device backend of a build without nvcc.
#include <stdexcept>

#include "backends.h"

namespace mmvoxel {
namespace device {

#define MMV_REFUSE(name, Args) \
  void name(mmv_context&, Args&) { throw std::runtime_error("built without CUDA"); }
MMV_OPS(MMV_REFUSE)

int version() { return 0; }
const char* architectures() { return ""; }

}  // namespace device
}  // namespace mmvoxel
