/* A model exported by ngraph for $target. Link with -l$name, or with $name.o -lm -pthread.
 *
 * A function that gives an int gives 0 on success, and otherwise a code that ${name}_error puts in words.
 * Contexts may run at once on different threads, each one call at a time:
 * a call on a context that is in use gives ${NAME}_BUSY and changes nothing. */
#ifndef ${NAME}_NGRAPH_H
#define ${NAME}_NGRAPH_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ${NAME}_OUTPUTS $outputs
/* Room for the shape of any output. */
#define ${NAME}_MAX_RANK $rank
#define ${NAME}_MAX_LENGTH INT64_C($longest)

/* A positive code is a failed check of the model's own, such as of an index or of lengths that must agree. */
enum {
$errors
};

typedef struct ${name}_context ${name}_context;

/* Checks the CPU and maps $name.weights, which all contexts share. On failure *context is NULL.
 * `threads` counts the caller's. With 0 there is one for each core that the caller's affinity and quota allow. */
int ${name}_create(${name}_context **context, const char *weights_path, int threads);

/* Tensors are dense and row-major, and outputs overlap nothing. A float of 16 bits or fewer is passed as its bits.
 * Only an empty tensor may be NULL.
 *
$tensors *
 * An output whose size depends on the data takes a capacity and gives a count, both in elements. If it does not
 * fit, it is left unwritten, and the call gives its count and ${NAME}_TOO_SMALL. */
int ${name}_run(
    $parameters);

/* The lengths of the output of that number, counting from 0. One that depends on the data is the latest call's. */
int ${name}_output_shape($leading, int output, int64_t *shape);

/* Ends the context's threads and frees it. It may be NULL. No call may be using it. */
void ${name}_destroy(${name}_context *context);

/* The text lasts as long as the library is loaded. */
const char *${name}_error(int code);

#ifdef __cplusplus
}
#endif

#endif
