/* The C interface of voxel_layer, and the contract that its CPU and CUDA paths keep.
 *
 * The caller owns all memory but a branch's weights. Arrays are contiguous, row-major and on the
 * context's device unless marked "host". Indices and cells are int32. Results do not depend on the
 * thread count or the instruction set, nor, convolution and rotated boxes aside, on the device.
 * Sums run in at least float32: members in input order in runs of 256, then the runs in order.
 * Where a comment says "must", CUDA checks that with an assertion, which does not wait, and the CPU
 * returns MMV_BAD_INDEX.
 *
 * Python reads this file, and checks each tensor against the comment after its field:
 *   optional [rows, 3] of weight_dtype, by weight_strides
 * Only the shape is needed. A name in it is one size throughout the struct, and fills the field of
 * that name. A void array has the mmv_dtype in `dtype`, unless "of" names another field, or
 * "wide dtype": float64 if `dtype` is, and otherwise float32. The field `index_dtype` holds an
 * mmv_index_dtype.
 */
#ifndef MMVOXEL_VOXEL_LAYER_H
#define MMVOXEL_VOXEL_LAYER_H

#include <stdint.h>

#define MMV_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

enum mmv_status {
  MMV_OK,
  MMV_NEEDS_WORKSPACE, /* nothing ran; workspace_bytes and mmv_last_error() now give the size */
  MMV_FAILED,          /* mmv_last_error() says why */
  MMV_TOO_LARGE,       /* nothing ran; mmv_last_error() names the limit */
  MMV_BAD_INDEX        /* it ran, and passed over what mmv_last_error() names */
};
enum mmv_dtype { MMV_FLOAT32, MMV_FLOAT64, MMV_FLOAT16, MMV_BFLOAT16 };
enum mmv_index_dtype { MMV_INT32 = 4, MMV_INT64 = 5 };
enum mmv_simd { MMV_PORTABLE, MMV_AVX2, MMV_AVX512 };
enum mmv_reduce { MMV_SUM, MMV_MEAN, MMV_MAX };
enum mmv_features { MMV_NO_FEATURES, MMV_MEMBER_POINTS, MMV_MEAN_POINT };
enum mmv_notice { MMV_HIT_MAX_VOXELS = 1, MMV_EMPTY_SAMPLE = 2 };
enum mmv_window_kind { MMV_SUBMANIFOLD, MMV_REGULAR, MMV_TRANSPOSED };
enum mmv_overlap { MMV_IOU, MMV_IOF, MMV_INTERSECTION };
enum mmv_region { MMV_OPEN_BALL, MMV_CLOSED_BALL, MMV_CLOSED_CUBE };
enum mmv_padding { MMV_MINUS_ONE, MMV_SAMPLE_START, MMV_FIRST_FOUND, MMV_MARKED };
enum mmv_sampling { MMV_CENTRES, MMV_CENTRES_INSIDE, MMV_CORNERS, MMV_WHOLE_CELLS };

/* GOMP_parallel, which the OpenMP runtimes of GCC, LLVM and Intel all export. */
typedef void (*mmv_team)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
/* Returns an op's working array of that number: the same memory each time, 64-byte aligned. */
typedef void* (*mmv_array_source)(int64_t number, int64_t bytes);

typedef struct {
  int64_t device; /* CUDA device index, or -1 for the CPU */
  void* stream;
  int64_t threads;  /* on the CPU, at least 1 */
  int64_t max_simd; /* on the CPU, the best mmv_simd to use */
  void* workspace;  /* 64-byte aligned, any contents; keep it from a _plan call to its _write */
  int64_t workspace_bytes;
  mmv_team team;           /* optional: runs CPU tasks, in place of the library's own threads */
  mmv_array_source arrays; /* optional: replaces the workspace, so that a checker sees overruns */
} mmv_context;

/* A point's cell is floor((p - origin) / size) with a true division, in float64 for float64
 * points and float32 otherwise. Points outside the shape, NaN included, are dropped. */
typedef struct {
  double origin[3], size[3]; /* x y z; float32 values */
  int64_t shape[3];          /* x y z */
  int64_t zyx;               /* whether coors hold z y x rather than x y z */
} mmv_grid;

