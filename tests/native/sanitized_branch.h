// Runs a branch's file on clouds, and writes what each backend gives beside that file.
#pragma once

#include <fstream>
#include <iterator>
#include <string>

#include "sanitized_run.h"

inline Bytes read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  return {text.begin(), text.end()};
}

// The clouds are float32. The result is the map, then a byte for the flag.
inline void run_branch(Run run, const std::string& path,
                       const std::vector<std::string>& cloud_paths,
                       int64_t most_bytes = INT64_MAX) {
  const Bytes file = read_file(path);
  mmv_branch branch;
  mmv_branch_create_args create{file.data(), int64_t(file.size()), &branch};
  run.call(mmv_branch_create, create);
  const std::unique_ptr<mmv_branch, void (*)(mmv_branch*)> owner(&branch, mmv_branch_destroy);
  const int64_t size = branch.samples * branch.map_channels * branch.height * branch.width;
  if (mmv_branch_workspace_bytes(&branch) + size > most_bytes)
    throw std::runtime_error("too large");
  std::vector<Bytes> points;
  std::vector<const void*> pointers;
  std::vector<int64_t> starts{0};
  for (const std::string& each : cloud_paths) {
    pointers.push_back(points.emplace_back(read_file(each)).data());
    starts.push_back(starts.back() + points.back().size() / 4 / branch.point_columns);
  }
  const mmv_clouds clouds{pointers.data(), starts.data(), int64_t(points.size()),
                          branch.point_columns, MMV_FLOAT32};
  mmv_branch_enqueue_args args{&branch, &clouds,
                               run.output<void>(size, kElementBytes[branch.map_dtype]),
                               run.output<uint8_t>(1)};
  run.call(mmv_branch_enqueue, args);
  std::ofstream result(path + (run.on_cpu() ? ".cpu" : ".device"), std::ios::binary);
  for (const Bytes& output : run.outputs) result.write(output.data(), output.size());
}

// Prints a line for each file and backend: "ran", or why it was refused.
inline void try_branches(const std::string& cloud, const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    for (int device : {-1, 0}) {
      try {
        run_branch(Run(device, MMV_AVX2, true), path, {cloud}, 16 << 20);
        std::puts("ran");
      } catch (const std::runtime_error& refusal) {
        std::puts(refusal.what());
      }
    }
  }
}
