/* Runs a classifier on a grey picture, and prints the likeliest class. */
#include <inttypes.h>
#include <pumice/c.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  pumice_program program;
  pumice_device device;
  float* pixels;
  pumice_tensor input, scores, chances, best[2];
} Work;

#define TRY(call)                           \
  do {                                      \
    const pumice_status status = (call);    \
    if (status != PUMICE_OK) return status; \
  } while (0)

static pumice_status classify(const char* path, Work* work) {
  pumice_port port;
  size_t bytes = 0;
  TRY(pumice_program_load(path, NULL, 0, &work->program));
  TRY(pumice_program_device(work->program, &work->device));
  TRY(pumice_program_inputs(work->program, &port, 1, NULL));

  port.type.dtype = PUMICE_FLOAT32; /* If the model takes another, running it says so. */
  TRY(pumice_tensor_type_bytes(&port.type, &bytes));
  work->pixels = malloc(bytes);
  for (size_t i = 0; work->pixels != NULL && i < bytes / sizeof(float); ++i) work->pixels[i] = 0.5F;
  TRY(pumice_tensor_create(work->device, &port.type, work->pixels, bytes, &work->input));
  TRY(pumice_program_run(work->program, &work->input, 1, &work->scores, 1));

  /* softmax(scores, dim=-1).topk(1) */
  const pumice_argument softmax[] = {
      {.kind = PUMICE_ARGUMENT_TENSOR, .tensor = work->scores},
      {.kind = PUMICE_ARGUMENT_INTEGER, .name = "dim", .integer = -1}};
  TRY(pumice_call("softmax", softmax, 2, NULL, &work->chances, 1, NULL));
  const pumice_argument topk[] = {{.kind = PUMICE_ARGUMENT_TENSOR, .tensor = work->chances},
                                  {.kind = PUMICE_ARGUMENT_INTEGER, .integer = 1}};
  TRY(pumice_call("topk", topk, 2, NULL, work->best, 2, NULL));

  float chance = 0;
  int64_t label = 0;
  TRY(pumice_tensor_read(work->best[0], PUMICE_FLOAT32, &chance, sizeof chance));
  TRY(pumice_tensor_read(work->best[1], PUMICE_INT64, &label, sizeof label));
  printf("class %" PRId64 ", score %g\n", label, chance);
  return PUMICE_OK;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: classify MODEL.pt2\n", stderr);
    return 2;
  }
  Work work = {0};
  const pumice_status status = classify(argv[1], &work);
  if (status != PUMICE_OK)
    fprintf(stderr, "classify: %s: %s\n", pumice_status_name(status), pumice_last_error());

  void* const handles[] = {work.program, work.device,  work.input,  work.scores,
                           work.chances, work.best[0], work.best[1]};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; ++i) pumice_release(handles[i]);
  free(work.pixels);
  return status != PUMICE_OK;
}
