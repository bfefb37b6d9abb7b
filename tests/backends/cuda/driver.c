/* A stand-in for libcuda whose memory is the host's, and which runs kernels that were compiled for
   the host. A block's threads are coroutines, which a barrier suspends. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY };
enum { INVALID_CONTEXT = 201, LAUNCH_FAILED = 719, NOT_SUPPORTED = 801 };
enum { MOST_THREADS = 1024, STACK = 1 << 16, CAPACITY = 1 << 30, HANDLE = 16 };
typedef void (*Kernel)(void **);

/* ---- threads */

void (*find_kernel)(const char *name, Kernel *found, int *has_barriers);
int tid_x, tid_y, tid_z, ntid_x, ntid_y, ntid_z = 1;
int ctaid_x, ctaid_y, ctaid_z, nctaid_x, nctaid_y = 1, nctaid_z = 1;
static ucontext_t block, threads[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static void *waiting_at[MOST_THREADS]; /* the barrier that each thread has reached, if any */
static Kernel kernel;
static void **arguments;

void barrier(void) {
    int thread = tid_y * ntid_x + tid_x;
    waiting_at[thread] = __builtin_return_address(0);
    swapcontext(&threads[thread], &block);
}

static void run_thread(void) { kernel(arguments); }

/* Threads go up in even blocks and down in odd ones, so that no kernel can rely on their order. */
static int choose(int turn) {
    int thread = ctaid_x % 2 ? ntid_x * ntid_y - 1 - turn : turn;
    tid_x = thread % ntid_x, tid_y = thread / ntid_x;
    return thread;
}

static int run_block(int has_barriers) {
    int count = ntid_x * ntid_y;
    for (int t = 0; t < count; t++) {
        if (!has_barriers) {
            choose(t), run_thread();
            continue;
        }
        getcontext(&threads[t]);
        threads[t].uc_stack = (stack_t){.ss_sp = stacks[t], .ss_size = STACK};
        threads[t].uc_link = &block;
        makecontext(&threads[t], run_thread, 0);
    }
    while (has_barriers) {
        for (int turn = 0; turn < count; turn++) {
            int thread = choose(turn);
            waiting_at[thread] = NULL;
            swapcontext(&block, &threads[thread]);
        }
        for (int t = 0; t < count; t++)
            if (waiting_at[t] != waiting_at[0]) return LAUNCH_FAILED; /* a GPU might hang */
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

SUCCEEDS(cuInit) SUCCEEDS(cuDeviceGetUuid) SUCCEEDS(cuDevicePrimaryCtxRelease)
SUCCEEDS(cuCtxSynchronize) SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuStreamDestroy)
SUCCEEDS(cuLibraryUnload)
GIVES(cuDriverGetVersion, int, 12090) GIVES(cuDeviceGetCount, int, 1) GIVES(cuDeviceGet, int, 0)
GIVES(cuCtxGetDevice, int, 0) GIVES(cuDeviceTotalMem, size_t, CAPACITY)
GIVES(cuDevicePrimaryCtxRetain, intptr_t, HANDLE) GIVES(cuLibraryLoadData, void *, malloc(1))
GIVES(cuCtxGetCurrent, intptr_t, contexts ? HANDLE : 0)
GIVES(cuStreamCreate, void *, malloc(1)) GIVES(cuEventCreate, void *, malloc(sizeof(intptr_t)))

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

int cuLibraryGetKernel(char **out, void *library, char *name) { *out = strdup(name); return SUCCESS; }
int cuKernelGetAttribute(int *value) { *value = 0; return SUCCESS; }

int cuLaunchKernelEx(unsigned *shape, char *name, void **values) {
    IN_CONTEXT;
    int has_barriers;
    nctaid_x = shape[0], ntid_x = shape[3], ntid_y = shape[4];
    if (!nctaid_x || ntid_x * ntid_y > MOST_THREADS) return INVALID_VALUE;
    kernel = NULL, arguments = values;
    find_kernel(name, &kernel, &has_barriers);
    if (!kernel) return LAUNCH_FAILED;
    for (ctaid_x = nctaid_x - 1; ctaid_x >= 0; ctaid_x--)
        if (run_block(has_barriers)) return LAUNCH_FAILED;
    return SUCCESS;
}

static int unsupported(void) { return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **function) {
    Dl_info library;
    dladdr(&allocated, &library);
    *function = dlsym(dlopen(library.dli_fname, RTLD_NOW), name);
    if (!*function) *function = unsupported;
    return SUCCESS;
}
