/* The program behind `rocetx record`. That command prepares the folders and documents the flags.
 * docs/reference/recording-format.md describes what is written.
 *
 * A piece goes from the ring into a write, and stays in the ring until that write is done. Its
 * message then becomes a row of the open block. A second thread syncs the data files, and only
 * after that lists the block in the index. Each file calls only those above it here.
 */
#ifndef ROCETX_RECORDER_H
#define ROCETX_RECORDER_H

#include <limits.h>
#include <pthread.h>

#include "program.h"

enum { MOST_FOLDERS = 64, MOST_VECTORS = 1024 };

struct plan {
    const char *metrics, *labels;
    uint32_t index, rows; /* descriptors of recording.index and recording.rows */
    uint32_t first_file;
    uint64_t file_bytes, file_ms; /* when to rotate; 0 ms: never */
    char **folders;
    int folder_count;
};

struct folder {
    const char *path;
    int descriptor;
    dev_t device;
    struct data_file *file; /* the one that is being filled, or NULL */
    uint64_t bytes;         /* that this run has given it */
    bool refuses_direct;
};

struct data_file {
    struct folder *folder;
    int descriptor;
    uint32_t number;
    uint64_t size;     /* with the writes that are not done */
    uint64_t reserved; /* by fallocate */
    uint64_t listed;   /* the end of its last whole message */
    uint64_t synced;   /* the sync thread's last round that synced it */
    struct sample {
        const uint8_t *data; /* in the ring, until the CRC is taken */
        uint64_t offset;
        uint32_t length, crc;
    } sample; /* the end of its last whole message */
    double opened_at;
    int users, in_flight;
    bool is_direct, cannot_reserve, is_in_block;
};

/* One entry of the library's, with what a row needs. */
struct piece {
    struct rocetx_message message;
    uint64_t lost_messages, lost_bytes, arrival, run;
    uint64_t offset; /* in its file */
    uint32_t slots;
};

/* A row's flags are the library's, but for this one. An entry has three of them, and two more. */
enum { UNKNOWN_GAP = ROCETX_RECONNECTED, CLOSED = 256, LOSSES_UNSEEN = 512 };

/* As it lies in recording.index. */
struct entry {
    uint64_t rows_offset, rows_size, rows_crc, synced;
    uint64_t messages, bytes, gaps, unknown_gaps, lost_messages, lost_bytes;
    uint64_t run, section, top_number, top_timestamp, top_arrival;
    uint64_t next_number, next_position, next_lost_messages, next_lost_bytes;
    uint64_t flags, mtu, slot_size, depth, crc;
};

/* sync.c */

/* Says the first failure of a disk, from either thread. A null file is the index. */
void fail_disk(const struct data_file *, int problem);
bool disk_has_failed(void);
uint32_t crc32(const void *, size_t);
bool start_thread(pthread_t *, void *(*body)(void *));
/* Reads the index's last entry, or zeros. Returns the number of entries, or -1. */
int64_t start_syncing(const struct plan *, struct entry *last);
/* These three are done in their order, once `sync_now` is called. */
void sync_file(struct data_file *);
void retire_file(struct data_file *); /* trims, syncs, closes and frees it */
void list_block(const struct entry *, uint8_t *rows); /* frees the rows */
void sync_now(void);
bool sync_is_far_behind(void);
struct entry last_listed(void);
/* Returns false if the user gave up waiting. */
bool finish_syncing(void);

/* folders.c */

extern struct folder folders[MOST_FOLDERS];

bool open_folders(const struct plan *);
bool has_room(const struct data_file *, uint64_t bytes);
bool is_due_to_rotate(const struct data_file *, uint64_t bytes, double now);
/* The emptiest folder's file, with one more user, for a message of this length. NULL on failure. */
struct data_file *next_file(uint64_t length, double now);
void leave_file(struct data_file *);
void reserve_space(struct data_file *, uint64_t end);
void rotate_files(double now, bool all);

/* index.c */

/* Tells the options where an earlier run left off. Returns whether there was one, or -1. */
int open_index(const struct plan *, struct reception *);
void note_joining(void);
void add_piece(const struct piece *, struct data_file *);
void take_samples(void); /* before the pieces that were added are released */
void drop_open_message(void);
struct entry last_written(void); /* as it will be listed, unless a sync fails */
/* Reads back what is written of a message that has not ended. Its data is the caller's to free, and
 * NULL if there is none or it is lost. */
struct rocetx_message read_open_message(void);
/* `is_drained`: every piece has been added, so the info says what follows the last. */
void commit(bool is_drained, bool is_final);

/* disk.c */

struct write {
    struct data_file *file;
    uint64_t offset, size, written;
    struct iovec vectors[MOST_VECTORS];
    int vector_count, first_vector;
    int problem;
    bool is_done, was_direct;

    uint8_t *copies; /* of the pieces that are not written from the ring */
    size_t copied;
    uint64_t end_piece; /* the pieces before this one are on disk once it is done */
    uint32_t slots;
    double opened_at;
    bool began_in_message, gathers;
};

/* What the address, length and offset of a direct write are multiples of. */
extern size_t unit;

void open_disk(unsigned most_writes);
void register_slots_with_disk(void *memory, size_t size);
unsigned writes_in_flight(void);
bool start_write(struct write *); /* false: try again once another is done */
void reap_writes(void);
void await_write(long nanoseconds);

/* writes.c */

bool open_writes(const struct plan *, struct reception *);
bool can_take_batch(void);
void take_batch(const struct rocetx_message *, const struct finding *, int count);
/* Starts and finishes what writes it can. Returns how many pieces may be released. */
int advance_writes(double now, bool hurry);
/* After a failure: gives up the pieces that were not written, and returns their number. Returns -1
 * while writes are under way. */
int abandon_pieces(struct rocetx_message **entries);
bool has_finished_write(void); /* so advancing need not wait */
uint64_t held_slots(void);
void close_writes(void);

/* status.c */

bool open_status(const struct plan *, const struct reception *);
void show_status(double now, bool is_final);

#endif
