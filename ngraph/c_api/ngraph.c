/* The C side of ngraph.h. It starts Python, which fills in a table of functions, and passes each call on to those.
 *
 * `ngraph flags` defines NGRAPH_PYTHON and NGRAPH_LIBPYTHON, as lists of bytes that no shell needs to quote. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "ngraph.h"

#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <wchar.h>

static const unsigned char python[] = {NGRAPH_PYTHON, 0};
static const unsigned char libpython[] = {NGRAPH_LIBPYTHON, 0};

/* Each function, with its parameters and their names. The order is that of FUNCTIONS in functions.py. */
#define CONTEXT ngraph_context *c
#define RESULT ngraph_value **r
#define FUNCTIONS(F)                                                                                        \
  F(create, (const char *d, int t, ngraph_context **r), (d, t, r))                                          \
  F(destroy, (CONTEXT), (c))                                                                                \
  F(release, (const void *h), (h))                                                                          \
  F(axis, (CONTEXT, const char *n, int64_t l, RESULT), (c, n, l, r))                                        \
  F(placeholder, (CONTEXT, const char *n, ngraph_value *a, int d, RESULT), (c, n, a, d, r))                 \
  F(constant, (CONTEXT, const char *n, ngraph_value *a, const ngraph_tensor *t, RESULT), (c, n, a, t, r))   \
  F(variable, (CONTEXT, const char *n, ngraph_value *a, const ngraph_tensor *t, RESULT), (c, n, a, t, r))   \
  F(apply, (CONTEXT, const char *f, ngraph_value *const *a, int n, RESULT), (c, f, a, n, r))                \
  F(integer, (CONTEXT, int64_t n, RESULT), (c, n, r))                                                       \
  F(real, (CONTEXT, double n, RESULT), (c, n, r))                                                           \
  F(text, (CONTEXT, const char *t, RESULT), (c, t, r))                                                      \
  F(list, (CONTEXT, ngraph_value *const *a, int n, RESULT), (c, a, n, r))                                   \
  F(keyword, (CONTEXT, const char *n, ngraph_value *v, RESULT), (c, n, v, r))                               \
  F(item, (CONTEXT, ngraph_value *l, int i, RESULT), (c, l, i, r))                                          \
  F(get, (CONTEXT, ngraph_value *v, ngraph_tensor *t), (c, v, t))                                           \
  F(set, (CONTEXT, ngraph_value *v, const ngraph_tensor *t), (c, v, t))                                     \
  F(compile, (CONTEXT, ngraph_value *v, ngraph_value *p, ngraph_function **r), (c, v, p, r))                \
  F(load, (CONTEXT, const char *p, ngraph_function **r), (c, p, r))                                         \
  F(parse, (CONTEXT, const char *t, ngraph_function **r), (c, t, r))                                        \
  F(count, (ngraph_function * f, int *i, int *o), (f, i, o))                                                \
  F(input, (ngraph_function * f, int i, const char **n, ngraph_tensor *t), (f, i, n, t))                    \
  F(output, (ngraph_function * f, int i, const char **n, ngraph_tensor *t), (f, i, n, t))                   \
  F(call, (ngraph_function * f, const ngraph_tensor *i, int n, ngraph_tensor *o, int m), (f, i, n, o, m))   \
  F(save, (ngraph_function * f, const char *p), (f, p))

#define FIELD(name, parameters, arguments) int(*name) parameters;
static struct { FUNCTIONS(FIELD) } table;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char why_not_started[1024];
static __thread char last_error[4096];

/* LeakSanitizer cannot follow Python's pointers, so what Python allocates is kept from it. */
static void (*pause_leak_checks)(void), (*resume_leak_checks)(void);

/* llvmlite loses 3 KB for each object file, on threads of its own. */
#ifdef __cplusplus
extern "C"
#endif
__attribute__((weak)) const char *__lsan_default_suppressions(void) { return "leak:libllvmlite"; }

const char *ngraph_last_error(void) { return last_error; }

static void set_error(const char *text) { snprintf(last_error, sizeof last_error, "%s", text); }

static void do_nothing(void) {}

/* Python is reached through its stable ABI by name, so that this file needs none of its headers. */
#define PYTHON(result, name, parameters) (__extension__(result(*) parameters) dlsym(RTLD_DEFAULT, #name))

/* Python leaves Ctrl-C alone only if it finds a handler that is not its own, so this one stands in while it starts. */
static struct sigaction own_action;

static void pass_on(int number) {
  sigaction(number, &own_action, NULL);
  raise(number);
}

static void start_python(void) {
  /* Its extension modules look for its symbols among the global ones. */
  if (!dlsym(RTLD_DEFAULT, "Py_IsInitialized") && !dlopen((const char *)libpython, RTLD_NOW | RTLD_GLOBAL)) {
    snprintf(why_not_started, sizeof why_not_started, "cannot load Python: %s", dlerror());
    return;
  }
  if (!PYTHON(int, Py_IsInitialized, (void))()) {
    sigaction(SIGINT, NULL, &own_action);
    signal(SIGINT, pass_on);
    /* The program's name leads Python to its virtual environment. With 0, it leaves the signals alone. */
    wchar_t *name = PYTHON(wchar_t *, Py_DecodeLocale, (const unsigned char *, size_t *))(python, NULL);
    PYTHON(void, Py_SetProgramName, (wchar_t *))(name);
    PYTHON(void, Py_InitializeEx, (int))(0);
    PYTHON(void *, PyImport_ImportModule, (const char *))("signal");
    sigaction(SIGINT, &own_action, NULL);
    PYTHON(void *, PyEval_SaveThread, (void))();
  }
  int gil = PYTHON(int, PyGILState_Ensure, (void))();
  void *module = PYTHON(void *, PyImport_ImportModule, (const char *))("ngraph.c_api.binding");
  void *outcome = module ? PYTHON(void *, PyObject_CallMethod, (void *, const char *, const char *, ...))(
                               module, "fill_table", "nnn", &table, sizeof table, set_error)
                         : NULL;
  if (!outcome) {
    PYTHON(void, PyErr_Print, (void))();
    snprintf(why_not_started, sizeof why_not_started,
             "cannot import ngraph in %s, as standard error explains; build again with `ngraph flags`", python);
  }
  PYTHON(void, PyGILState_Release, (int))(gil);
}

static void start(void) {
  char own_locale[256];
  snprintf(own_locale, sizeof own_locale, "%s", setlocale(LC_CTYPE, NULL));
  pause_leak_checks = PYTHON(void, __lsan_disable, (void));
  resume_leak_checks = PYTHON(void, __lsan_enable, (void));
  if (!pause_leak_checks) pause_leak_checks = resume_leak_checks = do_nothing;
  pause_leak_checks();
  start_python();
  setlocale(LC_CTYPE, own_locale);
  resume_leak_checks();
}

#define DEFINE(name, parameters, arguments) \
  int ngraph_##name parameters {            \
    pthread_once(&once, start);             \
    if (why_not_started[0]) {               \
      set_error(why_not_started);           \
      return NGRAPH_NO_COMPILER;            \
    }                                       \
    pause_leak_checks();                    \
    int code = table.name arguments;        \
    resume_leak_checks();                   \
    return code;                            \
  }
FUNCTIONS(DEFINE)
