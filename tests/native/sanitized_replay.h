// Makes the calls that tests/native_calls.py recorded, each array in an allocation of its own.
#pragma once

#include <deque>
#include <fstream>
#include <string>

#include "sanitized_run.h"

// Returns how many there were.
inline int replay(const std::string& path, Run run) {
  std::ifstream file(path, std::ios::binary);
  const auto number = [&] {
    int64_t value = 0;
    file.read(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  };
  std::deque<std::vector<Bytes>> calls;  // all are kept, as a workspace may point into its _plan's
  for (std::string op; std::getline(file, op);) {
    std::vector<Bytes>& blocks = calls.emplace_back(number());  // the first is the struct
    for (Bytes& block : blocks) {
      block = Bytes(number());
      file.read(block.data(), block.size());
    }
    std::vector<bool> has_pointers(blocks.size());
    for (int64_t pointers = number(); pointers > 0; --pointers) {
      const int64_t holder = number(), at = number(), target = number(), offset = number();
      const char* address = blocks[target].data() + offset;
      memcpy(blocks[holder].data() + at, &address, sizeof address);
      has_pointers[holder] = true;
    }
    const bool follows_plan = op.find("_write") != std::string::npos;
#define MMV_REPLAY(name, Args) \
  if (op == #name) run.call(mmv_##name, *reinterpret_cast<Args*>(blocks[0].data()), follows_plan);
    MMV_OPS(MMV_REPLAY)
    for (size_t at = 1; at < blocks.size(); ++at) {
      if (!has_pointers[at]) add_to_checksum(blocks[at]);
    }
  }
  return int(calls.size());
}
