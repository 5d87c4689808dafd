/* Keeps the books, and packs the rows of the messages that are written into blocks. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "recorder.h"

enum { MOST_ROWS = 1 << 16, MOST_FILES = 2 * MOST_FOLDERS, LONGEST_VARINT = 10, SAMPLE_BYTES = 256 };
enum {
    NUMBER, POSITION, LENGTH, FILE_NUMBER, OFFSET, FLAGS, IMMEDIATE, ARRIVAL, TIMESTAMP,
    LOST_MESSAGES, LOST_BYTES, SAMPLES, COLUMNS
};
enum {
    GAP_FLAGS = UNKNOWN_GAP | ROCETX_RESET,
    FIRST_PIECES_FLAGS =
        ROCETX_HAS_IMMEDIATE | ROCETX_OUT_OF_ORDER | ROCETX_CONTINUED | ROCETX_HAS_TIMESTAMP,
};

/* Runs of equal steps. The last run is still open. */
static struct column {
    uint64_t value, step, repeats;
    size_t size;
} columns[COLUMNS];
static uint8_t packed[COLUMNS][MOST_ROWS * (LONGEST_VARINT + 1)];
static uint32_t row_count, file_count;
static struct data_file *files[MOST_FILES]; /* those that the rows lie in */

static struct reception *reception;
/* The state after the last row, with the gap that has followed it so far. */
static struct entry books, sealed;
static uint64_t block_count;
static bool is_appending; /* no message has followed those of an earlier run yet */
static struct piece first; /* of the open message */
static struct data_file first_file;
static uint64_t open_bytes;
static bool is_open, lacks_start;

static void put_varint(int column, uint64_t value)
{
    uint8_t *at = packed[column] + columns[column].size;
    for (; value >= 128; value >>= 7)
        *at++ = (uint8_t)(value | 128);
    *at++ = (uint8_t)value;
    columns[column].size = (size_t)(at - packed[column]);
}

static void end_run(int column)
{
    struct column *c = &columns[column];
    if (!c->repeats)
        return;
    put_varint(column, c->step << 1 ^ -(c->step >> 63));
    put_varint(column, c->repeats);
    c->repeats = 0;
}

static inline void put(int column, uint64_t value)
{
    struct column *c = &columns[column];
    if (value - c->value != c->step) {
        end_run(column);
        c->step = value - c->value;
    }
    c->value = value;
    c->repeats++;
}

/* A CRC of every byte would cost several cores. A few from each file and block are enough to show a
 * reader that it has the wrong file, or a copy that was made before they were written. */
void take_samples(void)
{
    for (uint32_t i = 0; i < file_count; i++) {
        struct sample *sample = &files[i]->sample;
        if (sample->data)
            sample->crc = crc32(sample->data, sample->length);
        sample->data = NULL;
    }
}

static void put_samples(void)
{
    /* Nothing keeps the WRITEs of these out of a slot that is in use. */
    uint32_t op = reception->arguments->options.op;
    take_samples();
    for (uint32_t i = 0; i < file_count && op != ROCETX_WRITE && op != ROCETX_WRITE_IMM; i++) {
        put(SAMPLES, files[i]->number);
        put(SAMPLES, files[i]->sample.offset);
        put(SAMPLES, files[i]->sample.length);
        put(SAMPLES, files[i]->sample.crc);
    }
}

static void seal(struct entry entry)
{
    entry.mtu = reception->info->mtu;
    entry.slot_size = reception->info->slot_size;
    entry.depth = reception->info->depth;
    entry.flags |= reception->info->sees_losses ? 0 : LOSSES_UNSEEN;
    if (!memcmp(&entry, &sealed, sizeof entry))
        return;
    sealed = entry;
    put_samples();
    for (int column = 0; column < COLUMNS; column++) {
        end_run(column);
        entry.rows_size += columns[column].size;
    }
    uint8_t *rows = malloc(entry.rows_size + 1), *at = rows;
    if (!rows)
        abort();
    for (int column = 0; column < COLUMNS; column++)
        at = mempcpy(at, packed[column], columns[column].size);
    while (file_count) {
        struct data_file *file = files[--file_count];
        file->is_in_block = false;
        sync_file(file);
        leave_file(file);
    }
    list_block(&entry, rows);
    memset(columns, 0, sizeof columns);
    row_count = 0;
    block_count++;
}

