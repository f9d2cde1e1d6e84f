// Runs a chain of kernels in one launch, with a work-item, or "worker", for each core.
//
// The text before this defines run_task(), which calls one of the kernels as a function. A command
// starts when all tasks of the one before it have finished.
//
// A worker does its own share of a command's tasks first, so it finds in its cache what it wrote
// for the last command. Then it takes what the others have not begun. It waits only for tasks that
// are running, so any one worker can finish the chain, however late the others start.

typedef struct {
    ulong words;  // with the arguments
    ulong number, tasks;
    long started, finished;  // in nanoseconds; noted only if `started` is -1 at first
    ulong arguments[];
} Command;

// In `state`, each counter has cache lines of its own. All are zero between launches.
#define COUNTER(number) (state + (number) * COUNTER_PITCH)
#define FINISHED_TASKS COUNTER(0)
#define FINISHED_WORKERS COUNTER(1)
// The last command that a task was taken from in a worker's share, and how many were taken.
#define TAKEN(worker) COUNTER(2 + (worker))

#define SPINS_BEFORE_YIELDING 256
#define CLOCK_MONOTONIC 1

void spin_pause(void) __asm("llvm.x86.sse2.pause");
int sched_yield(void);
int clock_gettime(int clock, long *time);

static long nanoseconds(void) {
    long time[2];
    clock_gettime(CLOCK_MONOTONIC, time);
    return time[0] * 1000000000 + time[1];
}

static ulong share_start(ulong tasks, ulong worker) {
    return (tasks * worker + WORKERS - 1) / WORKERS;
}

// The place in its share of a task that is now the caller's, or `count` if none is left.
static ulong take_task(global ulong *taken, ulong command, ulong count) {
    ulong seen = __atomic_load_n(taken, __ATOMIC_RELAXED);
    while (seen >> 32 <= command) {
        const ulong place = seen >> 32 == command ? (uint)seen : 0;
        if (place == count) break;
        const ulong was = __sync_val_compare_and_swap(taken, seen, command << 32 | (place + 1));
        if (was == seen) return place;
        seen = was;
    }
    return count;
}

static bool has_reached(global ulong *counter, ulong due) {
    return __atomic_load_n(counter, __ATOMIC_ACQUIRE) >= due;
}

static void wait_for(global ulong *counter, ulong due) {
    for (int spins = 0; spins < SPINS_BEFORE_YIELDING && !has_reached(counter, due); spins++)
        spin_pause();
    while (!has_reached(counter, due)) sched_yield();  // the task may need this very core
}

kernel __attribute__((vec_type_hint(float16), reqd_work_group_size(1, 1, 1))) void chain(
    global ulong *state, const ulong first_address, const ulong end_address) {
    const ulong me = get_global_id(0);
    ulong due = 0;  // the tasks of all commands so far
    for (ulong address = first_address, ordinal = 0; address < end_address; ordinal++) {
        global Command *const command = (global Command *)address;
        const ulong tasks = command->tasks;
        const bool is_timed = __atomic_load_n(&command->started, __ATOMIC_RELAXED) != 0;
        if (is_timed) __sync_val_compare_and_swap(&command->started, -1, nanoseconds());
        due += tasks;
        for (ulong turn = 0; turn < WORKERS; turn++) {
            if (turn && has_reached(FINISHED_TASKS, due)) break;
            const ulong owner = (me + turn) % WORKERS, start = share_start(tasks, owner);
            const ulong count = share_start(tasks, owner + 1) - start;
            ulong done = 0;
            for (ulong place; count && (place = take_task(TAKEN(owner), ordinal, count)) < count;) {
                run_task(command->number, start + place, tasks, command->arguments);
                done++;
            }
            if (done && __sync_add_and_fetch(FINISHED_TASKS, done) == due && is_timed)
                command->finished = nanoseconds();
        }
        wait_for(FINISHED_TASKS, due);
        address += command->words * sizeof(ulong);
    }
    if (__sync_add_and_fetch(FINISHED_WORKERS, 1) == WORKERS)
        for (ulong number = 0; number < 2 + WORKERS; number++) *COUNTER(number) = 0;
}
