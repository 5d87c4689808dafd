/* Receives one stream until told to stop, and keeps the disks busy with it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "recorder.h"

enum { IDLE_WAIT_MS = 100, NAP_NS = 200000, LONG_NAP_NS = 5000000 };
static const double COMMIT_SECONDS = 0.5, PATIENCE_SECONDS = 5;

static struct arguments arguments;
static struct plan plan = {.file_bytes = UINT64_MAX};
static struct reception in = {.arguments = &arguments, .report.arguments = &arguments};
static bool has_started, is_stopping, has_ended, has_kept;
static int status;

/* The folders follow the word --next. */
static bool read_call(int argc, char **argv)
{
    const struct flag flags[] = {
        {"--index-descriptor", .narrow = &plan.index},
        {"--rows-descriptor", .narrow = &plan.rows},
        {"--first-file", .narrow = &plan.first_file},
        {"--file-bytes", .wide = &plan.file_bytes},
        {"--file-ms", .wide = &plan.file_ms},
        {"--metrics", .text = &plan.metrics},
        {"--labels", .text = &plan.labels},
        {0},
    };
    int used = parse_stream(argc - 1, argv + 1, &arguments, flags);
    plan.folders = argv + used + 2;
    plan.folder_count = argc - used - 2;
    return used >= 0 && plan.folder_count > 0 && plan.folder_count <= MOST_FOLDERS;
}

static void fail_with(const struct rocetx_error *error)
{
    say("rocetx: %s", error->text);
    status = EXIT_FAULT;
    has_ended = true;
}

/* Returns whether anything came. */
static bool poll_stream(void)
{
    static struct rocetx_message messages[BATCH];
    static struct finding findings[BATCH];
    struct rocetx_error error;
    int count = rocetx_recv_poll(in.receiver, messages, BATCH, 0, &error);
    follow_run(&in);
    note_joining();
    has_started |= has_connected(&in);
    if (count > 0) {
        examine(&in, messages, findings, count);
        take_batch(messages, findings, count);
    }
    has_ended = count < 0;
    if (count == ROCETX_FAILED)
        fail_with(&error);
    return note_arrivals(&in) || count > 0;
}

/* A core has 5 s to confirm a stop, and needs free slots for that. So while it stops, the library
 * is not asked until the disk has freed them. */
static bool may_poll(void)
{
    uint64_t count = arguments.options.count;
    bool stops = is_stopping || (count && in.report.messages >= count);
    return !has_ended && can_take_batch() && !(stops && held_slots());
}

/* The start of a long message may have left the ring already, so it comes back from the disk. */
static void keep_unwritten(const struct rocetx_message *unwritten, int count)
{
    struct rocetx_error error;
    struct rocetx_message *entries = calloc((size_t)count + 1, sizeof *entries);
    if (!entries)
        abort();
    entries[0] = read_open_message();
    memcpy(entries + 1, unwritten, (size_t)count * sizeof *entries);
    bool has_start = entries[0].data;
    if (rocetx_recv_keep(in.receiver, entries + !has_start, count + has_start, &error))
        fail_with(&error);
    else
        has_kept = count + has_start && arguments.options.unread != ROCETX_DISCARD;
    has_ended = true;
    free(entries[0].data);
    free(entries);
}

/* A source that waits will not send again what could not be written, so the library keeps that for
 * the next run. From any other, it is counted until the stream has ended. */
static void deal_with_unwritten(void)
{
    struct rocetx_message *entries;
    struct rocetx_error error;
    int count = abandon_pieces(&entries);
    if (count < 0)
        return;
    if (in.info->source_waits)
        keep_unwritten(entries, count);
    else if (count && rocetx_recv_release(in.receiver, count, &error))
        fail_with(&error);
}

static bool is_idle(double now, double last_busy)
{
    return arguments.idle_ms && last_busy && (now - last_busy) * 1000 >= (double)arguments.idle_ms &&
           rocetx_recv_is_quiet(in.receiver);
}

