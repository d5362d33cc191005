/* Pumice for C99, and for the languages that bind to C. docs/c.md has the rules that all of these
 * functions follow, and the C++ headers tell more about each. */
#pragma once

#include <pumice/export.h>
#include <pumice/version.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(*-enum-size) */

/* ---- Statuses and handles ---- */

typedef int32_t pumice_status;
enum {
  PUMICE_OK = 0,
  PUMICE_ERROR = 1,       /* any failure that has no status of its own */
  PUMICE_UNSUPPORTED = 2, /* the request is valid, but Pumice or this device cannot run it */
  PUMICE_OUT_OF_MEMORY = 3,
  PUMICE_INVALID_HANDLE = 4,   /* null, released, or of another type */
  PUMICE_INVALID_ARGUMENT = 5, /* a null pointer, a wrong count, or no value of its enum */
  PUMICE_SHORT_BUFFER = 6,
  PUMICE_WRONG_DTYPE = 7 /* of host memory that goes to or comes from a tensor */
};

/* The message of this thread's last failure. It lasts until the next one, and is never null. */
PUMICE_API const char* pumice_last_error(void);
/* Such as "PUMICE_OK". It is never null. */
PUMICE_API const char* pumice_status_name(pumice_status status);
/* That of the library, to compare with PUMICE_VERSION. */
PUMICE_API const char* pumice_version(void);

typedef struct pumice_device_handle* pumice_device;
typedef struct pumice_tensor_handle* pumice_tensor;
typedef struct pumice_fence_handle* pumice_fence;
typedef struct pumice_readback_handle* pumice_readback;
typedef struct pumice_staging_handle* pumice_staging;
typedef struct pumice_program_handle* pumice_program;
typedef struct pumice_language_model_handle* pumice_language_model;
typedef struct pumice_token_stream_handle* pumice_token_stream;

/* Gives up a handle of any type. Null is allowed. */
PUMICE_API pumice_status pumice_release(void* handle);

/* ---- Devices ---- */

typedef struct pumice_device_info {
  int32_t index;
  uint64_t memory_bytes;
  char name[256];
  char kind[32]; /* "discrete", "integrated", "virtual", "software" or "other" */
  char driver[256];
  char kernel_path[32];
  char features[1024]; /* with a space between them */
} pumice_device_info;

typedef struct pumice_memory_stats {
  int64_t used, cached, reserved, free;          /* bytes */
  int64_t allocations, blocks, allocations_made; /* counts */
} pumice_memory_stats;

/* An empty folder turns the caches off. Call it before the first device is opened. */
PUMICE_API pumice_status pumice_set_cache_directory(const char* folder);
PUMICE_API pumice_status pumice_devices(pumice_device_info* infos, size_t capacity, size_t* count);
/* `selector` is an index or part of a name. With null, PUMICE_DEVICE or the best GPU is taken. */
PUMICE_API pumice_status pumice_device_open(const char* selector, pumice_device* device);
PUMICE_API pumice_status pumice_device_get_info(pumice_device device, pumice_device_info* info);
PUMICE_API pumice_status pumice_device_flush(pumice_device device);
PUMICE_API pumice_status pumice_device_synchronize(pumice_device device);
PUMICE_API pumice_status pumice_device_memory(pumice_device device, pumice_memory_stats* stats);
PUMICE_API pumice_status pumice_device_trim(pumice_device device);

/* ---- Tensors ---- */

typedef int32_t pumice_dtype;
enum {
  PUMICE_BOOL = 0,
  PUMICE_UINT8 = 1,
  PUMICE_INT8 = 2,
  PUMICE_INT16 = 3,
  PUMICE_INT32 = 4,
  PUMICE_INT64 = 5,
  PUMICE_FLOAT16 = 6,
  PUMICE_BFLOAT16 = 7,
  PUMICE_FLOAT32 = 8,
  PUMICE_FLOAT64 = 9,
  PUMICE_UINT16 = 10,
  PUMICE_UINT32 = 11,
  PUMICE_FLOAT8_E4M3FN = 12,
  PUMICE_FLOAT8_E5M2 = 13,
  PUMICE_COMPLEX32 = 14,
  PUMICE_COMPLEX64 = 15,
  PUMICE_COMPLEX128 = 16
};
enum { PUMICE_BUFFER = 0, PUMICE_TEXTURE_2D = 1, PUMICE_TEXTURE_3D = 2 };
enum { PUMICE_PACK_WIDTH = 0, PUMICE_PACK_HEIGHT = 1, PUMICE_PACK_CHANNELS = 2 };
enum { PUMICE_MAX_RANK = 8 };

