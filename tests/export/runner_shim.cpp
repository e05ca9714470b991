// The class GemmRunner, for ctypes. The result is what it threw, or null.
#include <ws_gemm_runner.h>

#include <exception>
#include <string>

extern "C" const char* use_runner(int element, int output, int m, int n, int k, void* const* arrays, size_t* bytes) {
  static std::string thrown;
  try {
    const ws::GemmRunner runner{ws::Dtype(element), ws::Dtype(output)};
    *bytes = runner.getWorkspaceSizeInBytes(m, n, k);
    runner.run(m, n, k, arrays[0], arrays[1], arrays[2], arrays[3], arrays[4], static_cast<float*>(arrays[5]),
               arrays[6], nullptr, 0);
    return nullptr;
  } catch (const std::exception& error) {
    return (thrown = error.what()).c_str();
  }
}