/* The library would spin while messages keep coming. A nap lets them gather instead. */
static void rest(void)
{
    if (has_finished_write())
        return;
    bool has_room_to_fill = held_slots() * 8 < in.info->depth * UINT64_C(7) && may_poll();
    if (held_slots())
        await_write(has_room_to_fill ? NAP_NS : LONG_NAP_NS);
    else if (!has_ended)
        rocetx_recv_wait(&in.receiver, 1, IDLE_WAIT_MS);
}

/* Returns false if the user gave up on a disk that is stuck. */
static bool record(void)
{
    double last_busy = 0, last_release = now_seconds(), next_commit = 0;
    while (!has_ended || held_slots()) {
        struct rocetx_error error;
        bool arrived = may_poll() && poll_stream();
        double now = now_seconds();
        int done = advance_writes(now, !arrived && (!may_poll() || !in.connection || in.info->blocked));
        take_samples();
        if (done && rocetx_recv_release(in.receiver, done, &error))
            fail_with(&error);
        if (disk_has_failed())
            deal_with_unwritten();
        if (done || !held_slots())
            last_release = now;
        else if (interruptions > 1 && now - last_release > PATIENCE_SECONDS)
            return false;
        /* A source that the disk holds back is not idle. */
        if (arrived || done || held_slots() || (in.info->resuming && last_busy))
            last_busy = now;
        if (!is_stopping && !has_ended &&
            (interruptions || disk_has_failed() || is_idle(now, last_busy))) {
            rocetx_recv_stop(in.receiver);
            is_stopping = true;
        }
        if (now >= next_commit) {
            next_commit = now + COMMIT_SECONDS;
            rotate_files(now, false);
            if (has_started)
                commit(!held_slots() && !disk_has_failed(), false);
            show_status(now, false);
        }
        if (!arrived && !done)
            rest();
    }
    return true;
}

static void close_recording(void)
{
    if (!disk_has_failed())
        drop_open_message();
    close_writes();
    if (has_started)
        commit(!disk_has_failed(), true);
    count_losses(&in.report, in.info);
    in.report.gaps += in.info->next_lost != 0;
    /* Without positions, nothing says how much had arrived and could not be written. */
    in.report.unknown_losses += disk_has_failed() && !in.info->run;
    rocetx_recv_close(in.receiver);
}

/* A failed disk loses what it could not sync, and what it could not write unless that is kept. */
static void count_unsaved(const struct entry *before)
{
    struct entry listed = last_listed(), written = last_written();
    uint64_t messages = has_kept ? written.messages : before->messages + in.report.messages;
    uint64_t bytes = has_kept ? written.bytes : before->bytes + in.report.bytes;
    messages -= listed.messages;
    bytes -= listed.bytes;
    in.report.messages -= messages;
    in.report.bytes -= bytes;
    in.report.lost_messages += messages;
    in.report.lost_bytes += bytes;
    in.report.gaps += messages != 0;
}

static int sum_up(bool is_appended, const struct entry *before)
{
    if (disk_has_failed())
        count_unsaved(before);
    show_status(now_seconds(), true);
    if (!has_started)
        return EXIT_FAULT;
    bool is_faulty = show_summary(&in.report, is_appended);
    uint64_t saved = last_listed().messages - before->messages;
    if (saved < in.report.messages)
        say("The first %" PRIu64 " of them are in the recording.", saved);
    if (has_kept)
        say("Those that were not written are kept, and the next run begins with them.");
    return disk_has_failed() ? EXIT_BAD_CALL : status ?: is_faulty ? EXIT_FAULT : 0;
}

int main(int argc, char **argv)
{
    fill_standard_descriptors();
    if (!read_call(argc, argv) || !open_folders(&plan) || !open_status(&plan, &in))
        return EXIT_BAD_CALL;
    catch_signals();
    int is_appended = open_index(&plan, &in);
    if (is_appended < 0 || !open_writes(&plan, &in))
        return EXIT_BAD_CALL;
    struct entry before = last_listed();
    if ((status = open_reception(&in, false))) {
        finish_syncing();
        return status;
    }
    has_started = has_connected(&in);
    say("Ready. Ctrl-C stops.");
    if (record()) {
        close_recording();
        if (finish_syncing())
            return sum_up(is_appended, &before);
    }
    say("rocetx: Gave up waiting for the disk. The recording is as after a crash.");
    return EXIT_INTERRUPTED;
}
