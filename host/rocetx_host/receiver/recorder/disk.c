/* Carries out writes: through io_uring and past the page cache, as far as the system allows. */
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <poll.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "recorder.h"

enum { SMALLEST_UNIT = 4096, REAPED_AT_ONCE = 32 };
enum { HUGE_PAGE = 2 << 20, BUFFER_BYTES = 1 << 30, MOST_BUFFERS = 1024 };

size_t unit;
static struct io_uring ring;
static bool has_ring;
static int first_problem;
static unsigned in_flight, most_in_flight;
static const uint8_t *registered;
static size_t registered_size;

void open_disk(unsigned most_writes)
{
    long page = sysconf(_SC_PAGESIZE);
    unit = page > SMALLEST_UNIT ? (size_t)page : SMALLEST_UNIT;
    most_in_flight = most_writes;
    int result = io_uring_queue_init(most_writes, &ring, 0);
    if (!(has_ring = !result))
        say("The kernel refuses io_uring (%s), so writes are made one at a time, which is slower.",
            strerror(-result));
}

/* The kernel then pins the slots once, instead of for each write. It counts them as locked a second
 * time, which must leave the NIC room for a new connection. A limit below their size has already
 * proved not to apply. */
void register_slots_with_disk(void *memory, size_t size)
{
    static struct iovec buffers[MOST_BUFFERS];
    struct rlimit limit;
    if (!has_ring || getrlimit(RLIMIT_MEMLOCK, &limit) ||
        (limit.rlim_cur >= size && limit.rlim_cur / 3 < size))
        return;
    /* A buffer is cheap to write from only if all its pages are huge, which the ends may not be. */
    size_t before = -(uintptr_t)memory % HUGE_PAGE, done = 0;
    memory = (uint8_t *)memory + before;
    size = size > before ? (size - before) / HUGE_PAGE * HUGE_PAGE : 0;
    unsigned count = 0;
    for (; done < size && count < MOST_BUFFERS; done += buffers[count++].iov_len)
        buffers[count] = (struct iovec){(uint8_t *)memory + done,
                                        size - done < BUFFER_BYTES ? size - done : BUFFER_BYTES};
    registered = memory;
    registered_size = io_uring_register_buffers(&ring, buffers, count) ? 0 : done;
}

/* The registered buffer that holds all of a vector, or -1. */
static int buffer_of(const struct iovec *vector)
{
    size_t first = (uintptr_t)vector->iov_base - (uintptr_t)registered;
    size_t last = first + vector->iov_len - 1;
    bool is_inside = first < registered_size && last < registered_size;
    return is_inside && first / BUFFER_BYTES == last / BUFFER_BYTES ? (int)(first / BUFFER_BYTES) : -1;
}

static void forgo_direct(struct folder *folder, int problem)
{
    if (!folder->refuses_direct)
        say("%s refuses direct I/O (%s), so it is written through the page cache, which is slower.",
            folder->path, strerror(problem));
    folder->refuses_direct = true;
}

static bool set_direct(struct data_file *file, bool is_direct)
{
    if (is_direct != file->is_direct && fcntl(file->descriptor, F_SETFL, is_direct ? O_DIRECT : 0))
        return false;
    file->is_direct = is_direct;
    return true;
}

static void skip_vectors(struct write *w, size_t bytes)
{
    w->written += bytes;
    for (; w->written < w->size && bytes >= w->vectors[w->first_vector].iov_len; w->first_vector++)
        bytes -= w->vectors[w->first_vector].iov_len;
    if (w->written == w->size)
        return;
    struct iovec *vector = &w->vectors[w->first_vector];
    *vector = (struct iovec){(char *)vector->iov_base + bytes, vector->iov_len - bytes};
}

/* `result` is a number of bytes, or a negative errno. Returns whether there is more to write. */
static bool take_result(struct write *w, ssize_t result)
{
    struct data_file *file = w->file;
    if (result > 0) {
        skip_vectors(w, (size_t)result);
    } else if ((result == -EINVAL || result == -EFAULT) && w->was_direct) {
        /* Some file systems take the flag, and then refuse the write. */
        forgo_direct(file->folder, (int)-result);
        w->problem = set_direct(file, false) ? 0 : errno;
    } else if (result != -EINTR && result != -EAGAIN) {
        w->problem = result ? (int)-result : EIO;
    }
    first_problem = first_problem ?: w->problem;
    w->is_done = w->problem || w->written == w->size;
    file->in_flight -= w->is_done;
    in_flight -= w->is_done;
    return !w->is_done;
}

static void issue(struct write *w)
{
    for (bool has_more = true; has_more;) {
        const struct iovec *vectors = w->vectors + w->first_vector;
        int count = w->vector_count - w->first_vector, descriptor = w->file->descriptor;
        uint64_t offset = w->offset + w->written;
        w->was_direct = w->file->is_direct;
        if (has_ring) {
            struct io_uring_sqe *request = io_uring_get_sqe(&ring);
            int buffer = count == 1 ? buffer_of(vectors) : -1;
            if (buffer >= 0)
                io_uring_prep_write_fixed(request, descriptor, vectors->iov_base,
                                          (unsigned)vectors->iov_len, offset, buffer);
            else
                io_uring_prep_writev(request, descriptor, vectors, (unsigned)count, offset);
            io_uring_sqe_set_data(request, w);
            /* What the kernel does not take now stays in the queue, for the next reaping. */
            io_uring_submit(&ring);
            return;
        }
        ssize_t written = pwritev(descriptor, vectors, count, (off_t)offset);
        has_more = take_result(w, written < 0 ? -errno : written);
    }
}

unsigned writes_in_flight(void) { return in_flight; }

/* A trickle ends between two units, and goes through the page cache, so that it needs no padding.
 * The two kinds of write must not meet in one file, so each waits for the other to be done. */
bool start_write(struct write *w)
{
    struct data_file *file = w->file;
    bool is_direct = !file->folder->refuses_direct && !((w->offset | w->size) & (unit - 1));
    /* Nothing behind a failed write is listed, and a failing disk may take long over each. */
    w->problem = w->size ? first_problem : 0;
    if ((w->is_done = !w->size || w->problem))
        return true;
    if (in_flight == most_in_flight || (is_direct != file->is_direct && file->in_flight))
        return false;
    if (!set_direct(file, is_direct))
        forgo_direct(file->folder, errno);
    if (file->is_direct)
        reserve_space(file, w->offset + w->size);
    file->in_flight++;
    in_flight++;
    issue(w);
    return true;
}

void reap_writes(void)
{
    struct io_uring_cqe *results[REAPED_AT_ONCE];
    if (!has_ring)
        return;
    if (io_uring_sq_ready(&ring))
        io_uring_submit(&ring);
    unsigned count = io_uring_peek_batch_cqe(&ring, results, REAPED_AT_ONCE);
    for (unsigned i = 0; i < count; i++) {
        struct write *w = io_uring_cqe_get_data(results[i]);
        if (take_result(w, results[i]->res))
            issue(w);
    }
    io_uring_cq_advance(&ring, count);
}

void await_write(long nanoseconds)
{
    struct pollfd done = {has_ring ? ring.ring_fd : -1, POLLIN, 0};
    ppoll(&done, 1, &(struct timespec){0, nanoseconds}, NULL);
}
