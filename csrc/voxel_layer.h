/* The C interface of voxel_layer, and the contract that its CPU and CUDA paths keep.
 *
 * The caller owns all memory. Arrays are contiguous, row-major and on the context's device unless
 * marked "host". Indices and cells are int32. Every struct field is 8 bytes wide, so a binding
 * needs only the field names in order. Results do not depend on the device, the thread count or
 * the instruction set. Sums run in at least float32: members in input order in runs of 256, then
 * the runs in order.
 */
#ifndef MMVOXEL_VOXEL_LAYER_H
#define MMVOXEL_VOXEL_LAYER_H

#include <stdint.h>

#define MMV_ABI_VERSION 1
#define MMV_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

enum mmv_status {
  MMV_OK,
  MMV_NEEDS_WORKSPACE, /* nothing ran; workspace_bytes now holds the size to call again with */
  MMV_FAILED           /* mmv_last_error() says why */
};
enum mmv_dtype { MMV_FLOAT32, MMV_FLOAT64, MMV_FLOAT16, MMV_BFLOAT16 };
enum mmv_simd { MMV_PORTABLE, MMV_AVX2, MMV_AVX512 };
enum mmv_reduce { MMV_SUM, MMV_MEAN, MMV_MAX };
enum mmv_features { MMV_NO_FEATURES, MMV_MEMBER_POINTS, MMV_MEAN_POINT };
enum mmv_notice { MMV_HIT_MAX_VOXELS = 1, MMV_EMPTY_SAMPLE = 2 };

typedef struct {
  int64_t device; /* CUDA device index, or -1 for the CPU */
  void* stream;
  int64_t threads;
  int64_t max_simd;
  void* workspace; /* 64-byte aligned, any contents; keep it from a _plan call to its _write */
  int64_t workspace_bytes;
} mmv_context;

/* A point's cell is floor((p - origin) / size) with a true division, in float64 for float64
 * points and float32 otherwise. Points outside the shape, NaN included, are dropped. */
typedef struct {
  double origin[3], size[3]; /* x y z; float32 values */
  int64_t shape[3];          /* x y z */
  int64_t zyx;               /* whether coors hold z y x rather than x y z */
} mmv_grid;

typedef struct {
  const void* const* points; /* host [samples], each to [starts[s + 1] - starts[s], channels] */
  const int64_t* starts;     /* host [samples + 1] */
  int64_t samples, channels, dtype;
  int64_t coor_columns; /* 4 puts the sample index before the cell; else 3 */
} mmv_clouds;

typedef struct {
  const mmv_grid* grid;     /* host */
  const mmv_clouds* clouds; /* host */
  int32_t* coors;           /* [points, coor_columns]; a dropped point's cell is -1 -1 -1 */
} mmv_dynamic_voxelize_args;

/* Voxels come in order of first appearance and keep their first max_points points. Once a sample
 * has max_voxels, later points still join those. _plan groups the points; the caller then
 * allocates the outputs and passes the same struct to _write. */
typedef struct {
  const mmv_grid* grid;     /* host */
  const mmv_clouds* clouds; /* host */
  int64_t max_points, max_voxels, feature_kind;
  int32_t* device_count; /* if set, gets the voxel count, and _plan neither waits nor sets rows */
  int64_t rows;          /* set by _plan; rows past the count get zeros and coors of -1 */
  int64_t notices;       /* set with rows: mmv_notice bits */
  void* features;        /* [rows, max_points, channels] or [rows, channels] */
  int32_t* coors;        /* [rows, coor_columns] */
  int32_t* counts;       /* [rows] */
  int32_t* point_slots;  /* optional [points]: which row of channels a point went into, or -1 */
} mmv_voxelize_args;

/* Reduces the values that share a row of coors. Rows come sorted, and a point with a negative
 * coordinate is dropped. The maximum passes over NaN. */
typedef struct {
  const void* values;   /* [points, channels] */
  const int32_t* coors; /* [points, coor_columns], at most 8 columns */
  int64_t points, channels, coor_columns, dtype, reduce;
  int32_t* point_rows; /* optional [points], written by _plan; -1 if dropped */
  int64_t rows;        /* set by _plan */
  void* reduced;       /* [rows, channels] */
  int32_t* row_coors;  /* [rows, coor_columns] */
  int32_t* counts;     /* [rows] */
} mmv_scatter_args;

/* Gives each maximum's gradient to the lowest point that reaches it. */
typedef struct {
  const void* values;        /* [points, channels] */
  const void* maxima;        /* [rows, channels] */
  const void* row_gradients; /* [rows, channels] */
  const int32_t* point_rows; /* [points] */
  int64_t points, rows, channels, dtype;
  void* gradients; /* [points, channels] */
} mmv_max_backward_args;