typedef struct {
  const void* const* points; /* host [samples], each to starts[s + 1] - starts[s] rows */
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
  int32_t* device_count; /* optional []: gets the count, and _plan neither waits nor sets rows */
  int64_t rows;          /* set by _plan; rows past the count get zeros and coors of -1 */
  int64_t notices;       /* set with rows: mmv_notice bits */
  void* features;        /* [rows, ...]: max_points x channels for members, channels for means */
  int32_t* coors;        /* [rows, coor_columns] */
  int32_t* counts;       /* [rows] */
  int32_t* point_slots;  /* optional [points], for _plan too: a point's row of channels, or -1 */
  uint8_t* overflowed;   /* optional [], with device_count: whether max_voxels dropped a voxel */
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

/* With r = index[i, k], output[i] is the sum over k of weights[i, k] * input[r] / counts[r]. An r
 * outside [0, rows), or with a count of 0, adds nothing. */
typedef struct {
  const void* input;     /* [rows, channels] */
  const int32_t* index;  /* [points, taps] */
  const void* weights;   /* optional [points, taps] of wide dtype */
  const int32_t* counts; /* optional [rows] */
  int64_t points, taps, rows, channels, dtype;
  void* output; /* [points, channels] */
} mmv_gather_rows_args;

/* Its transpose: output[r] = (sum over i, k of weights[i, k] * input[i]) / counts[r]. */
typedef struct {
  const void* input;     /* [points, channels] */
  const int32_t* index;  /* [points, taps] */
  const void* weights;   /* optional [points, taps] of wide dtype */
  const int32_t* counts; /* optional [rows] */
  int64_t points, taps, rows, channels, dtype;
  void* output; /* [rows, channels] */
  int64_t adds; /* whether to add to the output with atomics, in any order: float32, no counts */
  int64_t run;  /* with adds, at least 1: index and weights are really [points / run, taps, run] */
} mmv_scatter_rows_args;

/* The gradient of those maps' weights. With r = index[i, k]:
 *   products[i, k] = dot(by_point[i], by_row[r]) / counts[r], or 0 where r adds nothing.
 * Channel c goes into partial sum c % 16, and the partial sums are added in order. */
typedef struct {
  const void* by_point;  /* [points, channels] */
  const void* by_row;    /* [rows, channels] */
  const int32_t* index;  /* [points, taps] */
  const int32_t* counts; /* optional [rows] */
  int64_t points, taps, rows, channels, dtype;
  void* products; /* [points, taps] of wide dtype */
} mmv_row_products_args;

/* A cell's row in a flattened grid: the sum of its coordinates times `steps`, or -1 if one is not
 * below its size. Each `sample_cells` cells, if that is not 0, the row rises by `sample_step`. */
typedef struct {
  const void* cells; /* [count, columns] of index_dtype, at most 4 columns */
  int64_t count, columns, index_dtype, sizes[4], steps[4], sample_cells, sample_step;
  int32_t* rows;   /* [count] */
  int32_t* places; /* optional [count, 3]: the sample, coordinate 1 and coordinate 0, or -1 */
} mmv_cell_rows_args;

/* An interval's entries e give the sum of weights[weight_rows[e]] * input[input_rows[e]], in order.
 * It replaces the row of the output that its first entry names, unless that is -1. Without
 * input_rows, entry e reads row e. Intervals and rows must be in range.
 *
 * For a backward pass, an entry's weight gradient is dot(its input row, its output row in
 * `others`).
 */
typedef struct {
  const void* input;          /* [input_count, channels] */
  const int32_t* starts;      /* [intervals] */
  const int32_t* lengths;     /* optional [intervals]; 1 by default */
  const int32_t* output_rows; /* [entries] */
  const int32_t* input_rows;  /* optional [entries] */
  const int32_t* weight_rows; /* optional [entries], with weights */
  const void* weights;        /* optional [weight_count] of wide dtype */
  int64_t input_count, output_count, weight_count, intervals, entries, channels, dtype;
  int64_t takes_maximum;  /* of 0 and the rows, in place of the sum */
  void* output;           /* [output_count, channels] */
  const void* others;     /* optional [output_count, channels] */
  void* weight_gradients; /* optional [weight_count] of wide dtype, with others */
} mmv_intervals_args;

/* PointNet++'s grouping and interpolation, with the channels before the members:
 *   grouped[g, c, m] = sum over t of weights[g, m, t] * feats[s, c, index[g, m, t]]
 * The sample s is g, unless there is only one. With counts, that one is cut into parts, and an
 * index counts within its group's part. Counts must add up, and an index must be from 0 to
 * `highest`. One that is past its sample or part adds nothing.
 *
 * `ungroup` is the transpose. It adds to float32 or float64 `sums`, with atomics on CUDA. To avoid
 * those, pass `rows` in its place, and then give them to scatter_rows. */
typedef struct {
  const void* feats;    /* optional [samples, channels, points], by feat_strides */
  const int32_t* index; /* [groups, members, taps] */
  const void* weights;  /* optional [groups, members, taps] of wide dtype */
  const int32_t *point_counts, *group_counts; /* optional [parts] */
  int64_t samples, channels, points, groups, members, taps, parts, highest, dtype, feat_strides[3];
  void* grouped; /* [groups, channels, members] */
  void* sums;    /* optional [samples, channels, points] of wide dtype, by feat_strides */
  int32_t* rows; /* optional [groups, members, taps]: s * points + the point, or -1 */
} mmv_grouping_args;

/* Along the middle axis, the largest value of each group, or the least, and the first place that
 * has it. NaN and the opposite infinity never win. A group with no winner gets 0 and `length`.
 * An index must be below `groups`. */
typedef struct {
  const void* values; /* [outer, length, inner] */
  const void* index;  /* [outer, length, inner] of index_dtype, by index_strides */
  int64_t outer, length, inner, groups, finds_least, dtype, index_dtype, index_strides[3];
  void* extremes;   /* [outer, groups, inner] */
  int64_t* winners; /* [outer, groups, inner] */
} mmv_extremes_args;

/* For each row, how many earlier rows have its group. A group must be from 0 to 2^24 - 1. */
typedef struct {
  const void* groups; /* [count] of index_dtype */
  int64_t count, index_dtype;
  int64_t* ranks; /* [count] */
} mmv_ranks_args;

/* mmcv's focal losses, or their gradients by the logits. The sigmoid loss takes logits, and has a
 * value for each class. The softmax loss takes chances, and has one for each row. A negative target
 * is background, and for the sigmoid loss so is any other that is no class. With class_weights,
 * each target must have one. */
typedef struct {
  const void* scores;        /* [rows, classes] */
  const void* targets;       /* [rows] of index_dtype */
  const void* class_weights; /* optional [weight_count] of weight_dtype */
  int64_t rows, classes, weight_count, width, dtype, index_dtype, weight_dtype;
  int64_t is_softmax, is_gradient;
  double gamma, alpha;
  void* output; /* [rows, width] */
} mmv_focal_loss_args;

/* Tap 4 dx + 2 dy + dz is the voxel that far above the lowest of the eight around a point. The
 * weights of those that exist sum to 1. */
typedef struct {
  const mmv_grid* grid;     /* host */
  const mmv_clouds* clouds; /* host */
  const int32_t* coors;     /* [rows, coor_columns] */
  int64_t rows;
  int64_t centred;     /* whether a voxel's value sits at its centre, or at its lowest corner */
  int32_t* neighbours; /* [points, 8]; -1 if empty */
  void* weights;       /* [points, 8] of wide dtype */
} mmv_trilinear_args;

/* Deformable attention. output[b, q, h] is the sum over levels and points of a weight times the
 * level's map at a spot, which is bilinear, with zeros outside. A level's cells are keys, row by
 * row. Along an axis of n cells, `sampling` gives the position of a spot s, counted in cells:
 *   centres:        s n - 0.5
 *   centres_inside: the same, but a spot that is not strictly between 0 and 1 gives nothing
 *   corners:        s (n - 1)
 *   whole_cells:    s, a whole number, which is held within the map
 * With a third coordinate, the one level has V maps, and the spot is in map round(s (V - 1)).
 * Each level must fit in the keys.
 *
 * The backward pass sums channel c into partial sum c % 8. On CUDA it adds to value_gradients with
 * atomics, in any order. To avoid that, pass corner_rows and corner_weights in its place, and then
 * give them to scatter_rows. */
typedef struct {
  const void* values;  /* [batch, keys, heads, channels] */
  const void* shapes;  /* optional [levels, 2] of index_dtype: rows and columns */
  const void* starts;  /* optional [levels] of index_dtype: each level's first key */
  const void* spots;   /* [batch, queries, heads, levels, points, axes] of spot_dtype,
                          by spot_strides: x first */
  const void* weights; /* [batch, queries, heads, levels, points] of weight_dtype,
                          by weight_strides */
  int64_t batch, keys, heads, channels, queries, levels, points, axes;
  int64_t heights[8], widths[8]; /* in place of `shapes`, for levels that follow one another */
  int64_t sampling, dtype, index_dtype, spot_dtype, weight_dtype;
  int64_t spot_strides[6], weight_strides[5], weight_gradient_strides[5];
  int64_t adds;           /* whether to add to output, or to spot_gradients */
  void* output;           /* [batch, queries, heads, channels]; going backward, its gradient */
  void* value_gradients;  /* optional [batch, keys, heads, channels] of wide dtype; added to */
  void* spot_gradients;   /* optional [batch, queries, heads, levels, points, axes] of spot_dtype;
                             only x and y are written */
  void* weight_gradients; /* [batch, queries, heads, levels, points] of weight_dtype,
                             by weight_gradient_strides */
  int32_t* corner_rows;   /* optional [batch, queries, heads, levels, points, 4] */
  void* corner_weights;   /* optional [batch, queries, heads, levels, points, 4] of wide dtype */
} mmv_attention_args;

/* On the CPU only. Each value is dropped or scaled up, by a hash of the seed and its place. */
typedef struct {
  const float* values; /* [rows, columns] */
  int64_t rows, columns, seed;
  double chance;
  float* output; /* [rows, columns] */
} mmv_dropout_args;

/* On the CPU only. Softmax attention among `count` places along the length, from `first` on. Its
 * weights are dropped as if they were rows of [outer, inner, heads, keys] and columns of queries.
 */
typedef struct {
  const float* query_keys; /* [outer, length, inner, 2, heads, channels] */
  const float* values;     /* [outer, length, inner, heads, channels] */
  int64_t outer, length, inner, heads, channels, first, count, seed;
  double chance;
  float* output;              /* [outer, length, inner, heads, channels]; backward, its gradient */
  float* query_key_gradients; /* [outer, length, inner, 2, heads, channels] */
  float* value_gradients;     /* [outer, length, inner, heads, channels] */
} mmv_self_attention_args;

/* One layer's geometry and its neighbour tables. Taps are numbered with the last axis fastest.
 * Tap t joins output cell o to input cell o * stride - padding + t * dilation; a transposed window
 * swaps the two. A submanifold window's outputs are its inputs. Any other has an output, in sorted
 * order, at each cell of output_shape that is joined to an input. In 2D, the last axis has size 1.
 *
 * An odd submanifold kernel takes no inverse_table: that is its table with the taps reversed.
 *
 * An order lists a table's rows so that adjacent rows have mostly the same taps. Only the CUDA path
 * writes and reads the orders. */
typedef struct {
  int64_t kind, kernel[3], stride[3], padding[3], dilation[3], output_shape[3];
  int64_t outputs;         /* set by _plan */
  int32_t* output_indices; /* [outputs, columns]; not for a submanifold window */
  int32_t* table;          /* [outputs, taps]: the input row under each tap, or -1 */
  int32_t* order;          /* [outputs] */
  int32_t* inverse_table;  /* optional [inputs, taps]: the output row that reads each, or -1 */
  int32_t* inverse_order;  /* [inputs], with inverse_table */
} mmv_window;

/* The tables of a chain of windows, each of which reads the outputs of the one before. _plan waits
 * for the device once, however many there are. Of rows that share a cell, only the first is in any
 * table. Do not call _write if a row is outside. */
typedef struct {
  mmv_window* windows;    /* host [window_count] */
  const int32_t* indices; /* [inputs, columns]: sample, then 2 or 3 coordinates */
  int64_t window_count, inputs, columns, batch_size, shape[3];
  int64_t first_outside, first_repeated; /* set by _plan: a row, or -1 */
  int32_t* first_rows; /* [inputs], if a cell repeats: the first row that has each row's cell */
  int32_t* tables;     /* [table_entries] to clear: all tables but odd submanifold kernels' */
  int64_t table_entries;
} mmv_neighbours_args;

/* table[q, t] is the lowest row of `cells` that equals queries[q] + offsets[t], or -1. Cells have
 * no bounds and may be negative. `order` is as in mmv_window. It never waits for the device. */
typedef struct {
  const int32_t* cells;   /* [cell_count, columns], from 2 to 5 columns */
  const int32_t* queries; /* [query_count, columns] */
  const int32_t* offsets; /* [taps, columns] */
  int64_t cell_count, query_count, taps, columns;
  int32_t* table; /* [query_count, taps] */
  int32_t* order; /* optional [query_count] */
} mmv_find_rows_args;

/*   convolve:        outputs[o] = sum over t of inputs[table[o, t]] @ weights[t]
 *   weight_gradient: weights[t] = sum over o of outer(inputs[table[o, t]], outputs[o])
 * convolve then adds the bias, applies the batch norm, adds the residual and takes the ReLU, each
 * only if it is given. The result is the same on every run on one device. */
typedef struct {
  const void* inputs;   /* [input_rows, in_channels] */
  const int32_t* table; /* [rows, taps] */
  const int32_t* order; /* optional [rows] */
  void* weights;        /* [taps, in_channels, out_channels] of weight_dtype, by weight_strides */
  void* outputs;        /* [rows, out_channels] */
  int64_t input_rows, rows, taps, in_channels, out_channels, dtype;
  int64_t weight_dtype, weight_strides[3]; /* in elements */
  int64_t allow_tf32;                      /* whether CUDA may round float32 factors to 11 bits */
  const void* bias;                        /* optional [out_channels] of weight_dtype */
  const void* residual;                    /* optional [rows, out_channels] */
  int64_t relu;
  const void *mean, *variance, *gamma, *beta; /* optional [out_channels] of norm_dtype */
  int64_t norm_dtype;
  double epsilon;
  int64_t mirrored; /* whether tap t of the table goes with the weights' tap taps - 1 - t */
} mmv_convolution_args;

/* With r = table[o, t], over the taps t where r is not -1:
 *   max_pool:          outputs[o] = the largest of `floor` and inputs[r], passing over NaN
 *   max_pool_backward: outputs[o] = sum of inputs[r] where own_values[o] == other_values[r] */
typedef struct {
  const void* inputs;   /* [input_rows, channels] */
  const int32_t* table; /* [rows, taps] */
  void* outputs;        /* [rows, channels] */
  int64_t rows, taps, channels, dtype;
  const void* own_values;   /* [rows, channels], for the backward pass */
  const void* other_values; /* [input_rows, channels], likewise */
  double floor;
  int32_t* winners; /* optional [rows, channels]: the first r that gives each, else the first r */
} mmv_pool_args;

/* The columns of a box that is seen from above. R is the angle in radians that turns +x towards +y,
 * and XYXY are two corners before that turn. A rotated box with an area under 1e-14, or with a
 * value that is not finite, overlaps nothing. The last two layouts are upright, and for NMS. */
enum mmv_flat_layout {
  MMV_XYWHR,
  MMV_XYXYR,
  MMV_XYXY_MINUS_R,
  MMV_XYZLWHR,
  MMV_XYXY,
  MMV_XYZLWH_WITHOUT_R
};

typedef struct {
  const void* first;  /* [first_count, columns] */
  const void* second; /* [second_count, columns] */
  int64_t first_count, second_count, columns, layout;
  int64_t dtype;   /* float32 or float64 */
  int64_t aligned; /* whether to pair only boxes of the same row */
  int64_t measure; /* the shared area over the union's, over the first box's, or alone */
  void* overlaps;  /* [first_count, width]: second_count wide, or 1 if aligned */
} mmv_box_overlaps_args;

/* Keeps each box, in order, unless its IoU with a kept one is above the threshold. */
typedef struct {
  const void* boxes; /* [count, columns] */
  int64_t count, columns, layout;
  int64_t dtype;     /* float32 or float64 */
  int64_t inclusive; /* whether an IoU at the threshold suppresses too */
  int64_t batch;     /* how many boxes CUDA compares with each other at once, at most 16384 */
  double threshold;
  double offset;        /* added to the lengths of an upright box's sides */
  int64_t* kept;        /* [slots]: count + 1, for the rows, then zeros, and last their number */
  int32_t* suppressors; /* optional [count], on the CPU: the first that suppresses it, or itself */
} mmv_nms_args;

/* On the CPU, picks the best box that is left, the earliest of equals, and lowers the scores of the
 * others by their IoU with it. Those that are then under min_score are dropped. */
enum mmv_decay { MMV_TO_ZERO, MMV_LINEAR_DECAY, MMV_GAUSSIAN_DECAY };
typedef struct {
  const void* boxes;  /* [count, 4] */
  const void* scores; /* [count] */
  int64_t count, decay;
  int64_t dtype; /* float32 or float64 */
  double threshold, sigma, min_score, offset;
  void* picks;        /* [count, 5]: a box and its score; the first kept_count are written */
  int64_t* kept;      /* [count]: their rows */
  int64_t kept_count; /* set by the call */
} mmv_soft_nms_args;

/* The slots of the corners of two rectangles' overlap, anticlockwise from -x, and then the first
 * again. Of more than 8, those nearest to the one before are left out, and so is any repeat. The
 * rest, or all if there are under 3, name the first slot from 8 on that is no corner. */
typedef struct {
  const float* vertices;    /* [samples, polygons, 24, 2], around their mean */
  const uint8_t* is_corner; /* [samples, polygons, 24] */
  int64_t samples, polygons;
  int32_t* order; /* [samples, polygons, 9] */
} mmv_order_corners_args;

/* A 3D box is its centre, its sizes along x, y and z, and the angle that turns +x towards +y. Or z
 * is its bottom's. In mmdet3d 0.x, the first two sizes are also swapped, and the angle turns the
 * other way from -y. */
enum mmv_solid_layout { MMV_CENTRED, MMV_ON_BOTTOM, MMV_AS_MMDET3D0 };

/* A box holds the points of its sample that are between its sides, and between or on its top and
 * bottom. Sample s has the rows from offsets[s] up to offsets[s + 1], or else an equal share. */
typedef struct {
  const void* points;                         /* [point_count, 3] */
  const void* boxes;                          /* [box_count, 7] */
  const int32_t *point_offsets, *box_offsets; /* optional [bounds] */
  int64_t point_count, box_count, bounds, samples, layout;
  int64_t dtype;    /* float32 or float64 */
  double margin;    /* moves each side outwards */
  double growth[3]; /* added to the sizes, only to tell which points it holds */
} mmv_scene;

/* Boxes are numbered within their sample. The flags are of its first `width` boxes. */
typedef struct {
  const mmv_scene* scene; /* host */
  int64_t width;
  int32_t* first;    /* optional [point_count]: the first box that holds the point, or -1 */
  uint8_t* inside;   /* optional [point_count, width] */
  int32_t* by_point; /* optional [point_count, width] */
  int32_t* by_box;   /* optional [width, point_count] */
} mmv_points_in_boxes_args;

/* The first `most` points that each box holds, repeated in turn if too few, or -1 if none. */
typedef struct {
  const mmv_scene* scene; /* host */
  const void* feats;      /* optional [point_count, channels] */
  int64_t most, channels;
  int32_t* rows;     /* [box_count, most] */
  int32_t* is_empty; /* [box_count] */
  void* pooled;      /* optional [box_count, most, columns]: x, y, z and the feats, or zeros */
} mmv_first_points_args;

/* The first `capacity` pairs of a box and one of its first `most` points, box by box. A description
 * is the point, its place in the box's frame, its distances from the three lower faces and from the
 * three upper ones, and whether only the growth holds it. */
typedef struct {
  const mmv_scene* scene;       /* host */
  const int32_t* point_samples; /* optional [point_count]: a box holds only those with its number */
  const int32_t* box_samples;   /* optional [box_count], with point_samples */
  int64_t most, capacity;
  int64_t *point_rows, *box_rows; /* [capacity] */
  void* descriptions;             /* [capacity, 13] */
} mmv_describe_points_args;

/* Cuts each box into cells, z fastest, and lists the first `most` points of each. A cell's row of
 * `lists` arrives as zeros, and gets its count. The points follow that if there is room for `most`.
 * With `starts`, they go into `members` from there on. */
typedef struct {
  const mmv_scene* scene; /* host */
  int64_t sizes[3], most, cells, width, entries;
  int32_t* lists;        /* [cells, width] */
  const int64_t* starts; /* optional [cell_bounds]: cells + 1 */
  int32_t* members;      /* optional [entries], with starts */
} mmv_cell_members_args;

/* The mean of each cell's points or, with `winners`, their maximum and the first that has it. NaN
 * and -infinity never win. A cell with nothing gets 0 and -1. The points are in `lists`, or else in
 * `members`, as cell_members leaves them, and must exist. With `lists`, `pooled` arrives as zeros.
 *
 * `unpool_cells` is the transpose, which adds to `feats`. On CUDA it adds from `lists` with
 * atomics, in any order. Otherwise it adds in the order of the cells. */
typedef struct {
  void* feats;            /* [points, channels] */
  const int32_t* lists;   /* optional [cells, width] */
  const int64_t* starts;  /* optional [cell_bounds]: cells + 1 */
  const int32_t* members; /* optional [entries], with starts */
  int64_t points, channels, cells, width, entries;
  int64_t dtype;    /* float32 or float64 */
  void* pooled;     /* [cells, channels] */
  int32_t* winners; /* optional [cells, channels] */
} mmv_pool_cells_args;

/* The point ops. Sample s has the rows from offsets[s] up to offsets[s + 1]; the first offset is 0,
 * the last is the row count, and none falls. Without offsets, samples have their counts, which must
 * add up to the rows. Without either, they are of one size. A squared distance is
 * fma(dz, dz, fma(dx, dx, dy * dy)), as nvcc compiles mmcv's. A point that is not finite is never
 * found, and a centre that is not finite finds nothing.
 *
 * A result is a row of `points`, which with `in_sample` counts from its sample's first. Where there
 * is none, `padding` gives:
 *   minus_one:    -1
 *   sample_start: the sample's first row
 *   first_found:  the centre's first result, or else the sample's first row
 *   marked:       the same, but a centre that finds nothing has -1 first
 * With `scans`, CUDA passes over all of a sample's points and builds no tree. No result changes. */

/* Each pick is the point whose squared distance from the nearest earlier pick, up to `cap`, is the
 * largest. With i counting within the sample, a tie goes to the least i % 1024 with its 10 bits
 * reversed, and then to the least i. That is how the original's block of threads breaks it.
 *
 * With `as_pointnet2`, a tie goes by i % 512 and its 9 bits, and a point whose squared length is
 * under 0.001 is picked only as a sample's first point and first pick. */
typedef struct {
  const float* points;                         /* [point_count, 3] */
  const int32_t *point_offsets, *pick_offsets; /* optional [bounds] */
  const int32_t *point_counts, *pick_counts;   /* optional [samples] */
  int64_t point_count, pick_count, bounds, samples, in_sample, padding, scans, as_pointnet2;
  double cap;
  int32_t* picks; /* [pick_count] */
} mmv_furthest_points_args;

/* The same, where row i of a sample's matrix has the distances from its point i. NaN is skipped.
 * With no matrix, entry (i, j) is the squared distance of those `points`, times weights[j]. */
typedef struct {
  const float* distances; /* optional [samples, point_count, point_count] */
  const float* points;    /* optional [samples, point_count, 3] */
  const float* weights;   /* optional [samples, point_count] */
  int64_t samples, point_count, pick_count;
  double cap;
  int32_t* picks; /* [samples, pick_count], counting within the sample */
} mmv_furthest_by_matrix_args;

/* Each centre's k nearest points, nearest first, of those whose squared distance is under `cap`. */
typedef struct {
  const float* points;                           /* [point_count, 3] */
  const float* centres;                          /* [centre_count, 3] */
  const int32_t *point_offsets, *centre_offsets; /* optional [bounds] */
  const int32_t *point_counts, *centre_counts;   /* optional [samples] */
  int64_t point_count, centre_count, bounds, samples, in_sample, padding, scans, k;
  int64_t stable; /* whether a tie goes to the lower row, or as mmcv's heap leaves it */
  double cap;
  int32_t* rows;            /* [centre_count, k] */
  float* squared_distances; /* [centre_count, k]; `cap` where there is no point */
} mmv_nearest_points_args;

/* The k lowest rows in the region around each centre, ascending. With `cells`, the cube around the
 * region is cut into k cells, z fastest, and each gets its own lowest row. Only a cell's number is
 * clamped, so a point on an upper face falls into another cell, as in OpenPCDet.
 *
 * `list_within` puts each centre's rows, up to `most` of its lowest, after those of the centre
 * before. It reads k only with cells, whose rows then come in the cells' order. A list that does
 * not fit is not written, but it has its span and counts towards the total. */
typedef struct {
  const float* points;                           /* [point_count, 3] */
  const float* centres;                          /* [centre_count, 3] */
  const int32_t *point_offsets, *centre_offsets; /* optional [bounds] */
  const int32_t *point_counts, *centre_counts;   /* optional [samples] */
  int64_t point_count, centre_count, bounds, samples, in_sample, padding, scans, k, region;
  double radius;
  double min_radius;  /* a ball leaves out what is nearer than this, but for its very centre */
  int64_t twice;      /* whether `rows` lists a point at the very centre twice, as in IA-SSD */
  int64_t cells[3];   /* along x, y and z, or zeros */
  int32_t* rows;      /* [centre_count, k] */
  int64_t most, room; /* these and the rest are for list_within, in place of `rows` */
  int32_t* lists;     /* [room] */
  int32_t* spans;     /* [centre_count, 2]: the start of its list, and the length */
  int32_t* total;     /* [1] */
} mmv_points_within_args;

/* The first k points within a closed ball, going by the cells around the centre's, x fastest. */
typedef struct {
  const float* points;         /* [point_count, 3] */
  const float* centres;        /* [centre_count, 3] */
  const int32_t* centre_cells; /* [centre_count, 4]: sample, z, y, x */
  const int32_t* table;        /* [samples, depth, height, width]: each cell's point, or -1 */
  int64_t point_count, centre_count, samples, depth, height, width, k, padding;
  int64_t is_strict; /* whether samples and points must exist; otherwise they are passed over */
  int64_t reach[3];  /* in cells, along z, y and x */
  double radius;
  int32_t* rows; /* [centre_count, k] */
} mmv_voxel_query_args;

/* For each spot of a group, the three nearest of the group's listed rows. The earlier wins a tie.
 */
typedef struct {
  const float* points;  /* [point_count, 3] */
  const float* spots;   /* [groups, group_size, 3] */
  const int32_t* lists; /* [entries] */
  const int32_t* spans; /* [groups, 2]: the start of its list, and the length */
  int64_t point_count, groups, group_size, entries;
  int64_t is_strict;     /* whether the listed points must exist; otherwise they are passed over */
  int64_t repeats_first; /* whether the nearest, with its distance, replaces any that are missing */
  int32_t* rows;         /* [groups, group_size, 3] */
  float* squared_distances; /* [groups, group_size, 3]; infinity where there is no point */
} mmv_nearest_listed_args;

/* PV-RCNN++'s vector pooling, of the lists and in the cells of list_within. A cell sums its points'
 * offsets from the centre, and their features, of which it takes the last `folds` times `width`
 * channels, folded into `width`. A centre whose list did not fit gets zeros. */
typedef struct {
  const float* points;  /* [point_count, 3] */
  const float* centres; /* [centre_count, 3] */
  const void* feats;    /* [point_count, channels]: float32 or float64 */
  const int32_t* lists; /* [room] */
  const int32_t* spans; /* [centre_count, 2] */
  int64_t point_count, centre_count, channels, room, cell_count, width, folds, dtype, cells[3];
  double radius;
  void* pooled;      /* [centre_count, cell_count, width] */
  float* offsets;    /* optional [centre_count, cell_count, 3] */
  int32_t* counts;   /* [centre_count, cell_count] */
  int32_t* accepted; /* [room, 3]: each entry's point, centre and cell, which must exist */
} mmv_pool_vectors_args;

/* Its backward pass, but for the sum, which is scatter_rows'. An entry's share is its cell's
 * gradient over the cell's count. That goes to each of the `folds` rows of `width` that its point
 * has. */
typedef struct {
  const void* gradients;   /* [centre_count, cell_count, width]: float32 or float64 */
  const int32_t* counts;   /* [centre_count, cell_count] */
  const int32_t* accepted; /* [entries, 3] */
  int64_t point_count, centre_count, cell_count, entries, width, folds, dtype;
  void* shares;  /* [entries, width] */
  int32_t* rows; /* [entries, folds] */
} mmv_share_vectors_args;

/* PAConv. With i = index[s, g], output[s, c, g, m] is the sum over banks b of
 *   scores[s, g, m, b] * (points[s, i[m], b, c] - centres[s, i[0], b, c])
 * A member whose index is out of range gives 0, and such a centre is 0. The backward pass adds to
 * the gradients of points and centres, on CUDA in any order unless `in_order`. */
typedef struct {
  const void *points, *centres; /* [samples, point_count, banks, channels]: float32 or float64 */
  const void* scores;           /* [samples, groups, members, banks] */
  const void* index;            /* [samples, groups, members] of index_dtype */
  int64_t samples, point_count, banks, channels, groups, members, dtype, index_dtype, in_order;
  void* output;                             /* [samples, channels, groups, members] */
  const void* gradients;                    /* [samples, groups, members, channels]: the output's */
  void *point_gradients, *centre_gradients; /* [samples, point_count, banks, channels] */
  void* score_gradients;                    /* [samples, groups, members, banks] */
} mmv_assign_scores_args;

/* A lidar branch at fixed capacities, from points to the bird's-eye-view map. These calls and the
 * structs that they take keep working in later releases; the rest of this file is internal. */
typedef struct {
  void* state;                                /* host */
  int64_t samples, max_points, point_columns; /* of a call's clouds; max_points is for each */
  int64_t map_channels, height, width, map_dtype;
} mmv_branch;

/* Checks a branch's file, and copies its weights to the context's device. It takes no workspace. */
typedef struct {
  const void* file; /* host [file_bytes] */
  int64_t file_bytes;
  mmv_branch* branch; /* host; set by the call */
} mmv_branch_create_args;

/* It allocates nothing on a GPU, and never waits. Its launches follow from the clouds' addresses
 * and sizes alone, so a CUDA graph can replay them on other points: fill a cloud up with NaN. */
typedef struct {
  const mmv_branch* branch; /* host */
  const mmv_clouds* clouds; /* host; its coor_columns is not read */
  void* bev;                /* [samples, map_channels, height, width] of map_dtype */
  uint8_t* overflowed;      /* []: whether max_points, max_voxels or max_rows dropped anything */
} mmv_branch_enqueue_args;

MMV_EXPORT int64_t mmv_branch_workspace_bytes(const mmv_branch* branch);
MMV_EXPORT void mmv_branch_destroy(mmv_branch* branch); /* once its last call has finished */

/* A branch's file is little-endian: this header, an mmv_grid, the layers, and then each layer's
 * weights [taps, in, out], bias, mean, variance, gamma and beta, in the wide dtype.
 *
 * Rows that are not finite are dropped. With prepares_points, as for a map model, a cloud is first
 * made float32, column 3 is multiplied by the scale, and rows at exactly (0, 0, 0) are dropped. */
enum mmv_branch_file { MMV_BRANCH_VERSION = 1 };
typedef struct {
  int64_t magic; /* the letters MMVOXELB */
  int64_t version;
  int64_t checksum; /* the CRC-32 of the rest of the file */
  int64_t samples, max_points, point_columns;
  int64_t max_num_points, max_voxels; /* the voxelizer's own caps */
  int64_t in_channels;                /* the leading columns whose means are the features */
  int64_t shape[3];                   /* in the order of the grid's coors */
  int64_t max_rows;                   /* the batch's voxels that there is room for */
  int64_t dtype, allow_tf32, layer_count;
  int64_t prepares_points;
  double intensity_scale;
} mmv_branch_header;

typedef struct {
  int64_t kind, kernel[3], stride[3], padding[3], dilation[3]; /* as in mmv_window */
  int64_t max_rows;                                            /* if it is not submanifold */
  int64_t out_channels, relu;
  int64_t adds_input; /* whether its residual is the input of the layer before */
  double epsilon;
} mmv_branch_layer;

/* Each X(name, args) below is: int mmv_<name>(mmv_context*, args*), returning an mmv_status. */
#define MMV_OPS(X)                                   \
  X(dynamic_voxelize, mmv_dynamic_voxelize_args)     \
  X(voxelize_plan, mmv_voxelize_args)                \
  X(voxelize_write, mmv_voxelize_args)               \
  X(scatter_plan, mmv_scatter_args)                  \
  X(scatter_write, mmv_scatter_args)                 \
  X(max_backward, mmv_max_backward_args)             \
  X(gather_rows, mmv_gather_rows_args)               \
  X(scatter_rows, mmv_scatter_rows_args)             \
  X(row_products, mmv_row_products_args)             \
  X(cell_rows, mmv_cell_rows_args)                   \
  X(sum_intervals, mmv_intervals_args)               \
  X(group, mmv_grouping_args)                        \
  X(ungroup, mmv_grouping_args)                      \
  X(find_extremes, mmv_extremes_args)                \
  X(rank_in_groups, mmv_ranks_args)                  \
  X(focal_loss, mmv_focal_loss_args)                 \
  X(trilinear_weights, mmv_trilinear_args)           \
  X(attend, mmv_attention_args)                      \
  X(attend_backward, mmv_attention_args)             \
  X(drop, mmv_dropout_args)                          \
  X(self_attend, mmv_self_attention_args)            \
  X(self_attend_backward, mmv_self_attention_args)   \
  X(neighbours_plan, mmv_neighbours_args)            \
  X(neighbours_write, mmv_neighbours_args)           \
  X(find_rows, mmv_find_rows_args)                   \
  X(convolve, mmv_convolution_args)                  \
  X(weight_gradient, mmv_convolution_args)           \
  X(max_pool, mmv_pool_args)                         \
  X(max_pool_backward, mmv_pool_args)                \
  X(box_overlaps, mmv_box_overlaps_args)             \
  X(nms, mmv_nms_args)                               \
  X(soft_nms, mmv_soft_nms_args)                     \
  X(order_corners, mmv_order_corners_args)           \
  X(points_in_boxes, mmv_points_in_boxes_args)       \
  X(first_points, mmv_first_points_args)             \
  X(describe_points, mmv_describe_points_args)       \
  X(cell_members, mmv_cell_members_args)             \
  X(pool_cells, mmv_pool_cells_args)                 \
  X(unpool_cells, mmv_pool_cells_args)               \
  X(furthest_points, mmv_furthest_points_args)       \
  X(furthest_by_matrix, mmv_furthest_by_matrix_args) \
  X(nearest_points, mmv_nearest_points_args)         \
  X(points_within, mmv_points_within_args)           \
  X(list_within, mmv_points_within_args)             \
  X(pool_vectors, mmv_pool_vectors_args)             \
  X(share_vectors, mmv_share_vectors_args)           \
  X(assign_scores, mmv_assign_scores_args)           \
  X(assign_backward, mmv_assign_scores_args)         \
  X(voxel_query, mmv_voxel_query_args)               \
  X(nearest_listed, mmv_nearest_listed_args)         \
  X(branch_create, mmv_branch_create_args)           \
  X(branch_enqueue, mmv_branch_enqueue_args)

#define MMV_DECLARE_OP(name, Args) MMV_EXPORT int mmv_##name(mmv_context* context, Args* args);
MMV_OPS(MMV_DECLARE_OP)

MMV_EXPORT int mmv_abi_version(void);                /* half of this file's CRC-32 */
MMV_EXPORT const char* mmv_last_error(void);         /* of the calling thread */
MMV_EXPORT int mmv_cpu_simd(void);                   /* the best mmv_simd of this processor */
MMV_EXPORT int mmv_cuda_version(void);               /* 13000 for 13.0; 0 without CUDA */
MMV_EXPORT const char* mmv_cuda_architectures(void); /* such as "sm_80 sm_90 compute_90" */

#ifdef __cplusplus
}
#endif
#endif
