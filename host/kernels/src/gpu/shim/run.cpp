// Runs the kernels on the CPU, one block at a time, with a fiber for each of its threads.
//
// Each warp runs as far ahead of the others as the barriers allow, and odd blocks take their
// threads in reverse. So a missing barrier gives a wrong result, and the same one every time.

#ifdef __APPLE__
#define _XOPEN_SOURCE 700
#endif
#include <setjmp.h>
#include <ucontext.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "cuda.h"
#include "kernels.cu"

namespace shim {

constexpr size_t STACK_BYTES = 64 << 10;

enum class State { AtWarp, AtBlock, Done };

struct Fiber {
    std::unique_ptr<char[]> stack;
    // Whether `resume` is set. Only the start uses a ucontext, whose switch is a system call.
    bool started;
    jmp_buf resume;
    State state;
    uint32_t exchanges;
    std::vector<std::pair<uint4*, const uint4*>> copies;
};

static Fiber fibers[1024];
// Two sets, since a lane may make its next offer while another still reads the last.
static Offer offers[2][1024];
static jmp_buf scheduler;
static const Kernel* running;
static const Value* arguments;
static const char* fault;

static std::map<std::string, Kernel>& kernels() {
    static std::map<std::string, Kernel> all;
    return all;
}

void add_kernel(const char* name, Kernel kernel) { kernels()[name] = kernel; }

std::vector<std::pair<uint4*, const uint4*>>& copies() { return fibers[threadIdx.x].copies; }

static void suspend(State state) {
    fibers[threadIdx.x].state = state;
    if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void sync_block() {
    if (blockDim.x > 1) suspend(State::AtBlock);
}

const Offer* exchange(uint32_t mask, Offer own) {
    Offer* set = offers[fibers[threadIdx.x].exchanges++ % 2];
    set[threadIdx.x] = own;
    if (mask != FULL_WARP || blockDim.x % WARP != 0) fault = "a warp operation needs whole warps";
    if (blockDim.x > 1) suspend(State::AtWarp);
    return set + threadIdx.x / WARP * WARP;
}

static void fiber_main() {
    for (;;) {
        running->call(arguments);
        suspend(State::Done);
    }
}

// Runs a thread until it waits or ends.
static void advance(uint32_t thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    Fiber& fiber = fibers[threadIdx.x];
    if (std::exchange(fiber.started, true)) _longjmp(fiber.resume, 1);
    if (!fiber.stack) fiber.stack.reset(new char[STACK_BYTES]);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fiber.stack.get();
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

// Whether these threads wait at a barrier. It is a fault if only some do.
static bool meet(uint32_t first, uint32_t count, State barrier) {
    auto waits = [=](const Fiber& fiber) { return fiber.state == barrier; };
    uint32_t waiting = std::count_if(fibers + first, fibers + first + count, waits);
    if (waiting != 0 && waiting != count) fault = "only some threads reached a barrier";
    return waiting == count && !fault;
}

static void run_block(bool reversed) {
    if (blockDim.x == 1) {
        threadIdx.x = 0;
        return running->call(arguments);
    }
    auto nth = [=](uint32_t i, uint32_t count) { return reversed ? count - 1 - i : i; };
    uint32_t warps = (blockDim.x + WARP - 1) / WARP;
    for (uint32_t thread = 0; thread < blockDim.x; thread++) fibers[thread].exchanges = 0;
    do {
        for (uint32_t warp = 0; warp < warps; warp++) {
            uint32_t first = nth(warp, warps) * WARP, lanes = min(WARP, blockDim.x - first);
            do {
                for (uint32_t lane = 0; lane < lanes; lane++) advance(first + nth(lane, lanes));
            } while (meet(first, lanes, State::AtWarp));
        }
    } while (meet(0, blockDim.x, State::AtBlock));
}

// Returns what went wrong, or null.
extern "C" const char* sconce_shim_launch(const char* name, const dim3* grid, uint32_t threads,
                                          const Value* values, size_t count) {
    static std::mutex one_at_a_time;
    std::lock_guard<std::mutex> lock(one_at_a_time);
    auto found = kernels().find(name);
    if (found == kernels().end()) return "there is no such kernel";
    running = &found->second;
    if (threads == 0 || threads > running->most_threads) return "it cannot take that many threads";
    auto fits = [](size_t size, const Value& value) { return size == value.size; };
    if (!std::equal(running->sizes.begin(), running->sizes.end(), values, values + count, fits)) {
        return "the arguments differ in number or size";
    }

    arguments = values;
    fault = nullptr;
    gridDim = *grid;
    blockDim = {threads, 1, 1};
    for (u64 i = 0; i < (u64)grid->x * grid->y * grid->z && !fault; i++) {
        blockIdx = {u32(i % grid->x), u32(i / grid->x % grid->y), u32(i / grid->x / grid->y)};
        run_block(i % 2);
    }
    // After a fault, fibers are left in the middle of the kernel.
    for (uint32_t thread = 0; fault && thread < threads; thread++) {
        fibers[thread].started = false;
        fibers[thread].copies.clear();
    }
    return fault;
}

}  // namespace shim