int open_index(const struct plan *plan, struct reception *given)
{
    reception = given;
    int64_t count = start_syncing(plan, &books);
    if (count < 0)
        return -1;
    block_count = (uint64_t)count;
    is_appending = books.messages || books.run;
    books.rows_size = 0;
    books.flags &= ~(uint64_t)CLOSED;
    /* The core can still say what followed a run that ended out of touch with it. */
    if (books.run && !(books.flags & ROCETX_RESET))
        books.flags &= ~(uint64_t)UNKNOWN_GAP;
    struct rocetx_recv_options *options = &reception->arguments->options;
    options->after_run = books.run;
    options->after_number = books.next_number;
    options->after_position = books.next_position;
    return is_appending;
}

/* With this on disk, the gap is exact even if the run is killed before it lists a message. */
void note_joining(void)
{
    const struct rocetx_recv_info *info = reception->info;
    if (is_appending || books.run || books.messages || info->joined_number == ROCETX_UNKNOWN)
        return;
    books.run = info->run;
    books.next_number = info->joined_number;
    books.next_position = info->joined_position;
    commit(false, false);
}

/* Adds what is missing before a piece to the gap that follows the last row. */
static void add_gap(struct entry *entry, const struct piece *piece)
{
    const struct rocetx_message *m = &piece->message;
    bool is_same_run = piece->run == entry->run;
    if (m->flags & ROCETX_RESET || (entry->run && piece->run && !is_same_run))
        entry->flags |= GAP_FLAGS;
    if ((is_appending || m->flags & ROCETX_RECONNECTED) &&
        !(piece->run && is_same_run && m->number == entry->next_number + piece->lost_messages))
        entry->flags |= UNKNOWN_GAP;
    entry->next_lost_messages += piece->lost_messages;
    entry->next_lost_bytes += piece->lost_bytes;
    if (is_same_run) {
        entry->next_number = m->number;
        entry->next_position = m->position;
    }
}

/* Numbers and timestamps begin again, so they are searched apart from those before. */
static void begin_section(const struct piece *piece)
{
    if (row_count)
        seal(books);
    books.run = piece->run;
    books.next_number = piece->message.number;
    books.next_position = piece->message.position;
    books.section = block_count;
    books.top_number = books.top_timestamp = books.top_arrival = 0;
    books.flags &= ~(uint64_t)ROCETX_HAS_TIMESTAMP;
}

static uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }

static void add_row(const struct piece *piece, uint64_t length, uint32_t cut, struct data_file *file)
{
    const struct rocetx_message *m = &piece->message;
    uint64_t timestamp = m->flags & ROCETX_HAS_TIMESTAMP ? m->timestamp : 0;
    if (!file->is_in_block) {
        file->is_in_block = true;
        file->users++;
        files[file_count++] = file;
    }
    file->listed = piece->offset + length;
    put(NUMBER, m->number);
    put(POSITION, m->position);
    put(LENGTH, length);
    put(FILE_NUMBER, file->number);
    put(OFFSET, piece->offset);
    put(FLAGS, (m->flags & FIRST_PIECES_FLAGS) | cut | (books.flags & GAP_FLAGS));
    put(IMMEDIATE, m->immediate);
    put(ARRIVAL, piece->arrival);
    put(TIMESTAMP, timestamp);
    put(LOST_MESSAGES, books.next_lost_messages);
    put(LOST_BYTES, books.next_lost_bytes);

    books.messages++;
    books.bytes += length;
    books.gaps += books.next_lost_messages || books.next_lost_bytes || books.flags & GAP_FLAGS;
    books.unknown_gaps += !!(books.flags & UNKNOWN_GAP);
    books.lost_messages += books.next_lost_messages;
    books.lost_bytes += books.next_lost_bytes;
    books.next_lost_messages = books.next_lost_bytes = 0;
    books.flags = (books.flags & ~(uint64_t)GAP_FLAGS) | (m->flags & ROCETX_HAS_TIMESTAMP);
    books.next_number += m->number != ROCETX_UNKNOWN;
    books.next_position += m->position != ROCETX_UNKNOWN ? length : 0;
    books.top_number = larger(books.top_number, m->number != ROCETX_UNKNOWN ? m->number : 0);
    books.top_timestamp = larger(books.top_timestamp, timestamp);
    books.top_arrival = larger(books.top_arrival, piece->arrival);
    if (++row_count == MOST_ROWS || file_count == MOST_FILES)
        seal(books);
}

