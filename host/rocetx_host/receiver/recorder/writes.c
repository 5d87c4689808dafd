/* Gathers pieces into writes, and hands them to the index when their writes are done.
 *
 * A piece that nearly fills whole units is written straight from the ring, with the rest of its
 * last unit as padding. Other pieces are copied end to end, so that they need none.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "recorder.h"

enum {
    MOST_PIECES = 1 << 16,
    WRITE_BYTES = 16 << 20,
    COPY_BYTES = 4 << 20,
    /* A write is closed with this much room left, so that few pieces are spread over two. */
    SPARE_COPY_BYTES = 128 << 10,
    WRITES_PER_FOLDER = 8,
    MOST_WRITES = 128,
    LEAST_WRITES_PER_RING = 8,
    /* One is under way, and the next is ready for the moment when that is done. */
    BUSY_WRITES_PER_FOLDER = 2,
    /* A message may bring a sixteenth of its length as padding. It also earns a thirty-second, which
     * pays for the padding between copies and what follows them. */
    PADDING_SHARE = 16,
    CREDIT_SHARE = 32,
    MOST_CREDIT = 1 << 18,
    SHORT_PIECE = 32 << 10,
    CACHE_LINE = 64,
    PREFETCH_BYTES = 4096,
    PREFETCH_PIECES = 2,
};
static const double LONGEST_OPEN_SECONDS = 0.02;

static struct reception *reception;
static struct piece pieces[MOST_PIECES];
static uint64_t taken, placed, finished, slots_held;

static struct write *writes, *open_write;
static uint64_t write_count, opened, started, ended;
static uint32_t busy_writes; /* so many keep every folder's disk busy */
static bool is_broken; /* a write has failed, so nothing after it is listed */

static struct data_file *message_file; /* with a user, while a message has more pieces to come */
static uint64_t message_bytes, credit;
static uint32_t piece_copied; /* of a piece that is spread over several writes */

static struct piece *piece_at(uint64_t number) { return &pieces[number % MOST_PIECES]; }

static struct write *write_at(uint64_t number) { return &writes[number % write_count]; }

bool open_writes(const struct plan *plan, struct reception *given)
{
    reception = given;
    write_count = WRITES_PER_FOLDER * ((uint64_t)plan->folder_count + 1);
    write_count = write_count < MOST_WRITES ? write_count : MOST_WRITES;
    busy_writes = BUSY_WRITES_PER_FOLDER * (uint32_t)plan->folder_count;
    busy_writes = busy_writes < MOST_WRITES / 2 ? busy_writes : MOST_WRITES / 2;
    size_t size = write_count * COPY_BYTES;
    uint8_t *copies = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copies == MAP_FAILED || !(writes = calloc(write_count, sizeof *writes))) {
        say("rocetx: Cannot allocate %zu MiB. Close other programs.", size >> 20);
        return false;
    }
    madvise(copies, size, MADV_HUGEPAGE);
    /* Faulting these pages in can take longer than the ring lasts, so it is done before the stream. */
    memset(copies, 0, size);
    for (uint64_t i = 0; i < write_count; i++)
        writes[i].copies = copies + i * COPY_BYTES;
    /* The other half is gathered meanwhile, so the disk never waits for the copying. */
    open_disk((unsigned)write_count / 2);
    return true;
}

bool can_take_batch(void) { return taken - finished + BATCH <= MOST_PIECES; }

void take_batch(const struct rocetx_message *messages, const struct finding *findings, int count)
{
    const struct rocetx_recv_info *info = reception->info;
    /* The slots stay where they are from their first use until the receiver is closed. */
    if (!taken)
        register_slots_with_disk(info->memory, (size_t)info->depth * info->slot_size);
    for (int i = 0; i < count; i++) {
        uint32_t length = messages[i].length;
        uint32_t slots = length <= info->slot_size ? 1 : (length - 1) / info->slot_size + 1;
        *piece_at(taken++) = (struct piece){messages[i], findings[i].lost_messages,
                                            findings[i].lost_bytes, info->arrival, info->run, 0, slots};
        slots_held += slots;
    }
}

