// A device backend on threads, for the sanitizers.
#include "backends.h"
#include "host_executor.h"
#include "launches.h"

namespace mmvoxel {
namespace device {

using Executor = HostExecutor<3>;
MMV_OPS(MMV_LAUNCH_ON_EXECUTOR)

int version() { return 0; }
const char* architectures() { return ""; }

}  // namespace device
}  // namespace mmvoxel
