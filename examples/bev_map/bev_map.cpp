// Runs the branch that `mmvoxel export --split` wrote, with no Python and no torch.
//
//   bev_map BRANCH CLOUD.bin MAP.bin [GPU]
//
// The cloud is float32 rows of the branch's columns, and the map is float32 (1, channels, Y, X).
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>

#include "voxel_layer.h"
#ifdef WITH_CUDA
#include <cuda_runtime.h>
#endif

namespace {

using Buffer = std::shared_ptr<void>;

void require(bool holds, const std::string& fault) {
  if (!holds) throw std::runtime_error(fault);
}

void check(int status) { require(status == MMV_OK, mmv_last_error()); }

#ifdef WITH_CUDA
void check_cuda(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }
#endif

Buffer allocate(int64_t device, size_t bytes) {
  void* memory = nullptr;
#ifdef WITH_CUDA
  if (device >= 0) {
    check_cuda(cudaSetDevice(int(device)));
    check_cuda(cudaMalloc(&memory, bytes));
    return {memory, cudaFree};
  }
#endif
  require(device < 0, "this was built without CUDA; run cmake with -DWITH_CUDA=ON");
  require(posix_memalign(&memory, 64, bytes + 1) == 0, "out of memory");
  return {memory, std::free};
}

// On a GPU, this also waits for the work on the default stream.
void copy([[maybe_unused]] int64_t device, void* to, const void* from, size_t bytes) {
#ifdef WITH_CUDA
  if (device >= 0) return check_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
#endif
  std::memcpy(to, from, bytes);
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  require(bool(file), "cannot read " + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

void run(const std::string& branch_path, const std::string& cloud_path, const std::string& map_path,
         int64_t device) {
  // Once: the weights, and the memory that every frame uses.
  mmv_context context{};
  context.device = device;
  context.threads = std::max(1u, std::thread::hardware_concurrency());
  context.max_simd = mmv_cpu_simd();
  const std::string file = read_file(branch_path);
  mmv_branch branch{};
  mmv_branch_create_args create{file.data(), int64_t(file.size()), &branch};
  check(mmv_branch_create(&context, &create));
  const std::unique_ptr<mmv_branch, void (*)(mmv_branch*)> owner(&branch, mmv_branch_destroy);
  require(branch.map_dtype == MMV_FLOAT32, branch_path + " does not give a float32 map");
  context.workspace_bytes = mmv_branch_workspace_bytes(&branch);
  std::string map(branch.map_channels * branch.height * branch.width * sizeof(float), 0);
  const Buffer workspace = allocate(device, context.workspace_bytes),
               bev = allocate(device, map.size()), flag = allocate(device, 1);
  context.workspace = workspace.get();

  // For each frame: its points.
  const std::string cloud = read_file(cloud_path);
  const size_t row_bytes = branch.point_columns * sizeof(float);
  require(cloud.size() % row_bytes == 0, cloud_path + " is not float32 rows of " +
                                             std::to_string(branch.point_columns) + " columns");
  const Buffer points = allocate(device, cloud.size());
  copy(device, points.get(), cloud.data(), cloud.size());
  const void* pointers[] = {points.get()};
  const int64_t starts[] = {0, int64_t(cloud.size() / row_bytes)};
  const mmv_clouds clouds{pointers, starts, 1, branch.point_columns, MMV_FLOAT32, 0};
  mmv_branch_enqueue_args frame{&branch, &clouds, bev.get(), static_cast<uint8_t*>(flag.get())};

  for (const char* call : {"first", "second"}) {  // the first also touches all of that memory
    const auto start = std::chrono::steady_clock::now();
    check(mmv_branch_enqueue(&context, &frame));
    uint8_t overflowed = 0;
    copy(device, &overflowed, flag.get(), 1);
    require(!overflowed,
            "the cloud does not fit; export with a larger --max-points or --max-rows, or a larger "
            "max_voxels in the config");
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::printf("The %s call took %.2f ms.\n", call, 1e3 * taken.count());
  }
  copy(device, map.data(), bev.get(), map.size());
  std::ofstream out(map_path, std::ios::binary);
  require(bool(out.write(map.data(), map.size()).flush()), "cannot write " + map_path);
  std::printf("Wrote %s: float32 (1, %d, %d, %d).\n", map_path.c_str(), int(branch.map_channels),
              int(branch.height), int(branch.width));
}

}  // namespace

int main(int count, char** words) {
  try {
    const std::string gpu = count == 5 ? words[4] : "";
    const bool is_number = !gpu.empty() && gpu.find_first_not_of("0123456789") == gpu.npos;
    require(count == 4 || is_number, "usage: bev_map BRANCH CLOUD.bin MAP.bin [GPU's number]");
    run(words[1], words[2], words[3], is_number ? std::stoi(gpu) : -1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
