/* driver THREADS CONTEXTS LENGTH_COUNT INPUT_COUNT LENGTHS... BYTES...
 *
 * Each context runs on a thread of its own, reads input0, input1, ... and writes output<context>.0 and so on.
 * With SERVE set, it then answers each line of its standard input with one more call.
 * The macros LENGTHS and TENSORS spell the model's arguments. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

enum { MOST = 64 };
static int threads, length_count, input_count, tensor_count;
static int64_t lengths[MOST], bytes[MOST];

static void check(int code) {
  if (!code) return;
  fprintf(stderr, "%s\n", net_error(code));
  exit(-code);
}

static void *work(void *number) {
  net_context *context;
  void *inputs[MOST], **outputs = inputs + input_count;
  char name[64];
  check(net_create(&context, "net.weights", threads));
  for (int i = 0; i < tensor_count; i++) inputs[i] = malloc(bytes[i]);
  for (int i = 0; i < input_count; i++) {
    sprintf(name, "input%d", i);
    FILE *file = fopen(name, "rb");
    if (fread(inputs[i], 1, bytes[i], file) != (size_t)bytes[i]) abort();
    fclose(file);
  }
  for (int call = 0; call < 3; call++) check(net_run(context, LENGTHS TENSORS));
  for (int i = input_count; i < tensor_count; i++) {
    sprintf(name, "output%d.%d", (int)(intptr_t)number, i - input_count);
    FILE *file = fopen(name, "wb");
    fwrite(inputs[i], 1, bytes[i], file);
    fclose(file);
  }
  while (getenv("SERVE") && fgets(name, sizeof name, stdin)) {
    check(net_run(context, LENGTHS TENSORS));
    puts("done");
    fflush(stdout);
  }
  for (int i = 0; i < tensor_count; i++) free(inputs[i]);
  net_destroy(context);
  return NULL;
}

int main(int count, char **words) {
  int contexts = atoi(words[2]);
  threads = atoi(words[1]), length_count = atoi(words[3]), input_count = atoi(words[4]);
  tensor_count = count - 5 - length_count;
  for (int i = 0; i < length_count; i++) lengths[i] = atoll(words[5 + i]);
  for (int i = 0; i < tensor_count; i++) bytes[i] = atoll(words[5 + length_count + i]);
  pthread_t workers[MOST];
  for (intptr_t i = 0; i < contexts; i++) pthread_create(&workers[i], NULL, work, (void *)i);
  for (int i = 0; i < contexts; i++) pthread_join(workers[i], NULL);
}
