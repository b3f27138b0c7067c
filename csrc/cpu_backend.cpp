// The ops that share their launch sequence with CUDA. The others have files of their own.
#include "backends.h"
#include "launches.h"
#include "runtime/cpu/executor.h"

namespace mmvoxel {
namespace cpu {

MMV_SHARED_OPS(MMV_LAUNCH_ON_EXECUTOR)

}  // namespace cpu
}  // namespace mmvoxel
