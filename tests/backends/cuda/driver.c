/* A stand-in for libcuda whose memory is the host's, and which runs kernels that were compiled for
   the host. A block's threads are coroutines, which a barrier suspends. */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE /* it forbids jumps between stacks */
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY };
enum { NO_DEVICE = 100, INVALID_IMAGE = 200, INVALID_CONTEXT, NOT_FOUND = 500 };
enum { LAUNCH_FAILED = 719, NOT_SUPPORTED = 801 };
enum { MOST_THREADS = 256, DEEPEST = 64, STACK = 1 << 16, CAPACITY = 1 << 30, HANDLE = 16 };
typedef void (*Kernel)(void **);

/* ---- threads */

void (*find_kernel)(const char *name, Kernel *found, int *has_barriers);
int tid_x, tid_y, tid_z, ntid_x, ntid_y, ntid_z;
#define THREADS (ntid_x * ntid_y * ntid_z)
int ctaid_x, ctaid_y, ctaid_z, nctaid_x, nctaid_y = 1, nctaid_z = 1;
static jmp_buf block, threads[MOST_THREADS]; /* swapcontext would make a system call each time */
static int started;
static char stacks[MOST_THREADS][STACK];
static void *waiting_at[MOST_THREADS]; /* the barrier that each thread has reached, if any */
static Kernel kernel;
static void **arguments;

static void wait_at(void *place) {
    int thread = (tid_z * ntid_y + tid_y) * ntid_x + tid_x;
    waiting_at[thread] = place;
    if (!_setjmp(threads[thread])) _longjmp(block, 1);
}

void barrier(void) { wait_at(__builtin_return_address(0)); }

static void run_thread(void) {
    for (;;) kernel(arguments), wait_at(NULL);
}

static void resume(int thread) {
    if (_setjmp(block)) return;
    if (thread < started) _longjmp(threads[thread], 1);
    ucontext_t first;
    getcontext(&first);
    first.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK};
    makecontext(&first, run_thread, 0);
    setcontext(&first);
}

/* Threads go up in even blocks and down in odd ones, so that no kernel can rely on their order. */
static int choose(int turn) {
    int thread = ctaid_x % 2 ? THREADS - 1 - turn : turn;
    tid_x = thread % ntid_x, tid_y = thread / ntid_x % ntid_y, tid_z = thread / ntid_x / ntid_y;
    return thread;
}

static int run_block(int has_barriers) {
    for (int turn = 0; !has_barriers && turn < THREADS; turn++) choose(turn), kernel(arguments);
    while (has_barriers) {
        for (int turn = 0; turn < THREADS; turn++) resume(choose(turn));
        if (started < THREADS) started = THREADS;
        for (int t = 0; t < THREADS; t++)
            if (waiting_at[t] != waiting_at[0]) return started = 0, LAUNCH_FAILED; /* might hang */
        has_barriers = waiting_at[0] != NULL;
    }
    return SUCCESS;
}

/* ---- libdevice's arithmetic; its other functions are the C library's */

#define BINARY(name, op)                                             \
    float __nv_f##name##_rn(float a, float b) { return a op b; }     \
    double __nv_d##name##_rn(double a, double b) { return a op b; }
BINARY(add, +) BINARY(sub, -) BINARY(mul, *) BINARY(div, /)
float __nv_fsqrt_rn(float a) { return sqrtf(a); }
double __nv_dsqrt_rn(double a) { return sqrt(a); }

static float flushed(float a) { return fpclassify(a) == FP_SUBNORMAL ? copysignf(0, a) : a; }
float atomic_add_f32(float *place, float value) {
    float old = *place;
    *place = flushed(flushed(old) + flushed(value));
    return old;
}
double atomic_add_f64(double *place, double value) {
    double old = *place;
    *place = old + value;
    return old;
}

/* ---- the driver API */

static __thread int contexts;
size_t allocated;
intptr_t waits[1024][2]; /* each stream that was made to wait, and the stream that it waited for */
int wait_count;
#define IN_CONTEXT if (!contexts) return INVALID_CONTEXT
#define GIVES(name, type, value) int name(type *out) { *out = value; return SUCCESS; }
#define SUCCEEDS(name) int name(void) { return SUCCESS; }

SUCCEEDS(cuDeviceGetUuid) SUCCEEDS(cuDevicePrimaryCtxRelease)
SUCCEEDS(cuCtxSynchronize) SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuStreamDestroy)
SUCCEEDS(cuModuleUnload)
GIVES(cuDriverGetVersion, int, 12090) GIVES(cuDeviceGetCount, int, 1) GIVES(cuDeviceGet, int, 0)
GIVES(cuCtxGetDevice, int, 0) GIVES(cuDeviceTotalMem, size_t, CAPACITY)
GIVES(cuDevicePrimaryCtxRetain, intptr_t, HANDLE)
GIVES(cuCtxGetCurrent, intptr_t, contexts ? HANDLE : 0)
GIVES(cuStreamCreate, void *, malloc(1)) GIVES(cuEventCreate, void *, malloc(sizeof(intptr_t)))

