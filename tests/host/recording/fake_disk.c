/* Stands in for liburing and for a disk, through LD_PRELOAD. The files are real.
 *
 * A write takes its bytes from memory as late as possible, and writes end in a random order.
 * FAKE_DISK_LOG names a file that gets each write, with its begin and end, and each sync.
 * FAKE_DISK_TICK_MS is the time that passes whenever the recorder finds a write unfinished.
 * FAKE_DISK_ROOM is the bytes of data after which writes fail, with FAKE_DISK_ERRNO.
 * FAKE_DISK_SYNCS is the number of syncs after which they fail.
 * FAKE_DISK_FAULT is "no-ring", "no-direct" (the flag is refused), "no-direct-write", "short" (each
 * write does a half), "slow" (the oldest write is done at each wait), "stuck", or "absent": writes are
 * done at once, and store nothing.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_WRITES = 128 };

static struct io_uring_sqe requests[MOST_WRITES], pending[MOST_WRITES];
static unsigned pending_count, counters[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic long skipped_ms;
static long tick_ms, room, syncs;
static const char *fault;
static FILE *log_file;
static bool has_waited;
static const struct iovec *buffers;

static long setting(const char *name, long absent) { return getenv(name) ? atol(getenv(name)) : absent; }

static bool is(const char *name) { return !strcmp(fault, name); }

__attribute__((constructor)) static void set_up(void)
{
    tick_ms = setting("FAKE_DISK_TICK_MS", 0);
    room = setting("FAKE_DISK_ROOM", LONG_MAX);
    syncs = setting("FAKE_DISK_SYNCS", LONG_MAX);
    fault = getenv("FAKE_DISK_FAULT") ?: "";
    log_file = getenv("FAKE_DISK_LOG") ? fopen(getenv("FAKE_DISK_LOG"), "w") : NULL;
}

static void note(const char *what, int descriptor, off_t offset, const void *data, size_t length)
{
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (!log_file || readlink(link, path, sizeof path - 1) < 0)
        return;
    pthread_mutex_lock(&lock);
    fprintf(log_file, "%s %ld %zu %s\n", what, offset, length, path);
    fwrite(data, 1, length, log_file);
    fflush(log_file);
    pthread_mutex_unlock(&lock);
}

static long write_data(const struct io_uring_sqe *request)
{
    const struct iovec *vectors = (const struct iovec *)request->addr, *buffer;
    const struct iovec whole = {(void *)request->addr, request->len};
    bool is_fixed = request->opcode == IORING_OP_WRITE_FIXED;
    if (is_fixed) {
        vectors = &whole;
        buffer = &buffers[request->buf_index];
        if (request->addr < (uintptr_t)buffer->iov_base ||
            request->addr + request->len > (uintptr_t)buffer->iov_base + buffer->iov_len)
            abort();
    }
    long size = 0, done = 0;
    for (unsigned i = 0; i < (is_fixed ? 1 : request->len); i++)
        size += (long)vectors[i].iov_len;
    if (is("absent"))
        return size;
    bool is_direct = fcntl(request->fd, F_GETFL) & O_DIRECT;
    if (is_direct && is("no-direct-write"))
        return -EINVAL;
    size = is("short") && size > 4096 ? size / 8192 * 4096 ?: 4096 : size;
    size = size <= room ? size : room / 4096 * 4096;
    if (!size)
        return -setting("FAKE_DISK_ERRNO", ENOSPC);
    room -= size;
    for (const struct iovec *v = vectors; done < size; v++) {
        long length = (long)v->iov_len < size - done ? (long)v->iov_len : size - done;
        long offset = (long)request->off + done;
        if (syscall(SYS_pwrite64, request->fd, v->iov_base, length, offset) != length)
            return -errno;
        note(is_direct ? "direct" : "write", request->fd, offset, v->iov_base, (size_t)length);
        done += length;
    }
    return size;
}

/* Enough of a ring for liburing's inline functions. */
int io_uring_queue_init(unsigned entries, struct io_uring *ring, unsigned flags)
{
    static unsigned mask = MOST_WRITES - 1, size = MOST_WRITES;
    *ring = (struct io_uring){.ring_fd = eventfd(1, 0), .cq.khead = &counters[1]};
    ring->sq = (struct io_uring_sq){.khead = &counters[0], .sqes = requests, .kring_mask = &mask,
                                    .kring_entries = &size, .ring_mask = mask, .ring_entries = size};
    return is("no-ring") ? -EPERM : 0;
}

int io_uring_register_buffers(struct io_uring *ring, const struct iovec *given, unsigned count)
{
    buffers = given;
    return 0;
}

int io_uring_submit(struct io_uring *ring)
{
    pending[pending_count++] = requests[counters[0]++ % MOST_WRITES];
    note("begun", pending[pending_count - 1].fd, 0, "", 0);
    return 1;
}

unsigned io_uring_peek_batch_cqe(struct io_uring *ring, struct io_uring_cqe **results, unsigned most)
{
    static struct io_uring_cqe result;
    if (!pending_count)
        return 0;
    if (!is("absent") && (is("stuck") || (is("slow") ? !has_waited : rand() % 3))) {
        skipped_ms += tick_ms;
        return 0;
    }
    has_waited = false;
    struct io_uring_sqe *chosen = &pending[is("slow") ? 0 : rand() % pending_count];
    result.user_data = chosen->user_data;
    result.res = (int)write_data(chosen);
    note("ended", chosen->fd, 0, "", 0);
    memmove(chosen, chosen + 1, (size_t)(pending + --pending_count - chosen) * sizeof *chosen);
    *results = &result;
    return 1;
}

int ppoll(struct pollfd *awaited, nfds_t count, const struct timespec *time, const sigset_t *mask)
{
    has_waited = true;
    return ((typeof(ppoll) *)dlsym(RTLD_NEXT, "ppoll"))(awaited, count, time, mask);
}

ssize_t pwrite(int descriptor, const void *data, size_t length, off_t offset)
{
    note("write", descriptor, offset, data, length);
    return syscall(SYS_pwrite64, descriptor, data, length, offset);
}

int ftruncate(int descriptor, off_t size)
{
    note("truncate", descriptor, size, "", 0);
    return (int)syscall(SYS_ftruncate, descriptor, size);
}

int fdatasync(int descriptor)
{
    if (syncs-- <= 0)
        return errno = EIO, -1;
    note("sync", descriptor, 0, "", 0);
    return 0;
}

int fsync(int descriptor) { return fdatasync(descriptor); }

int fallocate(int descriptor, int mode, off_t offset, off_t length)
{
    return is("absent") ? 0 : (int)syscall(SYS_fallocate, descriptor, mode, offset, length);
}

int fcntl(int descriptor, int command, ...)
{
    __builtin_va_list arguments;
    __builtin_va_start(arguments, command);
    long value = __builtin_va_arg(arguments, long);
    if (command == F_SETFL && value & O_DIRECT && is("no-direct"))
        return errno = EINVAL, -1;
    /* Direct and cached writes must never be under way together in one file. */
    for (unsigned i = 0; command == F_SETFL && !is("no-direct-write") && i < pending_count; i++)
        if (pending[i].fd == descriptor)
            abort();
    return (int)syscall(SYS_fcntl, descriptor, command, value);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    static int (*real)(clockid_t, struct timespec *);
    real = real ?: dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, now);
    if (skipped_ms) {
        long ns = now->tv_sec * 1000000000 + now->tv_nsec + skipped_ms * 1000000;
        *now = (struct timespec){ns / 1000000000, ns % 1000000000};
    }
    return result;
}