/* With zeros it is a row-major buffer. */
typedef struct pumice_layout {
  int32_t backing;
  int32_t packing;
} pumice_layout;

typedef struct pumice_tensor_type {
  pumice_dtype dtype;
  int32_t rank;
  int64_t sizes[PUMICE_MAX_RANK];
} pumice_tensor_type;

/* An integer q stands for (q - zero point) * scale. With a count of 1, the axis does not matter. */
typedef struct pumice_quantization {
  pumice_dtype dtype;
  int32_t axis;
  size_t count;
  const float* scales;
  const int32_t* zero_points;
} pumice_quantization;

/* What the row-major elements take in host memory. */
PUMICE_API pumice_status pumice_tensor_type_bytes(const pumice_tensor_type* type, size_t* bytes);

/* Queues an upload. `data` may be changed or freed as soon as this returns. */
PUMICE_API pumice_status pumice_tensor_create(pumice_device device, const pumice_tensor_type* type,
                                              const void* data, size_t bytes,
                                              pumice_tensor* tensor);
/* Its elements are not set. `layout` may be null. */
PUMICE_API pumice_status pumice_tensor_empty(pumice_device device, const pumice_tensor_type* type,
                                             const pumice_layout* layout, pumice_tensor* tensor);
PUMICE_API pumice_status pumice_tensor_get_type(pumice_tensor tensor, pumice_tensor_type* type);
PUMICE_API pumice_status pumice_tensor_get_layout(pumice_tensor tensor, pumice_layout* layout);
PUMICE_API pumice_status pumice_tensor_write(pumice_tensor tensor, pumice_dtype dtype,
                                             const void* data, size_t bytes);
/* Waits for the work that makes this tensor. */
PUMICE_API pumice_status pumice_tensor_read(pumice_tensor tensor, pumice_dtype dtype, void* data,
                                            size_t capacity);
/* `source` is broadcast, and converted to the dtype of `target`. */
PUMICE_API pumice_status pumice_tensor_copy(pumice_tensor target, pumice_tensor source);
/* A tensor that shares the integers and gives them a meaning, or with null none. */
PUMICE_API pumice_status pumice_tensor_with_quantization(pumice_tensor tensor,
                                                         const pumice_quantization* quantization,
                                                         pumice_tensor* result);

/* Views share the elements of the tensor. Negative axes and positions count from the end. */
PUMICE_API pumice_status pumice_tensor_view(pumice_tensor tensor, const int64_t* sizes,
                                            int32_t rank, pumice_tensor* view);
PUMICE_API pumice_status pumice_tensor_slice(pumice_tensor tensor, int32_t axis, int64_t begin,
                                             int64_t end, int64_t step, pumice_tensor* view);
PUMICE_API pumice_status pumice_tensor_select(pumice_tensor tensor, int32_t axis, int64_t index,
                                              pumice_tensor* view);
PUMICE_API pumice_status pumice_tensor_region(pumice_tensor tensor, const int64_t* offsets,
                                              const int64_t* sizes, int32_t rank,
                                              pumice_tensor* view);
PUMICE_API pumice_status pumice_tensor_permuted(pumice_tensor tensor, const int32_t* order,
                                                int32_t rank, pumice_tensor* view);

/* ---- Frames in flight ---- */

/* The point after all work so far, which it submits. */
PUMICE_API pumice_status pumice_fence_create(pumice_device device, pumice_fence* fence);
PUMICE_API pumice_status pumice_fence_wait(pumice_fence fence);
/* It waits for so long at most, which may be 0. */
PUMICE_API pumice_status pumice_fence_wait_for(pumice_fence fence, int64_t nanoseconds,
                                               int32_t* reached);

