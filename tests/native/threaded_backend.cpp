// What the device backend on threads needs besides its ops.
#include "backends.h"

namespace mmvoxel {
namespace device {

int version() { return 0; }
const char* architectures() { return ""; }

}  // namespace device
}  // namespace mmvoxel
