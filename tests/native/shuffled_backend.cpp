// What the Python tests read and set of the emulated GPU.
#include "host_executor.h"

extern "C" {
MMV_EXPORT int mmv_device_waits() { return int(mmvoxel::device_waits); }
MMV_EXPORT int mmv_device_launches() { return int(mmvoxel::device_launches); }
MMV_EXPORT int mmv_device_mmas() { return int(mmvoxel::emulator::mma_count()); }
MMV_EXPORT void mmv_capture(int starts) {
  if ((mmvoxel::is_capturing = starts)) mmvoxel::captured.clear();
}
MMV_EXPORT void mmv_replay() {
  for (const auto& launch : mmvoxel::captured) launch();
}
MMV_EXPORT void mmv_emulate(int multiprocessors, int tensor_cores) {
  mmvoxel::device_multiprocessors = multiprocessors;
  mmvoxel::emulator::settings.tensor_cores = tensor_cores;
}
}