PUMICE_API pumice_status pumice_tensor_ready(pumice_tensor tensor, int32_t* ready);
PUMICE_API pumice_status pumice_tensor_read_async(pumice_tensor tensor, pumice_readback* readback);
PUMICE_API pumice_status pumice_readback_ready(pumice_readback readback, int32_t* ready);
PUMICE_API pumice_status pumice_readback_get(pumice_readback readback, pumice_dtype dtype,
                                             void* data, size_t capacity);

/* `data` gets the address of the elements, which stay mapped until the handle is released. */
PUMICE_API pumice_status pumice_staging_create(pumice_device device, const pumice_tensor_type* type,
                                               void** data, pumice_staging* staging);
PUMICE_API pumice_status pumice_tensor_upload(pumice_tensor tensor, pumice_staging staging,
                                              pumice_fence* fence);
PUMICE_API pumice_status pumice_tensor_download(pumice_tensor tensor, pumice_staging staging,
                                                pumice_fence* fence);

/* ---- Eager operators ---- */

enum {
  PUMICE_ARGUMENT_NONE = 0,
  PUMICE_ARGUMENT_TENSOR = 1,
  PUMICE_ARGUMENT_BOOL = 2, /* in `integer` */
  PUMICE_ARGUMENT_INTEGER = 3,
  PUMICE_ARGUMENT_REAL = 4,
  PUMICE_ARGUMENT_COMPLEX = 5, /* in `real` and `imaginary` */
  PUMICE_ARGUMENT_TEXT = 6,
  PUMICE_ARGUMENT_DTYPE = 7,    /* in `integer` */
  PUMICE_ARGUMENT_INTEGERS = 8, /* `count` of them */
  PUMICE_ARGUMENT_LIST = 9      /* of `count` arguments */
};

/* What Python would pass. Only the fields for its kind are read. */
typedef struct pumice_argument {
  int32_t kind;
  const char* name; /* null, or a keyword */
  pumice_tensor tensor;
  int64_t integer;
  double real, imaginary;
  const char* text;
  const int64_t* integers;
  const struct pumice_argument* list;
  size_t count;
} pumice_argument;

/* How results are stored. Each field may be null. */
typedef struct pumice_placement {
  pumice_device device; /* needed only where no argument is a tensor */
  const pumice_layout* layout;
  const pumice_quantization* quantization; /* of the first result */
} pumice_placement;

/* Queues an operator such as "add" or "aten::add_.Tensor". `placement` may be null. With null for
 * `results` they are dropped. If there are more than `capacity`, it has run all the same. */
PUMICE_API pumice_status pumice_call(const char* name, const pumice_argument* arguments,
                                     size_t argument_count, const pumice_placement* placement,
                                     pumice_tensor* results, size_t capacity, size_t* count);

/* ---- Programs ---- */

/* As on the command line, such as {"precision", "fp16"} or {"device", "0"}. */
typedef struct pumice_option {
  const char* name;
  const char* value;
} pumice_option;

/* An input or an output. The texts last until the program's handle is released. */
typedef struct pumice_port {
  const char* name;
  const char* shape;       /* with the names of the dynamic sizes: "[s0, 3, 224, 224]" */
  pumice_tensor_type type; /* a dynamic size is given as a small valid example */
  int32_t mutated;
} pumice_port;

/* A .pt2 or .pte file, or its contents, which may be freed as soon as this returns. */
PUMICE_API pumice_status pumice_program_load(const char* path, const pumice_option* options,
                                             size_t option_count, pumice_program* program);
PUMICE_API pumice_status pumice_program_load_memory(const void* contents, size_t bytes,
                                                    const pumice_option* options,
                                                    size_t option_count, pumice_program* program);
PUMICE_API pumice_status pumice_program_device(pumice_program program, pumice_device* device);
PUMICE_API pumice_status pumice_program_inputs(pumice_program program, pumice_port* ports,
                                               size_t capacity, size_t* count);
