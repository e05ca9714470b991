// A CUDA runtime that hands each launch to Python. A kernel is a function that returns its own name.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>

struct Map {
  uint64_t address, strides[4];
  uint32_t type, rank, swizzle, shape[5], box[5];
  int16_t lower[3], upper[3], steps[3];  // in im2col mode
};

static const struct { int cc, sms; } CARDS[] = {{90, 4}, {90, 132}, {86, 4}, {75, 4}, {100, 4}, {100, 4}, {103, 4}, {120, 4}, {120, 4}};

extern "C" {

int fake_device;
float* fake_symbol;  // where a variable on the device is put
int (*fake_launch)(const char* kernel, const dim3* grid, int threads, int shared_bytes, int attributes, void** parameters);

static CUresult encode(CUtensorMap* to, CUtensorMapDataType type, cuuint32_t rank, void* address, const cuuint64_t* shape,
                       const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
                       CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  Map map = {uint64_t(address), {}, type, rank, swizzle ? 16u << swizzle : 0, {}, {}, {}, {}, {}};
  for (unsigned i = 0; i < rank; ++i) {
    map.shape[i] = shape[i], map.box[i] = box[i];
    if (i) map.strides[i - 1] = strides[i - 1];
    if (map.address % 16 || !shape[i] || (i && strides[i - 1] % 16)) return CUDA_ERROR_INVALID_VALUE;
  }
  std::memcpy(to, &map, sizeof map);
  return CUDA_SUCCESS;
}

static CUresult encode_im2col(CUtensorMap* to, CUtensorMapDataType type, cuuint32_t rank, void* address,
                              const cuuint64_t* shape, const cuuint64_t* strides, const int* lower, const int* upper,
                              cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                              CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                              CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  const cuuint32_t box[5] = {channels, pixels};
  if (steps[0] != 1 || steps[rank - 1] != 1) return CUDA_ERROR_INVALID_VALUE;
  const CUresult error = encode(to, type, rank, address, shape, strides, box, steps, interleave, swizzle, promotion, fill);
  Map map;
  std::memcpy(&map, to, sizeof map);
  for (unsigned i = 0; i + 2 < rank; ++i) map.lower[i] = lower[i], map.upper[i] = upper[i], map.steps[i] = steps[i + 1];
  std::memcpy(to, &map, sizeof map);
  return error;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** found, unsigned, unsigned long long,
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** found, unsigned long long,
#endif
                                    cudaDriverEntryPointQueryResult*) {
  return *found = std::strcmp(name, "cuTensorMapEncodeIm2col") ? (void*)encode : (void*)encode_im2col, cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t) { return "the simulator refused"; }
cudaError_t cudaGetDevice(int* index) { return *index = fake_device, cudaSuccess; }
cudaError_t cudaSetDevice(int index) { return fake_device = index, cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* clock, cudaDeviceAttr, int) { return *clock = 3352000, cudaSuccess; }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return *fake_symbol = *static_cast<const float*>(symbol), *address = fake_symbol, cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* facts, int index) {
  std::strcpy(facts->name, "A \"fake\\ card");
  facts->major = CARDS[index].cc / 10, facts->minor = CARDS[index].cc % 10;
  facts->multiProcessorCount = CARDS[index].sms, facts->memoryBusWidth = 4000;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* count, const void*, int, size_t) {
  return *count = 1, cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int* count, const void*, const cudaLaunchConfig_t* launch) {
  const unsigned size = launch->numAttrs ? launch->attrs->val.clusterDim.x : launch->gridDim.x;
  return *count = CARDS[fake_device].sms / size, cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel, void** parameters) {
  const char* name = ((const char* (*)())kernel)();
  int attributes = 0;  // a byte each: whether it overlaps, its clusters' size, and the preferred size
  for (const cudaLaunchAttribute* x = launch->attrs; x < launch->attrs + launch->numAttrs; ++x) {
    const auto [across, down, deep] = x->val.clusterDim;
    if (x->id == cudaLaunchAttributeProgrammaticStreamSerialization) attributes |= 1;
    else attributes |= across * down * deep << (x->id == cudaLaunchAttributeClusterDimension ? 8 : 16);
  }
  return cudaError_t(
      fake_launch(name, &launch->gridDim, launch->blockDim.x, launch->dynamicSmemBytes, attributes, parameters));
}

}
