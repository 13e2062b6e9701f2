/* ngraph's C API: build graphs over named axes, differentiate them, compile them and call them.
 *
 *     cc program.c $(ngraph flags)
 *
 * Every function but ngraph_last_error returns NGRAPH_OK or an error code, and may be called from any thread.
 * A function that makes a handle writes it through its last argument, or writes NULL there if it fails.
 * A handle is checked at each use, so one that is null, released or of another kind is an error, not a crash.
 * Text is UTF-8. No pointer is kept after a function returns.
 *
 * The first call starts the compiler, which is Python's, inside this process. */
#ifndef NGRAPH_H
#define NGRAPH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  NGRAPH_OK,
  NGRAPH_BAD_HANDLE,   /* A handle is null, released, of another kind, or from another context. */
  NGRAPH_BAD_ARGUMENT, /* A pointer is null, or a value does not fit, as an index out of range does not. */
  NGRAPH_WRONG_AXES,   /* The axes do not fit the op, or one another. */
  NGRAPH_SHORT_BUFFER, /* A tensor has fewer bytes than its elements take. */
  NGRAPH_FAILED,       /* Any other error that was foreseen, such as a file that cannot be read. */
  NGRAPH_NO_COMPILER,  /* Python or ngraph could not be loaded. */
  NGRAPH_BUG           /* A fault in ngraph. */
};

/* Says why this thread's latest failed call failed. The text lasts until the thread's next failure. */
const char *ngraph_last_error(void);

/* Tensors ---------------------------------------------------------------------------------------------- */

enum {
  NGRAPH_F32, NGRAPH_F64, NGRAPH_F16, NGRAPH_BF16,
  NGRAPH_I8, NGRAPH_I16, NGRAPH_I32, NGRAPH_I64,
  NGRAPH_U8, NGRAPH_U16, NGRAPH_U32, NGRAPH_U64,
  NGRAPH_BOOL /* one byte, 0 or 1 */
};

#define NGRAPH_MAX_RANK 32
/* The length of an axis that each call's inputs decide. */
#define NGRAPH_DYNAMIC (-1)

/* Dense, row-major elements in the caller's memory. Only an empty tensor's data may be NULL. */
typedef struct {
  void *data;
  size_t bytes; /* the room at `data` */
  int32_t dtype;
  int32_t rank;
  int64_t shape[NGRAPH_MAX_RANK];
} ngraph_tensor;

/* Contexts --------------------------------------------------------------------------------------------- */

/* A context compiles for one device, keeps the variables, and owns every handle that is made in it. */
typedef struct ngraph_context ngraph_context;

/* `device` is "cpu", "cuda" or any other that ng.compile takes. With 0 `threads` there is one for each core. */
int ngraph_create(const char *device, int threads, ngraph_context **context);

/* Releases a context and all its handles. */
int ngraph_destroy(ngraph_context *context);

/* Releases one value or function early. What was made from it stays valid. */
int ngraph_release(const void *handle);

/* Graphs ----------------------------------------------------------------------------------------------- */

/* An axis, an op, or any other argument of an op. */
typedef struct ngraph_value ngraph_value;

/* Ops match axes by name. "N" is the batch. `length` may be NGRAPH_DYNAMIC. */
int ngraph_axis(ngraph_context *context, const char *name, int64_t length, ngraph_value **axis);

/* The leaves. `axes` is a list of axes, or one axis. `name` may be NULL. A constant and a variable copy `values`,
 * and have their dtype. */
int ngraph_placeholder(ngraph_context *context, const char *name, ngraph_value *axes, int dtype,
                       ngraph_value **op);
int ngraph_constant(ngraph_context *context, const char *name, ngraph_value *axes, const ngraph_tensor *values,
                    ngraph_value **op);
int ngraph_variable(ngraph_context *context, const char *name, ngraph_value *axes, const ngraph_tensor *values,
                    ngraph_value **op);

/* Calls the function of Python's graph API that has this name, such as "dot", "tanh", "sum", "deriv", "assign" or
 * "sequential". It computes nothing. A function that gives several ops gives them as a list. */
int ngraph_apply(ngraph_context *context, const char *function, ngraph_value *const *arguments, int count,
                 ngraph_value **result);

/* The other arguments that such a function takes. A dtype is text, such as "int32". */
int ngraph_integer(ngraph_context *context, int64_t number, ngraph_value **value);
int ngraph_real(ngraph_context *context, double number, ngraph_value **value);
int ngraph_text(ngraph_context *context, const char *text, ngraph_value **value);
int ngraph_list(ngraph_context *context, ngraph_value *const *items, int count, ngraph_value **list);
/* An argument by name, such as "out_axes". */
int ngraph_keyword(ngraph_context *context, const char *name, ngraph_value *argument, ngraph_value **value);

int ngraph_item(ngraph_context *context, ngraph_value *list, int index, ngraph_value **item);

/* Reads a variable, or computes an op that needs no placeholder. `values` is filled in as an output is. */
int ngraph_get(ngraph_context *context, ngraph_value *op, ngraph_tensor *values);
int ngraph_set(ngraph_context *context, ngraph_value *variable, const ngraph_tensor *values);

/* Functions -------------------------------------------------------------------------------------------- */

/* Compiled code, with inputs and outputs in order. */
typedef struct ngraph_function ngraph_function;

/* `results` and `placeholders` are each a list, or one op. An assignment among the results runs, and has no
 * output. */
int ngraph_compile(ngraph_context *context, ngraph_value *results, ngraph_value *placeholders,
                   ngraph_function **function);

/* Compiles a model's file, or a program in ngraph's IR. It keeps any variables to itself. */
int ngraph_load(ngraph_context *context, const char *path, ngraph_function **function);
int ngraph_parse(ngraph_context *context, const char *text, ngraph_function **function);

int ngraph_count(ngraph_function *function, int *inputs, int *outputs);

/* Fills in the dtype, rank and shape of an input or an output, with NGRAPH_DYNAMIC for a length that varies.
 * `name` may be NULL. The name lasts as long as the function. */
int ngraph_input(ngraph_function *function, int index, const char **name, ngraph_tensor *type);
int ngraph_output(ngraph_function *function, int index, const char **name, ngraph_tensor *type);

/* Of each output, give `data` and `bytes`. The call fills in the rest, also if it gives NGRAPH_SHORT_BUFFER, so that
 * you can make room and call again. A call that fails writes no elements and changes no variable. */
int ngraph_call(ngraph_function *function, const ngraph_tensor *inputs, int input_count, ngraph_tensor *outputs,
                int output_count);

/* Writes a .ngraph file, with the variables' present values. ngraph_load goes on from there. */
int ngraph_save(ngraph_function *function, const char *path);

#ifdef __cplusplus
}
#endif

#endif
