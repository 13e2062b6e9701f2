/* Classifies digits with the exported MNIST network. docs/deploying.md says how to build it.
 *
 *   classify net.weights digit.pgm...
 *
 * Each image is a binary PGM file of 28 x 28 pixels, light on dark. */
#include <stdio.h>

#include "net.h"

enum { SIDE = 28, DIGITS = 10 };

static bool read_image(const char *path, float pixels[SIDE * SIDE]) {
  FILE *file = fopen(path, "rb");
  int width, height, lightest;
  unsigned char bytes[SIDE * SIDE];
  bool is_read = file && fscanf(file, "P5 %d %d %d%*c", &width, &height, &lightest) == 3 && width == SIDE &&
                 height == SIDE && lightest == 255 && fread(bytes, sizeof bytes, 1, file) == 1;
  for (int i = 0; is_read && i < SIDE * SIDE; i++) pixels[i] = bytes[i];
  if (file) fclose(file);
  return is_read;
}

int main(int count, char **arguments) {
  if (count < 3) {
    fprintf(stderr, "usage: %s net.weights digit.pgm...\n", arguments[0]);
    return 2;
  }
  net_context *net;
  int code = net_create(&net, arguments[1], 1), failures = 0;
  for (int i = 2; i < count && !code; i++) {
    float pixels[SIDE * SIDE], probabilities[DIGITS];
    if (!read_image(arguments[i], pixels)) {
      fprintf(stderr, "%s is not a binary PGM file of 28 x 28 bytes\n", arguments[i]);
      failures++;
    } else if (!(code = net_run(net, 1, pixels, probabilities))) {
      int best = 0;
      for (int digit = 1; digit < DIGITS; digit++)
        if (probabilities[digit] > probabilities[best]) best = digit;
      printf("%s: %d (%.0f%%)\n", arguments[i], best, 100 * probabilities[best]);
    }
  }
  if (code) fprintf(stderr, "%s\n", net_error(code));
  net_destroy(net);
  return code || failures;
}
