/* Uses every function of ngraph.h, rightly and wrongly. It takes a folder to write in, and prints what fails. */
#include <locale.h>
#include <ngraph.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                  \
  if (!(condition)) {                                                                     \
    printf("line %d: %s; the last error: %s\n", __LINE__, #condition, ngraph_last_error()); \
    exit(1);                                                                              \
  }
#define OK(call) CHECK((call) == NGRAPH_OK)
#define FAILS(call, code, text) CHECK((call) == NGRAPH_##code && strstr(ngraph_last_error(), text))

typedef ngraph_value *value;
static ngraph_context *context;
static ngraph_function *step;

static const char DOUBLE[] =
    "func.func @main(%x: !axes.tensor<N:?, i32>) -> !axes.tensor<N:?, i32> {\n"
    "  %y = axes.add %x, %x : !axes.tensor<N:?, i32>\n"
    "  func.return %y : !axes.tensor<N:?, i32>\n"
    "}\n";

static value pair(value a, value b) {
  value list;
  OK(ngraph_list(context, (value[]){a, b}, 2, &list));
  return list;
}

static value apply(const char *function, value a, value b) {
  value result;
  OK(ngraph_apply(context, function, (value[]){a, b}, 2, &result));
  return result;
}

/* Adds a row of ones to the total 100 times, and fails in a way of its own in between. */
static void *add_ones(void *name) {
  for (int i = 0; i < 100; i++) {
    float ones[3] = {1, 1, 1}, row;
    value unused;
    ngraph_tensor input = {ones, sizeof ones, NGRAPH_F32, 2, {1, 3}}, output = {.data = &row, .bytes = sizeof row};
    OK(ngraph_call(step, &input, 1, &output, 1));
    FAILS(ngraph_apply(context, name, NULL, 0, &unused), BAD_ARGUMENT, name);
  }
  return NULL;
}

int main(int argc, char **argv) {
  (void)argc;
  signal(SIGINT, SIG_DFL);
  ngraph_context *other;
  value N, F, longer, x, wide, total, scale, result, foreign;
  FAILS(ngraph_create("abacus", 0, &context), BAD_ARGUMENT, "no device 'abacus'");
  CHECK(context == NULL);
  FAILS(ngraph_create("cpu", 0, NULL), BAD_ARGUMENT, "null");
  OK(ngraph_create("cpu", 2, &context));
  OK(ngraph_create("reference", 0, &other));

  /* total += the sum of x's rows; and the result is each row's dot with a constant. */
  float zeros[3] = {0}, weights[3] = {1, 10, 100};
  ngraph_tensor initial = {zeros, sizeof zeros, NGRAPH_F32, 1, {3}}, fixed = {weights, sizeof weights, NGRAPH_F32, 1, {3}};
  OK(ngraph_axis(context, "N", NGRAPH_DYNAMIC, &N));
  OK(ngraph_axis(context, "F", 3, &F));
  OK(ngraph_placeholder(context, "x", pair(N, F), NGRAPH_F32, &x));
  OK(ngraph_variable(context, "total", F, &initial, &total));
  OK(ngraph_constant(context, NULL, F, &fixed, &scale));
  weights[0] = -1;
  value update = apply("assign", total, apply("add", total, apply("sum", x, N)));
  OK(ngraph_compile(context, pair(update, apply("dot", x, scale)), x, &step));

  /* Handles. */
  OK(ngraph_axis(other, "F", 3, &foreign));
  FAILS(ngraph_axis(NULL, "A", 1, &result), BAD_HANDLE, "null");
  FAILS(ngraph_apply(context, "tanh", (value[]){NULL}, 1, &result), BAD_HANDLE, "null");
  FAILS(ngraph_placeholder(context, NULL, foreign, NGRAPH_F32, &result), BAD_HANDLE, "another context");
  FAILS(ngraph_call((ngraph_function *)x, NULL, 0, NULL, 0), BAD_HANDLE, "that of a value");
  FAILS(ngraph_call(NULL, NULL, 0, NULL, 0), BAD_HANDLE, "null");
  FAILS(ngraph_release(zeros), BAD_HANDLE, "invalid");
  OK(ngraph_destroy(other));
  FAILS(ngraph_destroy(other), BAD_HANDLE, "released");
  FAILS(ngraph_release(foreign), BAD_HANDLE, "released");
  OK(ngraph_release(scale));
  FAILS(ngraph_apply(context, "tanh", &scale, 1, &result), BAD_HANDLE, "released");

  /* Arguments and axes. */
  OK(ngraph_axis(context, "F", 4, &longer));
  OK(ngraph_placeholder(context, NULL, longer, NGRAPH_F32, &wide));
  FAILS(ngraph_apply(context, "add", (value[]){x, wide}, 2, &result), WRONG_AXES, "F");
  CHECK(!strstr(ngraph_last_error(), ".py"));
  CHECK(ngraph_variable(context, NULL, longer, &initial, &result) != NGRAPH_OK);
  FAILS(ngraph_apply(context, "compile", &x, 1, &result), BAD_ARGUMENT, "no function 'compile'");
  FAILS(ngraph_apply(context, "add", &x, 1, &result), BAD_ARGUMENT, "missing");
  FAILS(ngraph_apply(context, "add", NULL, 2, &result), BAD_ARGUMENT, "null");
  FAILS(ngraph_axis(context, "\xff", 1, &result), BAD_ARGUMENT, "UTF-8");
  FAILS(ngraph_placeholder(context, NULL, F, 99, &result), BAD_ARGUMENT, "99 is not a dtype");

  /* The function's description. */
  int inputs, outputs;
  const char *name;
  ngraph_tensor type;
  OK(ngraph_count(step, &inputs, &outputs));
  OK(ngraph_input(step, 0, &name, &type));
  CHECK(inputs == 1 && outputs == 1 && !strcmp(name, "x"));
  CHECK(type.rank == 2 && type.shape[0] == NGRAPH_DYNAMIC && type.shape[1] == 3 && type.dtype == NGRAPH_F32);
  FAILS(ngraph_output(step, 1, NULL, &type), BAD_ARGUMENT, "index 1 is not");

  /* Short buffers, on the heap so that the sanitizer guards their ends, leave the variable alone. */
  float *rows = malloc(6 * sizeof(float)), *dots = malloc(2 * sizeof(float)), read[3];
  memcpy(rows, (float[]){1, 2, 3, 4, 5, 6}, 6 * sizeof(float));
  ngraph_tensor input = {rows, 24, NGRAPH_F32, 2, {3, 3}}, output = {.data = dots, .bytes = 7};
  ngraph_tensor state = {.data = read, .bytes = sizeof read};
  FAILS(ngraph_call(step, &input, 1, &output, 1), SHORT_BUFFER, "input 'x'");
  input.shape[0] = 2;
  FAILS(ngraph_call(step, &input, 1, &output, 1), SHORT_BUFFER, "takes 8 bytes, but has 7");
  CHECK(output.rank == 1 && output.shape[0] == 2);
  FAILS(ngraph_call(step, &input, 1, &output, 0), BAD_ARGUMENT, "0 outputs came");
  output.bytes = 8;
  OK(ngraph_call(step, &input, 1, &output, 1));
  OK(ngraph_get(context, total, &state));
  CHECK(dots[0] == 321 && dots[1] == 654 && read[0] == 5 && read[2] == 9);

  /* Threads share the variable, and each has its own last error. */
  pthread_t threads[3];
  char *names[] = {"first", "second", "third"};
  OK(ngraph_set(context, total, &initial));
  for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, add_ones, names[i]);
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
  OK(ngraph_get(context, total, &state));
  CHECK(read[1] == 300 && strstr(ngraph_last_error(), "0 outputs came"));

  /* A function of several results, with an integer and a keyword. */
  value one, along, top, position;
  int32_t best;
  ngraph_tensor found = {.data = &best, .bytes = sizeof best};
  OK(ngraph_set(context, total, &fixed));
  OK(ngraph_integer(context, 1, &one));
  OK(ngraph_keyword(context, "axis", F, &along));
  OK(ngraph_apply(context, "top_k", (value[]){total, one, along}, 3, &top));
  OK(ngraph_item(context, top, 1, &position));
  OK(ngraph_get(context, position, &found));
  CHECK(best == 2 && found.dtype == NGRAPH_I32);

  /* Saving, loading, and IR. */
  char path[4096];
  ngraph_function *loaded, *doubling;
  snprintf(path, sizeof path, "%s/step.ngraph", argv[1]);
  FAILS(ngraph_load(context, path, &loaded), FAILED, "cannot read");
  OK(ngraph_save(step, path));
  OK(ngraph_load(context, path, &loaded));
  dots[1] = 0;
  OK(ngraph_call(loaded, &input, 1, &output, 1));
  CHECK(dots[1] == 654);
  OK(ngraph_save(loaded, path));
  int32_t numbers[2] = {3, -4};
  ngraph_tensor in_place = {numbers, sizeof numbers, NGRAPH_I32, 1, {2}};
  CHECK(ngraph_parse(context, "func.func @main(", &doubling) == NGRAPH_FAILED);
  OK(ngraph_parse(context, DOUBLE, &doubling));
  OK(ngraph_call(doubling, &in_place, 1, &in_place, 1));
  CHECK(numbers[0] == 6 && numbers[1] == -8);
  snprintf(path, sizeof path, "%s/double.ngraph", argv[1]);
  OK(ngraph_save(doubling, path));

  OK(ngraph_destroy(context));
  FAILS(ngraph_call(step, &input, 1, &output, 1), BAD_HANDLE, "released");
  CHECK(signal(SIGINT, SIG_DFL) == SIG_DFL && !strcmp(setlocale(LC_CTYPE, NULL), "C"));
  free(rows), free(dots);
  puts("all checks passed");
  return 0;
}