int cuInit(void) { return getenv("EMULATOR_HAS_NO_GPU") ? NO_DEVICE : SUCCESS; }
int cuGetErrorName(int code, char **name) { *name = "EMULATED_ERROR"; return SUCCESS; }
int cuGetErrorString(int code, char **text) { return cuGetErrorName(code, text); }
int cuDeviceGetName(char *name) { strcpy(name, "Emulated GPU"); return SUCCESS; }
int cuCtxPushCurrent(void) { contexts++; return SUCCESS; }
int cuCtxSetCurrent(void *context) { contexts += !contexts - !context; return SUCCESS; }
int cuCtxPopCurrent(intptr_t *out) { IN_CONTEXT; contexts--, *out = HANDLE; return SUCCESS; }

int cuDeviceGetAttribute(int *value, int attribute) {
    enum { MULTIPROCESSORS = 16, THREADS_EACH = 39, MAJOR = 75 };
    *value = attribute == MULTIPROCESSORS ? 2 : attribute == THREADS_EACH ? 2048
           : attribute == MAJOR ? 8 : 0;
    return SUCCESS;
}

int cuMemGetInfo(size_t *free, size_t *total) {
    *free = CAPACITY - allocated, *total = CAPACITY;
    return SUCCESS;
}
int cuMemAlloc(size_t **out, size_t size) {
    IN_CONTEXT;
    if (allocated + size > CAPACITY) return OUT_OF_MEMORY;
    size_t *memory = memset(malloc(size + HANDLE), 0xA5, size + HANDLE);
    allocated += memory[0] = size;
    *out = memory + HANDLE / sizeof(size_t);
    return SUCCESS;
}
int cuMemFree(size_t *memory) {
    memory -= HANDLE / sizeof(size_t);
    allocated -= memory[0];
    free(memory);
    return SUCCESS;
}
#define COPIES(name) \
    int name(void *to, void *from, size_t size) { IN_CONTEXT; memcpy(to, from, size); return SUCCESS; }
COPIES(cuMemcpyHtoD) COPIES(cuMemcpyDtoH) COPIES(cuMemcpyHtoDAsync) COPIES(cuMemcpyDtoHAsync)
COPIES(cuMemcpyDtoD)

int cuEventRecord(intptr_t *event, intptr_t stream) { IN_CONTEXT; *event = stream; return SUCCESS; }
int cuEventDestroy(void *event) { free(event); return SUCCESS; }
int cuStreamWaitEvent(intptr_t stream, intptr_t *event) {
    intptr_t *wait = waits[wait_count++ % 1024];
    wait[0] = stream, wait[1] = *event;
    return SUCCESS;
}

int cuModuleLoadData(void **out, char *image) {
    IN_CONTEXT;
    *out = &kernel;
    return memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : SUCCESS;
}
int cuModuleGetFunction(char **out, void *module, char *name) { *out = strdup(name); return SUCCESS; }

static pthread_mutex_t one_kernel = PTHREAD_MUTEX_INITIALIZER;

static int run_grid(char *name, void **values) {
    int has_barriers;
    if (nctaid_x < 1 || THREADS < 1 || THREADS > MOST_THREADS || ntid_z > DEEPEST) return INVALID_VALUE;
    kernel = NULL, arguments = values;
    find_kernel(name, &kernel, &has_barriers);
    if (!kernel) return NOT_FOUND;
    for (ctaid_x = nctaid_x - 1; ctaid_x >= 0; ctaid_x--)
        if (run_block(has_barriers)) return LAUNCH_FAILED;
    return SUCCESS;
}

int cuLaunchKernel(char *name, int blocks, int blocks_y, int blocks_z, int x, int y, int z,
                   int shared, void *stream, void **values, void **extra) {
    IN_CONTEXT;
    if (blocks_y != 1 || blocks_z != 1 || shared || extra) return NOT_SUPPORTED;
    pthread_mutex_lock(&one_kernel);
    nctaid_x = blocks, ntid_x = x, ntid_y = y, ntid_z = z;
    int status = run_grid(name, values);
    pthread_mutex_unlock(&one_kernel);
    return status;
}

static int unsupported(void) { return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **function) {
    Dl_info library;
    dladdr(&allocated, &library);
    *function = dlsym(dlopen(library.dli_fname, RTLD_NOW), name);
    if (!*function) *function = unsupported;
    return SUCCESS;
}