/* Two linear maps, each the other's transpose. With r = index[i, k]:
 *   gather:  output[i] = sum over k of weights[i, k] * input[r] / counts[r]
 *   scatter: output[r] = (sum over i, k of weights[i, k] * input[i]) / counts[r]
 * An r outside [0, rows), or with a count of 0, adds nothing. */
typedef struct {
  const void* input;
  const int32_t* index;  /* [points, taps] */
  const void* weights;   /* optional [points, taps]; float64 for float64 input, else float32 */
  const int32_t* counts; /* optional [rows] */
  int64_t points, taps, rows, channels, dtype;
  void* output;
} mmv_rows_args;

/* Tap 4 dx + 2 dy + dz is the voxel that far above the lowest of the eight around a point. The
 * weights of those that exist sum to 1. */
typedef struct {
  const mmv_grid* grid;     /* host */
  const mmv_clouds* clouds; /* host */
  const int32_t* coors;     /* [rows, coor_columns] */
  int64_t rows;
  int64_t centred;     /* whether a voxel's value sits at its centre, or at its lowest corner */
  int32_t* neighbours; /* [points, 8]; -1 if empty */
  void* weights;       /* [points, 8]; float64 for float64 points, else float32 */
} mmv_trilinear_args;

typedef struct {
  int64_t kernel[3], stride[3], padding[3], output_shape[3];
} mmv_window;

/* Neighbour tables of a sparse convolution: table[o, k] is the input row under tap k of output
 * row o, or -1. A submanifold convolution has an odd kernel and outputs at its input sites; a
 * repeated site's centre tap names its first occurrence. A strided one has an output, in sorted
 * order, wherever the window covers an input, and needs distinct sites. */
typedef struct {
  const mmv_window* window; /* host */
  const int32_t* sites;     /* [inputs, 4]: sample, then cell */
  int64_t inputs;
  int64_t outputs;        /* set by mmv_strided_plan */
  int32_t* table;         /* [outputs, taps] */
  int32_t* inverse_table; /* strided: [inputs, taps], the output row that reads i at tap k */
  int32_t* output_sites;  /* strided: [outputs, 4] */
} mmv_neighbours_args;

/* float32 on the CPU only; out_channels is a multiple of 16.
 *   convolve:        outputs[o] = sum over k of inputs[table[o, k]] @ weights[k]
 *   weight_gradient: weights[k] = sum over o of outer(inputs[table[o, k]], outputs[o]) */
typedef struct {
  const float* inputs;  /* [any, in_channels] */
  const int32_t* table; /* [rows, taps] */
  float* weights;       /* [taps, in_channels, out_channels] */
  float* outputs;       /* [rows, out_channels] */
  int64_t rows, taps, in_channels, out_channels;
} mmv_convolution_args;

/* Each X(name, args) below is: int mmv_<name>(mmv_context*, args*), returning an mmv_status. */
#define MMV_DEVICE_OPS(X)                        \
  X(dynamic_voxelize, mmv_dynamic_voxelize_args) \
  X(voxelize_plan, mmv_voxelize_args)            \
  X(voxelize_write, mmv_voxelize_args)           \
  X(scatter_plan, mmv_scatter_args)              \
  X(scatter_write, mmv_scatter_args)             \
  X(max_backward, mmv_max_backward_args)         \
  X(gather_rows, mmv_rows_args)                  \
  X(scatter_rows, mmv_rows_args)                 \
  X(trilinear_weights, mmv_trilinear_args)       \
  X(submanifold_table, mmv_neighbours_args)      \
  X(strided_plan, mmv_neighbours_args)           \
  X(strided_write, mmv_neighbours_args)
#define MMV_CPU_OPS(X)              \
  X(convolve, mmv_convolution_args) \
  X(weight_gradient, mmv_convolution_args)

#define MMV_DECLARE_OP(name, Args) MMV_EXPORT int mmv_##name(mmv_context* context, Args* args);
MMV_DEVICE_OPS(MMV_DECLARE_OP)
MMV_CPU_OPS(MMV_DECLARE_OP)

MMV_EXPORT int mmv_abi_version(void);
MMV_EXPORT const char* mmv_last_error(void);         /* of the calling thread */
MMV_EXPORT int mmv_cpu_simd(void);                   /* the best mmv_simd of this processor */
MMV_EXPORT int mmv_cuda_version(void);               /* 13000 for 13.0; 0 without CUDA */
MMV_EXPORT const char* mmv_cuda_architectures(void); /* such as "sm_80 sm_90 compute_90" */

#ifdef __cplusplus
}
#endif
#endif