uint64_t held_slots(void) { return slots_held; }

static size_t to_unit(uint64_t size) { return -size & (unit - 1); }

static void append(struct write *w, void *data, size_t length)
{
    struct iovec *last = &w->vectors[w->vector_count - !!w->vector_count];
    if (w->vector_count && (char *)last->iov_base + last->iov_len == data)
        last->iov_len += length;
    else if (length)
        w->vectors[w->vector_count++] = (struct iovec){data, length};
    w->size += length;
    w->file->size += length;
    w->file->folder->bytes += length;
}

static uint8_t *append_copy(struct write *w, size_t length)
{
    uint8_t *copy = w->copies + w->copied;
    w->copied += length;
    append(w, copy, length);
    return copy;
}

/* Pads the file to a whole unit, if the credit allows and `more` bytes still fit after that. */
static bool align(struct write *w, uint64_t more)
{
    size_t padding = to_unit(w->file->size);
    if (!padding)
        return true;
    if (padding > credit || !has_room(w->file, padding + more))
        return false;
    credit -= padding;
    if (w->size)
        memset(append_copy(w, padding), 0, padding);
    else
        w->offset = w->file->size += padding;
    return true;
}

static void close_write(void)
{
    if (!message_file)
        align(open_write, 0);
    open_write->end_piece = placed;
    open_write = NULL;
    opened++;
}

static bool begin_write(uint64_t length, double now)
{
    if (opened - ended == write_count || sync_is_far_behind())
        return false;
    struct data_file *file = message_file ?: next_file(length, now);
    if (!file)
        return false;
    file->users += !!message_file;
    struct write *w = open_write = write_at(opened);
    w->file = file;
    w->offset = file->size;
    w->size = w->written = w->copied = w->slots = 0;
    w->vector_count = w->first_vector = w->problem = 0;
    w->opened_at = now;
    w->began_in_message = message_file;
    /* Some disks are slow with writes that are scattered over many short stretches of memory.
     * Gathering takes the CPU's time, so it is done only while the disks have other work. */
    w->gathers = opened - started + writes_in_flight() >= busy_writes;
    if (!message_file)
        align(w, length);
    return true;
}

static void set_message_file(struct data_file *file)
{
    if (file)
        file->users++;
    if (message_file)
        leave_file(message_file);
    message_file = file;
}

/* Of the message that begins with the next piece, as far as it has arrived. */
static uint64_t message_length(void)
{
    uint64_t length = 0;
    for (uint64_t number = placed; number < taken; number++) {
        length += piece_at(number)->message.length;
        if (!(piece_at(number)->message.flags & ROCETX_SPLIT))
            break;
    }
    return length;
}

/* The padding must lie in the piece's own slot, which the NIC leaves alone. */
static bool can_stay_in_ring(struct write *w, const struct rocetx_message *m, uint64_t length)
{
    size_t padding = to_unit(m->length), slot_size = reception->info->slot_size;
    if (!m->length || piece_copied || to_unit((uintptr_t)m->data))
        return false;
    if (padding && (m->flags & ROCETX_SPLIT || to_unit(slot_size) ||
                    padding * PADDING_SHARE > message_bytes + m->length))
        return false;
    if (padding && !has_room(w->file, m->length + padding) && has_room(w->file, m->length))
        return false;
    if (w->gathers && m->length < SHORT_PIECE && m->length + padding < slot_size && !message_file)
        return false;
    return message_file ? !to_unit(w->file->size) : align(w, length + padding);
}

/* The NIC has left the slots in main memory, and the CPU cannot guess where the next one lies. */
static void prefetch(const struct rocetx_message *m)
{
    for (uint32_t at = 0; at < m->length && at < PREFETCH_BYTES; at += CACHE_LINE)
        __builtin_prefetch((const uint8_t *)m->data + at);
}