PUMICE_API pumice_status pumice_program_outputs(pumice_program program, pumice_port* ports,
                                                size_t capacity, size_t* count);
/* `count` includes the zero at the end. */
PUMICE_API pumice_status pumice_program_describe(pumice_program program, char* text,
                                                 size_t capacity, size_t* count);
/* Both queue a call. The first makes a tensor for each output, and the second takes yours. */
PUMICE_API pumice_status pumice_program_run(pumice_program program, const pumice_tensor* inputs,
                                            size_t input_count, pumice_tensor* outputs,
                                            size_t capacity);
PUMICE_API pumice_status pumice_program_run_into(pumice_program program,
                                                 const pumice_tensor* inputs, size_t input_count,
                                                 const pumice_tensor* outputs, size_t output_count);

/* ---- Language models ---- */

enum { PUMICE_NO_TOKEN = -1 };

typedef struct pumice_language_model_info {
  int64_t max_length, max_batch, vocabulary_size, cache_bytes;
} pumice_language_model_info;

/* Start from pumice_generation_defaults(). */
typedef struct pumice_generation {
  float temperature, top_p, min_p;
  float repetition_penalty, presence_penalty, frequency_penalty;
  int64_t top_k;
  int32_t has_seed;
  uint64_t seed;
  const int64_t* stop_ids; /* with null, the model's own */
  size_t stop_count;
  int64_t logprobs; /* how many of the likeliest tokens get theirs, or -1 for no logprobs */
  /* Unless null, it is called before each choice, with the token before or PUMICE_NO_TOKEN. It
   * clears the bit t % 32 of mask[t / 32] to forbid the token t. Anything but 0 ends the stream. */
  int32_t (*allowed)(void* user, int64_t previous, uint32_t* mask, size_t words);
  void* user;
} pumice_generation;

typedef struct pumice_logprob {
  int64_t token;
  float logprob;
} pumice_logprob;

/* With a `max_length` of 0, it keeps the one that it was saved with. */
PUMICE_API pumice_status pumice_language_model_load(const char* folder,
                                                    const pumice_option* options,
                                                    size_t option_count, int64_t max_length,
                                                    pumice_language_model* model);
PUMICE_API pumice_status pumice_language_model_save(pumice_language_model model,
                                                    const char* folder);
PUMICE_API pumice_status pumice_language_model_get_info(pumice_language_model model,
                                                        pumice_language_model_info* info);
PUMICE_API pumice_status pumice_language_model_stop_ids(pumice_language_model model, int64_t* ids,
                                                        size_t capacity, size_t* count);
/* A score for each token of the vocabulary, for the place after the prompt. */
PUMICE_API pumice_status pumice_language_model_logits(pumice_language_model model,
                                                      const int64_t* prompt, size_t length,
                                                      float* logits, size_t capacity);
PUMICE_API pumice_status pumice_language_model_reset(pumice_language_model model);

PUMICE_API pumice_status pumice_generation_defaults(pumice_generation* generation);
/* With null for `generation` it is greedy. The work starts with the first token that is read. */
PUMICE_API pumice_status pumice_language_model_generate(pumice_language_model model,
                                                        const int64_t* prompt, size_t length,
                                                        int64_t max_new_tokens,
                                                        const pumice_generation* generation,
                                                        pumice_token_stream* stream);
/* One step for these streams together, after which those that are ready can be read. */
PUMICE_API pumice_status pumice_language_model_step(pumice_language_model model,
                                                    const pumice_token_stream* streams,
                                                    size_t count);
PUMICE_API pumice_status pumice_token_stream_ready(pumice_token_stream stream, int32_t* ready);
/* It gives PUMICE_NO_TOKEN at the end. */
PUMICE_API pumice_status pumice_token_stream_next(pumice_token_stream stream, int64_t* token);
/* For the token that was read last: its own, and those of the likeliest. */
PUMICE_API pumice_status pumice_token_stream_logprobs(pumice_token_stream stream, float* chosen,
                                                      pumice_logprob* top, size_t capacity,
                                                      size_t* count);

/* NOLINTEND(*-enum-size) */

#ifdef __cplusplus
}
#endif
