/* Builds a network of two layers, trains it on MNIST, and saves the classifier.
 *
 *     cc train.c $(ngraph flags) -o train
 *     ./train MNIST_FOLDER digits.ngraph
 *
 * The folder holds the four IDX files, unpacked. */
#include <ngraph.h>
#include <stdio.h>
#include <stdlib.h>

enum { PIXELS = 784, HIDDEN = 100, CLASSES = 10, BATCH = 100, EPOCHS = 20 };

typedef ngraph_value *value;
static ngraph_context *context;

static void fail(const char *message) {
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static void check(int code) {
  if (code != NGRAPH_OK) fail(ngraph_last_error());
}

/* These helpers end the program at an error, so that expressions can nest. */
#define VALUES(...) (value[]){__VA_ARGS__}, sizeof((value[]){__VA_ARGS__}) / sizeof(value)
#define APPLY(function, ...) apply(function, VALUES(__VA_ARGS__))
#define LIST(...) list(VALUES(__VA_ARGS__))
#define MAKE(function, ...)                         \
  value result;                                     \
  check(function(context, __VA_ARGS__, &result));   \
  return result

static value apply(const char *function, value *arguments, int count) { MAKE(ngraph_apply, function, arguments, count); }
static value list(value *items, int count) { MAKE(ngraph_list, items, count); }
static value keyword(const char *name, value argument) { MAKE(ngraph_keyword, name, argument); }
static value real(double number) { MAKE(ngraph_real, number); }
static value text(const char *content) { MAKE(ngraph_text, content); }
static value axis(const char *name, int64_t length) { MAKE(ngraph_axis, name, length); }
static value placeholder(const char *name, value axes) { MAKE(ngraph_placeholder, name, axes, NGRAPH_U8); }

/* Returns a matrix of small random numbers, or a vector if there are no columns. */
static value variable(const char *name, value axes, int rows, int columns) {
  static float numbers[PIXELS * HIDDEN];
  for (int i = 0; i < PIXELS * HIDDEN; i++) numbers[i] = 0.2f * rand() / (float)RAND_MAX - 0.1f;
  ngraph_tensor initial = {numbers, sizeof numbers, NGRAPH_F32, columns ? 2 : 1, {rows, columns}};
  MAKE(ngraph_variable, name, axes, &initial);
}

/* Returns the bytes of an IDX file after its header, and gives their number. */
static uint8_t *read_idx(const char *folder, const char *name, long header, long *size) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "rb");
  if (!file) perror(path), exit(1);
  fseek(file, 0, SEEK_END);
  *size = ftell(file) - header;
  fseek(file, header, SEEK_SET);
  uint8_t *bytes = *size > 0 ? malloc(*size) : NULL;
  if (!bytes || fread(bytes, *size, 1, file) != 1) fail("an IDX file is cut short");
  fclose(file);
  return bytes;
}

typedef struct {
  uint8_t *images, *labels;
  long count;
} dataset;

static dataset read_dataset(const char *folder, const char *images, const char *labels) {
  dataset data;
  long size;
  data.images = read_idx(folder, images, 16, &size);
  data.labels = read_idx(folder, labels, 8, &data.count);
  if (size != data.count * PIXELS) fail("the images and the labels do not match");
  return data;
}

int main(int argc, char **argv) {
  if (argc != 3) fail("usage: train MNIST_FOLDER OUT.ngraph");
  dataset training = read_dataset(argv[1], "train-images-idx3-ubyte", "train-labels-idx1-ubyte");
  dataset test = read_dataset(argv[1], "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte");
  check(ngraph_create("cpu", 0, &context));

  /* A dot sums over the axes that its operands share. */
  value N = axis("N", NGRAPH_DYNAMIC), F = axis("F", PIXELS), H = axis("H", HIDDEN), Y = axis("Y", CLASSES);
  value images = placeholder("images", LIST(N, F)), labels = placeholder("labels", N);
  value weights[] = {variable("w1", LIST(F, H), PIXELS, HIDDEN), variable("b1", H, HIDDEN, 0),
                     variable("w2", LIST(H, Y), HIDDEN, CLASSES), variable("b2", Y, CLASSES, 0)};
  value x = APPLY("divide", APPLY("cast", images, text("float32")), real(255));
  value hidden = APPLY("relu", APPLY("add", APPLY("dot", x, weights[0]), weights[1]));
  value logits = APPLY("add", APPLY("dot", hidden, weights[2]), weights[3]);
  value loss = APPLY("mean", APPLY("cross_entropy", logits, labels, Y), keyword("reduction_axes", N));

  /* `doall` reads every variable before it writes any. */
  value updates[4];
  for (int i = 0; i < 4; i++) {
    value change = APPLY("multiply", APPLY("deriv", loss, weights[i]), real(0.3));
    updates[i] = APPLY("assign", weights[i], APPLY("subtract", weights[i], change));
  }
  ngraph_function *step, *classify;
  check(ngraph_compile(context, LIST(loss, APPLY("doall", list(updates, 4))), LIST(images, labels), &step));
  check(ngraph_compile(context, APPLY("argmax", logits, Y), images, &classify));

  for (int epoch = 1; epoch <= EPOCHS; epoch++) {
    float cost = 0;
    for (long first = 0; first + BATCH <= training.count; first += BATCH) {
      ngraph_tensor inputs[] = {{training.images + first * PIXELS, BATCH * PIXELS, NGRAPH_U8, 2, {BATCH, PIXELS}},
                                {training.labels + first, BATCH, NGRAPH_U8, 1, {BATCH}}};
      ngraph_tensor output = {.data = &cost, .bytes = sizeof cost};
      check(ngraph_call(step, inputs, 2, &output, 1));
    }
    printf("epoch %d: loss %.3f\n", epoch, cost);
  }

  int32_t *digits = calloc(test.count, sizeof *digits);
  ngraph_tensor input = {test.images, test.count * PIXELS, NGRAPH_U8, 2, {test.count, PIXELS}};
  ngraph_tensor output = {.data = digits, .bytes = test.count * sizeof *digits};
  check(ngraph_call(classify, &input, 1, &output, 1));
  long right = 0;
  for (long i = 0; i < test.count; i++) right += digits[i] == test.labels[i];
  printf("accuracy: %.1f%%\n", 100.0 * right / test.count);

  check(ngraph_save(classify, argv[2]));
  check(ngraph_destroy(context));
  free(digits), free(test.images), free(test.labels), free(training.images), free(training.labels);
  return 0;
}
