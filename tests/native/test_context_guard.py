import pytest

from build_native import CSRC, cxx
from support import run

pytestmark = pytest.mark.any_stack
DRIVER = """
static void* current;
extern "C" int cuCtxGetCurrent(void** context) { return *context = current, 0; }
extern "C" int cuCtxSetCurrent(void* context) { return current = context, 0; }
"""
PROGRAM = """
#include "runtime/cuda/context_guard.h"
extern "C" int cuCtxGetCurrent(void**), cuCtxSetCurrent(void*);
int main() {
  int callers, ours;
  void* befores[] = {nullptr, &callers};
  for (void* before : befores) {
    cuCtxSetCurrent(before);
    {
      mmvoxel::device::ContextGuard guard;
      cuCtxSetCurrent(&ours);
    }
    void* after;
    if (cuCtxGetCurrent(&after), after != before) return 1;
  }
}
"""


def test_the_callers_context_comes_back_even_if_it_was_none(tmp_path):
    (tmp_path / "driver.cpp").write_text(DRIVER)
    (tmp_path / "main.cpp").write_text(PROGRAM)
    run(*cxx(), "-shared", "-fPIC", "driver.cpp", "-o", "libcuda.so.1", cwd=tmp_path)
    run(
        *cxx(),
        "-std=c++17",
        f"-I{CSRC}",
        "main.cpp",
        "-L.",
        "-l:libcuda.so.1",
        "-ldl",
        "-o",
        "main",
        cwd=tmp_path,
    )
    run(tmp_path / "main", env={"LD_LIBRARY_PATH": tmp_path})