/* Returns false if the write is full, and the piece goes on in the next. */
static bool copy_piece(struct write *w, struct piece *piece)
{
    const struct rocetx_message *m = &piece->message;
    /* One unit stays free for padding, and a full write ends at a unit. */
    size_t room = COPY_BYTES - 2 * unit - w->copied, left = m->length - piece_copied;
    room += to_unit(w->file->size + room);
    size_t length = left < room ? left : room;
    if (!piece_copied)
        piece->offset = w->file->size;
    if (placed + PREFETCH_PIECES < taken)
        prefetch(&piece_at(placed + PREFETCH_PIECES)->message);
    memcpy(append_copy(w, length), (const uint8_t *)m->data + piece_copied, length);
    piece_copied = length < left ? piece_copied + (uint32_t)length : 0;
    return !piece_copied;
}

/* Returns false if the piece has to wait for a write to be done. */
static bool place_piece(double now)
{
    struct piece *piece = piece_at(placed);
    const struct rocetx_message *m = &piece->message;
    if (m->flags & ROCETX_RECONNECTED && !piece_copied)
        set_message_file(NULL);
    uint64_t length = message_file ? 0 : message_length();
    message_bytes = message_file ? message_bytes : 0;
    if (open_write && !message_file &&
        (open_write->began_in_message || is_due_to_rotate(open_write->file, length, now)))
        close_write();
    if (!open_write && !begin_write(length, now))
        return false;
    struct write *w = open_write;
    if (can_stay_in_ring(w, m, length)) {
        piece->offset = w->file->size;
        append(w, m->data, m->length + to_unit(m->length));
    } else if (!copy_piece(w, piece)) {
        set_message_file(w->file);
        close_write();
        return true;
    }
    placed++;
    message_bytes += m->length;
    credit += credit < MOST_CREDIT ? m->length / CREDIT_SHARE : 0;
    if (message_file || m->flags & ROCETX_SPLIT)
        set_message_file(m->flags & ROCETX_SPLIT ? w->file : NULL);
    w->slots += piece->slots;
    uint32_t depth = reception->info->depth < MOST_PIECES ? reception->info->depth : MOST_PIECES;
    uint32_t per_ring = busy_writes > LEAST_WRITES_PER_RING ? busy_writes : LEAST_WRITES_PER_RING;
    /* The next piece and the padding around it may need three vectors. */
    if (w->size >= WRITE_BYTES || w->copied >= COPY_BYTES - SPARE_COPY_BYTES ||
        w->vector_count > MOST_VECTORS - 3 || (uint64_t)w->slots * per_ring >= depth)
        close_write();
    return true;
}

static void finish_write(struct write *w)
{
    for (; finished < w->end_piece && !is_broken; finished++) {
        const struct piece *piece = piece_at(finished);
        if (w->problem && piece->offset + piece->message.length > w->offset + w->written)
            break;
        add_piece(piece, w->file);
        slots_held -= piece->slots;
    }
    if (w->problem)
        fail_disk(w->file, w->problem);
    is_broken |= w->problem;
    leave_file(w->file);
}

static void feed_disk(void)
{
    reap_writes();
    while (started < opened && start_write(write_at(started)))
        started++;
}

int advance_writes(double now, bool hurry)
{
    uint64_t before = finished;
    feed_disk();
    for (; ended < started && write_at(ended)->is_done; ended++)
        finish_write(write_at(ended));
    while (placed < taken && !disk_has_failed() && place_piece(now))
        if (!open_write)
            feed_disk();
    if (open_write && (hurry || now - open_write->opened_at >= LONGEST_OPEN_SECONDS))
        close_write();
    feed_disk();
    return (int)(finished - before);
}

int abandon_pieces(struct rocetx_message **entries)
{
    static struct rocetx_message abandoned[MOST_PIECES];
    if (open_write || ended < opened)
        return -1;
    int count = 0;
    for (; finished < taken; finished++)
        abandoned[count++] = piece_at(finished)->message;
    placed = taken;
    slots_held = 0;
    *entries = abandoned;
    return count;
}

bool has_finished_write(void) { return ended < started && write_at(ended)->is_done; }

void close_writes(void)
{
    set_message_file(NULL);
    rotate_files(0, true);
}