/* Only whole messages are listed, so what arrived of this one counts as lost. */
void drop_open_message(void)
{
    if (!is_open)
        return;
    books.next_lost_bytes += open_bytes;
    books.next_position += books.run ? open_bytes : 0;
    reception->report.unfinished_messages++;
    reception->report.skipped_bytes += open_bytes;
    reception->report.bytes -= open_bytes;
    is_open = false;
}

struct rocetx_message read_open_message(void)
{
    char name[24];
    if (!is_open || first.run != reception->info->run)
        return (struct rocetx_message){0};
    snprintf(name, sizeof name, "%06u.data", first_file.number);
    int descriptor = openat(first_file.folder->descriptor, name, O_RDONLY | O_CLOEXEC);
    struct rocetx_message start = first.message;
    start.length = (uint32_t)open_bytes;
    start.data = open_bytes <= INT32_MAX / 2 ? malloc(open_bytes) : NULL;
    if (!start.data ||
        pread(descriptor, start.data, open_bytes, (off_t)first.offset) != (ssize_t)open_bytes) {
        say("rocetx: Message %" PRIu64 " is lost, since its first %" PRIu64 " bytes cannot be read "
            "back.", start.number, open_bytes);
        free(start.data);
        start.data = NULL;
    }
    close(descriptor);
    return start;
}

void add_piece(const struct piece *piece, struct data_file *file)
{
    const struct rocetx_message *m = &piece->message;
    if (m->flags & ROCETX_RECONNECTED)
        drop_open_message();
    if (!is_open) {
        add_gap(&books, piece);
        if (piece->run != books.run || (books.flags & UNKNOWN_GAP && m->number <= books.top_number))
            begin_section(piece);
        is_appending = false;
        open_bytes = 0;
        /* An earlier run may have taken the first pieces, and ended before it could list them. */
        lacks_start = m->flags & ROCETX_INHERITED && m->flags & ROCETX_CONTINUED && piece->lost_bytes;
    }
    open_bytes += m->length;
    if (lacks_start && !(m->flags & ROCETX_SPLIT)) {
        is_open = true;
        drop_open_message();
        books.next_number++;
        books.next_lost_messages++;
        reception->report.messages--;
    } else if (!(m->flags & ROCETX_SPLIT)) {
        uint32_t length = m->length < SAMPLE_BYTES ? m->length : SAMPLE_BYTES;
        file->sample = (struct sample){(const uint8_t *)m->data + m->length - length,
                                       piece->offset + m->length - length, length, 0};
        add_row(is_open ? &first : piece, open_bytes, m->flags & ROCETX_CUT, file);
    } else if (!is_open) {
        first = *piece;
        first_file = (struct data_file){.folder = file->folder, .number = file->number};
    }
    is_open = m->flags & ROCETX_SPLIT;
}

struct entry last_written(void) { return books; }

void commit(bool is_drained, bool is_final)
{
    const struct rocetx_recv_info *info = reception->info;
    struct entry entry = books;
    if (is_drained && !is_open) {
        add_gap(&entry, &(struct piece){
            .message = {.number = info->number, .position = info->position,
                        .flags = info->next_flags & ROCETX_RESET},
            .lost_messages = info->next_lost, .lost_bytes = info->next_lost_bytes, .run = info->run});
        entry.flags |= info->next_unknown ? UNKNOWN_GAP : 0;
    }
    entry.flags |= is_final && is_drained ? CLOSED : 0;
    seal(entry);
    sync_now();
}
